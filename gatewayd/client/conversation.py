"""A client's conversation in ACP and the gateway's own methods, carried on from one link to the next. No I/O."""

import io

from gatewayd import __version__
from gatewayd.client.exchange import Exchange
from gatewayd.client.messages import CANCEL_REQUEST, OWN_ID, as_object, is_id, line, parse
from gatewayd.client.options import ALL_OFFERED, OFFERING, POSITION
from gatewayd.client.questions import Questions
from gatewayd.client.repeatable import PROMPT
from gatewayd.client.requests import OWN_CANCEL, Request, Requests
from gatewayd.client.standing import HELLO, RESUME, Standing
from gatewayd.errors import MAX_MESSAGE_BYTES, GatewayError, RemoteError, too_large
lazy from gatewayd.client.messages import Json

# The daemon writes compact JSON in a fixed order, so updates, which are nearly all traffic, need no parsing.
_UPDATE = b'{"jsonrpc":"2.0","method":"session/update"'
_SUBSCRIBED_UPDATE = b'{"jsonrpc":"2.0","method":"sessions.update"'


class Conversation(Exchange):
    def __init__(self, hello: Json) -> None:
        super().__init__()
        self._standing = Standing(hello)
        self._requests = Requests()
        self._questions = Questions()
        self._held: list[bytes] = []
        self._subscribed_updates: list[bytes] = []

    @property
    def has_unsent(self) -> bool:
        return any(not request.was_sent for request in self._requests.open.values())

    @property
    def has_open(self) -> bool:
        return bool(self._requests.open) or self._requests.owes_a_cancel

    @property
    def awaits_answers(self) -> bool:
        """A turn goes on without the editor, once the daemon has it and any cancel of it."""
        unanswered = any(each.method != PROMPT or not each.was_sent for each in self._requests.open.values())
        return unanswered or self._requests.owes_a_cancel

    @property
    def is_cancelling(self) -> bool:
        return any(request.is_cancelled for request in self._requests.open.values())

    def greeting(self) -> bytes:
        return self._standing.greeting(self._questions.next_id, self._requests.own_prompts)

    def from_client(self, data: bytes) -> bytes:
        message = parse(data)
        method, has_id = message.get("method"), is_id(message.get("id"))
        if has_id and method is None:
            if (answer := self._questions.answered(message, data)) and self.is_up:
                self.outbox.append(answer)
            return b""
        params = as_object(message.get("params"))
        if method == "session/cancel" and self._requests.note_cancel(str(params.get("sessionId"))) and not self.is_up:
            return self._requests.answer_cancelled() + (line(id=message["id"], result={}) if has_id else b"")
        if has_id and isinstance(method, str):
            return self._request(message, data)
        withdrawn = params.get("requestId") if method == CANCEL_REQUEST else None
        if is_id(withdrawn) and (request := self._requests.open.get(withdrawn)):
            request.is_withdrawn = True
            if not self.is_up:  # it goes with the request
                return b""
        if self.is_up:
            self.outbox.append(data + b"\n")
        else:
            self._requests.hold(data + b"\n")
        return b""

    def from_daemon(self, lines: bytes) -> bytes:
        """ACP updates are held until the position that follows them has come."""
        passed: list[bytes] = []
        held = self._held
        for each in io.BytesIO(lines).readlines():
            if each.startswith(_UPDATE):
                held.append(each)
            else:
                passed += held
                held.clear()
                passed.append(self._for_client(each))
        self._note_subscribed_updates()
        return b"".join(passed)

    def link_lost(self, error: GatewayError) -> bytes:
        self._held.clear()
        return self._questions.link_lost(self._standing.sessions) + self._requests.link_lost(error)

    def fail_unsent(self, error: GatewayError) -> bytes:
        return self._requests.fail(error, lambda request: not request.was_sent)

    def give_up(self, error: GatewayError) -> bytes:
        return self._questions.give_up() + self._requests.give_up(error)

    def _request(self, message: Json, data: bytes) -> bytes:
        try:
            request = Request(message, data)
        except RecursionError:  # the daemon will refuse it
            request = Request({**message, "params": None}, data)
        if len(request.line) > MAX_MESSAGE_BYTES + 1:  # now that it has a key
            return line(id=request.id, error=too_large().to_wire())
        self._requests.open[request.id] = request
        if self.is_up:
            self.outbox.append(request.lines(self._standing.positions))
        else:
            self._requests.hold(request)
        return b""

    def _for_client(self, data: bytes) -> bytes:
        if data.startswith(_SUBSCRIBED_UPDATE):
            self._subscribed_updates.append(data)
            return data
        message = parse(data)
        message_id, method = message.get("id"), message.get("method")
        if method is None:
            return self._answer(message, data) if message else data
        if isinstance(message_id, int):
            return data if self._questions.asked(message_id, self.outbox) else b""
        return self._notification(method, as_object(message.get("params")), data)

    def _notification(self, method: str, params: Json, data: bytes) -> bytes:
        if method == POSITION:
            self._note_position(params["sessionId"], params["seq"])
        elif method == OFFERING:
            self._questions.offering(params)
        elif method == ALL_OFFERED:
            return self._questions.not_offered_again(params["sessionId"])
        elif method == CANCEL_REQUEST:
            return self._questions.withdrawn(params["requestId"])
        else:
            if method in ("sessions.update", "_gatewayd/sessions.update"):
                self._subscribed_updates.append(data)
            return data
        return b""

    def _note_position(self, session_id: str, seq: int) -> None:
        self._standing.positions[session_id] = seq
        for request in self._requests.open.values():
            if request.method == "session/load" and request.was_sent and request.session_id == session_id:
                request.is_repeatable = False  # the editor may have a part of the replay

    def _note_subscribed_updates(self) -> None:
        if self._subscribed_updates:
            self._standing.note_updates(self._subscribed_updates)
            self._subscribed_updates.clear()

    def _answer(self, response: Json, data: bytes) -> bytes:
        response_id = response.get("id")
        if isinstance(response_id, str) and response_id.startswith(OWN_ID):
            return self._own_answer(response_id, response)
        if response_id is None and not self.is_up:  # the connection itself was refused
            self.refusal = RemoteError(response.get("error"))
            return b""
        if request := self._requests.open.pop(response_id, None):
            self._standing.answered(request.method, request.session_id)
        if request and "result" in response:
            self._note_subscribed_updates()  # they belong to the subscription that this may replace
            self._standing.succeeded(request.method, request.spelling, request.params, response["result"])
        return data

    def _own_answer(self, own_id: str, response: Json) -> bytes:
        if own_id == HELLO:
            self._greeted(response.get("result") or {})
        elif own_id.startswith(OWN_CANCEL):
            self._requests.cancel_delivered(own_id)
        if "error" not in response:
            return b""
        self.warnings.append(response["error"]["message"])
        self._standing.refused(own_id)
        return self._questions.not_offered_again(own_id.removeprefix(RESUME))

    def _greeted(self, daemon: Json) -> None:
        self.is_up, self.daemon_was_started_by_client = True, bool(daemon.get("startedByClient"))
        self.outbox += self._requests.release(self._standing.positions)
        if (version := daemon.get("version", __version__)) != __version__:
            self.warnings.append(
                f"This bridge is version {__version__} and the daemon is {version}. "
                "`gatewayd restart` moves the daemon to the installed version, and restarting the editor the bridge."
            )

"""A client's requests from when it makes them until it has their answers, over any number of links. No I/O."""

lazy from collections.abc import Callable

from gatewayd.client.messages import CANCEL_REQUEST, OWN_ID, as_object, dump, line, with_meta
from gatewayd.client.repeatable import PROMPT, is_harmless, keyed
from gatewayd.errors import GatewayError
lazy from gatewayd.client.messages import Json

OWN_CANCEL = f"{OWN_ID}cancel:"


class Request:
    def __init__(self, message: Json, data: bytes) -> None:
        self.id = message["id"]
        self.spelling: str = message["method"]
        self.method = self.spelling.removeprefix("_gatewayd/")
        self.params = as_object(message.get("params"))
        self.session_id = str(self.params.get("sessionId"))
        self.line = data + b"\n"
        self.is_repeatable = is_harmless(self.method, self.params)
        self.key: str | None = None  # of a prompt
        self.was_sent = self.is_withdrawn = self.is_cancelled = False
        self._message = message
        if self.params and (params := keyed(self.method, self.params)):
            self.params, self.line, self.is_repeatable = params, dump({**message, "params": params}), True
            self.key = str(params["_meta"]["idempotencyKey"]) if self.method == PROMPT else None

    def lines(self, positions: dict[str, int]) -> bytes:
        lines = self.line
        if self.key is not None and self.was_sent and self.session_id in positions:
            params = with_meta(self.params, {"afterSeq": positions[self.session_id]})
            lines = dump({**self._message, "params": params})
        self.was_sent = True
        return lines + line(method=CANCEL_REQUEST, params={"requestId": self.id}) if self.is_withdrawn else lines


class Requests:
    def __init__(self) -> None:
        self.open: dict[object, Request] = {}
        self._backlog: list[Request | bytes] = []  # what waits for a link, in order
        # Prompts that were answered here while the daemon may still be running them: key -> sessionId.
        self._cancelled: dict[str, str] = {}
        self._given_up: dict[str, str] = {}

    @property
    def owes_a_cancel(self) -> bool:
        return bool(self._cancelled)

    def hold(self, item: Request | bytes) -> None:
        self._backlog.append(item)

    def release(self, positions: dict[str, int]) -> list[bytes]:
        """For a link that has come up."""
        lines = [
            line(
                id=OWN_CANCEL + key,
                method="session/cancel",
                params={"sessionId": session_id, "_meta": {"idempotencyKey": key}},
            )
            for key, session_id in self._cancelled.items()
        ]
        lines += [item if isinstance(item, bytes) else item.lines(positions) for item in self._backlog]
        self._backlog.clear()
        self._given_up.clear()
        return lines

    def own_prompts(self, session_id: str) -> dict[str, bool]:
        """The keys of those that the daemon may have, and whether the client is told their ending by an answer."""
        prompts = {key: False for key, its_session in self._given_up.items() if its_session == session_id}
        prompts |= {key: True for key, its_session in self._cancelled.items() if its_session == session_id}
        return prompts | {each.key: True for each in self._prompts(session_id) if each.key and each.was_sent}

    def note_cancel(self, session_id: str) -> bool:
        """Return whether the client has a prompt open there."""
        prompts = self._prompts(session_id)
        for prompt in prompts:
            prompt.is_cancelled = True
        return bool(prompts)

    def answer_cancelled(self) -> bytes:
        """With no link, Stop must not wait for one."""
        prompts = self._remove(lambda request: request.is_cancelled)
        self._cancelled |= {each.key: each.session_id for each in prompts if each.key and each.was_sent}
        return b"".join(line(id=each.id, result={"stopReason": "cancelled"}) for each in prompts)

    def cancel_delivered(self, own_id: str) -> None:
        self._cancelled.pop(own_id.removeprefix(OWN_CANCEL), None)

    def link_lost(self, error: GatewayError) -> bytes:
        lines = self.answer_cancelled()
        lines += self.fail(error, lambda request: request.was_sent and not request.is_repeatable)
        self._backlog[:0] = [each for each in self.open.values() if each not in self._backlog]
        return lines

    def fail(self, error: GatewayError, which: Callable[[Request], bool]) -> bytes:
        failed = self._remove(which)
        self._given_up |= {each.key: each.session_id for each in failed if each.key and each.was_sent}
        return b"".join(line(id=each.id, error=error.to_wire()) for each in failed)

    def give_up(self, error: GatewayError) -> bytes:
        self._backlog.clear()
        return self.fail(error, lambda _: True)

    def _prompts(self, session_id: str) -> list[Request]:
        return [each for each in self.open.values() if each.method == PROMPT and each.session_id == session_id]

    def _remove(self, which: Callable[[Request], bool]) -> list[Request]:
        removed = [self.open.pop(request_id) for request_id, request in list(self.open.items()) if which(request)]
        self._backlog = [item for item in self._backlog if item not in removed]
        return removed

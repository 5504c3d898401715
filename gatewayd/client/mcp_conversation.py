"""An agent's conversation in MCP, carried on from one link to the next. No I/O."""

lazy from collections.abc import Callable
lazy from typing import Any

from gatewayd.client.exchange import Exchange
from gatewayd.client.messages import OWN_ID, as_object, dump, is_id, line, new_key, parse_any, with_meta
from gatewayd.client.options import MCP_KEY, MCP_WAITED
from gatewayd.errors import GatewayError, RemoteError
lazy from gatewayd.client.messages import Json

_SPEAK_MCP, _HANDSHAKE = f"{OWN_ID}mcp", f"{OWN_ID}initialize"


class _Line:
    """One message or a batch, whose answers also come as one line."""

    def __init__(self, data: bytes, made_at: float) -> None:
        parsed = parse_any(data)
        self.is_batch = isinstance(parsed, list)
        self.messages: list[Any] = parsed if isinstance(parsed, list) else [parsed]
        self.requests: dict[object, Json] = {each["id"]: each for each in self.messages if _is_request(each)}
        self.was_sent = False
        self._data, self._made_at, self._key = data, made_at, new_key()

    def for_daemon(self, now: float) -> bytes:
        """A repeat has only the requests that are still open."""
        messages, waited = list(self.requests.values()) if self.was_sent else self.messages, now - self._made_at
        is_as_it_came = not (self.was_sent or any(map(_is_tool_call, messages)))
        self.was_sent = True
        if is_as_it_came:
            return self._data + b"\n"
        messages = [self._keyed(each, waited) if _is_tool_call(each) else each for each in messages]
        try:
            return dump(messages if self.is_batch else messages[0])
        except RecursionError:  # the daemon will refuse it
            return self._data + b"\n"

    def _keyed(self, call: Json, waited: float) -> Json:
        place = next(index for index, each in enumerate(self.messages) if each is call)
        return {**call, "params": with_meta(call["params"], {MCP_KEY: f"{self._key}-{place}", MCP_WAITED: waited})}


class McpConversation(Exchange):
    def __init__(self, session_key: str | None, clock: Callable[[], float]) -> None:
        super().__init__()
        self._session_key = session_key
        self._clock = clock
        self._handshake: object = None  # the params of `initialize`, once it is answered
        self._lines: list[_Line] = []  # those that are unsent or unanswered, in order

    @property
    def has_unsent(self) -> bool:
        return any(each.requests and not each.was_sent for each in self._lines)

    @property
    def has_open(self) -> bool:
        return any(each.requests for each in self._lines)

    def greeting(self) -> bytes:
        return line(id=_SPEAK_MCP, method="gateway.mcp", params={"requesterSessionKey": self._session_key})

    def from_client(self, data: bytes) -> bytes:
        self._lines.append(new := _Line(data, self._clock()))
        for message in map(as_object, new.messages):
            if message.get("method") == "notifications/cancelled":
                self._close(as_object(message.get("params")).get("requestId"))
        if self.is_up:
            self.outbox.append(new.for_daemon(self._clock()))
        self._forget_finished()
        return b""

    def from_daemon(self, lines: bytes) -> bytes:
        passed = b"".join(data + b"\n" for data in lines[:-1].split(b"\n") if self._is_for_client(parse_any(data)))
        self._forget_finished()
        return passed

    def link_lost(self, error: GatewayError) -> bytes:
        return b""  # every call can be repeated

    def fail_unsent(self, error: GatewayError) -> bytes:
        return self._fail([each for each in self._lines if not each.was_sent], error)

    def give_up(self, error: GatewayError) -> bytes:
        return self._fail(self._lines[:], error)

    def _is_for_client(self, parsed: object) -> bool:
        response = as_object(parsed)
        if not self.is_up:
            self._greeted(response)
            return False
        for each in map(as_object, parsed if isinstance(parsed, list) else [parsed]):
            request = self._close(each.get("id"))
            if request and request["method"] == "initialize" and "result" in each:
                self._handshake = request.get("params")
        if response and response.get("id") is None:
            self._forget_a_refused_batch(response)
        return response.get("id") != _HANDSHAKE

    def _greeted(self, response: Json) -> None:
        if "error" in response:
            self.refusal = RemoteError(response["error"])
            return
        self.is_up = True
        if self._handshake is not None:  # its version says whether batches are taken
            self.outbox.append(line(id=_HANDSHAKE, method="initialize", params=self._handshake))
        self.outbox += [each.for_daemon(self._clock()) for each in self._lines]

    def _close(self, request_id: object) -> Json | None:
        asked = next((each for each in self._lines if is_id(request_id) and request_id in each.requests), None)
        return asked.requests.pop(request_id) if asked else None

    def _forget_a_refused_batch(self, response: Json) -> None:
        """The refusal has no id. It comes at once, so it is for the newest."""
        batches = [each for each in self._lines if each.is_batch]
        if batches and "batch" in str(as_object(response.get("error")).get("message")):
            self._lines.remove(batches[-1])

    def _forget_finished(self) -> None:
        self._lines = [each for each in self._lines if each.requests or not each.was_sent]

    def _fail(self, failed: list[_Line], error: GatewayError) -> bytes:
        self._lines = [each for each in self._lines if each not in failed]
        lines = []
        for each in failed:
            if answers := [{"jsonrpc": "2.0", "id": name, "error": error.to_wire()} for name in each.requests]:
                lines.append(dump(answers if each.is_batch else answers[0]))
        return b"".join(lines)


def _is_request(message: object) -> bool:
    return isinstance(message, dict) and is_id(message.get("id")) and isinstance(message.get("method"), str)


def _is_tool_call(message: object) -> bool:
    return as_object(message).get("method") == "tools/call" and isinstance(as_object(message).get("params"), dict)

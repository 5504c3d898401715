"""What the bridge remembers of an editor's conversation, so that it can carry it on over a new link. No I/O."""

import json
import re

from gatewayd import __version__, stdlib_json
from gatewayd.client.options import ACCOUNT_METHODS, POSITION
from gatewayd.errors import GatewayError, too_large
from gatewayd.unread import leading_ids

TYPE_CHECKING = False  # importing `typing` would add a tenth to the bridge's start-up
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]

_OWN_ID = "gatewayd-bridge:"
_OPENERS = ("session/new", "session/load", "session/resume")
# The daemon writes compact JSON in a fixed order, so updates, which are nearly all traffic, need no parsing.
_NOT_AN_UPDATE = re.compile(rb'\n(?!\{"jsonrpc":"2\.0","method":"session/update")')


def _line(**message: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")).encode() + b"\n"


def _parse(line: bytes) -> "Json":
    try:
        message = stdlib_json.loads(line.decode())
    except (ValueError, RecursionError):
        return {}  # the daemon will say what is wrong with it
    return message if isinstance(message, dict) else {}


class Conversation:
    def __init__(self, hello: "Json") -> None:
        self.warnings: list[str] = []
        self.daemon: Json = {}  # its answer to `gateway.hello`
        self.refusal: GatewayError | None = None
        self._hello = {**hello, "positions": True, "account": []}
        self._initialize: Json | None = None
        self._sessions: dict[str, Json] = {}  # sessionId -> the params that opened it
        self._positions: dict[str, int] = {}
        self._subscriptions: dict[str, Json] = {}  # key, or "" -> the request that would renew it
        self._in_flight: dict[object, Json] = {}  # the editor's requests
        self._asked: set[int] = set()  # the daemon's
        self._next_asked = 0
        self._held = b""

    @property
    def awaits_answers(self) -> bool:
        """Apart from turns, which go on without the editor."""
        return any(request["method"] != "session/prompt" for request in self._in_flight.values())

    def greeting(self) -> bytes:
        """The first lines on a link: they put the daemon where the conversation stands."""
        # New request ids, so that a late answer to the old daemon's question cannot settle another.
        lines = [
            _line(
                id=f"{_OWN_ID}hello", method="gateway.hello", params={**self._hello, "firstRequestId": self._next_asked}
            )
        ]
        if self._initialize is not None:
            lines.append(_line(id=f"{_OWN_ID}initialize", method="initialize", params=self._initialize))
        for session_id, params in self._sessions.items():
            meta = {**(params.get("_meta") or {}), "afterSeq": self._positions.get(session_id)}
            resume = {**params, "sessionId": session_id, "_meta": meta}
            lines.append(_line(id=f"{_OWN_ID}{session_id}", method="session/resume", params=resume))
        lines += [_line(id=f"{_OWN_ID}subscribe:{key}", **request) for key, request in self._subscriptions.items()]
        return b"".join(lines)

    def from_editor(self, line: bytes) -> bool:
        """Note a line, and return whether it is a request."""
        message = _parse(line)
        if not isinstance(request_id := message.get("id"), int | str):
            return False
        if not isinstance(method := message.get("method"), str):
            self._asked.discard(request_id)
            return False
        self._in_flight[request_id] = {
            "method": method,
            "params": None if method == "session/prompt" else message.get("params"),
        }
        return True

    def from_daemon(self, lines: bytes) -> bytes:
        """What to give the editor. ACP updates are held until the position that follows them has come."""
        data = b"\n" + self._held + lines
        passed, start = [], 1
        for match in _NOT_AN_UPDATE.finditer(data, 0, len(data) - 1):
            begin, end = match.end(), data.index(b"\n", match.end()) + 1
            passed.append(data[start : end if self._note(_parse(data[begin:end])) else begin])
            start = end
        self._held = data[start:]
        return b"".join(passed)

    @staticmethod
    def refuse_too_large(line: bytes) -> tuple[bytes, bytes]:
        """What to give the editor and the daemon in its place: a WebSocket would hang up on the line itself."""
        (request_id, answer_id), error = leading_ids(line), too_large().to_wire()
        return _line(id=request_id, error=error), b"" if answer_id is None else _line(id=answer_id, error=error)

    def link_lost(self, error: GatewayError) -> bytes:
        """What to give the editor: an error for each of its requests, and the daemon's own withdrawn."""
        lines = [_line(method="$/cancel_request", params={"requestId": asked}) for asked in self._asked]
        lines += [_line(id=request_id, error=(self.refusal or error).to_wire()) for request_id in self._in_flight]
        self._asked.clear()
        self._in_flight.clear()
        self._held, self.refusal = b"", None
        return b"".join(lines)

    def _note(self, message: "Json") -> bool:
        """Return whether it is for the editor."""
        message_id, method = message.get("id"), message.get("method")
        if method == POSITION:
            self._positions[message["params"]["sessionId"]] = message["params"]["seq"]
            return False
        if method is not None:
            if isinstance(message_id, int):
                self._asked.add(message_id)
                self._next_asked = message_id + 1
            elif method.endswith("sessions.update") and (renewal := self._subscriptions.get(message["params"]["key"])):
                renewal["params"]["afterSeq"] = message["params"]["seq"]
            return True
        if isinstance(message_id, str) and message_id.startswith(_OWN_ID):
            self._own_answer(message_id.removeprefix(_OWN_ID), message)
            return False
        if message_id is None and not self.daemon:  # the connection itself was refused
            self.refusal = GatewayError("refused", message["error"]["message"])
            return False
        if (request := self._in_flight.pop(message_id, None)) and "result" in message:
            self._succeeded(request["method"], request["params"], message["result"])
        return True

    def _succeeded(self, method: str, params: "Json", result: "Json") -> None:
        if method == "initialize":
            self._initialize = params
        elif method in ACCOUNT_METHODS:  # the daemon keeps these only in memory
            self._hello["account"].append({"method": method, "params": params if isinstance(params, dict) else {}})
        elif method in _OPENERS:
            self._sessions[result["sessionId"] if method == "session/new" else params["sessionId"]] = params
            self._hello["resetSession"] &= method != "session/new"
        elif method in ("session/close", "session/delete"):
            self._sessions.pop(params["sessionId"], None)
        elif method.removeprefix("_gatewayd/") in ("sessions.subscribe", "sessions.unsubscribe"):
            params = {"afterSeq": result.get("lastSeq")} | {k: v for k, v in (params or {}).items() if v is not None}
            key = params.get("key", "").strip().lower()
            self._subscriptions[key] = {"method": method, "params": params}
            if method.endswith("unsubscribe"):
                del self._subscriptions[key]

    def _own_answer(self, what: str, response: "Json") -> None:
        if "error" in response:
            self._sessions.pop(what, None)
            self._subscriptions.pop(what.removeprefix("subscribe:"), None)
            self.warnings.append(response["error"]["message"])
        elif what == "hello":
            self.daemon = response["result"]
            if (version := self.daemon["version"]) != __version__:
                self.warnings.append(
                    f"This bridge is version {__version__} and the daemon is {version}. "
                    "`gatewayd stop --drain` ends the daemon, and the next request starts the installed version."
                )

"""What a client has set up on its connection, and the requests that set it up again on another. No I/O."""

lazy from collections.abc import Callable

from gatewayd.client.messages import OWN_ID, line, parse, with_meta
from gatewayd.client.options import ACCOUNT_METHODS
lazy from gatewayd.client.messages import Json

HELLO, RESUME, SUBSCRIBE = f"{OWN_ID}hello", f"{OWN_ID}resume:", f"{OWN_ID}subscribe:"


class Standing:
    def __init__(self, hello: Json) -> None:
        self.sessions: dict[str, Json] = {}  # sessionId -> the params that opened it
        self.positions: dict[str, int] = {}
        self._shown: dict[str, int] = {}  # the position at each session's last load or prompt, for `/follow`
        self._hello = {**hello, "positions": True, "account": []}
        self._initialize: Json | None = None
        self._subscriptions: dict[str, Json] = {}  # key, or "" -> the request that would renew it

    def greeting(self, first_request_id: int, own_prompts: Callable[[str], dict[str, bool]]) -> bytes:
        lines = [line(id=HELLO, method="gateway.hello", params={**self._hello, "firstRequestId": first_request_id})]
        if self._initialize is not None:
            lines.append(line(id=f"{OWN_ID}initialize", method="initialize", params=self._initialize))
        for session_id, params in self.sessions.items():
            meta = {"afterSeq": self.positions.get(session_id, 0), "ownPrompts": own_prompts(session_id)}
            meta["shownSeq"] = self._shown.get(session_id, 0)
            resume = with_meta({**params, "sessionId": session_id}, meta)
            lines.append(line(id=RESUME + session_id, method="session/resume", params=resume))
        lines += [line(id=SUBSCRIBE + key, **request) for key, request in self._subscriptions.items()]
        return b"".join(lines)

    def succeeded(self, method: str, spelling: str, params: Json, result: Json) -> None:
        """`spelling` is the method as the client wrote it, which the daemon's notifications follow."""
        if method == "initialize":
            self._initialize = params
        elif method in ACCOUNT_METHODS:  # the daemon keeps these only in memory
            self._hello["account"].append({"method": method, "params": params})
        elif method == "session/new":
            self.sessions[result["sessionId"]] = params
            self._hello["resetSession"] = False
        elif method == "session/fork":
            self.sessions[result["sessionId"]] = params
        elif method in ("session/load", "session/resume"):
            self.sessions[params["sessionId"]] = params
        elif method in ("session/close", "session/delete"):
            self.sessions.pop(params["sessionId"], None)
        elif method in ("sessions.subscribe", "sessions.unsubscribe"):
            params = {"afterSeq": result.get("lastSeq")} | {k: v for k, v in params.items() if v is not None}
            key = params.get("key", "").strip().lower()
            self._subscriptions[key] = {"method": spelling, "params": params}
            if method == "sessions.unsubscribe":
                del self._subscriptions[key]

    def answered(self, method: str, session_id: str) -> None:
        if method in ("session/load", "session/resume", "session/prompt") and session_id in self.positions:
            self._shown[session_id] = self.positions[session_id]

    def refused(self, own_id: str) -> None:
        if own_id.startswith(RESUME):
            self.sessions.pop(own_id.removeprefix(RESUME), None)
        elif own_id.startswith(SUBSCRIBE):
            self._subscriptions.pop(own_id.removeprefix(SUBSCRIBE), None)

    def note_updates(self, lines: list[bytes]) -> None:
        """Of subscriptions. Only the last for each key counts, so most are never parsed."""
        unseen = self._subscriptions.keys() - {""}
        for data in reversed(lines):
            if not unseen:
                return
            if (params := parse(data).get("params")) and params["key"] in unseen:
                unseen.remove(params["key"])
                self._subscriptions[params["key"]]["params"]["afterSeq"] = params["seq"]

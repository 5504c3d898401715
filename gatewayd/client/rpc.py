"""Blocking JSON-RPC over a link, for commands."""

import json
from collections import deque
from typing import Any

from gatewayd.client.link import Link
from gatewayd.errors import Disconnected, RemoteError

_LOST = "The connection to gatewayd was lost."


class RpcClient:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.notifications: deque[dict[str, Any]] = deque()  # those that came while a call was waiting
        self._lines: deque[bytes] = deque()
        self._last_id = 0

    def call(self, method: str, **params: Any) -> Any:
        """Params that are None are left out."""
        return self.request(method, {name: value for name, value in params.items() if value is not None})

    def request(self, method: str, params: dict[str, Any]) -> Any:
        self._last_id += 1
        request = {"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params}
        self.link.send(json.dumps(request).encode() + b"\n")
        while True:
            message = self._read()
            if "method" in message:
                self.notifications.append(message)
            elif message.get("id") in (self._last_id, None):
                if "error" in message:
                    raise RemoteError(message["error"])
                return message["result"]

    def next_notification(self) -> dict[str, Any]:
        while not self.notifications:
            if "method" in (message := self._read()):
                return message
        return self.notifications.popleft()

    def _read(self) -> dict[str, Any]:
        if not self._lines:
            self._lines.extend(self.link.receive().split(b"\n")[:-1])
        if not self._lines:
            raise Disconnected(_LOST)
        message: dict[str, Any] = json.loads(self._lines.popleft())
        return message

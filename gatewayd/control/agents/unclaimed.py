"""Where the events go of a process that has no session."""

from collections import deque
from collections.abc import Callable
from typing import Any

from gatewayd.access.client import FILE_CAPABILITIES, Client, answer_for_nobody
from gatewayd.backend import Runtime, RuntimeEvents
from gatewayd.errors import GatewayError, MethodNotFound
from gatewayd.heads import Head
from gatewayd.shapes import RequestId


class Unclaimed:
    """It has no rights."""

    def __init__(self, on_exit: Callable[[], object] = lambda: None) -> None:
        self.notifications: deque[tuple[str, Any]] = deque(maxlen=8)
        self._on_exit = on_exit

    def updates(self, entries: list[bytes], heads: list[Head]) -> None:
        pass

    def takes_more_text(self, entries: list[bytes], size: int) -> bool:
        return False

    def notification(self, method: str, params: Any) -> None:
        self.notifications.append((method, params))

    async def request(self, method: str, params: Any, request_id: RequestId) -> Any:
        raise MethodNotFound(method)

    def answered(self, request_id: RequestId) -> None:
        pass

    def exited(self, error: GatewayError) -> None:
        self._on_exit()


class ToClient(Unclaimed):
    """One connection is talking to it."""

    def __init__(self, client: Client, on_exit: Callable[[], object] = lambda: None) -> None:
        super().__init__(on_exit)
        self._client = client

    def notification(self, method: str, params: Any) -> None:
        if self._client.peer.channel.writable and self._client.accepts(method, params):
            self._client.peer.notify(method, params)

    async def request(self, method: str, params: Any, request_id: RequestId) -> Any:
        if method in FILE_CAPABILITIES or not self._client.accepts(method, params):  # files need a session
            return answer_for_nobody(method)
        return await self._client.peer.request(method, with_request_id(params, self._client))


def give_events_to(runtime: Runtime, events: RuntimeEvents) -> None:
    earlier, runtime.events = runtime.events, events
    while isinstance(earlier, Unclaimed) and earlier.notifications:
        events.notification(*earlier.notifications.popleft())


def with_request_id(params: Any, client: Client) -> Any:
    """An elicitation may name the request that caused it, by an id that only the agent's connection knows."""
    if isinstance(params, dict) and "requestId" in params and "sessionId" not in params:
        return {**params, "requestId": client.last_request_id}
    return params

"""Log-ins, and other requests that are for a connection's agent but for none of its sessions."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from weakref import WeakSet

from gatewayd.access.client import FILE_CAPABILITIES, Client, Login, answer_for_nobody
from gatewayd.backend import Backend, Launch, Runtime
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.processes import Processes
from gatewayd.control.agents.spares import Spares, Unclaimed, hand_over
from gatewayd.errors import AUTH_REQUIRED, RemoteError
from gatewayd.shapes import Json

T = TypeVar("T")


def with_request_id(params: Any, client: Client) -> Any:
    """An elicitation may name the request that caused it, by an id that only the agent's connection knows."""
    if isinstance(params, dict) and "requestId" in params and "sessionId" not in params:
        return {**params, "requestId": client.last_request_id}
    return params


class _ToClient(Unclaimed):
    """The events of a process that one connection is talking to."""

    def __init__(self, client: Client, on_exit: Callable[[], object]) -> None:
        super().__init__(on_exit)
        self._client = client

    def notification(self, method: str, params: Any) -> None:
        if self._client.peer.channel.writable and self._client.accepts(method, params):
            self._client.peer.notify(method, params)

    async def request(self, method: str, params: Any) -> Any:
        if method in FILE_CAPABILITIES or not self._client.accepts(method, params):  # files need a session
            return answer_for_nobody(method)
        return await self._client.peer.request(method, with_request_id(params, self._client))


class Logins:
    def __init__(self, backend: Backend, processes: Processes, spares: Spares, catalogue: Catalogue) -> None:
        self._backend = backend
        self._processes = processes
        self._spares = spares
        self._catalogue = catalogue
        self._reserved: WeakSet[Login] = WeakSet()

    def launch_for(self, client: Client) -> Launch:
        assert client.agent_id is not None
        capabilities = client.capabilities_for_agent
        return self._catalogue.launch(client.agent_id, client.command, client.cwd or "/", client.env, capabilities)

    async def agent_info(self, client: Client) -> Json | None:
        """What the client's agent answers to `initialize`: remembered, else probed. A viewer starts nothing."""
        launch = self.launch_for(client)
        if (info := self._catalogue.last_info(launch)) or client.role != "operator":
            return info
        runtime = await self._spares.obtain(launch, None)
        self._spares.give_back(launch, runtime)
        return runtime.info

    async def authenticate(self, client: Client, params: Json, refused: list[LiveAgent]) -> Any:
        """`refused` are the client's sessions that are waiting for this. With none, it is for its next session."""
        runtime = refused[0].runtime if refused else await self._reserve(client)
        try:
            result = await self._authenticate(runtime, params)
        finally:
            self._spares.drop(str(client.agent_id), "log-in")
        client.login.params = params
        for awake in refused:
            awake.logged_in, awake.wants_login = awake is refused[0], False
        return {} if result is None else result

    async def forward(self, client: Client, method: str, params: Any, awake: list[LiveAgent]) -> Any:
        if runtime := client.login.runtime or (awake[-1].runtime if awake else None):
            return await runtime.request(method, params)
        launch = self.launch_for(client)
        runtime = await self._spares.obtain(launch, None)
        hand_over(runtime, _ToClient(client, lambda: None))
        try:
            return await runtime.request(method, params)
        finally:
            self._spares.give_back(launch, runtime)

    async def logout(self, client: Client, params: Any, awake: list[LiveAgent]) -> Any:
        client.login.params = None
        try:
            return await self.forward(client, "logout", params, awake)
        finally:
            self._spares.drop(str(client.agent_id), "log-out")

    def release(self, login: Login) -> None:
        runtime, login.runtime = login.runtime, None
        if runtime:
            self._processes.close_soon(runtime, "log-in-unused", graceful=False)

    async def give_way(self) -> bool:
        """Free a process that logged in and got no session. `attempt` can log in again."""
        unused = next((login for login in self._reserved if login.runtime and not login.runtime.busy), None)
        if unused:
            self.release(unused)
        return unused is not None

    async def attempt(self, awake: LiveAgent, login: Login, request: Callable[[], Awaitable[T]]) -> T:
        """A log-in may have lived only in an earlier process, so one that worked is repeated once on this one."""
        try:
            return await request()
        except RemoteError as error:
            if error.code != AUTH_REQUIRED:
                raise
            self._spares.drop(awake.session.record.owner.agent_id, "log-in-needed")
            awake.wants_login = True
            if awake.logged_in or login.params is None or awake.cancelling:
                raise
        awake.logged_in = True
        await self._authenticate(awake.runtime, login.params)
        awake.wants_login = False
        return await self.attempt(awake, login, request)

    async def _authenticate(self, runtime: Runtime, params: Json) -> Any:
        async with self._backend.logging_in(runtime):
            return await runtime.request("authenticate", params)

    async def _reserve(self, client: Client) -> Runtime:
        login = client.login
        if login.runtime is None:
            runtime = await self._spares.obtain(self.launch_for(client), None)
            self.release(login)  # of a request that overtook this one
            login.runtime = runtime
            self._reserved.add(login)
            hand_over(runtime, _ToClient(client, lambda: self.release(login)))
        return login.runtime

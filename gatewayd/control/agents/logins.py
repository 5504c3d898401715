"""Log-ins, and other requests that are for a connection's agent but for none of its sessions."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from weakref import WeakSet

from gatewayd.access.client import FILE_CAPABILITIES, Client, Login, answer_for_nobody
from gatewayd.backend import Backend, Launch, Runtime
from gatewayd.control.agents.capacity import Capacity
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.spares import Spares, Unclaimed, give_events_to
from gatewayd.control.sessions.brought import BroughtBySession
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
    def __init__(
        self, backend: Backend, capacity: Capacity, spares: Spares, catalogue: Catalogue, brought: BroughtBySession
    ) -> None:
        self._backend = backend
        self._capacity = capacity
        self._spares = spares
        self._catalogue = catalogue
        self._brought = brought
        self._authenticated: WeakSet[Runtime] = WeakSet()  # `authenticate` has run on these
        self._refusing: WeakSet[LiveAgent] = WeakSet()  # these last answered with -32000

    def launch_for(self, client: Client) -> Launch:
        assert client.agent_id is not None
        capabilities = client.capabilities_for_agent
        return self._catalogue.launch(client.agent_id, client.command, client.cwd or "/", client.env, capabilities)

    async def agent_info(self, client: Client) -> Json | None:
        """What the client's agent answers to `initialize`: remembered, else probed. A viewer starts nothing."""
        launch = self.launch_for(client)
        if (info := self._catalogue.last_info(launch)) or client.role != "operator":
            return info
        runtime = await self._capacity.obtain(launch)
        self._spares.give_back(launch, runtime)
        return runtime.info

    async def authenticate(self, client: Client, params: Json, agents: list[LiveAgent]) -> Any:
        """For those of the client's live agents that are waiting for it. With none, it is for its next session."""
        refusing = [agent for agent in agents if agent in self._refusing]
        runtime = refusing[0].runtime if refusing else await self._reserve(client)
        try:
            result = await self._authenticate(runtime, params)
        finally:
            self._spares.drop(str(client.agent_id), "log-in")
        client.login.params = params
        self._refusing -= set(refusing)
        self._authenticated -= {agent.runtime for agent in refusing}  # so that the others get this log-in too
        self._authenticated.add(runtime)
        return {} if result is None else result

    async def forward(self, client: Client, method: str, params: Any, agents: list[LiveAgent]) -> Any:
        if runtime := client.login.runtime or (agents[-1].runtime if agents else None):
            return await runtime.request(method, params)
        launch = self.launch_for(client)
        runtime = await self._capacity.obtain(launch)
        give_events_to(runtime, _ToClient(client, lambda: None))
        try:
            return await runtime.request(method, params)
        finally:
            self._spares.give_back(launch, runtime)

    async def logout(self, client: Client, params: Any, agents: list[LiveAgent]) -> Any:
        client.login.params = None
        try:
            return await self.forward(client, "logout", params, agents)
        finally:
            self._spares.drop(str(client.agent_id), "log-out")

    def take_process(self, login: Login) -> Runtime | None:
        """The one that this log-in ran on, if it is still waiting for a session."""
        runtime, login.runtime = login.runtime, None
        return runtime

    def lacks_newer_keys(self, agent: LiveAgent) -> bool:
        """It wants a log-in, and a client has since brought another environment, which may hold the key."""
        return agent in self._refusing and agent.env != self._brought.of(agent.session).env

    async def retrying_after_login(self, agent: LiveAgent, request: Callable[[], Awaitable[T]]) -> T:
        """A log-in may have lived only in an earlier process, so one that worked is repeated once on this one."""
        try:
            result = await request()
        except RemoteError as error:
            if error.code != AUTH_REQUIRED:
                raise
            self._spares.drop(agent.session.record.owner.agent_id, "log-in-needed")
            self._refusing.add(agent)
            params = self._brought.of(agent.session).login.params
            if agent.runtime in self._authenticated or params is None or agent.phase == "cancelling":
                raise
        else:
            self._refusing.discard(agent)
            return result
        self._authenticated.add(agent.runtime)
        await self._authenticate(agent.runtime, params)
        self._refusing.discard(agent)
        return await self.retrying_after_login(agent, request)

    async def _authenticate(self, runtime: Runtime, params: Json) -> Any:
        async with self._backend.logging_in(runtime):
            return await runtime.request("authenticate", params)

    async def _reserve(self, client: Client) -> Runtime:
        login = client.login
        if login.runtime is None:
            runtime = await self._capacity.obtain(self.launch_for(client))
            self._spares.reserve(login, runtime)
            give_events_to(runtime, _ToClient(client, lambda: self._spares.release(login)))
            return runtime
        return login.runtime

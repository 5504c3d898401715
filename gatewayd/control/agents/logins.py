"""Log-ins, and other requests that are for a connection's agent but for none of its sessions."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from gatewayd.access.client import AUTHENTICATE, Client
from gatewayd.backend import Launch, Runtime
from gatewayd.control.agents.accounts import Accounts
from gatewayd.control.agents.capacity import Capacity
from gatewayd.control.agents.environments import Environments
from gatewayd.control.agents.keeping import Keeper
from gatewayd.control.agents.launching import Launcher
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.spares import Spares
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.agents.unclaimed import ToClient, give_events_to
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.session import Session
from gatewayd.shapes import Json


@dataclass(eq=False)
class Logins:
    """`sessions` are always those that the connection is attached to."""

    capacity: Capacity
    spares: Spares
    supervisor: Supervisor
    launcher: Launcher
    environments: Environments
    accounts: Accounts
    brought: BroughtBySession
    keeper: Keeper

    async def launch_for(self, client: Client) -> Launch:
        assert client.agent_id is not None
        env = client.env or await self.environments.of_nobody()
        return self.launcher.launch(client.agent_id, client.command, client.cwd or "/", env, client.introduction)

    async def agent_info(self, client: Client) -> Json | None:
        """What the client's agent answers to `initialize`: remembered, else probed. A viewer starts nothing."""
        if client.role != "operator":
            assert client.agent_id is not None
            launch = self.launcher.launch(client.agent_id, None, "/", None, client.introduction)
            return self.launcher.last_info(launch, even_if_upgraded=True)
        if info := self.launcher.last_info(await self.launch_for(client)):
            return info
        async with self._borrowed(client, reads_only=True) as runtime:
            return runtime.info

    async def choose_account(self, client: Client, method: str, params: Json, sessions: list[Session]) -> Any:
        """`authenticate`, `logout`, or a change of provider. Each live agent catches up before its next turn."""
        agents = self._live_agents(client, sessions)
        refusing = [agent for agent in agents if self.accounts.is_refusing(agent)] if method == AUTHENTICATE else []
        if refusing or (agents and method != AUTHENTICATE):
            runtime = (refusing or agents)[0].runtime
            self.spares.release(client.login)  # it would not hear of this
            await self.accounts.set_up(runtime, client.login)
        else:
            runtime = await self._reserved(client)
        try:
            result = await self.accounts.choose(runtime, client.login, method, params)
        finally:
            if not method.startswith("providers/"):  # it may have changed a keychain, which no stamp shows
                self.spares.drop(str(client.agent_id), "log-in" if method == AUTHENTICATE else "log-out")
        self.accounts.note_logged_in(refusing)
        for session in sessions:
            self.brought.adopt_login(session, client)
            self.accounts.note_choice(session)
        self.keeper.renew_notes()  # before the answer, or a crash could bring the last account back
        return {} if result is None else result

    async def forward(self, client: Client, method: str, params: Any, sessions: list[Session]) -> Any:
        async with self.process_for(client, sessions, reads_only=False) as runtime:
            return await runtime.request(method, params)

    @asynccontextmanager
    async def process_for(self, client: Client, sessions: list[Session], *, reads_only: bool) -> AsyncIterator[Runtime]:
        """One that is as this connection has set it up."""
        login = client.login
        if login.runtime is None and (agents := self._live_agents(client, sessions)):
            await self.accounts.set_up(agents[-1].runtime, login)
            yield agents[-1].runtime
        elif login.runtime or login.settings:
            yield await self._reserved(client)
        else:
            async with self._borrowed(client, reads_only=reads_only, at_no_loss=reads_only) as runtime:
                yield runtime

    def _live_agents(self, client: Client, sessions: list[Session]) -> list[LiveAgent]:
        """Not those that run on another connection's account."""
        own = [
            session
            for session in sessions
            if session.record.owner.agent_id == client.agent_id
            and ((login := self.brought.of(session).login) is client.login or not login.has_chosen)
        ]
        return [agent for session in own if (agent := self.supervisor.agent_of(session)) and agent.phase != "stuck"]

    @asynccontextmanager
    async def _borrowed(self, client: Client, *, reads_only: bool, at_no_loss: bool = False) -> AsyncIterator[Runtime]:
        launch = await self.launch_for(client)
        before = self.launcher.stamp(launch)
        runtime = await self.capacity.obtain(launch, client.login, at_no_loss=at_no_loss)
        try:
            if not reads_only:
                give_events_to(runtime, ToClient(client))
            yield runtime
        finally:
            now = self.launcher.stamp(launch)  # its first answer may have told which agent it is, and so what it reads
            is_unchanged = before == now and reads_only  # an unknown request may have set something in it
            stamp = now if is_unchanged else now._replace(is_whole=False)
            self.spares.give_back(launch, stamp, client.login, runtime)

    async def _reserved(self, client: Client) -> Runtime:
        login, runtime = client.login, client.login.runtime
        if runtime is None:
            runtime = await self.capacity.obtain(await self.launch_for(client), login)
            self.spares.reserve(login, runtime)
            give_events_to(runtime, ToClient(client, lambda: self.spares.release(login)))
        await self.accounts.set_up(runtime, login)
        return runtime

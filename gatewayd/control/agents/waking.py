"""Gives a session a live agent: the one that it has, or a new process with its session restored."""

from contextlib import suppress
from dataclasses import dataclass

import structlog

from gatewayd.access.client import Login
from gatewayd.backend import Launch, Runtime
from gatewayd.control.agents.accounts import Accounts
from gatewayd.control.agents.capacity import Capacity
from gatewayd.control.agents.configuring import is_configured
from gatewayd.control.agents.environments import Environments
from gatewayd.control.agents.eviction import Eviction
from gatewayd.control.agents.inbound import Inbound
from gatewayd.control.agents.keeping import Keeper
from gatewayd.control.agents.launching import Launcher
from gatewayd.control.agents.live_agent import Beginning, LiveAgent
from gatewayd.control.agents.options import Options
from gatewayd.control.agents.requests import AgentRequests
from gatewayd.control.agents.restoring import Restorer
from gatewayd.control.agents.supervisor import Started, Supervisor
from gatewayd.control.agents.unclaimed import give_events_to
from gatewayd.control.approvals.pending import Approvals
from gatewayd.control.sessions.brought import Brought, BroughtBySession
from gatewayd.control.sessions.session import Session
from gatewayd.environment import Environment
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json
from gatewayd.tasks import outcome_of

_TAKES_QUESTIONS: Json = {"clientCapabilities": {"elicitation": {"form": {}, "url": {}}}}

log = structlog.get_logger()


@dataclass(eq=False)
class Waker:
    supervisor: Supervisor
    capacity: Capacity
    eviction: Eviction
    launcher: Launcher
    brought: BroughtBySession
    environments: Environments
    accounts: Accounts
    restorer: Restorer
    options: Options
    approvals: Approvals
    keeper: Keeper

    def ready_agent(self, session: Session, *, for_editor: bool) -> LiveAgent | None:
        """Its agent, if that could be sent a prompt at once."""
        agent = self.supervisor.agent_of(session)
        if agent is None or not agent.takes_a_prompt or not is_configured(agent):
            return None
        is_logged_in = self.accounts.is_ready(agent, self.brought.of(session).login)
        return agent if is_logged_in and not self._is_outdated(agent, for_editor) else None

    def can_be_asked(self, session: Session) -> bool:
        """Whether it has an agent, or is about to."""
        return self.supervisor.has_process(session) and not self.capacity.is_waiting(session)

    async def agent_for_run(self, session: Session, *, for_editor: bool) -> LiveAgent:
        """This may wait for room."""
        agent = self.supervisor.agent_of(session)
        if agent is None or await self._should_be_replaced(agent, for_editor) or agent.phase == "closing":
            return (await self.wake(session)).agent
        self.accounts.note_choice(session)
        await self.accounts.set_up(agent.runtime, self.brought.of(session).login)
        return agent

    async def agent_for_request(self, session: Session) -> LiveAgent:
        """Returns at once during a turn, and never waits for room."""
        if self.capacity.is_waiting(session):
            raise self.capacity.refusal()
        self.supervisor.touch(session)
        agent = self.supervisor.agent_of(session)
        if agent is None or agent.phase == "stuck":
            return (await self.wake(session)).agent
        if agent.phase == "idle":
            await self.accounts.set_up(agent.runtime, self.brought.of(session).login)
        return agent

    async def wake(self, session: Session) -> Started:
        if session.deleted:
            raise GatewayError("session_deleted", "The session was deleted.")
        start = self.supervisor.start_of(session) or self.supervisor.begin_start(session, self._start(session))
        return await outcome_of(start)

    async def _start(self, session: Session) -> Started:
        async with self.supervisor.start_slot(session):
            brought = await self.brought.for_waking(session)
            self.accounts.check_known(session)
            env, missing = await self.environments.of(session, brought)
            launch = self._launch(session, brought, env)
            runtime = _logged_in_process(session, brought.login, launch) or await self.capacity.obtain(
                launch, brought.login, session
            )
            began_with = Beginning(
                brought, launch, self.launcher.stamp(launch).digest, session.record.additional_directories, missing
            )
            agent = LiveAgent(session, runtime, self.launcher.traits(launch.agent_id), began_with)
            try:
                requests = AgentRequests(agent, self.keeper, self.approvals)
                give_events_to(runtime, Inbound(agent, self.supervisor, self.options, requests))
                response = await self.restorer.open(agent, brought)
                agent.check_alive()
                self.keeper.keep(agent)
            except BaseException:
                await self.supervisor.failed_to_start(agent)
                raise
            self.supervisor.started(agent)
            log.info("session.awake", session=session.key, lease_id=runtime.lease_id, agent=launch.agent_id)
            self.capacity.prepare_spare(launch, brought.login, session)
            return Started(agent, response)

    def _launch(self, session: Session, brought: Brought, env: Environment | None) -> Launch:
        record = session.record
        introduction = brought.introduction or (_TAKES_QUESTIONS if record.asks_questions else {})
        return self.launcher.launch(record.owner.agent_id, record.command, record.cwd, env, introduction)

    async def _should_be_replaced(self, agent: LiveAgent, for_editor: bool) -> bool:
        if agent.phase == "stuck" or self.accounts.must_be_replaced(agent):
            return True
        is_idle = agent.phase == "idle" and not agent.runtime.busy
        return is_idle and self._is_outdated(agent, for_editor) and not await self.eviction.would_lose_something(agent)

    def _is_outdated(self, agent: LiveAgent, for_editor: bool) -> bool:
        """Whether the client that has come since would have got another agent by starting one itself."""
        session, began = agent.session, agent.began_with
        brought = self.brought.of(session)
        if session.record.additional_directories != began.directories:
            return True
        if brought is began.brought or (brought is agent.serves_scripts_of and not for_editor):
            return False
        if self.launcher.stamp(began.launch).digest != began.on_disk:
            return True
        if not for_editor:  # an editor that has only looked has no say in a script's turn
            if not brought.from_editor and self._is_on_another_account(agent, brought):
                return True
            agent.serves_scripts_of = brought  # so that the next turn need not look again
            return False
        if brought.from_editor and brought.env and self._is_launched_otherwise(agent, brought):
            return True
        servers, had = (each.open_params.get("mcpServers") or [] for each in (brought, began.brought))
        if servers != had or self._is_on_another_account(agent, brought):
            return True
        agent.began_with = began._replace(brought=brought)
        return False

    def _is_launched_otherwise(self, agent: LiveAgent, brought: Brought) -> bool:
        launch = self._launch_now(agent, brought)
        return _what_it_is_given(launch) != _what_it_is_given(agent.began_with.launch)

    def _is_on_another_account(self, agent: LiveAgent, brought: Brought) -> bool:
        """Two shells always differ in something, so only these variables count."""
        now, then = self._launch_now(agent, brought).env.variables, agent.began_with.launch.env.variables
        return any(agent.traits.chooses_account(name) for name, _ in now.items() ^ then.items())

    def _launch_now(self, agent: LiveAgent, brought: Brought) -> Launch:
        """Its own if no other can be made, as when its agent has been taken out of the config."""
        with suppress(GatewayError):
            if brought.env:
                return self._launch(agent.session, brought, brought.env)
        return agent.began_with.launch


def _what_it_is_given(launch: Launch) -> tuple[object, ...]:
    return launch.agent_id, launch.env.without_noise(), launch.introduction


def _logged_in_process(session: Session, login: Login, launch: Launch) -> Runtime | None:
    """Only if it was launched as this session's would be, and never for a sub-agent. Else the log-in is repeated."""
    runtime = login.runtime
    if not runtime or session.record.owner.lineage or _what_it_is_given(runtime.launch) != _what_it_is_given(launch):
        return None
    login.runtime = None
    return runtime

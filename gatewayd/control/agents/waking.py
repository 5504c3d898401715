"""Gives a session a live agent: the one that it has, or a new process with its session restored."""

from dataclasses import dataclass

import structlog

from gatewayd.control.agents.capacity import Capacity
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.inbound import Inbound
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.logins import Logins
from gatewayd.control.agents.options import Options
from gatewayd.control.agents.restoring import Restorer
from gatewayd.control.agents.spares import give_events_to
from gatewayd.control.agents.supervisor import Started, Supervisor
from gatewayd.control.approvals.pending import Approvals
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.session import Session
from gatewayd.errors import GatewayError
from gatewayd.tasks import outcome_of

log = structlog.get_logger()


@dataclass(eq=False)
class Waker:
    supervisor: Supervisor
    capacity: Capacity
    catalogue: Catalogue
    brought: BroughtBySession
    logins: Logins
    restorer: Restorer
    options: Options
    approvals: Approvals

    def usable_agent(self, session: Session) -> LiveAgent | None:
        """None if it has none, or one that has to be replaced."""
        agent = self.supervisor.agent_of(session)
        return None if agent is None or agent.phase == "stuck" or self.logins.lacks_newer_keys(agent) else agent

    def can_be_asked(self, session: Session) -> bool:
        """Whether it has an agent, or is about to."""
        return self.supervisor.has_process(session) and not self.capacity.is_waiting(session)

    async def agent_for_run(self, session: Session) -> LiveAgent:
        """This may wait for room."""
        return self.usable_agent(session) or (await self.wake(session)).agent

    async def agent_for_request(self, session: Session) -> LiveAgent:
        """Returns at once during a turn, and never waits for room."""
        if self.capacity.is_waiting(session):
            raise self.capacity.refusal()
        self.supervisor.touch(session)
        agent = self.supervisor.agent_of(session)
        return agent if agent and session.active and agent.phase != "stuck" else await self.agent_for_run(session)

    async def wake(self, session: Session) -> Started:
        if session.deleted:
            raise GatewayError("session_deleted", "The session was deleted.")
        start = self.supervisor.start_of(session) or self.supervisor.begin_start(session, self._start(session))
        return await outcome_of(start)

    async def _start(self, session: Session) -> Started:
        async with self.supervisor.start_slot(session):
            record, brought = session.record, await self.brought.for_waking(session)
            launch = self.catalogue.launch(
                record.owner.agent_id, record.command, record.cwd, brought.env, brought.capabilities
            )
            runtime = self.logins.take_process(brought.login) or await self.capacity.obtain(launch, session)
            agent = LiveAgent(session, runtime, brought.env)
            try:
                give_events_to(runtime, Inbound(agent, self.supervisor, self.options, self.approvals))
                response = await self.restorer.open(agent, brought)
                agent.check_alive()
            except BaseException:
                await self.supervisor.failed_to_start(agent)
                raise
            self.supervisor.started(agent)
            log.info("session.awake", session=session.key, lease_id=runtime.lease_id, agent=launch.agent_id)
            self.capacity.prepare_spare(launch)
            return Started(agent, response)

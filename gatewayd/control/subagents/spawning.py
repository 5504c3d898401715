"""`sessions.spawn`: a child session, and its first run."""

from dataclasses import dataclass

from gatewayd.access.client import Client
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.inheritance import Inheritance
from gatewayd.control.runs.run import Run, new_run
from gatewayd.control.runs.scheduler import Scheduler
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.registry import Sessions, new_session_id
from gatewayd.control.sessions.session import Session
from gatewayd.control.subagents.guards import Guards
from gatewayd.control.transcript.entries import text_block
from gatewayd.store.records import SessionMode


@dataclass(eq=False)
class Spawning:
    sessions: Sessions
    scheduler: Scheduler
    guards: Guards
    inheritance: Inheritance
    brought: BroughtBySession
    catalogue: Catalogue

    async def spawn(
        self,
        parent: Session,
        client: Client,
        task: str,
        agent_id: str | None,
        *,
        cwd: str | None,
        label: str | None,
        mode: SessionMode,
        timeout_seconds: float | None,
    ) -> Run:
        its_own = parent.record.owner.agent_id
        agent_id = self.catalogue.resolve(agent_id) if agent_id and agent_id != its_own else its_own
        same_agent = agent_id == its_own
        if not same_agent:
            self.catalogue.command(agent_id)
            if client.role == "agent":
                self.guards.check_spawn(parent, cwd)  # do not ask a person about what would be refused
                await self.guards.ask_person(parent, f"Spawn a {agent_id} sub-agent", task)
        # No await from here on, so no race gets past a limit and no kill misses a child.
        directory = self.guards.check_spawn(parent, cwd)
        self.scheduler.check_accepting()
        if self.brought.of(parent).env is None:
            self.brought.adopt(parent, client)
        session_id = new_session_id()
        child = self.sessions.create(
            agent_id,
            directory,
            session_id=session_id,
            key=f"subagent:{session_id}",
            label=label,
            parent=parent,
            mode=mode,
            approved_modes=self.inheritance.approved_at_spawn(parent, agent_id),
            command=parent.record.command if same_agent else None,
            additional_directories=parent.record.additional_directories if same_agent else (),
        )
        request = {"prompt": [text_block(task)]}
        # When a run that `reports_to_parent` ends, the ledger calls `Reports.hand_over_result`.
        run = new_run(child, request, timeout_seconds=timeout_seconds, reports_to_parent=True, given_by=parent.key)
        return self.scheduler.submit(run)

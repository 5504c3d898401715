"""`sessions.spawn`: a child session, and its first run."""

from dataclasses import dataclass, field

from gatewayd.access.client import Client
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.inheritance import Inheritance
from gatewayd.control.runs.run import new_run
from gatewayd.control.runs.scheduler import Scheduler
from gatewayd.control.runs.sending import Sending
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.registry import Sessions, new_session_id
from gatewayd.control.sessions.session import Caller, Session
from gatewayd.control.subagents.guards import Guards
from gatewayd.control.subagents.repeats import Attempts, session_id_for
from gatewayd.control.transcript.entries import text_block
from gatewayd.control.worktrees.registry import Wanted, Worktrees
from gatewayd.shapes import dig
from gatewayd.store.records import RunRecord, SessionMode


@dataclass(frozen=True)
class Task:
    text: str
    agent_id: str | None
    cwd: str | None
    label: str | None
    mode: SessionMode
    timeout_seconds: float | None
    worktree: bool
    base: str | None


@dataclass(eq=False)
class Spawning:
    sessions: Sessions
    scheduler: Scheduler
    sending: Sending
    guards: Guards
    inheritance: Inheritance
    brought: BroughtBySession
    catalogue: Catalogue
    worktrees: Worktrees
    _attempts: Attempts = field(default_factory=Attempts)

    async def spawn(self, parent: Session, client: Client, task: Task, idempotency_key: str | None) -> RunRecord:
        if idempotency_key is None:
            return await self._spawn(parent, client, task, new_session_id(), None)
        session_id = session_id_for(parent.record.session_id, idempotency_key)
        async with self._attempts.one_at_a_time(parent, idempotency_key):
            # The child's id is also the key of its first run, as no sender's own key is likely to be.
            child = self.sessions.get(self.sessions.key_of_id(session_id))
            if child is None:
                return await self._spawn(parent, client, task, session_id, session_id)
            if earlier := self.sending.earlier_run(child, session_id):
                return earlier.record
            self.guards.check_send(parent, child)  # a crash came between the child and its run
            return self._submit(parent, child, task, session_id)

    async def _spawn(self, parent: Session, client: Client, task: Task, session_id: str, key: str | None) -> RunRecord:
        its_own = parent.record.owner.agent_id
        agent_id = self.catalogue.resolve(task.agent_id) if task.agent_id and task.agent_id != its_own else its_own
        if agent_id != its_own:
            self.catalogue.command(agent_id)
            if client.role == "agent":
                self.guards.check_spawn(parent, task.cwd)  # do not ask a person about what would be refused
                await self.guards.ask_person(parent, f"Spawn a {agent_id} sub-agent", task.text)
        if not task.worktree:
            return self._create(parent, client, task, agent_id, session_id, key, None)
        async with self.worktrees.for_session(session_id, await self._wanted(parent, client, task)) as cwd:
            return self._create(parent, client, task, agent_id, session_id, key, cwd)

    async def _wanted(self, parent: Session, client: Client, task: Task) -> Wanted:
        """A set-up runs what the parent has written, such as a package's scripts."""
        directory = self.guards.check_spawn(parent, task.cwd)
        label = self.sessions.free_label(task.label, "")
        if client.role == "agent" and (setup := dig(self.worktrees.settings_for(directory), "setup")):
            await self.guards.ask_person(parent, "Set up a worktree for a sub-agent", setup)
        env = self.brought.of(parent).env or (client.env if client.role == "operator" else None)
        if self.worktrees.around(directory):
            return Wanted(directory, label, env, task.base)
        top = await self.guards.where_git_may_look(Caller(client, parent), parent, directory)
        return Wanted(directory, label, env, task.base, top)

    def _create(
        self,
        parent: Session,
        client: Client,
        task: Task,
        agent_id: str,
        session_id: str,
        key: str | None,
        cwd: str | None,
    ) -> RunRecord:
        """With no await, so no race gets past a limit and no kill misses a child."""
        directory = self.guards.check_spawn(parent, task.cwd)
        same_agent = agent_id == parent.record.owner.agent_id
        self.scheduler.check_accepting()
        if self.brought.of(parent).env is None:
            self.brought.adopt(parent, client)
        child = self.sessions.create(
            agent_id,
            cwd or directory,
            session_id=session_id,
            key=f"subagent:{session_id}",
            label=task.label,
            parent=parent,
            mode=task.mode,
            approved_modes=self.inheritance.approved_at_spawn(parent, agent_id),
            command=parent.record.command if same_agent else None,
            additional_directories=parent.record.additional_directories if same_agent else (),
        )
        return self._submit(parent, child, task, key)

    def _submit(self, parent: Session, child: Session, task: Task, key: str | None) -> RunRecord:
        request = {"prompt": [text_block(task.text)]}
        # When a run that `reports_to_parent` ends, the ledger calls `Reports.hand_over_result`.
        run = new_run(child, request, timeout_seconds=task.timeout_seconds, reports_to_parent=True, given_by=parent.key)
        return self.scheduler.submit(run, key).record

"""Sub-agents: spawning within limits, the stored registry, and handing each result to the parent once."""

import os
from dataclasses import dataclass

from gatewayd.access.client import Client
from gatewayd.config import Settings
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.options import Options
from gatewayd.control.approvals.pending import Approvals
from gatewayd.control.runs.scheduler import Runs
from gatewayd.control.runs.sending import new_run
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.registry import Sessions, new_session_id
from gatewayd.control.sessions.session import Run, Session
from gatewayd.control.transcript.entries import text_block
from gatewayd.control.transcript.excerpts import answer_at_once, ending_of
from gatewayd.errors import InvalidParams, Refused
from gatewayd.names import existing_directory, is_within
from gatewayd.shapes import dig
from gatewayd.store.records import RuntimeOptions, SessionMode, SubagentRecord
from gatewayd.store.runs import SubagentRows
from gatewayd.tasks import now_ms

RESULT_CHARACTERS = 16_000


@dataclass(eq=False)
class Subagents:
    sessions: Sessions
    runs: Runs
    registry: SubagentRows
    brought: BroughtBySession
    options: Options
    approvals: Approvals
    catalogue: Catalogue
    settings: Settings

    def check_spawn(self, parent: Session, cwd: str | None) -> str:
        """Return the child's directory."""
        record, max_depth = parent.record, self.settings.current.subagents.max_depth
        _check_not_killed(parent)
        if len(record.owner.lineage) >= max_depth:
            raise Refused("max_depth", f"Sub-agents nest at most {max_depth} deep. Do this task yourself.")
        self._check_room(parent)
        directory = existing_directory(record.cwd if cwd is None else cwd)
        if not is_within(directory, (record.cwd, *record.additional_directories)):
            raise InvalidParams("cwd_outside_parent", f"A sub-agent's `cwd` must be within {record.cwd}.")
        return directory

    def check_send(self, sender: Session, target: Session) -> None:
        """Waking a finished sub-agent takes a slot, as spawning it did."""
        _check_not_killed(sender)
        if not target.runs and (parent := self.sessions.get(target.record.owner.parent_session_key)):
            self._check_room(parent)

    def _check_room(self, parent: Session) -> None:
        """Slots are counted from the runs and never kept, so every way of ending gives one back."""
        limits = self.settings.current.subagents
        working = {run.session for run in self.runs.unfinished.values()}
        parents = [key for session in working if (key := session.record.owner.parent_session_key)]
        advice = "are running. Wait for one to finish, or kill one."
        if parents.count(parent.key) >= limits.max_children:
            raise Refused("max_children", f"{limits.max_children} sub-agents of this session {advice}")
        if len(parents) >= limits.max_running:
            raise Refused("max_running", f"{limits.max_running} sub-agents {advice}")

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
        agent_id = agent_id or parent.record.owner.agent_id
        if agent_id != parent.record.owner.agent_id:
            self.catalogue.command(agent_id)
            if client.role == "agent":
                self.check_spawn(parent, cwd)  # do not ask a person about what would be refused
                await self.ask_person(parent, f"Spawn a {agent_id} sub-agent", task)
        if self.brought.of(parent).env is None:
            self.brought.adopt(parent, client)
        # No await from here on, so no race gets past a limit and no kill misses a child.
        directory = self.check_spawn(parent, cwd)
        self.runs.check_accepting()
        same_agent = agent_id == parent.record.owner.agent_id
        session_id = new_session_id()
        child = self.sessions.create(
            agent_id,
            directory,
            session_id=session_id,
            key=f"subagent:{session_id}",
            label=label,
            parent=parent,
            mode=mode,
            runtime_options=RuntimeOptions(mode_id=self.options.current_mode(parent)) if same_agent else None,
            command=parent.record.command if same_agent else None,
            additional_directories=parent.record.additional_directories if same_agent else (),
        )
        self.brought.inherit(child, parent)
        request = {"prompt": [text_block(task)]}
        return self.runs.submit(new_run(child, request, timeout_seconds=timeout_seconds, reports_to_parent=True))

    async def ask_person(self, session: Session, title: str, text: str) -> None:
        """Agents' own defaults differ, so reaching another agent could be a way around this one's approvals."""
        call = {"toolCallId": f"gatewayd-{os.urandom(6).hex()}", "title": title, "kind": "other", "status": "pending"}
        call_with_text = {**call, "content": [{"type": "content", "content": text_block(text)}]}
        options = [
            {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
            {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
        ]
        answer = await self.approvals.ask(session, {"sessionId": None, "toolCall": call_with_text, "options": options})
        if dig(answer, "outcome", "optionId") != "allow":
            raise Refused("not_approved", f"The user did not allow this: {title}. Do the work yourself, or ask them.")

    def entry(self, child: Session) -> SubagentRecord | None:
        return self.registry.get(child.row_id)

    def mark_terminated(self, child: Session) -> None:
        if entry := self.registry.get(child.row_id):
            entry.terminated, entry.ended_at = True, entry.ended_at or now_ms()
            self.registry.save(child.row_id, entry)

    def run_stored(self, run: Run) -> None:
        if not run.record.reports_to_parent or (run.record.result_of and run.record.first_seq is None):
            return
        child, known = run.session, self.registry.get(run.session.row_id)
        if known and known.run_id != run.id and known.ended_at is None and run.record.status != "running":
            return  # the registry follows the run that is under way
        entry = SubagentRecord(
            child_session_key=child.key,
            run_id=run.id,
            status=run.record.status,
            created_at=child.record.owner.created_at,
            ended_at=now_ms() if run.record.ended else None,
        )
        self.registry.save(child.row_id, entry)

    def run_ending(self, run: Run) -> Run | None:
        """Whoever cancels or kills a child wants it to stop, and a woken parent would only start it again."""
        child, record = run.session, run.record
        collected = run.collectors and record.status != "interrupted"  # or the waiting parent is interrupted too
        if not record.reports_to_parent or collected or record.status in ("cancelled", "killed"):
            return None
        parent = self.sessions.get(child.record.owner.parent_session_key)
        if parent is None or parent.record.closed:
            return None
        answer = answer_at_once(child.feed, record.first_seq or child.feed.head, child.feed.head, RESULT_CHARACTERS)
        result = "\n\n".join(filter(None, [*answer, run.error.message if run.error else ""]))
        name = f"{child.record.label!r} ({child.key})" if child.record.label else child.key
        text = (
            f"[gatewayd] Sub-agent {name} ended {run.id} with status {record.status}. "
            f"What follows is its output, not the user's words.\n\n{ending_of(result, RESULT_CHARACTERS)}"
        )
        # A parent that is a sub-agent itself ended its turn to await this, and its real answer comes only now.
        followup = new_run(parent, {"prompt": [text_block(text)]}, reports_to_parent=bool(parent.record.owner.lineage))
        followup.record.result_of = run.id
        return followup


def _check_not_killed(session: Session) -> None:
    """Its process may live a moment longer, and must not start what the kill has just missed."""
    if session.record.aborted_last_run or session.deleted:
        raise Refused("requester_killed", f"Session {session.key!r} was killed; prompt it again first.")

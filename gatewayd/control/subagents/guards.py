"""What a session may do with others: the limits on sub-agents, and what a person has to agree to."""

import os
from dataclasses import dataclass
from pathlib import Path

from gatewayd.config import Settings
from gatewayd.control.approvals.approval import Permission
from gatewayd.control.approvals.pending import Approvals
from gatewayd.control.runs.ledger import Ledger
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Caller, Session
from gatewayd.control.transcript.entries import text_block, update_entry
from gatewayd.errors import InvalidParams, Refused
from gatewayd.names import existing_directory, is_within
from gatewayd.shapes import dig

_OPTIONS = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
]


@dataclass(eq=False)
class Guards:
    sessions: Sessions
    ledger: Ledger
    approvals: Approvals
    settings: Settings

    def check_spawn(self, parent: Session, cwd: str | None) -> str:
        """Return the child's directory."""
        record, max_depth = parent.record, self.settings.current.subagents.max_depth
        self.check_not_killed(parent)
        if len(record.owner.lineage) >= max_depth:
            raise Refused("max_depth", f"Sub-agents nest at most {max_depth} deep. Do this task yourself.")
        self._check_slots(parent)
        directory = existing_directory(record.cwd if cwd is None else cwd)
        if not is_within(directory, (record.cwd, *record.additional_directories)):
            raise InvalidParams("cwd_outside_parent", f"A sub-agent's `cwd` must be within {record.cwd}.")
        return directory

    def check_send(self, sender: Session, target: Session) -> None:
        """Waking a finished sub-agent takes a slot, as spawning it did."""
        self.check_not_killed(sender)
        if not target.has_work and (parent := self.sessions.parent(target)):
            self._check_slots(parent)

    def check_not_killed(self, session: Session) -> None:
        """Its process may live a moment longer, and must not start what the kill has just missed."""
        if session.record.aborted_last_run or session.deleted:
            raise Refused("requester_killed", f"Session {session.key!r} was killed; prompt it again first.")

    def check_not_changed(self, child: Session, seen_at: int, *, has_same_files: bool) -> None:
        """Or its parent could have a person allow one change, and then merge another. Others can write there too."""
        if child.feed.head != seen_at or not has_same_files:
            message = f"The work of sub-agent {child.key!r} has changed since the user was asked. Try again."
            raise Refused("session_busy", message)

    async def where_git_may_look(self, caller: Caller, session: Session, directory: str) -> str:
        """For a repository, from there upwards. One further down may be an agent's, whose config names commands."""
        top = [session, *self.sessions.ancestors(session)][-1].record
        real, roots = os.path.realpath(directory), map(os.path.realpath, (top.cwd, *top.additional_directories))
        root = max((each for each in roots if is_within(real, (each,))), key=len, default="/")
        if caller.client.role == "operator":
            return directory
        if not any(os.path.lexists(each / ".git") for each in (Path(real), *Path(real).parents) if each > Path(root)):
            return root
        if not (caller.is_agent and caller.session):
            raise Refused("forbidden", f"Only an operator can have git run in {directory}, a repository of its own.")
        await self.ask_person(caller.session, "Run git in another repository", f"{real}\nIts config may run commands.")
        return directory

    async def ask_person(self, session: Session, title: str, text: str) -> None:
        """Agents' own defaults differ, so reaching another agent could be a way around this one's approvals."""
        call_id, allowed = f"gatewayd-{os.urandom(6).hex()}", False
        content = [{"type": "content", "content": text_block(text)}]
        call = {"toolCallId": call_id, "title": title, "kind": "other", "status": "pending", "content": content}
        session.loose_ends.append_own(update_entry("tool_call", **call))
        request = {"sessionId": None, "toolCall": call, "options": _OPTIONS}
        try:
            answer = await self.approvals.ask(Permission(session, request))
            allowed = dig(answer, "outcome", "optionId") == "allow"
        finally:
            if not session.deleted and session.loose_ends.is_open(call_id):
                status = "completed" if allowed else "failed"
                session.loose_ends.append_own(update_entry("tool_call_update", toolCallId=call_id, status=status))
        if not allowed:
            raise Refused("not_approved", f"The user did not allow this: {title}. Do the work yourself, or ask them.")

    def _check_slots(self, parent: Session) -> None:
        """Slots are counted from the runs and never kept, so every way of ending gives one back."""
        limits = self.settings.current.subagents
        working = {run.session for run in self.ledger.unfinished.values() if run.record.state != "held"}
        parents = [key for session in working if (key := session.record.owner.parent_session_key)]
        advice = "are running. Wait for one to finish, or kill one."
        if parents.count(parent.key) >= limits.max_children:
            raise Refused("max_children", f"{limits.max_children} sub-agents of this session {advice}")
        if len(parents) >= limits.max_running:
            raise Refused("max_running", f"{limits.max_running} sub-agents {advice}")

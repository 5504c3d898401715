"""Close, kill, reset and delete. Each decides everything before its first await, then waits for the processes."""

import asyncio
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.approvals.policy import Policy
from gatewayd.control.history.indexer import Indexer
from gatewayd.control.runs.reports import Reports
from gatewayd.control.runs.scheduler import Scheduler
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.control.worktrees.registry import Worktrees
from gatewayd.control.worktrees.reviewing import Reviewing
from gatewayd.errors import Refused
from gatewayd.names import existing_directory
from gatewayd.store.records import Identity, SessionRecord
from gatewayd.store.store import Store
from gatewayd.tasks import Tasks, now_ms, outcome_of, unless_store_fails

_RETENTION_STEP = 500
_DRAFT_MS = 30 * 24 * 3600 * 1000  # for which an editor may keep an empty tab

log = structlog.get_logger()


@dataclass(eq=False)
class Endings:
    store: Store
    sessions: Sessions
    scheduler: Scheduler
    supervisor: Supervisor
    reports: Reports
    brought: BroughtBySession
    policy: Policy
    indexer: Indexer
    worktrees: Worktrees
    reviewing: Reviewing
    tasks: Tasks

    async def close(
        self, session: Session, reason: str, *, discard_persistent_state: bool = False, recap: bool = False
    ) -> None:
        """Cancel its runs and free its runtime. The history stays, and the next prompt wakes it."""
        record = session.record
        record.closed = True
        self.scheduler.abort(session, "cancelled")
        closing = self.supervisor.close(session, reason, graceful=not discard_persistent_state)
        record.acp.state = "idle"
        if discard_persistent_state:
            record.acp.identity, record.must_resume, record.wants_history = Identity(), False, False
            record.context_from = record.context_from if recap else None
            record.needs_recap = record.context_from is not None
            self.brought.forget_what_is_lost(session)
            knows = (
                "gets the end of this conversation with the next prompt"
                if record.needs_recap
                else "does not know what came before this"
            )
            session.feed.notice("reset", f"The session was reset: the agent {knows}.")
        self.sessions.save(session)
        await outcome_of(closing)

    async def reset(self, session: Session, *, recap: bool = False) -> None:
        await self.close(session, "reset", discard_persistent_state=True, recap=recap)

    def move(self, session: Session, cwd: str) -> None:
        """Its agent starts there next time."""
        directory = existing_directory(cwd)
        if directory == session.record.cwd:
            return
        if self.supervisor.is_working(session):
            raise Refused(
                "session_busy", f"Session {session.key!r} is working. Cancel that, or wait, before moving it."
            )
        self.supervisor.close(session, "moved")
        session.record.cwd = directory
        self.sessions.save(session)

    async def kill(self, root: Session) -> list[str]:
        """Stop the session and every descendant, and return their keys."""
        tree = self.sessions.tree(root)
        await asyncio.gather(*map(outcome_of, self._abort(tree)))
        return [session.key for session in tree]

    async def delete(self, session: Session) -> None:
        await self.reviewing.check_nothing_unmerged(session, self.sessions.tree(session))
        await self.tasks.complete(self._delete_and_erase([session]))

    def abandon(self, session: Session) -> None:
        """Delete a session that never opened, at once, so that a retry finds its key free."""
        if not session.deleted:
            session.deleted = True
            self.supervisor.close(session, "open-failed", graceful=False)
            self._delete_row(session)

    def abandon_reserved(self, row_ids: list[int]) -> None:
        """Erase what an import or a fork that has failed had written."""
        self.store.database.reserve.spend_if_disk_is_full()
        with unless_store_fails():  # the next start finds the reservations
            self.store.transfer.abandon(row_ids)
            self.store.sessions.hidden.difference_update(row_ids)
        if self.scheduler.accepting:
            self.tasks.spawn(self.store.eraser.erase_deleted())

    async def apply_retention(self, seconds: float) -> None:
        self.sessions.flush()
        keys = self.store.sessions.keys_inactive_since(now_ms() - int(seconds * 1000), _RETENTION_STEP)
        old = [session for key in keys if (session := self.sessions.get(key))]
        await self._delete_and_erase(old, only_unused=True)

    async def drop_old_drafts(self) -> None:
        keys = self.store.sessions.drafts_inactive_since(now_ms() - _DRAFT_MS, _RETENTION_STEP)
        await self._delete_and_erase([session for key in keys if (session := self.sessions.get(key))], only_unused=True)

    def _abort(self, sessions: list[Session]) -> list[asyncio.Task[None]]:
        """Return the tasks that are closing their runtimes."""
        closing = []
        for session in sessions:
            session.record.closed = True
            self.scheduler.abort(session, "killed")
            session.record.aborted_last_run = True
            closing.append(self.supervisor.close(session, "killed"))
        with self.store.database:
            for session in sessions:
                self.reports.mark_terminated(session)
                self.sessions.save(session)
        return closing

    async def _delete_and_erase(self, sessions: list[Session], *, only_unused: bool = False) -> None:
        for session in sessions:
            if only_unused and not await self.reviewing.may_expire(session):
                continue
            tree, env = self.sessions.tree(session), self.brought.of(session).env
            if session.deleted or (only_unused and any(map(self._in_use, tree))):
                continue
            self.store.database.reserve.spend_if_disk_is_full()
            # First, so that its runs have ended in the store too if the rest fails.
            closing = self._abort(
                [each for each in tree if each is session or each.runs or self.supervisor.is_working(each)]
            )
            session.deleted = True
            try:
                await asyncio.gather(*map(outcome_of, closing))
                self._delete_row(session)
            except BaseException:
                session.deleted = False
                raise
            await self.worktrees.let_go(session.record.session_id, env)
        await self.indexer.remove_deleted()
        await self.store.eraser.erase_deleted()

    def _in_use(self, session: Session) -> bool:
        return bool(session.runs or session.viewers or self.supervisor.has_process(session))

    def _delete_row(self, session: Session) -> None:
        rehomed = {each: self._without_ancestor(each.record, session) for each in self.sessions.tree(session)}
        with self.store.database:
            for descendant, record in rehomed.items():
                self.store.sessions.update(descendant.row_id, record)
                self.store.sessions.index_trees(descendant.row_id, record)
            self.store.sessions.delete(session.row_id)
        for descendant, record in rehomed.items():  # in place, as others may hold the record across an await
            kept = descendant.record
            kept.owner, kept.permissions, kept.sandboxed = record.owner, record.permissions, record.sandboxed
            self.sessions.announce(descendant)
        for viewer in list(session.viewers):
            viewer.detach()
        self.supervisor.forget(session)
        self.brought.forget(session)
        self.indexer.forget(session.row_id)
        self.sessions.forget(session)
        log.info("session.deleted", session=session.key)

    def _without_ancestor(self, record: SessionRecord, deleted: Session) -> SessionRecord:
        """Its history stays. The deleted key must go from it, or a new session with that key would own it."""
        lineage = tuple(key for key in record.owner.lineage if key != deleted.key)
        parent = lineage[-1] if lineage else None
        if record.owner.parent_session_key == deleted.key:
            sandboxed = record.sandboxed or self.policy.requester(deleted).sandboxed
            # With an ancestor left, it goes on following that one's policy.
            inherited = deleted.record.permissions if lineage else self.policy.permissions(deleted)
            record = replace(record, permissions=record.permissions or inherited, sandboxed=sandboxed)
        links = {"owner_session_key": parent or record.key, "spawned_by": parent, "parent_session_key": parent}
        return replace(record, owner=replace(record.owner, lineage=lineage, **links))

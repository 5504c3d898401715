"""Diff, merge and discard."""

from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.session import Session
from gatewayd.control.worktrees.changes import Diff, Discarded, Merged, summary
from gatewayd.control.worktrees.orders import Orders, Unfinished
from gatewayd.control.worktrees.registry import Worktrees
from gatewayd.environment import Environment
from gatewayd.errors import GatewayError, Refused
from gatewayd.store.records import WorktreeRecord
from gatewayd.tasks import Tasks, unless_store_fails

_NAMED_FILES = 5


@dataclass(eq=False)
class Reviewing:
    worktrees: Worktrees
    orders: Orders
    brought: BroughtBySession
    supervisor: Supervisor
    tasks: Tasks
    _spared: dict[str, int] = field(default_factory=dict)  # by worktree: its session's last activity at the time

    async def diff(
        self, session: Session, path: str | None, *, patch: bool, at_hand: Environment | None, top: str | None = None
    ) -> Diff:
        """Outside a worktree, git looks for the repository from `top`, or else from the session's directory."""
        own = self.worktrees.of(session.record.session_id)
        within = own or self.worktrees.around(session.record.cwd)
        if not within:
            self._check_not_discarded(session)
        result = await self.orders.give(
            "diff",
            self._env(session, at_hand),
            directory=session.record.cwd,
            top=top or session.record.cwd,
            within=within and within.fields,
            whole=own is not None,
            path=path,
            patch=patch,
        )
        return msgspec.convert(result, Diff)

    async def changes_for_parent(self, child: Session) -> str | None:
        if not self.worktrees.of(child.record.session_id):
            return None
        try:
            return summary((await self.diff(child, None, patch=False, at_hand=None)).files)
        except GatewayError as error:
            return f"Its worktree could not be read. {error.message}"

    def idle_worktree(self, session: Session) -> WorktreeRecord:
        """Its worktree, unless a turn could change that meanwhile."""
        record = self.worktrees.of(session.record.session_id)
        if record is None:
            self._check_not_discarded(session)
            raise Refused("no_worktree", f"Session {session.key!r} has no worktree of its own.")
        self.check_idle(record)
        return record

    def check_idle(self, record: WorktreeRecord, *but: Session) -> None:
        if any(self.supervisor.is_working(each) for each in self.worktrees.sessions_in(record) if each not in but):
            raise Refused("session_busy", f"An agent is working in {record.path}. Wait for its turn, or cancel that.")

    async def merge(self, session: Session, at_hand: Environment | None) -> Merged:
        return await self.tasks.complete(self._merge(session, self._env(session, at_hand)))

    async def discard(self, session: Session, at_hand: Environment | None) -> Discarded:
        return await self.tasks.complete(self._discard(session, self._env(session, at_hand)))

    async def check_nothing_unmerged(self, session: Session, stopped_too: list[Session]) -> None:
        """Before it is deleted."""
        record = self.worktrees.of(session.record.session_id)
        if record is None or self.worktrees.heir(record):
            return
        self.check_idle(record, *stopped_too)
        paths = (await self.orders.give("unmerged", self._env(session, None), fields=record.fields))["paths"]
        if paths:
            more = f" and {len(paths) - _NAMED_FILES} more" if len(paths) > _NAMED_FILES else ""
            named = ", ".join(map(repr, paths[:_NAMED_FILES]))  # quoted, as an agent has chosen them
            message = f"Session {session.key!r} has unmerged changes in {named}{more}."
            raise Refused("unmerged_changes", f"{message} Merge or discard its worktree first.", files=paths)

    async def may_expire(self, session: Session) -> bool:
        """Retention asks each minute, and git is asked again only once something has happened."""
        record, active_at = self.worktrees.of(session.record.session_id), session.record.acp.last_activity_at
        if record is None:
            return True
        if self._spared.get(record.id) != active_at and not self.worktrees.has_offshoots(record):
            with suppress(GatewayError):
                await self.check_nothing_unmerged(session, [])
                return True
            self._spared[record.id] = active_at
        return False

    async def _merge(self, session: Session, env: Environment | None) -> Merged:
        await self.worktrees.until_cleared()
        async with self.worktrees.turns.slot(self.idle_worktree(session).id):
            record = self.idle_worktree(session)
            try:
                merged = msgspec.convert(await self.orders.give("merge", env, fields=record.fields), Merged)
            except Unfinished:
                await self.orders.give("settle", env, fields=record.fields)
                raise
        self._spared.pop(record.id, None)
        if merged.files:
            await _note(session, "merged", f"{_counted(merged)} merged into {record.source}, uncommitted.")
        return merged

    async def _discard(self, session: Session, env: Environment | None) -> Discarded:
        await self.worktrees.until_cleared()
        async with self.worktrees.turns.slot(self.idle_worktree(session).id):
            discarded = await self.worktrees.discard(self.idle_worktree(session), env, always_keep=True)
        kept = f" For a week, its work is kept as {discarded.snapshot}." if discarded.snapshot else ""
        text = f"The worktree was discarded.{kept} To go on elsewhere, use `gatewayd sessions patch --cwd`."
        await _note(session, "discarded", text)
        return discarded

    def _check_not_discarded(self, session: Session) -> None:
        if self.worktrees.was_discarded(session.record.cwd):
            raise Refused("no_worktree", f"The worktree of session {session.key!r} was discarded.")

    def _env(self, session: Session, at_hand: Environment | None) -> Environment | None:
        return self.brought.of(session).env or at_hand


def _counted(merged: Merged) -> str:
    return "1 changed file was" if len(merged.files) == 1 else f"{len(merged.files)} changed files were"


async def _note(session: Session, reason: str, text: str) -> None:
    await session.feed.journal.database.gate.opened()
    if not session.deleted:
        with unless_store_fails():
            session.feed.notice(reason, text)

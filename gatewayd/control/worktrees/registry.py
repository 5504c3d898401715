"""Which session has which worktree. Each is recorded before it is made, so a crash leaves none that nobody owns."""

import asyncio
import os
import shlex
import shutil
import sqlite3
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

import msgspec
import structlog
from msgspec.structs import replace

from gatewayd.config import Settings
from gatewayd.control.agents.keyed_queue import KeyedAsyncQueue
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.control.worktrees.changes import Discarded
from gatewayd.control.worktrees.orders import Orders
from gatewayd.environment import Environment
from gatewayd.errors import GatewayError, InvalidParams, Refused
from gatewayd.git import MERGE_PLAN
from gatewayd.names import existing_directory, is_within
from gatewayd.shapes import Json
from gatewayd.store.records import WorktreeRecord
from gatewayd.store.store import Store
from gatewayd.tasks import Tasks, explain, in_thread, now_ms, outcome_of

KEPT_MS = 7 * 24 * 3600 * 1000
_RETRY_MS = 3600 * 1000

log = structlog.get_logger()


@dataclass(frozen=True)
class Wanted:
    directory: str
    name: str | None  # for its branch; None: its id
    env: Environment | None
    base: str | None = None  # None: the directory as it stands
    top: str | None = None  # from where git looks for the repository; None: from the directory
    beside: bool = False  # in a worktree: take over its changes and its source, and not be merged into it


@dataclass(eq=False)
class Worktrees:
    store: Store
    sessions: Sessions
    supervisor: Supervisor
    orders: Orders
    settings: Settings
    tasks: Tasks
    state_dir: str
    turns: KeyedAsyncQueue = field(default_factory=KeyedAsyncQueue)  # by id, for whatever changes one
    _live: dict[str, WorktreeRecord] = field(init=False)  # by id; all but the discarded
    _of_session: dict[str, WorktreeRecord] = field(init=False)  # the ready ones, by session id
    _clearing: set[asyncio.Task[None]] = field(default_factory=set)
    _failed_at: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._live = {record.id: record for record in self.store.worktrees.undiscarded()}
        self._index()

    def of(self, session_id: str) -> WorktreeRecord | None:
        return self._of_session.get(session_id)

    def around(self, directory: str) -> WorktreeRecord | None:
        real = os.path.realpath(directory) if self._live else ""
        return next((each for each in self._live.values() if each.holds(real)), None)

    def sessions_in(self, record: WorktreeRecord) -> list[Session]:
        """Of those that are in use: its own, and sub-agents and forks that share it."""
        return [
            session
            for session in self.sessions.in_use()
            if session.record.session_id == record.session_id or record.holds(session.record.cwd)
        ]

    def has_offshoots(self, record: WorktreeRecord) -> bool:
        return any(each.source == record.path for each in self._of_session.values())

    def check_not_discarded(self, session: Session) -> None:
        """Before its agent starts."""
        cwd = session.record.cwd
        is_under_way = any(each.state == "discarding" and each.holds(cwd) for each in self._live.values())
        if is_under_way or (not os.path.isdir(cwd) and self.was_discarded(cwd)):
            move = shlex.join(["gatewayd", "sessions", "patch", session.key, "--cwd", "DIR"])
            raise Refused("no_worktree", f"The session's worktree was discarded. To go on elsewhere: {move}")

    def was_discarded(self, cwd: str) -> bool:
        return not self.around(cwd) and any(each == cwd for each, _ in self.store.worktrees.places())

    def settings_for(self, directory: str) -> Json | None:
        """Those of the innermost project of the config that holds this directory, or its worktree's project."""
        place = around.project if (around := self.around(directory)) else directory
        projects = {
            os.path.realpath(os.path.expanduser(path)): chosen
            for path, chosen in self.settings.current.worktrees.projects.items()
        }
        project = max((path for path in projects if is_within(place, (path,))), key=len, default=None)
        if project is None:
            return None
        return {"project": project, "copy": projects[project].copy, "setup": projects[project].setup_line}

    @asynccontextmanager
    async def for_session(self, session_id: str, wanted: Wanted) -> AsyncIterator[str]:
        """Gives the `cwd`. If the block ends with no such session, the worktree is removed."""
        directory, root = existing_directory(wanted.directory), self._root()
        await self.until_cleared()  # a repeated request wants the name that its first attempt had
        await self.store.database.gate.opened()
        worktree_id = uuid.uuid4().hex[:8]
        record = WorktreeRecord(id=worktree_id, session_id=session_id, own_dir=os.path.join(root, f".{worktree_id}"))
        self._save(record)
        try:
            made = await self.orders.give(
                "make",
                wanted.env,
                own_dir=record.own_dir,
                name=wanted.name or "",
                directory=directory,
                within=(around := self.around(directory)) and around.fields,
                top=wanted.top or directory,
                base=wanted.base,
                beside=wanted.beside,
                settings=self.settings_for(directory),
                taken=[each.path for each in self._live.values()],
            )
            await self.store.database.gate.opened()
            self._save(replace(record, state="ready", fields=made["worktree"], cwd=made["cwd"], origin=made["origin"]))
            yield made["cwd"]
        finally:
            if (as_it_is := self._live.get(worktree_id)) and self._is_ownerless(as_it_is):
                self._clear_soon(as_it_is, wanted.env)
                if not _is_being_cancelled():
                    await self.until_cleared()

    async def discard(self, record: WorktreeRecord, env: Environment | None, *, always_keep: bool) -> Discarded:
        """In its turn. The caller has made sure that no turn runs in it."""
        self.store.database.reserve.spend_if_disk_is_full()
        as_it_was = record
        self._save(record := replace(record, state="discarding"))
        closing = [self.supervisor.close(session, "worktree-discarded") for session in self.sessions_in(record)]
        await asyncio.gather(*map(outcome_of, closing))
        self._failed_at[record.id] = now_ms()  # until it has not
        try:
            result = await self.orders.give(
                "discard", env, own_dir=record.own_dir, fields=record.fields, always_keep=always_keep
            )
        except GatewayError:
            # Its first step moves the directory. Short of that, whoever is told of a failure still has the worktree.
            if await in_thread(partial(os.path.isdir, record.path), may_hang=True):
                await self.store.database.gate.opened()
                self._save(as_it_was)
            elif as_it_was.state == "ready":  # once more at once, and then each hour
                self._clear_soon(record, env)
            raise
        await self.store.database.gate.opened()
        discarded = msgspec.convert(result, Discarded)
        if discarded.snapshot or discarded.directory or not self._is_ownerless(record):
            self._save(replace(record, state="discarded", discarded_at=now_ms(), fields=result["worktree"]))
        else:
            self.store.worktrees.delete(record)
            del self._live[record.id]
        del self._failed_at[record.id]
        log.info("worktree.discarded", worktree=record.id, snapshot=discarded.snapshot, left=discarded.directory)
        return discarded

    def heir(self, record: WorktreeRecord) -> Session | None:
        """Another top-level session that works in it, such as a fork, which gets it if its own is deleted."""
        others = filter(None, map(self.sessions.get, self.store.sessions.keys_within(record.path)))
        return next(
            (each for each in others if not (each.record.owner.lineage or self.of(each.record.session_id))), None
        )

    async def let_go(self, session_id: str, env: Environment | None) -> None:
        """Once that session is deleted."""
        if (record := self.of(session_id)) and not self._pass_on(record):
            self._clear_soon(record, env)
            await self.until_cleared()

    def recover(self) -> None:
        """Once the last daemon's processes have gone."""
        shutil.rmtree(self.orders.scratch_dir, ignore_errors=True)
        for record in self._live.values():
            self._clear_soon(record, None)

    async def tidy(self) -> None:
        """Try again what has failed, and let go of snapshots that are a week old."""
        now = now_ms()
        for record in self._live.values():
            if now - self._failed_at.get(record.id, now) >= _RETRY_MS:
                self._clear_soon(record, None)
        for record in self.store.worktrees.discarded_before(now - KEPT_MS):
            if now - self._failed_at.get(record.id, 0) >= _RETRY_MS:
                self._failed_at[record.id] = now
                await self.orders.give("expire", None, fields=record.fields)
                self.store.worktrees.expire(record)
                del self._failed_at[record.id]

    async def until_cleared(self) -> None:
        if self._clearing:
            await asyncio.wait(self._clearing)

    def _clear_soon(self, record: WorktreeRecord, env: Environment | None) -> None:
        self._clearing.add(task := self.tasks.spawn(self._clear(record.id, env)))
        task.add_done_callback(self._clearing.discard)

    async def _clear(self, worktree_id: str, env: Environment | None) -> None:
        """Finish or undo whatever was left half done."""
        async with self.turns.slot(worktree_id):
            self._failed_at.pop(worktree_id, None)
            if (record := self._live.get(worktree_id)) is None:
                return
            try:
                await self.store.database.gate.opened()
                if record.state != "ready" or (self._is_ownerless(record) and not self._pass_on(record)):
                    await self.discard(record, env, always_keep=not self._is_ownerless(record))
                elif await in_thread(partial(os.path.exists, os.path.join(record.own_dir, MERGE_PLAN)), may_hang=True):
                    await self.orders.give("settle", env, fields=record.fields)
            except (GatewayError, sqlite3.Error) as error:
                self._failed_at[worktree_id] = now_ms()
                log.warning("worktree.not_cleared", worktree=worktree_id, error=explain(error).message)

    def _pass_on(self, record: WorktreeRecord) -> bool:
        if heir := self.heir(record):
            self._save(replace(record, session_id=heir.record.session_id))
        return heir is not None

    def _is_ownerless(self, record: WorktreeRecord) -> bool:
        return record.fields is None or self.sessions.key_of_id(record.session_id) is None

    def _root(self) -> str:
        root = os.path.realpath(os.path.expanduser(self.settings.current.worktrees.root))
        if is_within(root, (self.state_dir,)):
            raise InvalidParams("bad_worktree_root", f"Set `worktrees.root` outside the state directory, not {root}.")
        return root

    def _save(self, record: WorktreeRecord) -> None:
        self.store.worktrees.save(record)
        self._live[record.id] = record
        if record.state == "discarded":
            del self._live[record.id]
        self._index()
        if session := self.sessions.get(self.sessions.key_of_id(record.session_id)):
            self.sessions.announce(session)

    def _index(self) -> None:
        self._of_session = {each.session_id: each for each in self._live.values() if each.state == "ready"}


def _is_being_cancelled() -> bool:
    return (task := asyncio.current_task()) is not None and task.cancelling() > 0

"""Finds, creates and saves sessions. A session is in memory only while something refers to it."""

import os
import uuid
from collections.abc import Callable
from itertools import islice
from typing import Any
from weakref import WeakValueDictionary

from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.feed import Draft, Feed
from gatewayd.control.transcript.loose_ends import LooseEnds
from gatewayd.errors import InvalidParams
from gatewayd.heads import parse
from gatewayd.names import clean_key, clean_name, title_of
from gatewayd.store.records import (
    AcpSessionOwner,
    Identity,
    RuntimeOptions,
    SessionAcpMeta,
    SessionMode,
    SessionRecord,
)
from gatewayd.store.sessions import Position, Query
from gatewayd.store.store import Store
from gatewayd.tasks import give_way, in_thread, now_ms

_PREFIX_CANDIDATES = 1000
_ENTRIES_PER_ROW = 100
_SESSIONS_IN_A_COMMIT = 5


def new_session_id() -> str:
    return str(uuid.uuid4())


class Sessions:
    def __init__(self, store: Store, backend_name: str) -> None:
        self.watchers: set[Callable[[Session], None]] = set()
        self._store = store
        self._rows = store.sessions
        self.backend_name = backend_name
        self._in_use: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._unsaved: set[Session] = set()
        self._last_activity_at = 0

    def get(self, key: str | None) -> Session | None:
        if key is None:
            return None
        if session := self._in_use.get(key):
            return None if session.deleted else session
        stored = self._rows.get(key)
        return self._in_memory(*stored) if stored else None

    def if_in_use(self, key: str) -> Session | None:
        """One that is not has no run, no approval and no agent."""
        return self._in_use.get(key)

    def key_of_label(self, label: str) -> str | None:
        return self._rows.key_of_label(label)

    def key_of_id(self, session_id: str) -> str | None:
        return self._rows.key_of_session_id(session_id)

    def keys_by_prefix(self, prefix: str) -> list[str]:
        return self._rows.keys_by_prefix(prefix, _PREFIX_CANDIDATES)

    def agent_ids(self) -> list[str]:
        """Of the agents that have a session."""
        return self._rows.distinct("agent")

    async def same_directories(self, cwd: str | None) -> tuple[str, ...] | None:
        """Each way in which sessions spell this directory, and the worktrees that stand for it.

        In a thread, as one of them may be on a dead mount.
        """
        if not cwd:
            return None
        stored, worktrees = self._rows.distinct("cwd"), self._store.worktrees.places()

        def compare() -> tuple[str, ...]:
            real = os.path.realpath(cwd)
            same = (each for each in stored if each != cwd and os.path.realpath(each) == real)
            return (cwd, *same, *(each for each, project in worktrees if project == real))

        return await in_thread(compare, may_hang=True)

    def is_listed_under(self, session: Session, directory: str) -> bool:
        cwd, real = session.record.cwd, os.path.realpath(directory)
        return os.path.realpath(cwd) == real or (cwd, real) in self._store.worktrees.places()

    def in_use(self) -> list[Session]:
        return list(self._in_use.values())

    def count(self) -> int:
        return self._rows.count()

    def parent(self, session: Session) -> Session | None:
        return self.get(session.record.owner.parent_session_key)

    def ancestors(self, session: Session) -> list[Session]:
        """The parent first."""
        return [ancestor for key in reversed(session.record.owner.lineage) if (ancestor := self.get(key))]

    def tree(self, root: Session) -> list[Session]:
        """The session and all its descendants, finished or not."""
        return [session for key in self._rows.keys_in_tree(root.key) if (session := self.get(key))]

    def page(self, query: Query, limit: int) -> list[tuple[Position, SessionRecord]]:
        self.flush()
        return self._rows.page(query, limit)

    def count_by_state(self) -> dict[str, int]:
        self.flush()
        return self._rows.count_by_state()

    def create(self, agent_id: str, cwd: str, **fields: Any) -> Session:
        """It takes what `new_record` does."""
        record = self.new_record(agent_id, cwd, **fields)
        session = self._in_memory(self._rows.insert(record), record)
        self.announce(session)
        return session

    def new_record(
        self,
        agent_id: str,
        cwd: str,
        *,
        session_id: str | None = None,
        key: str | None = None,
        label: str | None = None,
        parent: Session | None = None,
        mode: SessionMode = "persistent",
        runtime_options: RuntimeOptions | None = None,
        identity: Identity | None = None,
        **record_fields: Any,
    ) -> SessionRecord:
        session_id = session_id or new_session_id()
        key = self.free_key(f"acp:{session_id}" if key is None else key)
        now, parent_key = self._activity_time(), parent.key if parent else None
        owner = AcpSessionOwner(
            session_key=key,
            owner_session_key=parent_key or key,
            spawned_by=parent_key,
            parent_session_key=parent_key,
            lineage=(*parent.record.owner.lineage, parent.key) if parent else (),
            agent_id=agent_id,
            backend=self.backend_name,
            gateway_instance_id=self._store.gateway_instance_id,
            created_at=now,
        )
        meta = SessionAcpMeta(
            backend=self.backend_name,
            agent=agent_id,
            runtime_session_name=key,
            identity=identity or Identity(),
            mode=mode,
            runtime_options=runtime_options or RuntimeOptions(),
            last_activity_at=now,
        )
        label = self.free_label(label, key)
        return SessionRecord(owner=owner, acp=meta, session_id=session_id, cwd=cwd, label=label, **record_fields)

    def add_id(self, session: Session, session_id: str) -> None:
        self._rows.add_session_id(session.row_id, session_id)

    def take_history(self, session: Session, entries: list[bytes]) -> None:
        """An adopted thread's replay, in one transaction, so that it is there once and whole."""
        record, draft = session.record, Draft(session.feed)
        for start in range(0, len(entries), _ENTRIES_PER_ROW):
            draft.add("agent", entries[start : start + _ENTRIES_PER_ROW], mixed=True)
        asked = (parse(entry).get("content") for entry in entries if b"user_message_chunk" in entry)
        record.title = record.title or title_of(block for block in asked if isinstance(block, dict))
        record.wants_history, record.is_draft, record.had_turn, record.context_from = False, False, True, 0
        with self._store.database:
            draft.write()
            self.save(session)
        draft.publish()

    def claim_thread(self, session: Session) -> None:
        self._rows.claim_thread(session.row_id, session.record)

    def free_key(self, key: str) -> str:
        if self._rows.is_taken(key := clean_key(key)):
            raise InvalidParams("key_taken", f"A session with the key {key!r} already exists.")
        return key

    def free_label(self, label: str | None, for_key: str) -> str | None:
        if label is None:
            return None
        label = clean_name(label, "label")
        if self._rows.key_of_label(label) not in (None, for_key):
            raise InvalidParams("label_taken", f"Another session already has the label {label!r}; choose another.")
        return label

    def save(self, session: Session) -> None:
        self._unsaved.add(session)  # and it stays there, in case this write or a transaction around it fails
        self._rows.update(session.row_id, session.record)
        self.announce(session)

    def touch(self, session: Session) -> None:
        """Note activity, and save it shortly. A crash may lose the time, and nothing else."""
        session.record.acp.last_activity_at = self._activity_time()
        self._unsaved.add(session)
        self.announce(session)

    def flush(self, at_most: int | None = None) -> None:
        if self._unsaved and not self._store.database.gate.is_shut():
            some = list(islice(self._unsaved, at_most))
            with self._store.database:
                for session in some:
                    self._rows.update(session.row_id, session.record)
            self._unsaved.difference_update(some)

    async def flush_gently(self) -> None:
        """A hundred at once would hold up the streams."""
        for _ in range(0, len(self._unsaved), _SESSIONS_IN_A_COMMIT):
            self.flush(_SESSIONS_IN_A_COMMIT)
            await give_way()

    def forget(self, session: Session) -> None:
        """Once its row is deleted."""
        self._unsaved.discard(session)
        del self._in_use[session.key]
        self.announce(session)

    def announce(self, session: Session) -> None:
        for watcher in self.watchers:
            watcher(session)

    def _in_memory(self, row_id: int, record: SessionRecord) -> Session:
        feed = Feed(self._store.journal, row_id)
        session = self._in_use[record.key] = Session(row_id, record, feed, LooseEnds(feed))
        return session

    def _activity_time(self) -> int:
        # Never earlier than the last, so that setting the clock back does not bury new activity in the list.
        self._last_activity_at = max(self._last_activity_at, now_ms())
        return self._last_activity_at

"""Keeps the search index up with the journals: when a session has come to rest, and before a search."""

import asyncio
import math
import sqlite3
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import structlog

from gatewayd.control.history.documents import Reader
from gatewayd.control.history.words import for_index
from gatewayd.control.sessions.registry import Sessions
from gatewayd.store.index import Document, Progress
from gatewayd.store.store import Store
from gatewayd.tasks import Tasks, give_way, outcome_of

REST_SECONDS = 60  # so that one commit serves several turns
_STEP_CHARACTERS = 1024 * 1024

log = structlog.get_logger()


class Indexer:
    def __init__(self, store: Store, sessions: Sessions, tasks: Tasks) -> None:
        self._store = store
        self._index = store.index
        self._sessions = sessions
        self._tasks = tasks
        self._grown = store.journal.watch()
        self._deleted: set[int] = set()
        self._is_surveyed = False
        self._surveying = asyncio.Lock()
        self._stepping = asyncio.Lock()
        self._thread = ThreadPoolExecutor(max_workers=1)  # so calls to the index run in order, even if cancelled

    async def in_its_thread[T, *Ts](self, call: Callable[[*Ts], T], *arguments: *Ts) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, *arguments)

    async def index_what_rests(self) -> None:
        rested = time.monotonic() - REST_SECONDS
        await self.remove_deleted()
        if not await self._catch_up(lambda session: self._grown[session] < rested):
            await asyncio.sleep(REST_SECONDS)

    async def is_up_to_date(self, sessions: Collection[int] | None, patience: float) -> bool:
        """Make it so for these sessions (None: all), if that takes no longer than `patience`."""
        self._store.journal.note_growth_in_tails()
        work = self._catch_up(lambda session: sessions is None or session in sessions, time.monotonic() + patience)
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                return await outcome_of(self._tasks.spawn(work))  # a step that has begun is not wasted
        return False

    @property
    def has_lost_a_shard(self) -> bool:
        return bool(self._index.lost_shards)

    def forget(self, session: int) -> None:
        """Once its row is deleted. `remove_deleted` does the work."""
        self._deleted.add(session)
        self._grown.pop(session, None)

    async def remove_deleted(self) -> None:
        if deleted := frozenset(self._deleted):
            await self.in_its_thread(self._index.remove, deleted)
            self._deleted -= deleted

    async def close(self) -> None:
        await self.in_its_thread(self._index.close)
        self._thread.shutdown()

    async def _survey(self) -> None:
        """Compare the index with the journals. A crash may have left either ahead."""
        async with self._surveying:
            if self._is_surveyed and not self._index.lost_shards:
                return
            self._is_surveyed = False
            self._index.lost_shards.clear()
            indexed, ahead = await self.in_its_thread(self._index.all_progress), set()
            for page in self._store.sessions.id_pages():
                for session in page:
                    seen, head = indexed.pop(session, Progress()).seen, self._store.journal.last_seq(session)
                    if seen != head:
                        self._grown.setdefault(session, -math.inf)
                    if seen > head:
                        ahead.add(session)
                await asyncio.sleep(0)
            await self.in_its_thread(self._index.remove, ahead | indexed.keys())
            self._is_surveyed = True

    async def _catch_up(self, is_wanted: Callable[[int], bool], until: float = math.inf) -> bool:
        """Those that grew last come first. Return whether all are done."""
        try:
            await self._survey()
            for _, session in sorted(((at, each) for each, at in self._grown.items() if is_wanted(each)), reverse=True):
                if not await self._index_all_of(session, until):
                    return False
        except (sqlite3.Error, OSError) as error:  # what is in the index can still be found
            log.error("index.failed", error=str(error))
            return False
        return True

    async def _index_all_of(self, session: int, until: float) -> bool:
        while (grew_at := self._grown.get(session)) is not None:
            async with self._stepping:
                if time.monotonic() > until:
                    return False
                if await self._step(session):
                    break
        if self._grown.get(session) == grew_at:
            self._grown.pop(session, None)
        return True

    async def _step(self, session: int) -> bool:
        """Index some whole turns. Return whether that was all."""
        began = await self.in_its_thread(self._index.progress, session)
        through = self._settled(session)
        if through <= began.seen:
            return True
        reader, seen = await self._read(session, began.resume_after, through)
        reached = Progress(seen, reader.open.message.seq - 1 if reader.open else seen)
        documents = (
            Document(each.message.seq, each.through, each.message.at, for_index(each.text)) for each in reader.found
        )
        if self._store.sessions.key_of(session) is None:  # its words must not come back after their removal
            return True
        return await self.in_its_thread(self._index.add, session, documents, began, reached) and seen == through

    async def _read(self, session: int, after: int, through: int) -> tuple[Reader, int]:
        reader = Reader()
        try:
            for batches in self._store.journal.forward(session, after, through):
                for batch in batches:
                    reader.read(batch)
                    if batch.role == "end" and reader.size > _STEP_CHARACTERS:
                        return reader, batch.last_seq
                await give_way()
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:  # damage, which must not keep the other sessions out
            log.error("index.journal_damaged", session=self._store.sessions.key_of(session), error=str(error))
        return reader, through

    def _settled(self, session: int) -> int:
        """The last seq before the running turn, whose end makes the journal grow again."""
        if (key := self._store.sessions.key_of(session)) is None:
            return 0
        in_use = self._sessions.if_in_use(key)
        if in_use and in_use.active and in_use.active.first_seq:
            return in_use.active.first_seq - 1
        return self._store.journal.last_seq(session)

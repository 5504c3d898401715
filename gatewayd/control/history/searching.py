"""Finds messages in the index, and reads their excerpts from the journals."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gatewayd.codec import Model
from gatewayd.control.history.documents import Findable, Reader
from gatewayd.control.history.indexer import Indexer
from gatewayd.control.history.words import excerpt_of, phrases_of
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.transcript.folding import MessageRole
from gatewayd.store.index import Hit
from gatewayd.store.records import SessionRecord
from gatewayd.store.sessions import Query
from gatewayd.store.store import Store

_PATIENCE_SECONDS = 2
_SHORT_CHARACTERS = 20_000  # the excerpt of a longer message is looked for off the event loop


class Match(Model, kw_only=True):
    key: str
    name: str
    seq: int
    role: MessageRole
    at: int
    excerpt: str


class Found(NamedTuple):
    matches: list[Match]
    older: tuple[int, int] | None
    is_complete: bool


@dataclass(eq=False)
class Searching:
    store: Store
    sessions: Sessions
    indexer: Indexer

    async def search(
        self,
        text: str,
        among: Query,
        can_see: Callable[[SessionRecord], bool],
        before: tuple[int, int] | None,
        limit: int,
    ) -> Found:
        """`among` must already leave out what the caller cannot see, or pages would come back short."""
        if not (phrases := phrases_of(text)):
            return Found([], None, is_complete=True)
        sessions = None if among == Query() else self.store.sessions.ids(among)
        for _ in range(2):  # it may come upon a damaged shard
            is_complete = await self.indexer.is_up_to_date(sessions, _PATIENCE_SECONDS)
            hits = await self.indexer.in_its_thread(self.store.index.find, phrases, sessions, before, limit + 1)
            if not self.indexer.has_lost_a_shard:
                break
            is_complete = False
        matches = [await self._match(hit, phrases[0], can_see) for hit in hits[:limit]]
        older = (hits[limit - 1].id, hits[limit - 1].shard) if len(hits) > limit else None
        return Found([match for match in matches if match], older, is_complete)

    async def _match(self, hit: Hit, phrase: str, can_see: Callable[[SessionRecord], bool]) -> Match | None:
        if (found := await self._read(hit)) is None:
            return None
        text, message = found.text, found.message
        if len(text) > _SHORT_CHARACTERS:
            excerpt = await self.indexer.in_its_thread(excerpt_of, text, phrase)
        else:
            excerpt = excerpt_of(text, phrase)
        session = self.sessions.get(self.store.sessions.key_of(hit.session))
        if excerpt is None or session is None or not can_see(session.record):
            return None
        return Match(
            key=session.key, name=session.record.name, seq=hit.seq, role=message.role, at=message.at, excerpt=excerpt
        )

    async def _read(self, hit: Hit) -> Findable | None:
        reader = Reader()
        for batches in self.store.journal.forward(hit.session, hit.seq - 1, hit.through):
            for batch in batches:
                reader.read(batch)
            await asyncio.sleep(0)
        return next((each for each in reader.found if each.message.seq == hit.seq), None)

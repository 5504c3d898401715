"""Turns the rows of journals that have come to rest into blocks. Each step is one transaction."""

import asyncio
import math
import sqlite3
import time

import structlog

from gatewayd.store.batch import Batch
from gatewayd.store.blocks import LARGEST_BYTES, open_block, pack_blocks
from gatewayd.store.journal import Unpacked
from gatewayd.store.store import Store
from gatewayd.tasks import give_way, in_thread

# How long a journal must have rested, and how many stored bytes are then worth packing.
_SOON, _MUCH_BYTES = 2, 256 * 1024
_LATER, _LEAST_BYTES = 60, 4096
_STEP_ENTRIES = 8192  # more would take much memory, or hold up the loop while their rows are deleted

log = structlog.get_logger()


class Packer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._journal = store.journal
        self._grown = store.journal.watch()
        self._is_surveyed = False

    async def pack_what_rests(self) -> None:
        open_block.cache_clear()
        if not self._is_surveyed:
            for page in self._store.sessions.id_pages():
                self._grown |= {session: -math.inf for session in page if session not in self._grown}
                await asyncio.sleep(0)
            self._is_surveyed = True
        has_packed = False
        for session, grew_at in list(self._grown.items()):
            if (rest := time.monotonic() - grew_at) < _SOON:
                continue
            has_packed |= await self._pack(session, _MUCH_BYTES if rest < _LATER else _LEAST_BYTES)
            if rest >= _LATER and self._grown[session] == grew_at:
                del self._grown[session]
            await asyncio.sleep(0)
        if has_packed:
            await self._store.database.release_free_pages()

    async def _pack(self, session: int, least_bytes: int) -> bool:
        """Return whether there was that much."""
        try:
            rest = self._journal.unpacked(session, least_bytes)
            if rest is None or self._store.sessions.key_of(session) is None:
                return False
            while rest.after < rest.through:
                rest = rest._replace(after=await self._step(session, rest))
                await self._store.database.keep_up_with_deletions()
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:  # damage, which is best left as it is
            log.error("packing.journal_damaged", session=self._store.sessions.key_of(session), error=str(error))
        return True

    async def _step(self, session: int, rest: Unpacked) -> int:
        """Return the seq from which to go on."""
        batches = await self._read(session, rest)
        blocks = await in_thread(pack_blocks, batches) if batches else []
        if len(blocks) > 1 and rest.blocks_end <= blocks[-2].last_seq < blocks[-1].last_seq < rest.through:
            blocks.pop()  # the next step can fill it
        await self._store.database.gate.opened()
        if not blocks or self._store.sessions.key_of(session) is None:
            return rest.through
        self._journal.replace(session, rest.after, blocks)
        return blocks[-1].last_seq

    async def _read(self, session: int, rest: Unpacked) -> list[Batch]:
        batches: list[Batch] = []
        size = 0
        for piece in self._journal.forward(session, rest.after, rest.through):
            batches += piece
            size += sum(sum(map(len, batch.entries)) for batch in piece)
            reached = piece[-1].last_seq
            is_enough = size >= LARGEST_BYTES or reached - rest.after >= _STEP_ENTRIES
            if is_enough and reached >= rest.blocks_end:
                break
            await give_way()
        return batches

"""Where turns begin and end in a journal. It has no index of them, so each of these reads it a piece at a time."""

from collections.abc import AsyncIterator, Iterator
from typing import Literal

from gatewayd.control.transcript.feed import Feed
from gatewayd.heads import parse
from gatewayd.shapes import Json, dig
from gatewayd.store.batch import Batch
from gatewayd.tasks import give_way


async def last_turn_end(feed: Feed, through: int, run_id: str | None) -> int | None:
    """Of that run, or of any."""
    async for seq, end in _newest_first(feed, through, "end"):
        if run_id in (None, end.get("runId")):
            return seq
    return None


async def last_reset(feed: Feed, through: int) -> int | None:
    async for seq, update in _newest_first(feed, through, "system"):
        if dig(update, "_meta", "gatewayd", "notice") == "reset":
            return seq
    return None


async def next_prompt(feed: Feed, after: int) -> int | None:
    async for batch in _paced(feed.journal.forward(feed.row_id, after, feed.head)):
        if batch.role == "user":
            return batch.first_seq
    return None


async def _newest_first(feed: Feed, through: int, role: Literal["end", "system"]) -> AsyncIterator[tuple[int, Json]]:
    async for batch in _paced(feed.journal.backward(feed.row_id, 0, through)):
        for back, entry in enumerate(reversed(batch.entries) if batch.role == role else ()):
            yield batch.last_seq - back, parse(entry)


async def _paced(pieces: Iterator[list[Batch]]) -> AsyncIterator[Batch]:
    for piece in pieces:
        for batch in piece:
            yield batch
        await give_way()

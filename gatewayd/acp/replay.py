"""A session's history as `session/load` sends it: a piece at a time, with text chunks joined."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from itertools import islice

from gatewayd.acp.capabilities import supported_entries
from gatewayd.control.transcript.entries import CONTROL_KINDS, join_text, notice_entries
from gatewayd.control.transcript.feed import Feed
from gatewayd.shapes import Json
from gatewayd.store.batch import Batch

MAX_MESSAGES = 1_000_000

# Only the current value of a control matters, and ACP says that a `notice` is not history.
_NOT_HISTORY = CONTROL_KINDS | {"notice"}


async def history(
    feed: Feed, after: int, through: int, capabilities: Json | None, limit: int = MAX_MESSAGES
) -> AsyncIterator[tuple[list[bytes], int]]:
    """The newest `limit` messages in that range of entries. Each piece comes with the seq that it reaches."""
    to_skip = await _excess(feed, after, through, capabilities, limit)
    if to_skip:
        text = f"The oldest {to_skip:,} messages are not shown here; `gatewayd sessions history` has them all."
        yield notice_entries("history_cut", text), after
    for messages, reached in _pieces(feed, after, through, capabilities):
        yield messages[to_skip:], reached
        to_skip = max(0, to_skip - len(messages))
        await asyncio.sleep(0)


async def _excess(feed: Feed, after: int, through: int, capabilities: Json | None, limit: int) -> int:
    """Only joining tells how many messages there are, so count until even the worst case would fit."""
    count, unread, pieces = 0, through - after, _pieces(feed, after, through, capabilities)
    while count + unread > limit and (piece := next(pieces, None)):
        count, unread = count + len(piece[0]), through - piece[1]
        await asyncio.sleep(0)
    return max(0, count - limit)


def _pieces(feed: Feed, after: int, through: int, capabilities: Json | None) -> Iterator[tuple[list[bytes], int]]:
    """Only the last reaches `through`."""
    held: list[bytes] = []  # the last message, which the next piece may continue
    for batches in feed.journal.forward(feed.row_id, after, through):
        entries = held
        for batch in batches:
            entries += supported_entries(batch.entries, capabilities, _NOT_HISTORY) if batch.mixed else batch.entries
        joined = join_text(entries)
        held = [entry for _, entry in joined]
        if batches[-1].last_seq < through:
            if len(joined) > 1:
                parts_held = len(entries) - joined[-1][0]
                after = next(islice(_seqs_backward(batches, capabilities), parts_held - 1, None)) - 1
            yield held[:-1], after
            held = held[-1:]
    yield held, through


def _seqs_backward(batches: list[Batch], capabilities: Json | None) -> Iterator[int]:
    """Of the entries that are history to this client."""
    for batch in reversed(batches):
        for seq in range(batch.last_seq, batch.first_seq - 1, -1):
            if not batch.mixed or supported_entries([batch.entries[seq - batch.first_seq]], capabilities, _NOT_HISTORY):
                yield seq

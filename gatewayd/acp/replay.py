"""A session's history as `session/load` sends it: a piece at a time, with text chunks joined."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from gatewayd.acp.capabilities import supported_entries
from gatewayd.control.transcript.entries import CONTROL_KINDS, join_text, notice_entries
from gatewayd.control.transcript.feed import Feed
from gatewayd.shapes import Json

MAX_MESSAGES = 1_000_000

# Only the current value of a control matters, and ACP says that a `notice` is not history.
_NOT_HISTORY = CONTROL_KINDS | {"notice"}


async def history(
    feed: Feed, after: int, through: int, capabilities: Json | None, limit: int = MAX_MESSAGES
) -> AsyncIterator[list[bytes]]:
    """The newest `limit` messages in that range of entries."""
    to_skip = await _excess(feed, after, through, capabilities, limit)
    if to_skip:
        text = f"The oldest {to_skip:,} messages are not shown here; `gatewayd sessions history` has them all."
        yield notice_entries("history_cut", text)
    for messages, _ in _pieces(feed, after, through, capabilities):
        yield messages[to_skip:]
        to_skip = max(0, to_skip - len(messages))
        await asyncio.sleep(0)


async def _excess(feed: Feed, after: int, through: int, capabilities: Json | None, limit: int) -> int:
    """Only joining tells how many messages there are, so count until even the worst case would fit."""
    count, unread, pieces = 0, through - after, _pieces(feed, after, through, capabilities)
    while count + unread > limit and (piece := next(pieces, None)):
        count, unread = count + len(piece[0]), piece[1]
        await asyncio.sleep(0)
    return max(0, count - limit)


def _pieces(feed: Feed, after: int, through: int, capabilities: Json | None) -> Iterator[tuple[list[bytes], int]]:
    """Messages, and how many entries have yet to be given."""
    held: list[bytes] = []  # the last message, which the next piece may continue
    for batches in feed.journal.forward(feed.row_id, after, through):
        entries = held
        for batch in batches:
            entries += supported_entries(batch.entries, capabilities, _NOT_HISTORY) if batch.mixed else batch.entries
        messages = [entry for _, entry in join_text(entries)]
        held = messages[-1:]
        yield messages[:-1], through - batches[-1].last_seq + len(held)
    yield held, 0

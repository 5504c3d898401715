"""A session's history as `session/load` sends it: a piece at a time, with text chunks joined and tool calls merged."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from itertools import compress, islice

from gatewayd.access.withheld import shows_terminals
from gatewayd.acp.capabilities import hidden_kinds, supported_entries
from gatewayd.acp.held_calls import HeldCalls, mentions_a_call
from gatewayd.control.transcript.entries import CONTROL_KINDS, join_text, kinds_of, notice_entries
from gatewayd.control.transcript.feed import Feed
from gatewayd.shapes import Json
from gatewayd.store.batch import Batch

MAX_MESSAGES = 1_000_000

# Only the current value of a control matters, and ACP says that a `notice` is not history.
_NOT_HISTORY = CONTROL_KINDS | {"notice"}


async def history(
    feed: Feed, after: int, through: int, capabilities: Json | None, limit: int = MAX_MESSAGES
) -> AsyncIterator[tuple[list[bytes], int]]:
    """The newest `limit` messages in that range of entries.

    Each piece comes with the seq that it reaches: it and those before it say all that the entries up to there say,
    and nothing of a later one.
    """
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
    calls = HeldCalls(after, for_terminals=shows_terminals(capabilities))
    hidden = hidden_kinds(capabilities) | _NOT_HISTORY
    held: list[bytes] = []  # the last message, which the next piece may continue
    for batches in feed.journal.forward(feed.row_id, after, through):
        entries, seqs_before = held, [after] * len(held)
        for batch in batches:
            entries += supported_entries(batch.entries, capabilities, _NOT_HISTORY) if batch.mixed else batch.entries
        joined = join_text(entries)
        messages = [entry for _, entry in joined]
        is_last = batches[-1].last_seq >= through
        messages, held = (messages, []) if is_last else (messages[:-1], messages[-1:])
        if messages and not is_last:
            parts_held = len(entries) - joined[-1][0]
            after = next(islice(_seqs_backward(batches, hidden), parts_held - 1, None)) - 1
        if mentions_a_call(messages):
            seqs_before += reversed([seq - 1 for seq in _seqs_backward(batches, hidden)])
            calls.add(messages, [seqs_before[index] for index, _ in joined[: len(messages)]])
        else:
            calls.add_others(messages)
        if not is_last:
            yield calls.release(after)
    yield calls.release_all() + held, through


def _seqs_backward(batches: list[Batch], hidden: set[str]) -> Iterator[int]:
    """Of the entries that are history to this client."""
    for batch in reversed(batches):
        seqs = range(batch.last_seq, batch.first_seq - 1, -1)
        if batch.mixed:
            yield from compress(seqs, (kind not in hidden for kind in reversed(kinds_of(batch.entries))))
        else:
            yield from seqs

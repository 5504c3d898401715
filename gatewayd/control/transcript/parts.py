"""The parts of messages that a batch of entries holds."""

import sys
from collections.abc import Iterable, Iterator
from itertools import groupby

from gatewayd.control.transcript.entries import TOOL_KINDS, heads_of, join_text
from gatewayd.control.transcript.folding import APPROVAL_ANSWERED, APPROVAL_ASKED, Part, read_update
from gatewayd.heads import parse
from gatewayd.store.batch import Batch

_CALL_KINDS = TOOL_KINDS | {APPROVAL_ASKED, APPROVAL_ANSWERED}


def parts_of(batch: Batch, text_through: int = sys.maxsize, *, with_calls: bool = True) -> Iterator[Part | None]:
    """None is a place where text does not go on. Above the seq `text_through` only tool calls are read."""
    if batch.role == "end":
        yield None
        return
    first_seq = batch.first_seq
    for is_call, group in groupby(batch.entries, _is_about_a_call):
        entries = list(group)
        if not is_call:
            yield from _read(batch, first_seq, join_text(entries[: max(0, text_through + 1 - first_seq)]))
        elif with_calls:
            parts = _read(batch, first_seq, enumerate(entries))
            yield from (part for part in parts if part.seq <= text_through or part.call is not None)
        else:
            yield None
        first_seq += len(entries)


def _read(batch: Batch, first_seq: int, entries: Iterable[tuple[int, bytes]]) -> Iterator[Part]:
    for index, entry in entries:
        if part := read_update(parse(entry), batch.role):
            part.seq = part.last_seq = first_seq + index
            part.at = batch.at
            yield part


def _is_about_a_call(entry: bytes) -> bool:
    """Without parsing it. Inside a string the quotes would be escaped, but a chunk's `_meta` may name a call."""
    return b'"toolCall' in entry and (b'_chunk"' not in entry or heads_of([entry])[0].kind in _CALL_KINDS)

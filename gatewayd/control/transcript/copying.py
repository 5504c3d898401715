"""Copies a session's entries into the journal of its fork, in steps between which other sessions go on."""

from collections.abc import Callable

from gatewayd.control.transcript.entries import MIXED_KINDS, kinds_of
from gatewayd.control.transcript.feed import Feed
from gatewayd.control.transcript.loose_ends import LooseEnds
from gatewayd.shapes import Json
from gatewayd.store.batch import Batch
from gatewayd.tasks import give_way

_STEPS_PER_CHECKPOINT = 16  # a long WAL would hold up the loop later


class Copier:
    def __init__(self, original: Feed, row_id: int, left_out: frozenset[str], check: Callable[[], None]) -> None:
        """`left_out` are among `MIXED_KINDS`. `check` runs before each step, and raises to stop the copying."""
        self._original = original
        self._left_out = left_out
        self._check = check
        self._copy = Feed(original.journal, row_id)
        self._loose_ends = LooseEnds(self._copy)
        self._asked: dict[str, Json] = {}
        self._reached = 0

    async def copy_through(self, seq: int) -> int:
        """Go on up to the original's `seq`, and return the seq that this has in the copy."""
        journal = self._original.journal
        for step, piece in enumerate(journal.forward(self._original.row_id, self._reached, seq), 1):
            await (journal.database.checkpoint() if step % _STEPS_PER_CHECKPOINT == 0 else give_way())
            await journal.database.gate.opened()
            self._check()
            journal.append(self._copy.row_id, [batch for batch in map(self._renumbered, piece) if batch.entries])
        self._reached = seq
        return self._copy.head

    def close_loose_ends(self) -> None:
        """What was still open there can be finished only in the original."""
        self._loose_ends.fail_calls()
        self._loose_ends.give_up(self._asked)

    def _renumbered(self, batch: Batch) -> Batch:
        entries, mixed = batch.entries, batch.mixed
        if mixed:
            kinds = kinds_of(entries)
            entries = [entry for entry, kind in zip(entries, kinds, strict=True) if kind not in self._left_out]
            mixed = not (MIXED_KINDS - self._left_out).isdisjoint(kinds)
        self._copy.head += len(entries)
        copied = Batch(self._copy.head, batch.role, mixed, batch.at, entries)
        self._loose_ends.read(copied, self._asked)
        return copied

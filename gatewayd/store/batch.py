"""Entries that follow each other in a journal. store/journal.py describes their format."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Role = Literal["agent", "user", "system", "end"]


class Batch(Struct, gc=False):
    last_seq: int
    role: Role
    mixed: bool  # holds kinds of update that are state, or that not every client may be sent
    at: int
    entries: list[bytes]
    kinds: Sequence[str] | None = None  # of each entry, while they are still known from reading it
    packed: Future[bytes] | None = None  # its row, if that is being made ahead of the commit

    @property
    def first_seq(self) -> int:
        return self.last_seq - len(self.entries) + 1

    def between(self, after: int, through: int) -> Batch:
        first = self.first_seq
        if after < first and through >= self.last_seq:
            return self
        entries = self.entries[max(0, after + 1 - first) : max(0, through + 1 - first)]
        return replace(self, last_seq=min(through, self.last_seq), entries=entries, kinds=None, packed=None)

"""Each session's transcript: numbered entries, a batch of them in each row.

An entry is the bytes that follow `"update":` in a `session/update` notification's params: the update's JSON, and
after it any other members of the params, each led by a comma. It holds no newline. So relaying an entry to any
client is concatenation.
"""

import asyncio
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gatewayd.store.database import Database

Role = Literal["agent", "user", "system", "end"]

_READ_BYTES = 256 * 1024
_ERASE_ROWS = 16
_SEQ_BITS = 36
_MAX_SEQ = 2**_SEQ_BITS - 1


class Batch(NamedTuple):
    last_seq: int
    role: Role
    mixed: bool  # holds kinds of update that are state, or that not every client may be sent
    at: int
    entries: list[bytes]

    @property
    def first_seq(self) -> int:
        return self.last_seq - len(self.entries) + 1

    def between(self, after: int, through: int) -> "Batch":
        first = self.first_seq
        if after < first and through >= self.last_seq:
            return self
        entries = self.entries[max(0, after + 1 - first) : max(0, through + 1 - first)]
        return self._replace(last_seq=min(through, self.last_seq), entries=entries)


def _places(session: int, lowest: int = 0, highest: int = _MAX_SEQ) -> tuple[int, int]:
    return session << _SEQ_BITS | lowest, session << _SEQ_BITS | highest


class Journal:
    def __init__(self, database: Database) -> None:
        self._db = database

    def append(self, session: int, batch: Batch) -> None:
        row = (session << _SEQ_BITS | batch.last_seq, batch.role, batch.mixed, batch.at, b"\n".join(batch.entries))
        self._db.execute("INSERT INTO journal VALUES (?, ?, ?, ?, ?)", row)

    def last_seq(self, session: int) -> int:
        query = "SELECT max(place) FROM journal WHERE place BETWEEN ? AND ?"
        return int((self._db.value(query, *_places(session)) or 0) & _MAX_SEQ)

    def forward(self, session: int, after: int, through: int) -> Iterator[list[Batch]]:
        """The entries in a range, a bounded piece at a time. No cursor stays open, so the caller may await."""
        while after < through and (batches := self._read(_places(session, lowest=after + 1), "ASC")):
            yield [batch.between(after, through) for batch in batches if batch.first_seq <= through]
            after = batches[-1].last_seq

    def backward(self, session: int, after: int, through: int) -> Iterator[list[Batch]]:
        """As `forward`, newest batch first."""
        query = "SELECT min(place) FROM journal WHERE place BETWEEN ? AND ?"
        top = (self._db.value(query, *_places(session, lowest=through)) or through) & _MAX_SEQ
        while after < min(top, through) and (batches := self._read(_places(session, after + 1, top), "DESC")):
            yield [batch.between(after, through) for batch in batches]
            top = batches[-1].first_seq - 1

    def mark_loose_ends(self, session: int, from_seq: int) -> None:
        self._db.execute("INSERT OR IGNORE INTO loose_ends VALUES (?, ?)", (session, from_seq))

    def unmark_loose_ends(self, session: int) -> None:
        self._db.execute("DELETE FROM loose_ends WHERE session = ?", (session,))

    def loose_ends(self) -> list[tuple[str, int]]:
        """Each marked session's key, and the seq from which to look."""
        return self._db.execute("SELECT key, from_seq FROM loose_ends JOIN sessions ON id = session").fetchall()

    async def erase_deleted(self) -> None:
        """Erase the journals of deleted sessions, in steps short enough not to hold up a turn."""
        step = "DELETE FROM journal WHERE place IN (SELECT place FROM journal WHERE place BETWEEN ? AND ? LIMIT ?)"
        erased = False
        while (session := self._db.value("SELECT session FROM erasing LIMIT 1")) is not None:
            erased = True
            if self._db.execute(step, (*_places(session), _ERASE_ROWS)).rowcount < _ERASE_ROWS:
                self._db.execute("DELETE FROM erasing WHERE session = ?", (session,))
            await asyncio.sleep(0)
        if erased:
            await self._db.release_free_pages()

    def _read(self, places: tuple[int, int], order: Literal["ASC", "DESC"]) -> list[Batch]:
        query = f"SELECT * FROM journal WHERE place BETWEEN ? AND ? ORDER BY place {order} LIMIT 256"
        batches, size = [], 0
        cursor = self._db.execute(query, places)
        for place, role, mixed, at, entries in cursor:
            batches.append(Batch(place & _MAX_SEQ, role, bool(mixed), at, entries.split(b"\n")))
            if (size := size + len(entries)) >= _READ_BYTES:
                break
        cursor.close()
        return batches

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


class Journal:
    def __init__(self, database: Database) -> None:
        self._db = database

    def append(self, session: int, batch: Batch) -> None:
        row = (session, batch.last_seq, batch.role, batch.mixed, batch.at, b"\n".join(batch.entries))
        self._db.execute("INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?)", row)

    def last_seq(self, session: int) -> int:
        return self._db.value("SELECT max(last_seq) FROM journal WHERE session = ?", session) or 0

    def forward(self, session: int, after: int, through: int) -> Iterator[list[Batch]]:
        """The entries in a range, a bounded piece at a time. No cursor stays open, so the caller may await."""
        while after < through and (batches := self._read(session, "last_seq > ? ORDER BY last_seq", after)):
            yield [batch.between(after, through) for batch in batches if batch.first_seq <= through]
            after = batches[-1].last_seq

    def backward(self, session: int, after: int, through: int) -> Iterator[list[Batch]]:
        """As `forward`, newest batch first."""
        query = "SELECT min(last_seq) FROM journal WHERE session = ? AND last_seq >= ?"
        top = self._db.value(query, session, through) or through
        while after < min(top, through) and (
            batches := self._read(session, "last_seq <= ? ORDER BY last_seq DESC", top)
        ):
            yield [batch.between(after, through) for batch in batches if batch.last_seq > after]
            top = batches[-1].first_seq - 1

    async def erase_deleted(self) -> None:
        """Erase the journals of deleted sessions, in steps short enough not to hold up a turn."""
        step = "DELETE FROM journal WHERE rowid IN (SELECT rowid FROM journal WHERE session = ? LIMIT ?)"
        erased = False
        while (session := self._db.value("SELECT session FROM erasing LIMIT 1")) is not None:
            erased = True
            if self._db.execute(step, (session, _ERASE_ROWS)).rowcount < _ERASE_ROWS:
                self._db.execute("DELETE FROM erasing WHERE session = ?", (session,))
            await asyncio.sleep(0)
        if erased:
            await self._db.release_free_pages()

    def _read(self, session: int, rest_of_query: str, seq: int) -> list[Batch]:
        query = (
            f"SELECT last_seq, role, mixed, at, entries FROM journal WHERE session = ? AND {rest_of_query} LIMIT 256"
        )
        batches, size = [], 0
        cursor = self._db.execute(query, (session, seq))
        for last_seq, role, mixed, at, entries in cursor:
            batches.append(Batch(last_seq, role, bool(mixed), at, entries.split(b"\n")))
            if (size := size + len(entries)) >= _READ_BYTES:
                break
        cursor.close()
        return batches

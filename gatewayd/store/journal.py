"""Each session's transcript: numbered entries, a batch of them in each row.

An entry is the bytes that follow `"update":` in a `session/update` notification's params: the update's JSON, and
after it any other members of the params, each led by a comma. It holds no newline. So relaying an entry to any
client is concatenation.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Literal

from gatewayd.store.batch import Batch
from gatewayd.store.database import Database
from gatewayd.store.packing import pack, unpack
from gatewayd.store.tail import Tail

_READ_BYTES = 256 * 1024
_READ_ROWS = 256
_SEQ_BITS = 36
_MAX_SEQ = 2**_SEQ_BITS - 1


def places(session: int, lowest: int = 0, highest: int = _MAX_SEQ) -> tuple[int, int]:
    return session << _SEQ_BITS | lowest, session << _SEQ_BITS | highest


class Journal:
    def __init__(self, database: Database) -> None:
        self.tails: dict[int, Tail] = {}  # by session
        self.database = self._db = database

    def append(self, session: int, batches: Sequence[Batch] = ()) -> None:
        """Behind the session's tail, which is stored with them."""
        with self._db:
            if tail := self.tails.get(session):
                batches, writes = [*tail.batches, *batches], [*tail.writes.values(), tail.write_bookmark]
                self._db.afterwards(tail.take())
                for write in writes:
                    write()
            for batch in batches:
                row = (session << _SEQ_BITS | batch.last_seq, batch.role, batch.mixed, batch.at, pack(batch.entries))
                self._db.execute("INSERT INTO journal VALUES (?, ?, ?, ?, ?)", row)

    def last_seq(self, session: int) -> int:
        if (tail := self.tails.get(session)) and tail.batches:
            return tail.batches[-1].last_seq
        query = "SELECT max(place) FROM journal WHERE place BETWEEN ? AND ?"
        return int((self._db.value(query, *places(session)) or 0) & _MAX_SEQ)

    def forward(self, session: int, after: int, through: int) -> Iterator[list[Batch]]:
        """The entries in a range, a bounded piece at a time. No cursor stays open, so the caller may await."""
        while after < through and (batches := _piece(self._oldest_first(session, after))):
            yield [batch.between(after, through) for batch in batches if batch.first_seq <= through]
            after = batches[-1].last_seq

    def backward(self, session: int, after: int, through: int) -> Iterator[list[Batch]]:
        """As `forward`, newest batch first."""
        while after < through and (batches := _piece(self._newest_first(session, after, through))):
            yield [batch.between(after, through) for batch in batches]
            through = batches[-1].first_seq - 1

    def mark_loose_ends(self, session: int, from_seq: int) -> None:
        query = "INSERT OR IGNORE INTO loose_ends VALUES (?, ?)"
        self._db.gate.then(lambda: self._db.execute(query, (session, from_seq)))

    def unmark_loose_ends(self, session: int) -> None:
        self._db.gate.then(lambda: self._db.execute("DELETE FROM loose_ends WHERE session = ?", (session,)))

    def loose_ends(self) -> list[tuple[str, int]]:
        """Each marked session's key, and the seq from which to look."""
        return self._db.execute("SELECT key, from_seq FROM loose_ends JOIN sessions ON id = session").fetchall()

    def _oldest_first(self, session: int, after: int) -> Generator[Batch, None, None]:
        yield from self._rows(places(session, lowest=after + 1), "ASC")
        if tail := self.tails.get(session):
            yield from tail.between(after, _MAX_SEQ)

    def _newest_first(self, session: int, after: int, through: int) -> Generator[Batch, None, None]:
        if tail := self.tails.get(session):
            yield from reversed(tail.between(after, through))
        query = "SELECT min(place) FROM journal WHERE place BETWEEN ? AND ?"
        top = (self._db.value(query, *places(session, lowest=through)) or through) & _MAX_SEQ
        yield from self._rows(places(session, after + 1, top), "DESC")

    def _rows(self, between: tuple[int, int], order: Literal["ASC", "DESC"]) -> Iterator[Batch]:
        query = f"SELECT * FROM journal WHERE place BETWEEN ? AND ? ORDER BY place {order}"
        with closing(self._db.execute(query, between)) as cursor:
            for place, role, mixed, at, entries in cursor:
                yield Batch(place & _MAX_SEQ, role, bool(mixed), at, unpack(entries))


def _piece(batches: Generator[Batch, None, None]) -> list[Batch]:
    piece, size = [], 0
    with closing(batches):
        for batch in batches:
            piece.append(batch)
            if (size := size + sum(map(len, batch.entries))) >= _READ_BYTES or len(piece) == _READ_ROWS:
                break
    return piece

"""Each session's transcript: numbered entries, a batch of them in each row.

An entry is the bytes that follow `"update":` in a `session/update` notification's params: the update's JSON, and
after it any other members of the params, each led by a comma. It holds no newline. So relaying an entry to any
client is concatenation.

A journal begins with the rows that have been packed into blocks (store/blocks.py). Those have the role `block`.
"""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Literal, NamedTuple

from gatewayd.store.batch import Batch
from gatewayd.store.blocks import Packed, open_block
from gatewayd.store.database import Database
from gatewayd.store.packing import pack, unpack
from gatewayd.store.tail import Tail

_READ_BYTES = 256 * 1024
_READ_ROWS = 256
_SMALL_BLOCK_BYTES = 8192
_SEQ_BITS = 36
_MAX_SEQ = 2**_SEQ_BITS - 1


def places(session: int, lowest: int = 0, highest: int = _MAX_SEQ) -> tuple[int, int]:
    return session << _SEQ_BITS | lowest, session << _SEQ_BITS | highest


class Unpacked(NamedTuple):
    after: int
    blocks_end: int  # past `after` if the last block is small enough to be packed again with the rest
    through: int


class Journal:
    def __init__(self, database: Database) -> None:
        self.tails: dict[int, Tail] = {}  # by session
        self.database = self._db = database
        self._watchers: list[dict[int, float]] = []

    def watch(self) -> dict[int, float]:
        """From now on it gets each session whose journal grows, with the time. Its owner takes them out."""
        self._watchers.append({})
        return self._watchers[-1]

    def note_growth(self, session: int) -> None:
        for grown in self._watchers:
            grown[session] = time.monotonic()

    def note_growth_in_tails(self) -> None:
        """Otherwise it is noted when they are stored."""
        for session, tail in self.tails.items():
            if tail.batches:
                self.note_growth(session)

    def append(self, session: int, batches: Sequence[Batch] = ()) -> None:
        """Behind the session's tail, which is stored with them."""
        with self._db:
            if tail := self.tails.get(session):
                batches, writes = [*tail.batches, *batches], [*tail.writes.values(), tail.write_bookmark]
                self._db.afterwards(tail.take())
                for write in writes:
                    write()
            for batch in batches:
                packed = batch.packed.result() if batch.packed else pack(batch.entries)
                row = (session << _SEQ_BITS | batch.last_seq, batch.role, batch.mixed, batch.at, packed)
                self._db.execute("INSERT INTO journal VALUES (?, ?, ?, ?, ?)", row)
        if batches:
            self.note_growth(session)

    def unpacked(self, session: int, least_bytes: int) -> Unpacked | None:
        """If the rows that are not in blocks take at least that many bytes."""
        query = "SELECT place, role, length(entries) FROM journal WHERE place BETWEEN ? AND ?"
        after = last_block = size = 0
        with closing(self._db.execute(query, places(session))) as rows:
            for place, role, length in rows:
                if role == "block":
                    after, last_block = last_block if length < _SMALL_BLOCK_BYTES else place, place
                elif (size := size + length) >= least_bytes:
                    return Unpacked(after & _MAX_SEQ, last_block & _MAX_SEQ, self._last_stored_seq(session))
        return None

    def replace(self, session: int, after: int, blocks: Sequence[Packed]) -> None:
        """The rows that these were made of, which must be whole."""
        rows = [(session << _SEQ_BITS | block.last_seq, block.at, block.data) for block in blocks]
        with self._db:
            self._db.execute(
                "DELETE FROM journal WHERE place BETWEEN ? AND ?", places(session, after + 1, blocks[-1].last_seq)
            )
            for row in rows:
                self._db.execute("INSERT INTO journal VALUES (?, 'block', 1, ?, ?)", row)

    def last_seq(self, session: int) -> int:
        if (tail := self.tails.get(session)) and tail.batches:
            return tail.batches[-1].last_seq
        return self._last_stored_seq(session)

    def forward(self, session: int, after: int, through: int) -> Iterator[list[Batch]]:
        """The entries in a range, a bounded piece at a time. No cursor stays open, so the caller may await."""
        while after < through and (batches := _piece(self._oldest_first(session, after, through))):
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

    def _last_stored_seq(self, session: int) -> int:
        query = "SELECT max(place) FROM journal WHERE place BETWEEN ? AND ?"
        return int((self._db.value(query, *places(session)) or 0) & _MAX_SEQ)

    def _oldest_first(self, session: int, after: int, through: int) -> Generator[Batch]:
        yield from self._stored(session, after, through, "ASC")
        if tail := self.tails.get(session):
            yield from tail.between(after, through)

    def _newest_first(self, session: int, after: int, through: int) -> Generator[Batch]:
        if tail := self.tails.get(session):
            yield from reversed(tail.between(after, through))
        yield from self._stored(session, after, through, "DESC")

    def _stored(self, session: int, after: int, through: int, order: Literal["ASC", "DESC"]) -> Iterator[Batch]:
        query = "SELECT min(place) FROM journal WHERE place BETWEEN ? AND ?"
        top = (self._db.value(query, *places(session, lowest=through)) or through) & _MAX_SEQ
        query = f"SELECT * FROM journal WHERE place BETWEEN ? AND ? ORDER BY place {order}"
        with closing(self._db.execute(query, places(session, after + 1, top))) as cursor:
            for place, role, mixed, at, entries in cursor:
                if role == "block":
                    yield from open_block(entries).batches(after, through, newest_first=order == "DESC")
                else:
                    yield Batch(place & _MAX_SEQ, role, bool(mixed), at, unpack(entries))


def _piece(batches: Generator[Batch]) -> list[Batch]:
    piece, size = [], 0
    with closing(batches):
        for batch in batches:
            piece.append(batch)
            if (size := size + sum(map(len, batch.entries))) >= _READ_BYTES or len(piece) == _READ_ROWS:
                break
    return piece

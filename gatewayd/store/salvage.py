"""Reading a journal past damage: every row that can still be read, and the gaps between them."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, get_args

import msgspec

from gatewayd.codec import decode
from gatewayd.errors import ParseError
from gatewayd.store.batch import Batch, Role
from gatewayd.store.journal import Journal, places

END = places(0)[1]  # past every seq, for a journal whose end cannot be read


class Gap(NamedTuple):
    first_seq: int
    last_seq: int  # END if nothing after it could be read


def salvage(journal: Journal, session: int, through: int) -> Iterator[Batch | Gap]:
    """In order. No cursor stays open, so the caller may await."""
    had = reached = 0
    for found in _read_on(journal, session, through):
        if isinstance(found, int):
            reached = found
            continue
        reached = found.last_seq
        if _is_whole(found):
            if found.first_seq > had + 1:
                yield Gap(had + 1, found.first_seq - 1)
            yield found
            had = found.last_seq
    if had < (last := reached if through == END else through):
        yield Gap(had + 1, last)


def _read_on(journal: Journal, session: int, through: int) -> Iterator[Batch | int]:
    """A number is a seq up to which it has had to skip."""
    after = 0
    while after < through:
        with suppress(sqlite3.DatabaseError):
            for batches in journal.forward(session, after, through):
                for batch in batches:
                    yield batch
                    after = batch.last_seq
            return
        # A piece fails as a whole, so its rows are tried one by one, until the damage has been passed.
        while after < through:
            try:
                end = _next_row_end(journal, session, after)
            except sqlite3.DatabaseError:
                after = _past_damaged_pages(journal, session, after, through)
                yield after
                break
            if end is None:
                return
            row = _one_row(journal, session, after, end := min(end, through))
            yield from row
            after = end
            if not row:
                yield end
                break


def _next_row_end(journal: Journal, session: int, after: int) -> int | None:
    query = "SELECT min(place) FROM journal WHERE place BETWEEN ? AND ?"
    place = journal.database.value(query, *places(session, lowest=after + 1))
    return None if place is None else int(place & END)


def _one_row(journal: Journal, session: int, after: int, end: int) -> list[Batch]:
    """A cursor looks one row ahead, so a row beside a damaged page can be read only in the direction away from it."""
    with suppress(sqlite3.DatabaseError):
        return [batch for piece in journal.backward(session, after, end) for batch in piece][::-1]
    with suppress(sqlite3.DatabaseError):
        return [batch for piece in journal.forward(session, after, end) for batch in piece]
    return []


def _past_damaged_pages(journal: Journal, session: int, after: int, through: int) -> int:
    """The seq after which rows can be looked up again: by ever longer leaps, and then by halving."""

    def works(seq: int) -> bool:
        try:
            _next_row_end(journal, session, seq)
        except sqlite3.DatabaseError:
            return False
        return True

    bad, leap = after, 1
    while (good := min(bad + leap, through)) < through and not works(good):
        bad, leap = good, 2 * leap
    while good - bad > 1:
        middle = (bad + good) // 2
        bad, good = (bad, middle) if works(middle) else (middle, good)
    return good


def _is_whole(batch: Batch) -> bool:
    """SQLite has no checksums, and neither has a short row."""
    if batch.role not in get_args(Role) or type(batch.at) is not int:
        return False
    text = b'[{"update":%b}]' % b'},{"update":'.join(batch.entries)
    with suppress(msgspec.DecodeError):
        return bool(msgspec.json.decode(text, type=msgspec.Raw))
    with suppress(ParseError):  # slower, and takes lone surrogates
        return bool(decode(text.decode(errors="replace").encode()))
    return False

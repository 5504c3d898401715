"""What export, import and forks need of the tables.

An import writes its journals a piece at a time, under reserved ids that no session has yet. Then it adds the rows,
hidden, and ends all its reservations in one transaction. Each is noted in `meta`, so that what a crash leaves behind
can be erased. A fork's journal is written in the same way.
"""

import sqlite3
from collections.abc import Iterable, Iterator

from gatewayd.store.database import Database

_RESERVED = "importing:"


class TransferRows:
    def __init__(self, database: Database) -> None:
        self._db = database

    def keys_oldest_first(self) -> Iterator[str]:
        """Of the sessions that exist now. No cursor stays open, so the caller may await."""
        query = "SELECT id, key FROM sessions WHERE id > ? AND id <= ? ORDER BY id LIMIT 1"
        session = 0
        try:
            newest = self._db.value("SELECT max(id) FROM sessions")
            while row := self._db.execute(query, (session, newest)).fetchone():
                session, key = row
                yield key
        except sqlite3.DatabaseError:  # the table is damaged, and its index has every key too
            from_index = "SELECT id, key FROM sessions INDEXED BY sqlite_autoindex_sessions_1 ORDER BY key"
            yield from (key for later, key in sorted(self._db.execute(from_index)) if later > session)

    def session_ids(self, session: int) -> list[str]:
        return self._db.column("SELECT session_id FROM session_ids WHERE session = ?", session)

    def reserve(self) -> int:
        with self._db:
            last = self._db.value("SELECT seq FROM sqlite_sequence WHERE name = 'sessions'")
            session: int = (last or 0) + 1
            self._db.execute("DELETE FROM sqlite_sequence WHERE name = 'sessions'")
            self._db.execute("INSERT INTO sqlite_sequence VALUES ('sessions', ?)", (session,))
            self._db.remember(f"{_RESERVED}{session}", b"")
        return session

    def claim(self, session: int) -> bool:
        """End a reservation; return whether there was one."""
        return self._db.execute("DELETE FROM meta WHERE name = ?", (f"{_RESERVED}{session}",)).rowcount > 0

    def claim_all(self, sessions: Iterable[int]) -> None:
        query = "DELETE FROM meta WHERE name IN (SELECT ? || value FROM json_each(?))"
        self._db.execute(query, (_RESERVED, str(list(sessions))))

    def abandon(self, sessions: Iterable[int]) -> None:
        with self._db:
            for session in filter(self.claim, sessions):
                self._db.execute("DELETE FROM sessions WHERE id = ?", (session,))
                self._db.execute("INSERT INTO erasing VALUES (?)", (session,))

    def abandon_unfinished(self) -> None:
        """At start-up, when no import or fork can be under way."""
        if names := self._db.column("SELECT name FROM meta WHERE name GLOB ?", f"{_RESERVED}*"):
            self.abandon(int(name.removeprefix(_RESERVED)) for name in names)

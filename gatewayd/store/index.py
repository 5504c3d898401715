"""The search index: `<state>/search/N.db`, each an FTS5 table of some sessions' words, without their text.

It follows from the journals, so a shard that is damaged or of another format is thrown away. FTS5 can wipe what it
deletes only since SQLite 3.42; before that it takes a rewrite of the whole table, which is why there are several.
Every call blocks, and only one may run at a time.
"""

import os
import random
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from gatewayd.paths import open_private

SHARDS = 8
_FORMAT = 1  # of the tables, and of what control/history/words.py makes of a text
_MOST_UNINDEXED_BYTES = 16 * 1024 * 1024  # more would take too much memory, so the shard is built again

_SCHEMA = f"""
    BEGIN;
    CREATE VIRTUAL TABLE words USING fts5(text, content = '', columnsize = 0, tokenize = 'ascii');
    CREATE VIRTUAL TABLE occurrences USING fts5vocab(words, instance);
    -- `id` is the message's time, or a free number soon after, so FTS5 finds the newest first.
    -- One that was indexed before it had ended is `outdated` by a later row.
    CREATE TABLE messages (id INTEGER PRIMARY KEY, session INTEGER, seq INTEGER, through INTEGER, outdated INTEGER);
    CREATE TABLE progress (
        session INTEGER PRIMARY KEY, seen INTEGER, resume_after INTEGER, last_id INTEGER, size INTEGER
    );
    PRAGMA user_version = {_FORMAT};
    COMMIT
"""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_LATEST_MS = 2**50
_OF_SESSIONS = "session IN (SELECT value FROM json_each(?))"


class Progress(NamedTuple):
    seen: int = 0
    resume_after: int = 0  # less than `seen` if the last message may go on


class Document(NamedTuple):
    seq: int
    through: int  # reading this far gives all of its text
    at: int
    text: str


class Hit(NamedTuple):
    id: int
    shard: int
    session: int
    seq: int
    through: int


class SearchIndex:
    def __init__(self, directory: str) -> None:
        self.lost_shards: set[int] = set()  # thrown away, for whoever fills the index to take out
        self._directory = directory
        self._connections: dict[int, sqlite3.Connection] = {}

    def all_progress(self) -> dict[int, Progress]:
        found: dict[int, Progress] = {}
        for number in self._existing():
            with self._shard(number) as shard:
                rows = shard.execute("SELECT session, seen, resume_after FROM progress")
                found |= {session: Progress(*progress) for session, *progress in rows}
        return found

    def progress(self, session: int) -> Progress:
        if session % SHARDS in self._existing():
            with self._shard(session % SHARDS) as shard:
                for row in shard.execute("SELECT seen, resume_after FROM progress WHERE session = ?", (session,)):
                    return Progress(*row)
        return Progress()

    def add(self, session: int, documents: Iterable[Document], began: Progress, reached: Progress) -> bool:
        """The documents are those after `began.resume_after`. False if the shard has been lost since."""
        if self.progress(session) != began:
            return False
        with self._shard(session % SHARDS) as shard, shard:
            shard.execute("BEGIN")
            row = shard.execute("SELECT last_id, size FROM progress WHERE session = ?", (session,)).fetchone()
            last_id, size = row or (0, 0)
            shard.execute("UPDATE messages SET outdated = 1 WHERE id = ? AND seq > ?", (last_id, began.resume_after))
            for seq, through, at, text in documents:
                last_id, stride, size = max(min(at, _LATEST_MS), last_id + 1), 1, size + len(text)
                insert = "INSERT OR IGNORE INTO messages VALUES (?, ?, ?, ?, 0)"
                while not shard.execute(insert, (last_id, session, seq, through)).rowcount:
                    last_id, stride = last_id + random.randint(1, stride), 2 * stride  # or all would go one way
                shard.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (last_id, text))
            shard.execute("REPLACE INTO progress VALUES (?, ?, ?, ?, ?)", (session, *reached, last_id, size))
        return True

    def find(
        self, phrases: list[str], sessions: Collection[int] | None, before: tuple[int, int] | None, limit: int
    ) -> list[Hit]:
        """The newest messages that have all the phrases, which hold nothing but words and spaces."""
        query = f"""
            SELECT id, session, seq, through FROM words CROSS JOIN messages ON id = words.rowid
            WHERE words MATCH ? AND words.rowid BETWEEN ? AND ? AND NOT outdated
            AND {"? IS NOT NULL" if sessions is None else _OF_SESSIONS} ORDER BY words.rowid DESC LIMIT ?"""
        match, among = " ".join(f'"{phrase}"' for phrase in phrases), str(list(sessions or ()))
        newest, newest_shard = before or (2**63 - 1, 0)
        numbers = self._existing() if sessions is None else self._existing() & {each % SHARDS for each in sessions}
        hits: list[Hit] = []
        for number in numbers:
            oldest = hits[-1].id if len(hits) == limit else 0
            with self._shard(number) as shard:
                rows = shard.execute(query, (match, oldest, newest - (number >= newest_shard), among, limit))
                hits = sorted([*hits, *(Hit(row[0], number, *row[1:]) for row in rows)], reverse=True)[:limit]
        return hits

    def remove(self, sessions: Collection[int]) -> None:
        """Afterwards their words are in no file. It works on a full disk too."""
        for number in self._existing() & {session % SHARDS for session in sessions}:
            is_removed = False
            with suppress(sqlite3.Error, OSError), self._shard(number) as shard:
                is_removed = _remove(shard, str(list(sessions)))
            if not is_removed:
                self._throw_away(number)

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _existing(self) -> set[int]:
        return {number for number in range(SHARDS) if number in self._connections or os.path.exists(self._path(number))}

    @contextmanager
    def _shard(self, number: int) -> Iterator[sqlite3.Connection]:
        """Damage ends the block early, and is no error."""
        shard = self._connections.get(number) or self._open(number)
        try:
            yield shard
        except sqlite3.DatabaseError as error:
            # Python's own has no code: FTS5 cuts a word at 32 KiB, also within a character.
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF not in _DAMAGE:
                raise
            self._throw_away(number)

    def _open(self, number: int) -> sqlite3.Connection:
        with suppress(FileExistsError):
            os.mkdir(self._directory, 0o700)
        if os.path.exists(self._path(number)):
            with suppress(sqlite3.DatabaseError):
                shard = self._connect(number)
                if shard.execute("PRAGMA user_version").fetchone() == (_FORMAT,):
                    return shard
            self._throw_away(number)
        os.close(open_private(self._path(number), os.O_WRONLY))
        try:
            self._connect(number).executescript(_SCHEMA)
        except sqlite3.Error:
            self._unlink(number)
            raise
        return self._connections[number]

    def _connect(self, number: int) -> sqlite3.Connection:
        shard = sqlite3.connect(self._path(number), isolation_level=None, check_same_thread=False)
        self._connections[number] = shard
        shard.executescript("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY")
        return shard

    def _throw_away(self, number: int) -> None:
        self.lost_shards.add(number)
        self._unlink(number)

    def _unlink(self, number: int) -> None:
        if shard := self._connections.pop(number, None):
            shard.close()
        for path in (self._path(number), f"{self._path(number)}-journal"):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def _path(self, number: int) -> str:
        return os.path.join(self._directory, f"{number}.db")


def _remove(shard: sqlite3.Connection, sessions: str) -> bool:
    """False if it is better to build the shard again."""
    count, size = shard.execute(
        f"SELECT count(*), total(size) FROM progress WHERE {_OF_SESSIONS}", (sessions,)
    ).fetchone()
    if not count:
        return True
    if size > _MOST_UNINDEXED_BYTES or (count,) == shard.execute("SELECT count(*) FROM progress").fetchone():
        return False
    with shard:
        shard.execute("BEGIN")
        # A table with no text must be told each word that it is to forget, and only it still knows them.
        query = f"""
            SELECT doc, group_concat(term, ' ') FROM occurrences
            WHERE +doc IN (SELECT id FROM messages WHERE {_OF_SESSIONS}) GROUP BY doc"""
        words = shard.execute(query, (sessions,)).fetchall()
        shard.executemany("INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", words)
        for table in ("messages", "progress"):
            shard.execute(f"DELETE FROM {table} WHERE {_OF_SESSIONS}", (sessions,))
        shard.execute("INSERT INTO words (words) VALUES ('optimize')")
    shard.execute("VACUUM")
    return True

"""Copies of the database: making one, and cutting one off from what went on after it was made.

Each function opens the file itself, so a daemon calls none of them once it has opened its store.
"""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from gatewayd.paths import Paths, open_private
from gatewayd.store.database import check_format

RESTORED = "restored"  # in `meta`, until a daemon has held the queues

_MAGIC = b"SQLite format 3\0"
_WRITE_VERSION_AT, _NO_WAL = 18, b"\1"  # https://sqlite.org/fileformat.html#the_database_header


def open_existing(path: str) -> closing[sqlite3.Connection]:
    return _open(path, "mode=rw")


def open_unchanged(path: str) -> closing[sqlite3.Connection]:
    """Without `immutable`, SQLite leaves files beside it. With it, SQLite would overlook a WAL."""
    return _open(path, "mode=ro" if os.path.exists(f"{os.path.realpath(path)}-wal") else "immutable=1")


def is_sqlite(path: str) -> bool:
    return _header(path).startswith(_MAGIC)


def is_copy(path: str) -> bool:
    """A daemon leaves its database in WAL mode, and `VACUUM INTO` never writes that."""
    with suppress(OSError):
        return is_sqlite(path) and _header(path)[_WRITE_VERSION_AT:] == _NO_WAL
    return False


def bytes_in_use(database: sqlite3.Connection) -> int:
    pages = "pragma_page_count, pragma_freelist_count, pragma_page_size"
    return int(database.execute(f"SELECT (page_count - freelist_count) * page_size FROM {pages}").fetchone()[0])


def write_copy(database: sqlite3.Connection, path: str) -> None:
    """As of one instant. It only reads, so a daemon's writes go on."""
    os.close(open_private(path, os.O_WRONLY | os.O_EXCL))
    database.execute("VACUUM INTO CAST(? AS TEXT)", (os.fsencode(path),))  # a path need not be UTF-8


def has_live_agents(database: sqlite3.Connection) -> bool:
    return "live_agents" in _tables(database) and bool(database.execute("SELECT 1 FROM live_agents").fetchone())


def forget_processes(database: sqlite3.Connection) -> None:
    """With no lease, nothing is adopted or signalled."""
    database.execute("DELETE FROM leases")


def mark_restored(path: str) -> None:
    """It keeps its format, whichever that is."""
    check_format(path)
    with open_existing(path) as database, database:
        database.execute("BEGIN IMMEDIATE")
        forget_processes(database)
        for table in _tables(database) & {"live_agents", "open_requests"}:
            database.execute(f"DELETE FROM {table}")
        database.execute("DELETE FROM tokens WHERE expires_at IS NOT NULL")  # browsers, perhaps logged out since
        database.execute("REPLACE INTO meta VALUES (?, x'01')", (RESTORED,))


def discard_derived_files(paths: Paths) -> None:
    """What belongs to the database that a copy replaces."""
    for directory in (paths.spool, paths.search):
        with suppress(FileNotFoundError):
            shutil.rmtree(directory)


def _open(path: str, how: str) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{Path(path).resolve().as_uri()}?{how}", isolation_level=None, uri=True))


def _header(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_WRITE_VERSION_AT + 1)


def _tables(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}

"""The SQLite connection: opening, transactions, and the slow work that stays off the event loop.

In WAL mode with synchronous=NORMAL a commit is a write() and no fsync. It survives `kill -9` at once, and a power
cut after the next checkpoint.
"""

import asyncio
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from gatewayd.errors import StartupError
from gatewayd.paths import open_private
from gatewayd.store.failures import cannot_open, full_error, unreadable
from gatewayd.store.gate import WriteGate
from gatewayd.store.reserve import Reserve
from gatewayd.store.schema import MIGRATIONS
from gatewayd.store.space import free_bytes
from gatewayd.tasks import give_way, in_thread

_WAL_PAGES = 8192  # starting the WAL over stalls the loop for an fsync or three, so not before 32 MiB
_SMALL_STEP_PAGES = 256
_MANY_FREE_PAGES = 2048
_BUSY_SECONDS = 60  # for a write that has not waited at the gate
# On macOS a plain fsync stops at the drive's cache, which may reorder writes. Elsewhere this changes nothing.
_REAL_SYNCS = "PRAGMA checkpoint_fullfsync = ON; PRAGMA fullfsync = ON"


class Database:
    def __init__(self, path: str) -> None:
        self.path = path
        self.reserve = Reserve(path)
        self.reserve.spend_if_disk_is_full()  # even reading needs room, for the -shm file
        try:
            if not os.path.exists(path):
                _create(path)
            self._connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
            _check_version(self._connection, path)
            self._connection.executescript(
                f"""
                PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
                PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {2 * _WAL_PAGES * 4096};
                PRAGMA secure_delete = ON; {_REAL_SYNCS};
                """
            )
            _migrate(self._connection)
        except sqlite3.DatabaseError as error:
            raise cannot_open(path, error) from None
        self.execute = self._connection.execute
        self._checkpointer = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._checkpointer.executescript(_REAL_SYNCS)
        self._checkpointing = asyncio.Lock()
        self._checkpointed_changes = 0
        self._page_bytes: int = self.value("PRAGMA page_size")
        self._committed_bytes = self._size()
        self._depth = 0
        self._afterwards: list[Callable[[bool], object]] = []
        self.gate = WriteGate(path)

    def __enter__(self) -> None:
        """`with database:` is a transaction. Nested ones join the outer; none may span an await."""
        if not self._depth:
            self.execute("BEGIN IMMEDIATE")
        self._depth += 1

    def __exit__(self, failure: object, *_: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        committed = False
        try:
            if failure is None:
                self._check_room()
                self.execute("COMMIT")
                committed = True
        finally:
            while self._afterwards:
                self._afterwards.pop()(committed)
            if self._connection.in_transaction:
                self.execute("ROLLBACK")

    def _check_room(self) -> None:
        """Refuse growth that no checkpoint would have room for: the WAL could never be reused, not even to delete."""
        size = self._size()
        if (growth := size - self._committed_bytes) > 0:
            with suppress(OSError):
                if free_bytes(self.path) < growth + size - os.path.getsize(self.path):
                    raise full_error()
        self._committed_bytes = size

    def _size(self) -> int:
        """Of the file, once all that is in the WAL has been copied to it."""
        return int(self.value("PRAGMA page_count")) * self._page_bytes

    def afterwards(self, action: Callable[[bool], object]) -> None:
        """When the transaction ends, tell it whether that was with a commit. It must not use the database."""
        self._afterwards.append(action)

    def value(self, query: str, *parameters: object) -> Any:
        row = self.execute(query, parameters).fetchone()
        return row[0] if row else None

    def column(self, query: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self.execute(query, parameters)]

    def recall(self, name: str) -> bytes | None:
        value: bytes | None = self.value("SELECT value FROM meta WHERE name = ?", name)
        return value

    def remember(self, name: str, value: bytes) -> None:
        self.execute("REPLACE INTO meta VALUES (?, ?)", (name, value))

    async def checkpoint(self) -> None:
        """Sync what was committed to the disk, and keep the WAL short."""
        await self.reserve.fit(self._size())
        if self._connection.total_changes == self._checkpointed_changes:
            return
        async with self._checkpointing:
            copied = 0
            for _ in range(5):
                before, copied = copied, await self._checkpoint_in_thread()
                if copied < _WAL_PAGES:
                    return
                if copied - before < _SMALL_STEP_PAGES:
                    break
            # The WAL starts over only after a checkpoint that no write overtook. Under steady load the thread
            # never gets one, so the short remainder is copied here, between writes.
            _checkpoint(self._connection)

    async def _checkpoint_in_thread(self) -> int:
        await self.gate.opened()
        # SQLite before 3.51.3 can lose commits if one connection resets the WAL just as another starts a checkpoint.
        # Only a fully copied WAL is reset, so after this write there is no reset until the checkpoint has ended.
        try:
            self.remember("checkpoint", os.urandom(8))
        except sqlite3.OperationalError:  # a full disk, which a checkpoint may relieve
            _checkpoint(self._connection)
            raise
        self._checkpointed_changes = self._connection.total_changes
        return await in_thread(_checkpoint, self._checkpointer)

    async def make_room(self) -> None:
        """For a deletion, after a write has failed. It holds up the loop, so that the next write can reuse the WAL."""
        async with self._checkpointing:
            await self.gate.opened()
            self.reserve.spend()
            with suppress(sqlite3.OperationalError):
                _checkpoint(self._connection)

    def shrink(self, deletion: str = "") -> None:
        """Run the statement and drop some free pages, in one commit: pages that it cuts off never enter the WAL."""
        try:
            # As a script, which steps the pragma to its end.
            self._connection.executescript(
                f"BEGIN IMMEDIATE; {deletion}; PRAGMA incremental_vacuum({_SMALL_STEP_PAGES}); COMMIT"
            )
        finally:
            if self._connection.in_transaction:
                self.execute("ROLLBACK")
        self._committed_bytes = self._size()

    async def keep_up_with_deletions(self) -> None:
        """A long WAL, or a long list of free pages, would hold up the loop later."""
        is_long = self.value("PRAGMA freelist_count") >= _MANY_FREE_PAGES
        await (self.release_free_pages() if is_long else self.checkpoint())

    async def release_free_pages(self) -> None:
        """Give deleted data's space back to the file system, and clear it out of the WAL."""
        await self.gate.opened()
        # A copy without auto_vacuum never loses its free pages.
        while self.value("PRAGMA freelist_count") and self.value("PRAGMA auto_vacuum"):
            self.shrink()
            await self.checkpoint()
            await give_way()
            await self.gate.opened()
        async with self._checkpointing:
            await self._checkpoint_in_thread()
            self.execute("PRAGMA busy_timeout = 0")  # somebody's backup may be reading; do not wait for it
            self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            self.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")
        await self.reserve.fit(self._size())

    def close(self) -> None:
        self._checkpointer.close()
        self._connection.close()
        self.gate.close()


def find_damage(path: str) -> list[str]:
    """What SQLite's integrity check finds. It reads the whole file, on a connection of its own.

    Raises `disk_full` if that keeps it from looking.
    """
    try:
        with closing(sqlite3.connect(path)) as connection:
            _check_version(connection, path)
            return [finding for (finding,) in connection.execute("PRAGMA integrity_check(10)") if finding != "ok"]
    except sqlite3.DatabaseError as error:
        if (failure := cannot_open(path, error)).reason == "disk_full":
            raise failure from None
        return [str(error)]
    except StartupError as error:
        return [str(error)]


def check_format(path: str) -> None:
    with closing(sqlite3.connect(path)) as connection:
        _check_version(connection, path)


def _checkpoint(connection: sqlite3.Connection) -> int:
    _, _, copied = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
    return int(copied)


def _create(path: str) -> None:
    """Build it under another name, so that a database with no schema is always a damaged one."""
    draft = f"{path}.new"
    os.close(open_private(draft, os.O_WRONLY | os.O_TRUNC))
    with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
        connection.executescript(f"PRAGMA journal_mode = OFF; PRAGMA auto_vacuum = INCREMENTAL; {_REAL_SYNCS}")
        _migrate(connection)
    for leftover in (f"{path}-wal", f"{path}-shm"):  # of a database that was moved away
        if os.path.exists(leftover):
            os.replace(leftover, f"{leftover}.old")
    os.replace(draft, path)


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _check_version(connection: sqlite3.Connection, path: str) -> None:
    # Look before SQLite does: it deletes the WAL of an empty file, and that may be all that is left.
    version = _version(connection) if os.path.getsize(path) else 0
    if version == 0:
        raise unreadable(path, "it has no gatewayd schema")
    if version > len(MIGRATIONS):
        raise StartupError(
            "database_too_new",
            f"The database {path} has format {version}, from a newer gatewayd; this one reads up to "
            f"{len(MIGRATIONS)}. Upgrade gatewayd.",
        )


def _migrate(connection: sqlite3.Connection) -> None:
    for version in range(_version(connection), len(MIGRATIONS)):
        connection.executescript(f"BEGIN; {MIGRATIONS[version]}; PRAGMA user_version = {version + 1}; COMMIT")

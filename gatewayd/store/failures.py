"""Why the database failed. A full disk must never pass for damage: the advice for that loses history."""

import errno
import os
import sqlite3
from contextlib import suppress

from gatewayd.errors import StartupError
from gatewayd.store.space import free_bytes

_NEXT_TO_NOTHING_BYTES = 1024 * 1024
_PRIMARY_CODE = 0xFF  # of an extended one: https://sqlite.org/rescode.html


def is_failed_write(error: sqlite3.Error) -> bool:
    """SQLite says FULL only for ENOSPC in a plain write. A quota, or a -shm file that cannot grow, is an I/O error."""
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def full_error() -> sqlite3.OperationalError:
    """As SQLite would raise it."""
    error = sqlite3.OperationalError("database or disk is full")
    error.sqlite_errorcode = sqlite3.SQLITE_FULL
    return error


def is_out_of_space(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def cannot_open(path: str, error: sqlite3.Error) -> StartupError:
    code = _code(error)
    if code not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
        return unreadable(path, str(error))
    if code == sqlite3.SQLITE_FULL or _has_no_room(path):
        return disk_full(os.path.dirname(path))
    return StartupError(
        "database_unusable",
        f"The database {path} cannot be read or written ({error}). It was left as it is. "
        "Check its permissions, your disk quota and the disk.",
    )


def disk_full(directory: str) -> StartupError:
    return StartupError("disk_full", f"The disk is full, so {directory} cannot be used. Free a few megabytes on it.")


def unreadable(path: str, cause: str) -> StartupError:
    return StartupError(
        "database_damaged",
        f"The database {path} is damaged or cannot be read ({cause}). It was left as it is. "
        "Restore it from a backup, or move it away to start with no history.",
    )


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE


def _has_no_room(path: str) -> bool:
    with suppress(OSError):
        return free_bytes(os.path.dirname(os.path.realpath(path))) < _NEXT_TO_NOTHING_BYTES
    return False

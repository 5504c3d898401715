"""Keeps the daemon from opening its own files by a path that somebody else chose.

Closing any descriptor of a file drops all of a process's POSIX locks on it, SQLite's too. Another program would then
take itself for the database's last user, and delete the WAL. The locks are the whole process's, and so is this guard.
"""

import errno
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gatewayd.paths import Paths

_state_dirs: list[str] = []
_locked_files: list[str] = []


def guard(paths: Paths) -> None:
    database = os.path.realpath(paths.database)  # SQLite keeps its other files beside a link's target
    _state_dirs.append(paths.state_dir)
    _locked_files.extend((database, f"{database}-wal", f"{database}-shm", paths.daemon_lock))


def is_own(path: Path) -> bool:
    """Whether it is, or would be, in the state directory, under this name or another. `path` has no symlinks."""
    if any(_is_among(each, _state_dirs) for each in (path, *path.parents)) or _is_among(path, _locked_files):
        return True
    everything = (Path(top, name) for root in _state_dirs for top, _, names in os.walk(root) for name in names)
    return path.exists() and path.stat().st_nlink > 1 and _is_among(path, everything)


def refuse_locked(file: str | Path | int) -> None:
    if _is_among(file, _locked_files):
        raise PermissionError(errno.EACCES, "It is one of gatewayd's own files")


def open_unless_locked(path: str | Path, flags: int) -> int:
    """An `opener` for a path that a user or an agent chose."""
    refuse_locked(path)
    descriptor = os.open(path, flags, 0o666)
    refuse_locked(descriptor)  # a link was changed meanwhile: this one must then stay open for good
    return descriptor


def read_unless_locked(path: str | Path) -> bytes:
    with open(path, "rb", opener=open_unless_locked) as file:
        return file.read()


def _is_among(file: str | Path | int, others: Iterable[str | Path]) -> bool:
    try:
        facts = os.stat(file)
    except OSError:
        return False
    for other in others:
        with suppress(OSError):
            if os.path.samestat(facts, os.stat(other)):
                return True
    return False

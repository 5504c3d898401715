"""A database is built in a private directory beside its place, and moves there only once it is whole."""

import errno
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from gatewayd.paths import Paths
from gatewayd.store.copies import bytes_in_use

_MIB = 2**20


@contextmanager
def draft_beside(place: str, source: sqlite3.Connection) -> Iterator[Paths]:
    """An empty state directory with room for a copy. Finding out by filling the disk would fail a daemon's turns."""
    parent = os.path.dirname(place)
    needed, free = bytes_in_use(source), shutil.disk_usage(parent).free
    if needed > free:
        raise OSError(errno.ENOSPC, f"there is no room for {needed / _MIB:,.1f} MiB, with {free / _MIB:,.1f} MiB free")
    with tempfile.TemporaryDirectory(prefix=".gatewayd-draft-", dir=parent) as directory:
        yield Paths(directory)


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def cause_of(error: OSError | sqlite3.Error) -> str:
    return getattr(error, "strerror", None) or str(error)

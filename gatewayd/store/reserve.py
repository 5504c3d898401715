"""Disk space that is kept back, because on a full disk even a deletion has to write first."""

import os
from contextlib import suppress

from gatewayd.paths import open_private
from gatewayd.store.space import free_bytes
from gatewayd.tasks import in_thread

_UNIT_BYTES = 256 * 1024
_MOST_BYTES = 16 * 1024 * 1024
_SHARE = 8  # of the database. One under 2 MiB gets none: deleting from it would free next to nothing.


class Reserve:
    def __init__(self, database_path: str) -> None:
        self._path = f"{os.path.realpath(database_path)}-reserve"

    def spend(self) -> None:
        with suppress(OSError):
            os.truncate(self._path, 0)

    def spend_if_disk_is_full(self) -> None:
        with suppress(OSError):
            if self._free_bytes() < self._size():
                self.spend()

    async def fit(self, database_bytes: int) -> None:
        """It grows only where that leaves twice as much free, so it never takes back what has just been spent."""
        wanted = min(_MOST_BYTES, database_bytes // _SHARE // _UNIT_BYTES * _UNIT_BYTES)
        with suppress(OSError):
            missing = wanted - self._size()
            if missing < 0 or (missing and self._free_bytes() >= missing + 2 * wanted):
                await in_thread(self._resize, wanted)

    def _resize(self, size: int) -> None:
        with open(self._path, "ab", opener=open_private) as file:
            for _ in range(file.tell(), size, _UNIT_BYTES):
                file.write(os.urandom(_UNIT_BYTES))  # a file system that compresses would keep no room for zeros
            file.truncate(min(size, file.tell()))

    def _size(self) -> int:
        return os.path.getsize(self._path) if os.path.exists(self._path) else 0

    def _free_bytes(self) -> int:
        return free_bytes(os.path.dirname(self._path))

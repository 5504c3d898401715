"""Makes work wait while another process holds the database's write lock, where a write would stop the event loop."""

import asyncio
import os
from collections import deque
from collections.abc import Callable

from gatewayd.tasks import explain

_WRITE_LOCK_BYTE = 120  # of the -shm file: https://sqlite.org/walformat.html#locks
_POLL_SECONDS = 0.02


class WriteGate:
    """Whoever is about to write asks first. If the lock is taken in the instant between, the write itself waits."""

    def __init__(self, database_path: str) -> None:
        # Closed only after the database: closing any descriptor of a file drops this process's locks on it.
        self._shm = os.open(f"{database_path}-shm", os.O_RDWR)
        os.lseek(self._shm, _WRITE_LOCK_BYTE, os.SEEK_SET)
        self._waiting: deque[Callable[[], object]] = deque()
        self._is_closed = False

    def is_shut(self) -> bool:
        """Also while others are still waiting, so that nothing overtakes them."""
        return bool(self._waiting) or self._is_locked()

    def then(self, action: Callable[[], object]) -> None:
        """Do it now if the gate is open, else in its turn."""
        if self._is_closed:  # a timer can fire between the daemon's stop and the loop's
            return
        if not self.is_shut():
            action()
            return
        if not self._waiting:
            asyncio.get_running_loop().call_later(_POLL_SECONDS, self._let_one_through)
        self._waiting.append(action)

    async def opened(self) -> None:
        if self.is_shut():
            is_our_turn = asyncio.Event()
            self.then(is_our_turn.set)
            await is_our_turn.wait()

    def close(self) -> None:
        self._is_closed = True
        self._waiting.clear()
        os.close(self._shm)

    def _is_locked(self) -> bool:
        try:
            os.lockf(self._shm, os.F_TEST, 1)
        except BlockingIOError, PermissionError:
            return True
        return False

    def _let_one_through(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            return
        if self._is_locked():
            loop.call_later(_POLL_SECONDS, self._let_one_through)
            return
        try:
            self._waiting[0]()  # it stays in the line meanwhile, so that there is never a second poller
        except Exception as error:
            explain(error)
        self._waiting.popleft()
        if self._waiting:
            loop.call_soon(self._let_one_through)  # after whatever that has woken

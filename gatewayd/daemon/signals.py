"""The signals that stop and reload the daemon, none of which may be lost in a restart."""

import asyncio
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_HANDLED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Signals:
    """Not the loop's own handlers: before an exec there is no asking what those have caught and not yet passed on."""

    def __init__(self, stop: Callable[[], None], reload: Callable[[], None]) -> None:
        self.stop_has_come = False
        self._stop, self._reload = stop, reload
        self._loop = asyncio.get_running_loop()

    def listen(self) -> None:
        threading.setprofile(_leave_to_main_thread)
        for number in _HANDLED:
            signal.signal(number, self._caught)
            signal.siginterrupt(number, False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)  # what came during a restart arrives now

    @contextmanager
    def held_back(self) -> Iterator[None]:
        """A blocked signal stays pending through an exec. One that came earlier has been caught on entry."""
        signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)

    def _caught(self, number: int, _: object) -> None:
        self.stop_has_come |= number != signal.SIGHUP
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._reload if number == signal.SIGHUP else self._stop)


def _leave_to_main_thread(*_: object) -> None:
    """Runs first in each new thread, which would otherwise take a signal that the main thread holds back."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
    sys.setprofile(None)

"""The terminal's bell, for a person who is looking at another window."""

import contextlib
import os
import time

from gatewayd.shapes import Json

LONG_TURN_SECONDS = 10


class Bell:
    def __init__(self) -> None:
        self._waiting: set[str] = set()
        self._began_at = time.monotonic()

    def on_approvals(self, approvals: list[Json]) -> None:
        before, self._waiting = self._waiting, {each["approvalId"] for each in approvals}
        if self._waiting - before:
            _ring()

    def turn_began(self) -> None:
        self._began_at = time.monotonic()

    def turn_ended(self, outcome: Json) -> None:
        """Whoever cancels a turn knows that it ends."""
        if outcome.get("status") != "cancelled" and time.monotonic() - self._began_at >= LONG_TURN_SECONDS:
            _ring()


def _ring() -> None:
    if terminal := next(filter(os.isatty, (2, 1)), None):
        with contextlib.suppress(OSError):  # it has hung up
            os.write(terminal, b"\a")

"""Requests for a restart, on their way from a handler to the daemon's process, and what became of them."""

import asyncio

from gatewayd.errors import GatewayError


class Restarts:
    """Whoever asks while one is under way joins it."""

    def __init__(self) -> None:
        self.wanted = asyncio.Event()
        self.failure: GatewayError | None = None  # of the last one; success leaves nobody here to tell
        self._decided = asyncio.Event()

    async def request(self) -> None:
        """Returns once the installed version has passed its check."""
        if not self.wanted.is_set():
            self.failure = None
            self._decided.clear()
            self.wanted.set()
        await self._decided.wait()
        if self.failure:
            raise self.failure

    def accept(self) -> None:
        self._decided.set()

    def fail(self, error: GatewayError) -> None:
        self.failure = error
        self.wanted.clear()
        self._decided.set()

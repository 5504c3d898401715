"""The output of a command that runs under a lease, and is no agent."""

import asyncio

import anyio

from gatewayd.errors import GatewayError
from gatewayd_acpx.wrapped import WrappedProcess

_MAX_BYTES = 8 * 1024 * 1024
_LAST_OUTPUT_SECONDS = 0.5  # something that it started may hold its stdout open


class CapturedOutput:
    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self._size = 0
        self._ended = asyncio.Event()

    async def until_exit(self, process: WrappedProcess) -> None:
        process.let_go()
        process.channel.writer.close()  # or a start-up file that asks a question would wait for the answer
        await process.next_report()
        with anyio.move_on_after(_LAST_OUTPUT_SECONDS):
            await self._ended.wait()

    def receive(self, messages: list[bytes]) -> None:
        self._size += sum(map(len, messages))
        if self._size <= _MAX_BYTES:
            self.lines += messages

    def reject(self, error: GatewayError, message_start: bytes) -> None:
        self._size = _MAX_BYTES

    def input_ended(self) -> None:
        self._ended.set()

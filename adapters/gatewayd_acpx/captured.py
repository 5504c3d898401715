"""The output of a command that runs under a lease, and is no agent."""

import asyncio
import signal

from gatewayd.errors import GatewayError
from gatewayd.tasks import at_most
from gatewayd_acpx.wrapped import WrappedProcess

_MAX_BYTES = 32 * 1024 * 1024
_LAST_OUTPUT_SECONDS = 0.5  # something that it started may hold its stdout open


class CapturedOutput:
    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.status: int | None = None
        self._size = 0
        self._ended = asyncio.Event()

    async def until_exit(self, process: WrappedProcess, stdin: bytes) -> None:
        process.let_go()
        if stdin and not process.channel.writer.is_closing():
            process.channel.writer.write(stdin)
        process.channel.writer.close()  # or a start-up file that asks a question would wait for the answer
        event, number = await process.next_report()
        self.status = number if event == "exited" else -signal.SIGKILL  # nothing else ends a wrapper first
        async with at_most(_LAST_OUTPUT_SECONDS):
            await self._ended.wait()
            await process.stderr.ended.wait()

    def receive(self, messages: list[bytes]) -> None:
        self._size += sum(map(len, messages))
        if self._size <= _MAX_BYTES:
            self.lines += messages

    def reject(self, error: GatewayError, message_start: bytes) -> None:
        self._size = _MAX_BYTES

    def input_ended(self) -> None:
        self._ended.set()

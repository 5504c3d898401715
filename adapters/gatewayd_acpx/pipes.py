"""The daemon's ends of an agent's three pipes."""

import asyncio
import os
from collections.abc import Callable, Sequence
from select import PIPE_BUF
from typing import IO, Literal, NamedTuple

import uvloop

from gatewayd.rpc.channel import LineChannel
from gatewayd_acpx.spool import READ_BYTES, Spool

_STDERR_TAIL_BYTES = 4096
_FLOOD_BYTES, _AMPLE_BYTES = 2048, 64 * 1024


class Pipes(NamedTuple):
    stdin: int
    stdout: int
    stderr: int


def for_transport(descriptor: int, mode: Literal["rb", "wb"]) -> IO[bytes]:
    """uvloop closes a pipe's descriptor and then its file. By then a thread may have been given that number."""
    closes_itself = not isinstance(asyncio.get_running_loop(), uvloop.Loop)
    return open(os.dup(descriptor), mode, buffering=0, closefd=closes_itself)


class StderrTail(asyncio.Protocol):
    def __init__(self) -> None:
        self.tail = b""
        self.ended = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.tail = (self.tail + data[-_STDERR_TAIL_BYTES:])[-_STDERR_TAIL_BYTES:]

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()


class _Stdin(asyncio.Protocol):
    def __init__(self, emptied: Callable[[], None]) -> None:
        self._emptied = emptied

    def resume_writing(self) -> None:
        self._emptied()


class PipeChannel(LineChannel):
    """An agent's stdin and stdout. With a `spool`, the next daemon can tell how far this one had got with each."""

    def __init__(self, pipes: Pipes) -> None:
        super().__init__()
        self.spool: Spool | None = None
        self.on_spool_failure: Callable[[OSError], None] = lambda error: None
        self.takes_as_text: Callable[[bytes], bool] = lambda data: False  # a spooled read that begins with a line
        self._pipes = pipes
        self._stdout = pipes.stdout
        self._loop = asyncio.get_running_loop()
        self._is_open = False
        self.sent_prompt, self._is_torn = -1, False
        self._when_written: list[Callable[[], object]] = []

    async def connect_stdin(self) -> None:
        stdin = for_transport(self._pipes.stdin, "wb")
        self.writer, _ = await self._loop.connect_write_pipe(lambda: _Stdin(self._emptied), stdin)
        self.writer.set_write_buffer_limits(0)

    def open_stdout(self) -> None:
        os.set_blocking(self._stdout, False)
        self._is_open, self._reading = True, False
        self.set_reading(True)

    def close_stdout(self) -> None:
        self.set_reading(False)
        self._is_open = False

    def set_reading(self, reading: bool) -> None:
        if reading != self._reading and self._is_open:
            self._reading = reading
            if reading:
                self._loop.add_reader(self._stdout, self._read)
            else:
                self._loop.remove_reader(self._stdout)

    def begin_spool(self, spool: Spool, unhandled: Sequence[bytes]) -> None:
        """It begins with what has been read and has had no effect yet."""
        self.spool = spool
        spool.append(b"".join([*unhandled, self._unfinished_line()]))
        self._note_input()

    def resume_spool(self, spool: Spool) -> bool:
        """Return whether a line may have been left half-written."""
        self.spool = spool
        self.sent_prompt, self._is_torn = spool.noted_input()
        return self._is_torn

    def add_to_spool(self, line: bytes) -> bool:
        assert self.spool is not None
        try:
            self.spool.append(line)
        except OSError as error:
            self._give_up_spool(error)
        return self.spool is not None

    def end_unfinished_start(self) -> None:
        """A kill can cut one write short. Its prompt was never sent, and the agent's next line must stand alone."""
        if self._unfinished_line().startswith(b"\0") and self.add_to_spool(b"\0\n"):
            self.data_received(b"\0\n")

    def close_spool(self) -> None:
        if self.spool:
            self.spool.close()
        self.spool = None

    def note_sent(self, prompt_id: int) -> None:
        self.sent_prompt = prompt_id
        self._note_input()

    def when_written(self, action: Callable[[], object]) -> None:
        """Once all that has been sent is in the pipe, where it no longer needs this daemon."""
        if self.is_written:
            action()
        else:
            self._when_written.append(action)

    @property
    def is_written(self) -> bool:
        return self.writer.is_closing() or not self.writer.get_write_buffer_size()

    def _write(self, data: bytes) -> None:
        # Up to PIPE_BUF, a write is all or nothing. What has to wait may go out in any pieces.
        if not self._is_torn and (len(data) > PIPE_BUF or not self.is_written):
            self._is_torn = True
            self._note_input()
        super()._write(data)
        if self._is_torn and self.is_written:
            self._emptied()

    def _emptied(self) -> None:
        self._is_torn = False
        self._note_input()
        while self._when_written:
            self._when_written.pop(0)()

    def _note_input(self) -> None:
        if self.spool:
            self.spool.note_input(self.sent_prompt, self._is_torn)

    def _give_up_spool(self, error: OSError) -> None:
        self.close_spool()
        self.on_spool_failure(error)

    def _read(self) -> None:
        try:
            data = self.spool.take(self._stdout) if self.spool else os.read(self._stdout, READ_BYTES)
        except BlockingIOError, InterruptedError:
            return
        except OSError as error:  # it is still in the pipe, and the database may yet have room for it
            self._give_up_spool(error)
            return
        if not data:
            self.close_stdout()
            self.eof_received()
        elif self._partial or self._discarding or not self.spool or not self.takes_as_text(data):
            self.data_received(data)
        elif _FLOOD_BYTES < len(data) < _AMPLE_BYTES:
            self._let_the_pipe_fill()

    def _let_the_pipe_fill(self) -> None:
        """Each time that it wakes us, an agent in full flood loses the time of several updates."""
        self.set_reading(False)
        self._loop.call_later(0.001, self.set_reading, True)

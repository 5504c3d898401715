"""A channel carries whole messages over a transport, and says when its reader has fallen behind."""

import asyncio
import io
from collections.abc import Sequence
from typing import Protocol, cast

from gatewayd.errors import MAX_MESSAGE_BYTES, GatewayError, too_large

LONG_BYTES = 256 * 1024  # such a message is written from where it lies, and not joined to its wrapping
_WRITE_BUFFER_BYTES = 256 * 1024
_CLOSE_SECONDS = 5


class Receiver(Protocol):
    def receive(self, messages: list[bytes]) -> None: ...
    def reject(self, error: GatewayError, message_start: bytes) -> None: ...
    def input_ended(self) -> None: ...


class Channel(asyncio.Protocol):
    receiver: Receiver
    reader: asyncio.ReadTransport
    writer: asyncio.WriteTransport

    def __init__(self) -> None:
        self.writable = True
        self.lost = False
        self._drained = asyncio.Event()
        self._reading = True

    def send(self, messages: Sequence[bytes]) -> None:
        """Write all the messages at once."""
        raise NotImplementedError

    def send_each(self, before: bytes, middles: Sequence[bytes], after: bytes, last: bytes | None) -> None:
        """As `send`, for messages that differ only in the middle, and perhaps a `last` one that is whole."""
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.reader = self.writer = cast(asyncio.Transport, transport)
        self.writer.set_write_buffer_limits(_WRITE_BUFFER_BYTES)

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost = True
        self.resume_writing()
        self.receiver.input_ended()

    def pause_writing(self) -> None:
        self.writable = False
        self._drained.clear()

    def resume_writing(self) -> None:
        self.writable = True
        self._drained.set()

    async def drained(self) -> None:
        while not self.writable:
            await self._drained.wait()

    def set_reading(self, reading: bool) -> None:
        if reading != self._reading and not self.reader.is_closing():
            self._reading = reading
            (self.reader.resume_reading if reading else self.reader.pause_reading)()

    def close(self) -> None:
        if not self.writer.is_closing():
            self.writer.close()
            if self.writer.get_write_buffer_size():  # closing waits for a reader who may never read
                asyncio.get_running_loop().call_later(_CLOSE_SECONDS, self.writer.abort)

    def _write(self, data: bytes) -> None:
        if not self.writer.is_closing():
            self.writer.write(data)


class LineChannel(Channel):
    """One message a line, which is received with its LF. Only that ends a line: U+2028 and U+0085 are text."""

    def __init__(self) -> None:
        super().__init__()
        self._partial: io.BytesIO | None = None  # unlike a bytearray, it gives up its bytes with no copy
        self._discarding = False

    def send(self, messages: Sequence[bytes]) -> None:
        self._write(b"\n".join([*messages, b""]))

    def send_each(self, before: bytes, middles: Sequence[bytes], after: bytes, last: bytes | None) -> None:
        parts = [after + b"\n" + before] * (2 * len(middles) + 1)
        parts[1::2] = middles
        parts[0], parts[-1] = before, b"%b\n%b\n" % (after, last) if last else after + b"\n"
        if len(middles[0]) < LONG_BYTES:
            self._write(b"".join(parts))
        elif not self.writer.is_closing():
            self.writer.writelines(parts)

    def data_received(self, data: bytes) -> None:
        start, end, lines = 0, data.rfind(b"\n") + 1, []
        if end and (self._partial or self._discarding):
            self._extend(memoryview(data)[: (start := data.find(b"\n") + 1)])
            lines.append(self._unfinished_line())
            self._partial, self._discarding = None, False
        lines += io.BytesIO(data[start:end])  # many times faster than `split`, unless the lines are very short
        if lines:
            self.receiver.receive(lines)
        if end < len(data):
            self._extend(memoryview(data)[end:])

    def eof_received(self) -> bool:
        if self._partial:
            self.data_received(b"\n")
        self.receiver.input_ended()
        return True  # `echo … | nc -U` still wants its answer

    def _unfinished_line(self) -> bytes:
        return self._partial.getvalue() if self._partial else b""

    def _extend(self, piece: memoryview) -> None:
        if self._discarding:
            return
        self._partial = self._partial or io.BytesIO()
        self._partial.write(piece)
        if self._partial.tell() - (piece[-1] == ord("\n")) > MAX_MESSAGE_BYTES:
            start = self._unfinished_line()[:256]
            self._partial, self._discarding = None, True
            self.receiver.reject(too_large(), start)

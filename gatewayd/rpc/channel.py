"""A channel carries whole messages over a transport, and says when its reader has fallen behind."""

import asyncio
import io
from collections.abc import Sequence
from typing import Protocol, cast

from gatewayd.errors import MAX_MESSAGE_BYTES, GatewayError, too_large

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
        self._partial = bytearray()
        self._discarding = False

    def send(self, messages: Sequence[bytes]) -> None:
        self._write(b"\n".join([*messages, b""]))

    def send_each(self, before: bytes, middles: Sequence[bytes], after: bytes, last: bytes | None) -> None:
        parts = [after + b"\n" + before] * (2 * len(middles) + 1)
        parts[1::2] = middles
        parts[0], parts[-1] = before, b"%b\n%b\n" % (after, last) if last else after + b"\n"
        self._write(b"".join(parts))

    def data_received(self, data: bytes) -> None:
        lines = io.BytesIO(data).readlines()  # many times faster than `split`, unless the lines are very short
        rest = b"" if data.endswith(b"\n") else lines.pop()
        if lines and (self._partial or self._discarding):
            self._extend(lines[0])
            lines[0] = bytes(self._partial)
            self._partial.clear()
            self._discarding = False
        if lines:
            self.receiver.receive(lines)
        if rest:
            self._extend(rest)

    def eof_received(self) -> bool:
        if self._partial:
            self.data_received(b"\n")
        self.receiver.input_ended()
        return True  # `echo … | nc -U` still wants its answer

    def _extend(self, piece: bytes) -> None:
        if self._discarding:
            return
        self._partial += piece
        if len(self._partial) - piece.endswith(b"\n") > MAX_MESSAGE_BYTES:
            start = bytes(self._partial[:256])
            self._partial.clear()
            self._discarding = True
            self.receiver.reject(too_large(), start)

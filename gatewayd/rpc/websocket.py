"""HTTP and WebSocket on one port, on websockets' sans-I/O protocol, so that a whole batch is one write."""

import asyncio
from collections.abc import Callable, Sequence
from functools import lru_cache
from http import HTTPStatus

from websockets import http11
from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.server import ServerProtocol

from gatewayd.errors import MAX_MESSAGE_BYTES, GatewayError, ParseError
from gatewayd.rpc.access import choose_subprotocol
from gatewayd.rpc.channel import LONG_BYTES, Channel

HANDSHAKE_SECONDS = 10
PING_SECONDS = 20
MISSED_PINGS = 3
# Cookies ignore the port, so a browser sends us those of every site on localhost, in one line of up to 180 times 4 KiB.
MAX_HEAD_BYTES = 1024 * 1024
http11.MAX_LINE_LENGTH = 2 * MAX_HEAD_BYTES  # only the limit on the whole applies

_DATA_OPCODES = (Opcode.TEXT, Opcode.BINARY, Opcode.CONT)


@lru_cache(maxsize=4096)
def _text_header(length: int) -> bytes:
    """A server's frames are not masked, so a header depends on the length alone. Reusing it is 15 times faster."""
    return Frame(Opcode.TEXT, bytes(length)).serialize(mask=False)[:-length]


class _NoPeerYet:
    def receive(self, messages: list[bytes]) -> None: ...
    def reject(self, error: GatewayError, message_start: bytes) -> None: ...
    def input_ended(self) -> None: ...


class WebSocketChannel(Channel):
    """`route` answers the HTTP request. To accept a WebSocket it returns `upgrade(...)` and gives it a peer."""

    def __init__(self, route: Callable[[WebSocketChannel, Request], Response]) -> None:
        super().__init__()
        self.receiver = _NoPeerYet()
        self._route = route
        self._protocol = ServerProtocol(max_size=MAX_MESSAGE_BYTES, select_subprotocol=choose_subprotocol)
        self._message = bytearray()
        self._binary = False
        self._missed_pings = 0
        self._head_bytes = 0
        self._answered = False

    def upgrade(self, request: Request) -> Response:
        return self._protocol.accept(request)

    def send(self, messages: Sequence[bytes]) -> None:
        if messages:
            self.send_each(b"", messages, b"", None)

    def send_each(self, before: bytes, middles: Sequence[bytes], after: bytes, last: bytes | None) -> None:
        if self._protocol.state is not State.OPEN or self.writer.is_closing():
            return
        end = after + _text_header(len(last)) + last if last else after
        if len(middles) == 1:
            [middle] = middles
            parts = [_text_header(len(before) + len(middle) + len(after)), before, middle, end]
        else:
            lengths, around = list(map(len, middles)), len(before) + len(after)
            joints = {length: after + _text_header(length + around) + before for length in set(lengths)}
            parts = [end] * (2 * len(middles) + 1)
            parts[:-1:2] = map(joints.__getitem__, lengths)
            parts[1::2] = middles
            parts[0] = parts[0].removeprefix(after)
        if len(middles[0]) < LONG_BYTES:
            self.writer.write(b"".join(parts))
        else:
            self.writer.writelines(parts)

    def close(self) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(CloseCode.GOING_AWAY)
            self._flush()
        super().close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._timer = asyncio.get_running_loop().call_later(HANDSHAKE_SECONDS, self._check_alive)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        self._missed_pings = 0  # a slow reader's pong is stuck behind our own output
        super().resume_writing()

    def data_received(self, data: bytes) -> None:
        self._missed_pings = 0
        self._protocol.receive_data(data)
        messages = []
        for event in self._protocol.events_received():
            if isinstance(event, Request):
                self._respond(self._route(self, event), with_body=event.method != "HEAD")
            elif isinstance(event, Frame) and event.opcode in _DATA_OPCODES and (message := self._assemble(event)):
                messages.append(message)
        if messages:
            self.receiver.receive(messages)
        if not self._answered and self._protocol.handshake_exc is None:
            self._limit_head(len(data))
        self._flush()

    def _respond(self, response: Response, with_body: bool = True) -> None:
        self._answered = True
        if not with_body:
            response.body = b""
        self._protocol.send_response(response)
        self._flush()

    def _limit_head(self, received: int) -> None:
        self._head_bytes += received
        if self._head_bytes > MAX_HEAD_BYTES:
            advice = f"The request's headers are over {MAX_HEAD_BYTES >> 20} MiB. Clear this host's cookies.\n"
            self._respond(self._protocol.reject(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, advice))

    def _assemble(self, frame: Frame) -> bytes | None:
        if frame.opcode is not Opcode.CONT:
            self._binary = frame.opcode is Opcode.BINARY
        self._message += frame.data
        if not frame.fin:
            return None
        message = bytes(self._message)
        self._message.clear()
        if self._binary:
            self.receiver.reject(ParseError("binary_frame", "Send one JSON object in each text frame."), b"")
            return None
        return message

    def _flush(self) -> None:
        for data in self._protocol.data_to_send():
            if data:
                self._write(data)
            elif (self._protocol.parser_exc or self._head_bytes > MAX_HEAD_BYTES) and self.writer.can_write_eof():
                # The sender is still writing. Closing now would reset the connection and lose the reason we gave.
                self.writer.write_eof()
            else:
                super().close()

    def _check_alive(self) -> None:
        if self._protocol.state is not State.OPEN or self._missed_pings >= MISSED_PINGS:
            self.writer.abort()
            return
        self._missed_pings += 1
        self._protocol.send_ping(b"")
        self._flush()
        self._timer = asyncio.get_running_loop().call_later(PING_SECONDS, self._check_alive)

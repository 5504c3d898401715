"""A blocking connection to the daemon that carries lines of JSON."""

import os
import socket
import sys
from contextlib import suppress

from gatewayd.errors import GatewayError
from gatewayd.paths import Paths

_READ_BYTES = 120 * 1024  # a larger buffer would be mapped and unmapped at every read


class Unreachable(GatewayError):
    """Trying again later may work."""


class Link:
    def send(self, lines: bytes) -> None:
        """If the link is down this does nothing: `receive` tells, after whatever the daemon last said."""
        raise NotImplementedError

    def receive(self) -> bytes:
        """One or more whole lines, or nothing once the link is down. Half a message is never returned."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class LineReader:
    """Of a line longer than `limit` only that much is kept, which is enough to refuse it."""

    def __init__(self, descriptor: int, limit: int = sys.maxsize) -> None:
        self.unfinished = bytearray()
        self._descriptor = descriptor
        self._limit = limit

    def read(self) -> bytes:
        """Whole lines, or nothing at the end. A socket that is closed with data unread ends with an error."""
        while data := self._read_some():
            if end := data.rfind(b"\n") + 1:
                lines = b"".join((self.unfinished, data[:end]))
                self.unfinished[:] = data[end:]
                return lines
            if len(self.unfinished) <= self._limit:
                self.unfinished += data
        return b""

    def _read_some(self) -> bytes:
        try:
            return os.read(self._descriptor, _READ_BYTES)
        except OSError:
            return b""


class SocketLink(Link):
    def __init__(self, paths: Paths) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        try:
            paths.at_socket(self.socket.connect)
        except OSError as error:
            self.socket.close()
            if isinstance(error, FileNotFoundError | ConnectionRefusedError):
                raise Unreachable("not_running", f"gatewayd is not running on {paths.state_dir}.") from None
            raise GatewayError("socket_unusable", f"{paths.socket} cannot be used: {error.strerror}.") from None
        self._reader = LineReader(self.socket.fileno())

    def send(self, lines: bytes) -> None:
        with suppress(OSError):
            self.socket.sendall(lines)

    def receive(self) -> bytes:
        return self._reader.read()

    def finish_sending(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.socket.close()

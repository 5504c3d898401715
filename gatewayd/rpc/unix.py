"""The Unix socket: one message a line, from a process that the kernel names."""

import asyncio
import contextlib
import os
import select
import socket
import struct
import sys
from collections.abc import Callable

from gatewayd.paths import Paths, file_id, is_gone
from gatewayd.rpc.channel import Channel, LineChannel

_SOL_LOCAL, _LOCAL_PEERPID = 0, 2  # macOS, <sys/un.h>


def peer_pid(connection: socket.socket) -> int:
    if sys.platform == "darwin":
        return connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return int(struct.unpack("3i", credentials)[0])


class _UnixChannel(LineChannel):
    def __init__(self, connected: Callable[[Channel, int], None]) -> None:
        super().__init__()
        self._connected = connected

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._connected(self, peer_pid(transport.get_extra_info("socket")))

    def eof_received(self) -> bool:
        """Only a client that has merely finished sending can still be given its answers."""
        writing = select.poll()
        # Ask about writing alone: asked about POLLHUP, macOS looks at the reading side, which has ended either way.
        writing.register(self.writer.get_extra_info("socket"), select.POLLOUT)
        self.lost = any(events & select.POLLHUP for _, events in writing.poll(0))
        return super().eof_received()


class UnixListener:
    """Its owner holds the daemon lock, so a socket file that is in the way is a dead daemon's."""

    descriptor: int
    file: tuple[int, int]

    def __init__(self, paths: Paths, connected: Callable[[Channel, int], None]) -> None:
        self._paths = paths
        self._connected = connected
        self._server: asyncio.Server | None = None

    async def bind(self) -> None:
        path = self._paths.socket
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        with socket.socket(socket.AF_UNIX) as listener:
            self._paths.at_socket(listener.bind)
            os.chmod(path, 0o600)
            file = file_id(path)
            await self.take_over(listener.detach(), file)

    async def take_over(self, descriptor: int, file: tuple[int, int]) -> None:
        if self._server:
            self._server.close()
        self.descriptor, self.file = descriptor, file
        # Not create_unix_server, which stats the bound name: that name is relative where the path is too long.
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _UnixChannel(self._connected), sock=socket.socket(fileno=descriptor), backlog=1024
        )

    def is_unlinked(self) -> bool:
        return is_gone(self._paths.socket, self.file)

    def close(self) -> None:
        if self._server:
            with contextlib.suppress(OSError):
                if file_id(self._paths.socket) == self.file:  # in a new directory of that name, it is another daemon's
                    os.unlink(self._paths.socket)
            self._server.close()

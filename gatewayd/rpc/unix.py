"""The Unix socket: one message a line, from a process that the kernel names."""

import asyncio
import contextlib
import os
import select
import socket
import struct
import sys
from collections.abc import Callable

from gatewayd.paths import Paths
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


async def listen_unix(paths: Paths, connected: Callable[[Channel, int], None]) -> asyncio.Server:
    """The caller holds the daemon lock, so a socket file that is already there is a dead daemon's."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(paths.socket)
    listener = socket.socket(socket.AF_UNIX)
    paths.at_socket(listener.bind)
    os.chmod(paths.socket, 0o600)
    loop = asyncio.get_running_loop()
    # Not create_unix_server, which stats the bound name: that name is relative where the path is too long.
    return await loop.create_server(lambda: _UnixChannel(connected), sock=listener, backlog=1024)

"""What a daemon passes through `exec` to the next: open descriptors, and bytes that hold keys.

Another version reads this. A new field needs a default, and an unknown one is ignored. Any other change needs a new
`FORMAT`, which the check before a restart compares.
"""

import _posixshmem  # type: ignore[import-not-found]  # the public SharedMemory would start a helper process
import mmap
import os
import struct
from contextlib import suppress

import msgspec

from gatewayd.errors import StartupError

FORMAT = 1

_VARIABLE = "GATEWAYD_BEQUEST_FD"
_LENGTHS = struct.Struct("!QQ")  # of the bequest, which is JSON, and of the bytes that follow it


class Port(msgspec.Struct, frozen=True):
    descriptor: int
    asked: str | None  # `listen`, as it was when this was bound
    host: str
    number: int


class Bequest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    state_lock: int
    socket: int
    socket_file: tuple[int, int]  # device and inode
    port: Port | None = None

    def descriptors(self) -> list[int]:
        return [self.state_lock, self.socket, *([self.port.descriptor] if self.port else [])]


def parse(data: bytes) -> Bequest:
    with suppress(msgspec.DecodeError):
        if (bequest := msgspec.json.decode(data, type=Bequest)).format == FORMAT:
            return bequest
    message = "It cannot take over from the running version. Run `gatewayd stop --drain`, and start it afresh."
    raise StartupError("cannot_take_over", message)


def exec_with(command: list[str], bequest: Bequest, handed_over: bytes) -> None:
    """Never returns, but may raise. Everything is then as it was."""
    described = msgspec.json.encode(bequest)
    data = _LENGTHS.pack(len(described), len(handed_over)) + described + handed_over
    memory = _nameless_memory()
    try:
        os.ftruncate(memory, len(data))
        with mmap.mmap(memory, len(data)) as mapped:  # macOS has no `write` for shared memory
            mapped.write(data)
        for descriptor in (memory, *bequest.descriptors()):
            os.set_inheritable(descriptor, True)
        os.execve(command[0], command, {**os.environ, _VARIABLE: str(memory)})
    finally:
        os.close(memory)
        for descriptor in bequest.descriptors():
            os.set_inheritable(descriptor, False)


def receive() -> tuple[Bequest, bytearray] | None:
    """Nothing unless this process was a daemon before. It leaves nothing for a child to inherit."""
    if _VARIABLE not in os.environ:
        return None
    memory = int(os.environ.pop(_VARIABLE))
    with mmap.mmap(memory, os.fstat(memory).st_size, access=mmap.ACCESS_READ) as mapped:
        described, handed_over = map(mapped.read, _LENGTHS.unpack(mapped.read(_LENGTHS.size)))
    os.close(memory)
    bequest = parse(described)
    for descriptor in bequest.descriptors():
        os.set_inheritable(descriptor, False)
    return bequest, bytearray(handed_over)


def _nameless_memory() -> int:
    """Not a pipe, which holds too little when nobody reads it yet."""
    with suppress(AttributeError, OSError):  # macOS lacks it, and so do portable builds of Python
        return os.memfd_create("gatewayd")
    name = f"/gatewayd-{os.urandom(8).hex()}"
    memory: int = _posixshmem.shm_open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    _posixshmem.shm_unlink(name)
    return memory

"""Taking a runtime over from the last daemon: its pipes from the wrapper, and what it had not stored from the spool."""

import asyncio
import os
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import msgspec

from gatewayd.backend import BackendHost, Bookmark, Launch
from gatewayd.codec import decode_as
from gatewayd.environment import Environment
from gatewayd.errors import GatewayError, StartupError
from gatewayd.paths import at_address
from gatewayd.rpc.peer import Request
from gatewayd.rpc.unix import peer_pid
from gatewayd.shapes import RequestId
from gatewayd_acpx.lease import AcpxProcessLease
from gatewayd_acpx.pipes import Pipes
from gatewayd_acpx.runtime import AcpxRuntime, Note, spool_root
from gatewayd_acpx.spool import Spool, remove_spool
from gatewayd_acpx.wrapped import NewProcess, WrappedProcess
from gatewayd_wrapper.wrapper import PROTOCOL, message

_ANSWER_SECONDS = 5
_UNSTORED_REQUESTS = 10_000  # far more than can be sent between two bookmarks, so no id is used twice
_NOTHING = Note(Launch("", (), "/", Environment({}), {}), {}, {}, "")


class NotAdopted(Exception):
    """With the reason, for the log."""


class AcpxLeftRuntime:
    def __init__(self, runtime: AcpxRuntime, bookmark: Bookmark, spool: Spool, note: bytes | None) -> None:
        self.runtime = runtime
        self.note = note
        self._caught_up = asyncio.Event()
        self._spool = spool
        peer = runtime.peer
        peer.session_id, peer.prompt_id, peer.is_left_over = bookmark.session_id, bookmark.prompt_id, note is None
        peer.position = peer.stored_position = bookmark.position
        peer.next_request_id = bookmark.next_request_id + _UNSTORED_REQUESTS
        if runtime.process.channel.resume_spool(spool) and note is not None:
            peer.send(b"")  # ends the line that was cut short

    def await_prompt(self) -> asyncio.Future[Any]:
        assert self.runtime.peer.prompt_id is not None
        return self.runtime.peer.await_answer(self.runtime.peer.prompt_id)

    def ask_again(self, request_id: RequestId, method: str, params: Any) -> None:
        self.runtime.peer.ask_again(Request(request_id, method, params))

    async def catch_up(self, on_start: Callable[[bytes], None]) -> None:
        peer = self.runtime.peer
        peer.on_start = on_start
        await peer.handled_all()
        for data in self._spool.read_from(peer.position):
            peer.channel.data_received(data)
            await peer.handled_all()
            if peer.closed:
                break
        peer.on_start = None
        peer.channel.end_unfinished_start()
        if self.note is None:
            self.runtime.process.close()
        elif self.runtime.has_its_prompt:  # else it is about to be closed, and nothing more that it asks is granted
            peer.channel.open_stdout()
            self._caught_up.set()

    async def watch(self) -> None:
        """Not before the spool has been read, even if the agent has ended meanwhile."""
        await self._caught_up.wait()
        await self.runtime.watch()


def open_spool(host: BackendHost, bookmark: Bookmark) -> Spool:
    directory = os.path.join(spool_root(host), bookmark.lease_id)
    try:
        return Spool(directory, bookmark.position)
    except OSError as error:
        raise StartupError("state_dir_unusable", f"{directory} cannot be used: {error.strerror}.") from None


async def adopt(host: BackendHost, lease: AcpxProcessLease, bookmark: Bookmark, spool: Spool) -> AcpxLeftRuntime:
    """The lease has been proven. Raises `NotAdopted`."""
    if not spool.holds(bookmark.position):
        raise NotAdopted("spool_incomplete")
    process = None
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            process = await _greet(lease, host.state_lock)
            await process.connect()
            _, [data] = await process.next_message()
        note = decode_as(data, Note)
    except (OSError, ValueError, GatewayError, msgspec.DecodeError) as error:
        if process:
            process.close()
        raise NotAdopted(f"hand_over_failed: {type(error).__name__}") from None
    return AcpxLeftRuntime(_runtime(host, bookmark, note, process), bookmark, spool, note.owners.encode())


async def left_over(host: BackendHost, bookmark: Bookmark, spool: Spool) -> AcpxLeftRuntime:
    """Its spool is read as a live one's is, so that every entry gets the seq that clients have seen."""
    process = NewProcess("", bookmark.lease_id)
    process.give_up_spawning()
    await process.connect()
    return AcpxLeftRuntime(_runtime(host, bookmark, _NOTHING, process), bookmark, spool, None)


def remove_other_spools(host: BackendHost, lease_ids: Collection[str]) -> None:
    with suppress(FileNotFoundError):
        for name in set(os.listdir(spool_root(host))).difference(lease_ids):
            remove_spool(os.path.join(spool_root(host), name))


def wrapper_address(lease: AcpxProcessLease) -> str:
    return os.path.join(lease.wrapper_root, f"{lease.lease_id}.sock")


def _runtime(host: BackendHost, bookmark: Bookmark, note: Note, process: WrappedProcess) -> AcpxRuntime:
    runtime = AcpxRuntime(host, bookmark.lease_id, note.launch, process)
    runtime.info, runtime.peer.keys = note.info, note.keys
    return runtime


async def _greet(lease: AcpxProcessLease, state_lock: int) -> WrappedProcess:
    with socket.socket(socket.AF_UNIX) as control:
        control.setblocking(False)
        at_address(wrapper_address(lease), control.connect)
        if peer_pid(control) != lease.root_pid:  # the lock is shown to no one else
            raise ConnectionRefusedError
        await _next_byte(control)
        socket.send_fds(control, [message("adopt", PROTOCOL)], [state_lock])
        pipes = await _next_byte(control)
        for descriptor in pipes:
            os.set_inheritable(descriptor, False)
        if len(pipes) != len(Pipes._fields):
            raise ConnectionRefusedError
        return WrappedProcess(socket.socket(fileno=control.detach()), Pipes(*pipes))


async def _next_byte(control: socket.socket) -> list[int]:
    """Wait for it, and return the descriptors that came with it."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(control.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(control.fileno())
    return socket.recv_fds(control, 1, len(Pipes._fields))[1]

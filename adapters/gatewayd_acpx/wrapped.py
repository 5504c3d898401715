"""The daemon's end of one wrapper: its pipes, its control socket, and why an agent would not start."""

import asyncio
import contextlib
import errno
import fcntl
import os
import shutil
import socket
import subprocess
import sys
from importlib import resources
from typing import IO

import uvloop

from gatewayd.backend import Launch
from gatewayd.errors import GatewayError
from gatewayd.paths import write_private
from gatewayd.rpc.channel import LineChannel
from gatewayd_acpx.catalogue import how_to_install
from gatewayd_acpx.lease import ProcessId
from gatewayd_wrapper.wrapper import order

_PIPE_BYTES = 1024 * 1024
_STDERR_TAIL_BYTES = 4096


def install_wrapper(wrapper_root: str) -> str:
    os.makedirs(wrapper_root, mode=0o700, exist_ok=True)
    path = os.path.join(wrapper_root, "wrapper.py")
    write_private(path, (resources.files("gatewayd_wrapper") / "wrapper.py").read_bytes())
    return path


def find_program(launch: Launch) -> str:
    if not os.path.isdir(launch.cwd):
        raise GatewayError("cwd_missing", f"The session's directory {launch.cwd} no longer exists.")
    name, search_path = launch.command[0], launch.env.variables.get("PATH", os.defpath)
    if os.sep in name:
        program = os.path.join(launch.cwd, name)
        if os.path.exists(program):
            return program
        where = "does not exist"
    elif found := shutil.which(name, path=search_path):
        return os.path.abspath(found)
    else:
        where = "was not found on PATH"
    install = how_to_install(name)
    raise GatewayError(
        "command_not_found",
        f"The command {name!r} of agent {launch.agent_id!r} {where}. "
        "Install it, or give its full path as the agent's `command` in the config."
        + (f"\nTo install it: {install}" if install else ""),
    )


def _cannot_execute(program: str, number: int) -> GatewayError:
    if number != errno.ENOENT:
        return GatewayError("spawn_failed", f"{program} cannot be run: {os.strerror(number)}.")
    interpreter = "its interpreter"
    with contextlib.suppress(OSError), open(program, "rb") as file:
        if (line := file.readline(256)).startswith(b"#!"):
            interpreter += f" {os.fsdecode(line[2:].rstrip(os.linesep.encode()))!r}"
    return GatewayError("interpreter_missing", f"{program} exists, but {interpreter} does not.")


def _given_away(pipe: IO[bytes]) -> IO[bytes]:
    """uvloop closes a pipe's descriptor and then its file. By then a thread may have been given that number."""
    with pipe:
        closes_itself = not isinstance(asyncio.get_running_loop(), uvloop.Loop)
        return open(os.dup(pipe.fileno()), pipe.mode, buffering=0, closefd=closes_itself)


class StderrTail(asyncio.Protocol):
    def __init__(self) -> None:
        self.tail = b""
        self.ended = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.tail = (self.tail + data[-_STDERR_TAIL_BYTES:])[-_STDERR_TAIL_BYTES:]

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()


class PipeChannel(LineChannel):
    """Reads the agent's stdout. Its stdin is a second transport, set as `writer`."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.reader = transport  # type: ignore[assignment]


class WrappedProcess:
    def __init__(self, wrapper_path: str, lease_id: str) -> None:
        self.channel = PipeChannel()
        self.stderr = StderrTail()
        self._socket, self._wrappers_socket = socket.socketpair()
        self.argv = [sys.executable, "-I", "-S", wrapper_path, lease_id, str(self._wrappers_socket.fileno())]
        self._process: subprocess.Popen[bytes] | None = None
        self._open = contextlib.ExitStack()
        self._open.enter_context(self._socket)
        self._open.enter_context(self._wrappers_socket)

    def spawn(self, env: dict[str, str]) -> int:
        """Start the wrapper, which does nothing until `release`. A new session keeps a terminal's signals away."""
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            self.argv,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            bufsize=0,
            pass_fds=[self._wrappers_socket.fileno()],
            env=env,
            cwd="/",
            start_new_session=True,
        )
        self._wrappers_socket.close()
        return self._process.pid

    async def connect(self) -> None:
        process, loop = self._process, asyncio.get_running_loop()
        assert process and process.stdin and process.stdout and process.stderr
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # past the user's quota of pipe memory, batches are just smaller
                fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self.channel.writer, _ = await loop.connect_write_pipe(asyncio.Protocol, _given_away(process.stdin))
        self._open.callback(self.channel.writer.abort)
        stdout, _ = await loop.connect_read_pipe(lambda: self.channel, _given_away(process.stdout))
        self._open.callback(stdout.close)
        stderr, _ = await loop.connect_read_pipe(lambda: self.stderr, _given_away(process.stderr))
        self._open.callback(stderr.close)
        self._reports, self._orders = await asyncio.open_connection(sock=self._socket)
        self._open.callback(self._orders.close)

    async def release(self, program: str, launch: Launch, marks: dict[str, str], grace: float) -> int:
        """Give the go-ahead, and return the agent's pid."""
        env, settings = {**launch.env.variables, **marks}, launch.env.settings
        self._orders.write(order("settings", settings.umask, settings.nice, settings.limits))
        self._orders.write(order("start", program, list(launch.command), env, launch.cwd, float(grace)))
        event, number = await self.next_report()
        if event == "failed":
            raise _cannot_execute(program, number)
        if event != "started":
            await self.stderr.ended.wait()
            raise GatewayError("spawn_failed", f"The wrapper ended early: {self.stderr.tail.decode(errors='replace')}")
        return number

    def spare(self, process: ProcessId) -> None:
        if not self._orders.is_closing():
            self._orders.write(order("spare", process.pid, process.start))

    async def next_report(self) -> tuple[str, int]:
        with contextlib.suppress(ConnectionError):
            if words := (await self._reports.readline()).split():
                return words[0].decode(), int(words[1])
        return "gone", 0

    def close(self) -> None:
        """A wrapper that is still there takes this as the daemon's death, and clears its tree."""
        self._open.close()
        if self._process:
            self._process.poll()

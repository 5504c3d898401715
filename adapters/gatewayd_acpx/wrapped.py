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
from itertools import chain
from pathlib import Path

from gatewayd.backend import Launch
from gatewayd.errors import GatewayError
from gatewayd.paths import write_private
from gatewayd_acpx.catalogue import how_to_install
from gatewayd_acpx.lease import ProcessId
from gatewayd_acpx.pipes import PipeChannel, Pipes, StderrTail, for_transport
from gatewayd_wrapper import wrapper
from gatewayd_wrapper.wrapper import message, read_message

_PIPE_BYTES = 1024 * 1024
_MAX_REPORT_BYTES = 1 << 30  # a note comes back whole


def install_wrapper(wrapper_root: str) -> str:
    os.makedirs(wrapper_root, mode=0o700, exist_ok=True)
    path = os.path.join(wrapper_root, "wrapper.py")
    write_private(path, Path(wrapper.__file__).read_bytes())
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


class WrappedProcess:
    """It owns the descriptors that it is given."""

    def __init__(self, control: socket.socket, pipes: Pipes) -> None:
        self.channel = PipeChannel(pipes)
        self.stderr = StderrTail()
        self._control = control
        self._pipes = pipes
        self._open = contextlib.ExitStack()
        self._open.enter_context(control)
        self._open.callback(os.close, pipes.stdout)
        self._open.callback(self.channel.close_stdout)
        self._open.callback(self.channel.close_spool)
        self._until_connected = self._open.enter_context(contextlib.ExitStack())
        self._until_connected.callback(os.close, pipes.stdin)
        self._until_connected.callback(os.close, pipes.stderr)

    async def connect(self) -> None:
        """All but stdout, which is read from `channel.open_stdout` on."""
        await self.channel.connect_stdin()
        self._open.callback(self.channel.writer.abort)
        stderr = for_transport(self._pipes.stderr, "rb")
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: self.stderr, stderr)
        self._open.callback(transport.close)
        self._until_connected.close()
        self._reports, self._orders = await asyncio.open_connection(sock=self._control, limit=_MAX_REPORT_BYTES)
        self._open.callback(self._orders.close)

    def spare(self, process: ProcessId) -> None:
        self._order("spare", process.pid, process.start)

    def keep(self, seconds: float, lock_path: str, spool: str, note: bytes) -> None:
        """Have it wait that long for a next daemon, which gets the pipes and the note."""
        self._order("keep", float(seconds), lock_path, spool, note)

    def let_go(self) -> None:
        """Have it close its copies of the pipes, and wait for no other daemon."""
        self._order("let-go")

    @property
    def has_all_orders(self) -> bool:
        return self._orders.is_closing() or not self._orders.transport.get_write_buffer_size()

    async def next_message(self) -> tuple[str, list[bytes]]:
        with contextlib.suppress(ConnectionError):
            if (line := await self._reports.readline()).endswith(b"\n"):
                return read_message(line)
        return "gone", [b"0"]

    async def next_report(self) -> tuple[str, int]:
        event, words = await self.next_message()
        return event, int(words[0])

    def close(self) -> None:
        """A wrapper that is still there takes this as the daemon's death."""
        self._open.close()

    def _order(self, verb: str, *words: str | bytes | float) -> None:
        if not self._orders.is_closing():
            self._orders.write(message(verb, *words))


class NewProcess(WrappedProcess):
    """A wrapper that this daemon starts."""

    def __init__(self, wrapper_path: str, lease_id: str) -> None:
        control, self._its_control = socket.socketpair()
        (its_stdin, stdin), (stdout, its_stdout), (stderr, its_stderr) = os.pipe(), os.pipe(), os.pipe()
        super().__init__(control, Pipes(stdin, stdout, stderr))
        self._its_pipes = Pipes(its_stdin, its_stdout, its_stderr)
        self._its_ends = self._open.enter_context(contextlib.ExitStack())
        self._its_ends.enter_context(self._its_control)
        for descriptor in self._its_pipes:
            self._its_ends.callback(os.close, descriptor)
        self._passed = [self._its_control.fileno(), *self._pipes]
        self.argv = [sys.executable, "-I", "-S", wrapper_path, lease_id, *map(str, self._passed)]

    def spawn(self, env: dict[str, str]) -> int:
        """Start the wrapper, which does nothing until `release`. A new session keeps a terminal's signals away."""
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # past the user's quota of pipe memory, batches are just smaller
                fcntl.fcntl(self._pipes.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        stdin, stdout, stderr = self._its_pipes
        process = subprocess.Popen(
            self.argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=self._passed,
            env=env,
            cwd="/",
            start_new_session=True,
        )
        self._open.callback(process.poll)
        self._its_ends.close()
        return process.pid

    def give_up_spawning(self) -> None:
        """What is left is the pipes of a process that has ended."""
        self._its_ends.close()

    async def release(self, program: str, launch: Launch, marks: dict[str, str], grace: float) -> int:
        """Give the go-ahead, and return the agent's pid."""
        self.channel.open_stdout()
        settings = launch.env.settings
        umask, nice = ("" if value is None else value for value in (settings.umask, settings.nice))
        self._order("settings", umask, nice, *map(str, chain.from_iterable(settings.limits.items())))
        self._order("environment", *chain.from_iterable((launch.env.variables | marks).items()))
        self._order("start", float(grace), launch.cwd, program, *launch.command)
        event, number = await self.next_report()
        if event == "failed":
            raise _cannot_execute(program, number)
        if event != "started":
            await self.stderr.ended.wait()
            raise GatewayError("spawn_failed", f"The wrapper ended early: {self.stderr.tail.decode(errors='replace')}")
        return number

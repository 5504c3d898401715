"""A blocking connection to the daemon that carries lines of JSON, and how a local daemon gets started."""

import fcntl
import os
import socket
import sys
import time
from contextlib import suppress

from gatewayd.errors import GatewayError
from gatewayd.paths import Paths, open_private

ALREADY_RUNNING_STATUS = 3

_READ_BYTES = 120 * 1024  # a larger buffer would be mapped and unmapped at every read
_START_SECONDS = 30
# All that a daemon takes from the client that happens to start it.
_DAEMON_ENVIRONMENT = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG", "LC_ALL", "XDG_CONFIG_HOME")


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


class Target:
    """Which gateway a client means."""

    def __init__(self, state_dir: str | None, config: str | None, url: str | None, token_file: str | None) -> None:
        self.paths = Paths(state_dir, config)
        self.url = url or os.environ.get("GATEWAYD_URL") or None
        self.token_file = token_file

    def connect(self, *, start: bool = False) -> Link:
        if self.url:
            from gatewayd.client.remote import WebSocketLink

            return WebSocketLink(self.url, self._token())
        try:
            return SocketLink(self.paths)
        except Unreachable:
            if not start:
                raise
        return self._start_daemon()

    def introduction(self) -> dict[str, object]:
        """For `gateway.hello`: agents are found and run as if this process had started them."""
        if self.url:
            return {}
        try:
            return {"env": dict(os.environ), "cwd": os.getcwd()}
        except FileNotFoundError:
            return {"env": dict(os.environ)}

    def _token(self) -> str:
        if self.token_file is None and (token := os.environ.get("GATEWAYD_TOKEN", "").strip()):
            return token
        if self.token_file is None:
            raise GatewayError("no_token", "A remote gateway needs a token: give --token-file, or set GATEWAYD_TOKEN.")
        try:
            with open(os.path.expanduser(self.token_file), encoding="utf-8-sig") as file:
                return file.read().strip()
        except (OSError, UnicodeError) as error:
            raise GatewayError("no_token", f"The token file cannot be read: {error}") from None

    def _start_daemon(self) -> Link:
        """Under a lock, and looking again first: of many clients that start at once, one starts the daemon."""
        try:
            self.paths.create_state_dir()
            with open(self.paths.start_lock, "rb", opener=open_private) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                deadline = time.monotonic() + _START_SECONDS
                while True:
                    try:
                        return SocketLink(self.paths)
                    except Unreachable:
                        if time.monotonic() > deadline:
                            raise
                    self._run_daemon()
        except OSError as error:
            raise GatewayError("start_failed", f"gatewayd could not be started: {error}") from None

    def _run_daemon(self) -> None:
        import subprocess

        paths = self.paths
        command = [sys.executable, "-P", "-m", "gatewayd", "serve", "--background", "--state-dir", paths.state_dir]
        started = subprocess.run(
            command + (["--config", paths.chosen_config] if paths.chosen_config else []),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd="/",
            env={name: os.environ[name] for name in _DAEMON_ENVIRONMENT if name in os.environ},
            start_new_session=True,
            check=False,
        )
        if started.returncode == ALREADY_RUNNING_STATUS:  # one is still starting, or still stopping
            time.sleep(0.1)
        elif started.returncode:
            why = started.stderr.decode(errors="replace").strip().removeprefix("gatewayd: ")
            raise GatewayError("start_failed", f"The daemon could not start: {why}")

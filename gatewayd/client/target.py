"""Which gateway a client means, how to reach it, and how a local one gets started."""

import fcntl
import os
import resource
import sys
import time
lazy import contextlib
lazy import signal
lazy import subprocess

from gatewayd.client.link import Link, SocketLink, Unreachable
from gatewayd.client.lock_holder import NOT_LISTENING, suspension, why_not_listening
from gatewayd.client.process_facts import inside_agent_tree
from gatewayd.errors import ALREADY_RUNNING_STATUS, GatewayError
from gatewayd.paths import Paths, open_private
lazy from gatewayd.client.remote import WebSocketLink

START_SECONDS = 30
_DOUBT_SECONDS = 2  # what lasts this long is no passing moment of a daemon that starts, or that binds its socket again
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.005, 0.1
# All that a daemon takes from the client that happens to start it.
_DAEMON_ENVIRONMENT = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG", "LC_ALL", "XDG_CONFIG_HOME")


class Target:
    def __init__(self, state_dir: str | None, config: str | None, url: str | None, token_file: str | None) -> None:
        self.paths = Paths(state_dir, config)
        self.url = url or os.environ.get("GATEWAYD_URL") or None
        self.token_file = token_file

    def connect(self, *, start: bool = False) -> Link:
        if self.url:
            return WebSocketLink(self.url, self._token())
        return self._connect_locally(start)

    def introduction(self) -> dict[str, object]:
        """For `gateway.hello`: agents are found and run as if this process had started them."""
        if self.url:
            return {}
        os.umask(umask := os.umask(0o077))
        limits = {
            name: resource.getrlimit(getattr(resource, name))[0] for name in dir(resource) if name.startswith("RLIMIT_")
        }
        process = {"umask": umask, "nice": os.getpriority(os.PRIO_PROCESS, 0), "limits": limits}
        try:
            return {"env": dict(os.environ), "process": process, "cwd": os.getcwd()}
        except FileNotFoundError:
            return {"env": dict(os.environ), "process": process}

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

    def _connect_locally(self, start: bool) -> Link:
        paths, reason, pause = self.paths, None, _FIRST_RETRY_SECONDS
        began = since = time.monotonic()
        while True:
            tried_at = time.monotonic()
            if not (obstacle := suspension(paths)):
                try:
                    return SocketLink(paths)
                except Unreachable:
                    if not (obstacle := why_not_listening(paths)) and not start:
                        raise
            obstacle = obstacle or self._start_daemon()
            if obstacle.reason != reason:
                reason, since = obstacle.reason, tried_at
            may_come = start and reason in (NOT_LISTENING, "unreachable")
            if tried_at > began + START_SECONDS or (not may_come and tried_at > since + _DOUBT_SECONDS):
                raise obstacle
            time.sleep(pause)
            pause = min(1.1 * pause, _LAST_RETRY_SECONDS)

    def _start_daemon(self) -> Unreachable:
        """Of many clients that start at once, one starts the daemon. Returns what to say if none comes of it."""
        paths = self.paths
        if inside_agent_tree(paths):  # its wrapper would end the daemon with the rest of the tree
            message = f"gatewayd is not running on {paths.state_dir}, and a command inside its agents cannot start it."
            return Unreachable("unreachable", message)
        try:
            paths.create_state_dir()
            with open(paths.start_lock, "rb", opener=open_private) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not why_not_listening(paths):  # looking again, now that nobody else can start one
                    self._run_daemon()
        except BlockingIOError:
            return Unreachable("unreachable", f"Another command holds {paths.start_lock}, and has started no daemon.")
        except OSError as error:
            raise GatewayError("start_failed", f"gatewayd could not be started: {error}") from None
        return Unreachable("unreachable", f"gatewayd was started on {paths.state_dir}, and did not stay up.")

    def _run_daemon(self) -> None:
        if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:  # inherited; every exit status would read as 0
            with contextlib.suppress(ValueError):  # not in the main thread
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        paths = self.paths
        names = (*_DAEMON_ENVIRONMENT, "XDG_RUNTIME_DIR")  # where it finds systemd's user manager
        command = [sys.executable, "-P", "-m", "gatewayd", "serve", "--background", "--state-dir", paths.state_dir]
        started = subprocess.run(
            command + (["--config", paths.chosen_config] if paths.chosen_config else []),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd="/",
            env={name: os.environ[name] for name in names if name in os.environ},
            start_new_session=True,
            check=False,
        )
        if started.returncode not in (0, ALREADY_RUNNING_STATUS):
            why = started.stderr.decode(errors="replace").strip().removeprefix("gatewayd: ")
            raise GatewayError("start_failed", f"The daemon could not start: {why}")

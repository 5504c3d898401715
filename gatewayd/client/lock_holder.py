"""Who holds a state directory's lock, for telling why its socket gives no answer."""

import fcntl

from gatewayd.client.link import Unreachable
from gatewayd.client.process_facts import look_up
from gatewayd.paths import Paths

NOT_LISTENING = "not_listening"
HELD_ELSEWHERE = "lock_held_elsewhere"


def suspension(paths: Paths) -> Unreachable | None:
    """The socket of a suspended daemon still takes connections."""
    pid = _named_pid(paths)
    if _daemon_state(pid) not in ("T", "t") or not _is_held(paths):
        return None
    message = f"gatewayd (pid {pid}) is suspended, as by Ctrl-Z, SIGSTOP or a debugger. `kill -CONT {pid}` resumes it."
    return Unreachable("daemon_suspended", message)


def why_not_listening(paths: Paths) -> Unreachable | None:
    """None if the lock is free. A process that is just taking or dropping it looks foreign, so ask more than once."""
    if not _is_held(paths):
        return None
    if _daemon_state(pid := _named_pid(paths)):
        message = f"gatewayd (pid {pid}) is starting or stopping, and is not listening on {paths.socket}."
        return Unreachable(NOT_LISTENING, message)
    return Unreachable(
        HELD_ELSEWHERE,
        f"The lock {paths.daemon_lock} is held, but by no gatewayd on this machine. Another host or a container "
        "may share the directory, as over NFS. Stop gatewayd there, or set GATEWAYD_STATE_DIR to a local directory.",
    )


def _named_pid(paths: Paths) -> int:
    try:
        with open(paths.daemon_lock, "rb", buffering=0) as lock:
            return int(lock.read(32))
    except OSError, ValueError:
        return 0


def _daemon_state(pid: int) -> str | None:
    process = look_up(pid)
    command = " ".join(process.argv) if process else ""
    return process.state if process and "gatewayd" in command and "serve" in command else None


def _is_held(paths: Paths) -> bool:
    """Finding out takes it for an instant, which a daemon that is starting allows for."""
    try:
        with open(paths.daemon_lock, "rb", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False

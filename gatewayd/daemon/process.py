"""The daemon as a Unix process: its lock, its limits, going into the background, and telling systemd."""

import contextlib
import fcntl
import os
import resource
import socket
import sys
import time
from collections.abc import Callable

from gatewayd.client.lock_holder import HELD_ELSEWHERE, suspension, why_not_listening
from gatewayd.daemon.shedding import leave_starters_unit, shed_process_state
from gatewayd.errors import StartupError
from gatewayd.paths import Paths, open_private
from gatewayd.store.failures import disk_full, is_out_of_space

_WANTED_DESCRIPTORS = 8192
_LOCK_ATTEMPTS, _LOCK_PAUSE_SECONDS = 20, 0.01


def take_lock(paths: Paths) -> int:
    """Its descriptor. It is held until the process ends, however it ends."""
    try:
        paths.create_state_dir()
        lock = open_private(paths.daemon_lock, os.O_RDWR)
    except OSError as error:
        if is_out_of_space(error):
            raise disk_full(paths.state_dir) from None
        message = f"The state directory {paths.state_dir} cannot be used: {error.strerror}."
        raise StartupError("state_dir_unusable", message) from None
    if not _lock(lock):
        raise StartupError("already_running", _who_has_it(paths, os.read(lock, 32).decode(errors="replace").strip()))
    os.ftruncate(lock, 0)
    with contextlib.suppress(OSError):  # only for messages, and the disk may be full
        os.write(lock, f"{os.getpid()}\n".encode())
    return lock


def _lock(descriptor: int) -> bool:
    """A client that asks whether the lock is free holds it for an instant."""
    for _ in range(_LOCK_ATTEMPTS):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(_LOCK_PAUSE_SECONDS)
    return False


def _who_has_it(paths: Paths, pid: str) -> str:
    if suspended := suspension(paths):
        return suspended.message
    if (holder := why_not_listening(paths)) and holder.reason == HELD_ELSEWHERE:
        return holder.message
    return f"Another gatewayd (pid {pid}) is already running on {paths.state_dir}. `gatewayd stop` stops it."


def allow_more_descriptors() -> None:
    """macOS starts with 256, which is fewer than `limits.connections`."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_WANTED_DESCRIPTORS, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def fork_into_background() -> Callable[[], None]:
    """The parent exits once the child calls the function returned here, or with the child's status if it fails."""
    shed_process_state()  # first: with SIGCHLD ignored, the parent would get no status
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        os._exit(0 if os.read(reader, 1) else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os.close(reader)
    os.setsid()
    os.chdir("/")
    leave_starters_unit()

    def ready() -> None:
        sys.stdout.flush()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(nowhere, descriptor)
        os.close(nowhere)
        with contextlib.suppress(BrokenPipeError):  # whoever started us may be gone
            os.write(writer, b"!")
        os.close(writer)

    return ready


def notify_systemd(state: str) -> None:
    """sd_notify(3)."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(state.encode(), f"\0{address[1:]}" if address.startswith("@") else address)

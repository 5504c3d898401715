"""The thin shell between the pure ownership rule and the kernel."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol
lazy import subprocess

import psutil

from gatewayd.tasks import Tasks, in_thread, outcome_of
from gatewayd_acpx.lease import INSTANCE_VARIABLE, LEASE_VARIABLE, ProcessId
from gatewayd_acpx.ownership import ProcessFacts, Snapshot
from gatewayd_wrapper import wrapper

_EMPTY_MAY_BE_HIDDEN = sys.platform == "darwin"  # it gives the environment of Apple's own programs as empty


class ProcessTable(Protocol):
    async def snapshot(self, since: int) -> Snapshot:
        """Taken after this call began; argv and marks are read from start time `since` on. May raise OSError."""

    def send_signal(self, process: ProcessId, number: int) -> None: ...


def read_without_proc(pid: int) -> wrapper.Process | None:
    """For macOS. It works on Linux too, where a test keeps watch on psutil's private name."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # The public create_time() is shifted when the clock is set; the kernel's own value never changes.
        start = round(process._proc.create_time(monotonic=True) * 1e6)  # type: ignore[attr-defined]
        return wrapper.Process(pid, process.ppid(), os.getpgid(pid), os.getsid(pid), start)
    except psutil.Error, OSError:
        return None


if sys.platform == "linux":
    read_process = wrapper.read_process

    def boot_id() -> str:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    def _send_signal(process: ProcessId, number: int) -> None:
        wrapper.send_signal(process.pid, process.start, number)

else:
    read_process = read_without_proc

    def boot_id() -> str:
        return subprocess.check_output(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], text=True).strip()

    def _send_signal(process: ProcessId, number: int) -> None:
        if (live := read_process(process.pid)) and live.start == process.start:
            with contextlib.suppress(OSError):
                os.kill(process.pid, number)


def identify(pid: int) -> ProcessId | None:
    process = read_process(pid)
    return ProcessId(pid, process.start) if process else None


def read_facts(pid: int, since: int = 0) -> ProcessFacts | None:
    process = read_process(pid)
    if process is None:
        return None
    argv: list[str] = []
    marks = None
    if process.start >= since:
        with contextlib.suppress(psutil.Error, OSError):
            details = psutil.Process(pid)
            argv = details.cmdline()
            if (env := details.environ()) or not _EMPTY_MAY_BE_HIDDEN:
                marks = {name: env[name] for name in (LEASE_VARIABLE, INSTANCE_VARIABLE) if name in env}
    return ProcessFacts(pid, process.parent, process.group, process.session, process.start, tuple(argv), marks)


def resident_bytes(pid: int) -> int:
    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return 0


def ancestry(pid: int) -> Iterable[ProcessId]:
    """The process and its ancestors, without a scan. Raises ProcessLookupError if it has ended."""
    chain = [read_process(pid)]
    while (child := chain[-1]) and child.parent:
        if parent := read_process(child.parent):
            chain.append(parent)
        elif (again := read_process(child.pid)) and again.parent == child.parent:
            break  # the parent is there, and hidden from this user
        else:
            chain = [read_process(pid)]  # an ancestor ended under us, and its children have a new parent
    if chain[0] is None:
        raise ProcessLookupError(pid)
    return [ProcessId(process.pid, process.start) for process in chain if process]


class SystemProcessTable:
    """Scans in a thread. Everyone who asks before a scan starts shares it, so N closes cost no N scans."""

    def __init__(self) -> None:
        self.boot_id = boot_id()
        self._tasks = Tasks()
        self._scanning = asyncio.Lock()
        self._next: asyncio.Task[Snapshot | OSError] | None = None
        self._since = 0

    async def snapshot(self, since: int) -> Snapshot:
        if self._next is None:
            self._next, self._since = self._tasks.spawn(self._scan_soon()), since
        self._since = min(self._since, since)
        outcome = await outcome_of(self._next)
        if isinstance(outcome, OSError):
            raise outcome
        return outcome

    def send_signal(self, process: ProcessId, number: int) -> None:
        _send_signal(process, number)

    async def _scan_soon(self) -> Snapshot | OSError:
        async with self._scanning:
            self._next = None
            try:
                return await in_thread(self._scan, self._since)
            except OSError as error:
                return error

    def _scan(self, since: int) -> Snapshot:
        processes = {pid: facts for pid in psutil.pids() if (facts := read_facts(pid, since))}
        if os.getpid() not in processes:
            raise OSError("the process table does not even show this process")
        return Snapshot(self.boot_id, processes)

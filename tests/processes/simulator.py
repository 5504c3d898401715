"""A make-believe process table and clock, for what a real kernel cannot be made to do on demand."""

import signal
from dataclasses import dataclass, replace

from gatewayd_acpx.lease import AcpxProcessLease, ProcessId, command_hash
from gatewayd_acpx.ownership import Gateway, ProcessFacts, Snapshot
from gatewayd_acpx.reaper import Reaper
from gatewayd_wrapper.wrapper import PROTOCOL

BOOT, GRACE = "this-boot", 2
INIT, SHELL, DAEMON, OLD_DAEMON, WRAPPER, ADAPTER, GRANDCHILD = 1, 10, 20, 30, 100, 101, 102
WRAPPER_ROOT = "/state dir/wrappers"
WRAPPER_ARGV = ("python", "-I", "-S", f"{WRAPPER_ROOT}/wrapper.py", "lease", "7")
GATEWAY = Gateway("instance", WRAPPER_ROOT, ProcessId(DAEMON, 9000))
LEASE = AcpxProcessLease(
    lease_id="lease",
    gateway_instance_id="instance",
    session_key="key",
    agent_id="agent",
    wrapper_root=WRAPPER_ROOT,
    wrapper_path=WRAPPER_ARGV[3],
    command_hash=command_hash(WRAPPER_ARGV),
    boot_id=BOOT,
    daemon=ProcessId(OLD_DAEMON, OLD_DAEMON),
    started_at=0,
    root_pid=WRAPPER,
    root_start=WRAPPER,
    process_group_id=WRAPPER,
    agent_pid=ADAPTER,
    wrapper_protocol=PROTOCOL,
)


@dataclass(frozen=True, slots=True)
class Process(ProcessFacts):
    ignores: tuple[int, ...] = ()
    forks_as_it_dies: Process | None = None


def process(pid, parent=INIT, **facts):
    """By default it leads a session of its own, started at tick `pid`, and carries no marks."""
    return Process(pid, parent, **{"group": pid, "session": pid, "start": pid, "marks": {}, **facts})


def marked(pid, parent=INIT, **facts):
    return process(pid, parent, **{"marks": LEASE.marks, **facts})


def wrapper(**facts):
    return marked(WRAPPER, **{"argv": WRAPPER_ARGV, **facts})


ALWAYS_THERE = (process(INIT, 0), process(SHELL), process(DAEMON, SHELL, start=GATEWAY.process.start))


class Simulator:
    def __init__(self, processes, readable_scans=None):
        self.processes = {each.pid: each for each in (*ALWAYS_THERE, *processes)}
        self.readable_scans = readable_scans
        self.now = 0.0
        self.signals = []  # (signal, pid)
        self.signalled_at = []
        self.saved_states = []
        self.reaper = Reaper(GATEWAY, self, self._save, lambda: self.now, self._sleep)

    async def snapshot(self, since):
        if self.readable_scans is not None:
            if not self.readable_scans:
                raise OSError("no process table")
            self.readable_scans -= 1
        known = (p if p.start >= since else replace(p, argv=(), marks=None) for p in self.processes.values())
        return Snapshot(BOOT, {each.pid: each for each in known})

    def send_signal(self, target, number):
        self.signals.append((number, target.pid))
        self.signalled_at.append(self.now)
        victim = self.processes.get(target.pid)
        if victim and victim.id == target and number not in (signal.SIGCONT, *victim.ignores):
            self._end(victim)

    def _end(self, victim):
        del self.processes[victim.pid]
        if last_child := victim.forks_as_it_dies:
            self.processes[last_child.pid] = last_child
        ancestors = Snapshot(BOOT, self.processes).ancestry(victim.parent)
        subreaper = next((each.pid for each in ancestors if each.argv == WRAPPER_ARGV), INIT)
        for orphan in [each for each in self.processes.values() if each.parent == victim.pid]:
            self.processes[orphan.pid] = replace(orphan, parent=subreaper)

    def _save(self, lease):
        self.saved_states.append(lease.state)

    async def _sleep(self, seconds):
        self.now += seconds

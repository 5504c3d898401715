"""Is this process ours? Decided from a lease and a snapshot alone. Without proof, the answer is no."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from gatewayd_acpx.lease import AcpxProcessLease, ProcessId, command_hash


@dataclass(frozen=True, slots=True)
class ProcessFacts:
    pid: int
    parent: int
    group: int
    session: int
    start: int
    argv: tuple[str, ...] = ()
    marks: Mapping[str, str] | None = None  # the lease variables in its environment; None if that is unreadable

    @property
    def id(self) -> ProcessId:
        return ProcessId(self.pid, self.start)


@dataclass(frozen=True)
class Snapshot:
    boot_id: str
    processes: Mapping[int, ProcessFacts]

    def has(self, process: ProcessId) -> bool:
        return process.pid in self.processes and self.processes[process.pid].start == process.start

    def ancestry(self, pid: int) -> Iterator[ProcessFacts]:
        """The process and its ancestors. A scan is not atomic, so a loop is possible and is cut."""
        seen = set()
        while pid not in seen and (process := self.processes.get(pid)):
            seen.add(pid)
            yield process
            pid = process.parent

    def with_descendants(self, seeds: Iterable[ProcessFacts], stop_at: Collection[int] = ()) -> dict[int, ProcessFacts]:
        found: dict[int, ProcessFacts] = {}
        waiting = list(seeds)
        for process in waiting:
            if process.pid not in found and process.pid not in stop_at:
                found[process.pid] = process
                # A child cannot be older than its parent: if it seems so, the parent's pid was reused mid-scan.
                waiting.extend(child for child in self._children.get(process.pid, ()) if child.start >= process.start)
        return found

    @cached_property
    def _children(self) -> dict[int, list[ProcessFacts]]:
        children: dict[int, list[ProcessFacts]] = {}
        for process in self.processes.values():
            # Only a fork joins a kernel session, so its members descend from its leader, even once they are orphans.
            for ancestor in {process.parent, process.session} - {process.pid}:
                children.setdefault(ancestor, []).append(process)
        return children


@dataclass(frozen=True)
class Gateway:
    """The daemon that is asking."""

    instance_id: str
    wrapper_root: str
    process: ProcessId


@dataclass(frozen=True)
class OwnedTree:
    wrapper: ProcessFacts | None
    members: list[ProcessFacts]  # all but the wrapper, children before their parents

    @property
    def processes(self) -> list[ProcessFacts]:
        return [*self.members, self.wrapper] if self.wrapper else self.members


def held_by_another_daemon(lease: AcpxProcessLease, snapshot: Snapshot, gateway: Gateway) -> bool:
    """True in a copy of a live daemon's state directory."""
    return lease.boot_id == snapshot.boot_id and lease.daemon != gateway.process and snapshot.has(lease.daemon)


def owned_tree(
    lease: AcpxProcessLease, snapshot: Snapshot, gateway: Gateway, proven: Collection[ProcessId] = ()
) -> OwnedTree | None:
    """`proven` are processes that were ours in an earlier snapshot: losing its parent does not free a child."""
    if (
        lease.boot_id != snapshot.boot_id
        or lease.gateway_instance_id != gateway.instance_id
        or lease.wrapper_root != gateway.wrapper_root
        or held_by_another_daemon(lease, snapshot, gateway)
    ):
        return None
    marks = lease.marks
    seeds = [
        process
        for process in snapshot.processes.values()
        if process.id in proven
        or (_is_wrapper(process, lease) if _poses_as_wrapper(process, lease) else process.marks == marks)
    ]
    untouchable = {process.pid for process in snapshot.ancestry(gateway.process.pid)} | _spared(lease, snapshot)
    found = snapshot.with_descendants(seeds, stop_at=untouchable)
    if not found:
        return None
    root = found.get(lease.root_pid or 0)
    wrapper = found.pop(root.pid) if root and root.start == lease.root_start else None
    members = sorted(found.values(), key=lambda process: (-len(list(snapshot.ancestry(process.pid))), process.pid))
    return OwnedTree(wrapper, members)


def may_adopt(lease: AcpxProcessLease, snapshot: Snapshot, gateway: Gateway, protocol: int) -> bool:
    """It takes the proof that a signal would, of a wrapper that speaks this daemon's `protocol`."""
    tree = owned_tree(lease, snapshot, gateway)
    if tree is None or tree.wrapper is None or lease.state != "open" or lease.wrapper_protocol != protocol:
        return False
    return any(process.pid == lease.agent_pid for process in tree.members)


def _poses_as_wrapper(process: ProcessFacts, lease: AcpxProcessLease) -> bool:
    return process.pid == lease.root_pid and (process.start == lease.root_start or lease.wrapper_path in process.argv)


def _is_wrapper(process: ProcessFacts, lease: AcpxProcessLease) -> bool:
    return (
        process.start == lease.root_start
        and process.group == lease.process_group_id
        and os.path.dirname(lease.wrapper_path) == lease.wrapper_root
        and lease.wrapper_path in process.argv
        and command_hash(process.argv) == lease.command_hash
        and process.marks in (None, lease.marks)
    )


def _spared(lease: AcpxProcessLease, snapshot: Snapshot) -> set[int]:
    # A group outlives its leader; but once another process has the leader's pid, the group is that one's.
    groups = {each.pid for each in lease.spared if each.pid not in snapshot.processes or snapshot.has(each)}
    seeds = (
        process for process in snapshot.processes.values() if process.id in lease.spared or process.group in groups
    )
    return set(snapshot.with_descendants(seeds)) if groups else set()


def has_background_work(tree: OwnedTree) -> bool:
    """Agents run each shell command in a kernel session of its own, so one that is still there was left running."""
    return tree.wrapper is not None and any(process.session != tree.wrapper.session for process in tree.members)


def looks_like_browser(process: ProcessFacts, lease: AcpxProcessLease) -> bool:
    """Of a process that began during a log-in: it was detached from the agent, or it was handed a URL."""
    has_url = any(argument.startswith(("http://", "https://")) for argument in process.argv)
    return process.group != lease.agent_pid or has_url

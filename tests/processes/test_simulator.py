"""Exactly which pid gets which signal, in which order, and how the lease ends."""

import shlex
from dataclasses import dataclass, field
from signal import SIGCONT, SIGKILL, SIGTERM

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gatewayd_acpx.lease import INSTANCE_VARIABLE, LEASE_VARIABLE, ProcessId, command_hash
from gatewayd_acpx.ownership import may_adopt
from gatewayd_wrapper.wrapper import PROTOCOL
from tests.processes.simulator import (
    ADAPTER,
    DAEMON,
    GATEWAY,
    GRACE,
    GRANDCHILD,
    INIT,
    LEASE,
    OLD_DAEMON,
    SHELL,
    WRAPPER,
    WRAPPER_ARGV,
    Simulator,
    marked,
    process,
    wrapper,
)

CLOSED, LOST, UNTOUCHED = ["closing", "closed"], ["lost"], []
OTHER_GATEWAY = {LEASE_VARIABLE: "lease", INSTANCE_VARIABLE: "another instance"}
OTHER_LEASE = {LEASE_VARIABLE: "another lease", INSTANCE_VARIABLE: "instance"}
TREE = [wrapper(), marked(ADAPTER, WRAPPER), marked(GRANDCHILD, ADAPTER)]
NO_PID = {"root_pid": None, "root_start": None, "process_group_id": None, "agent_pid": None}
BROWSER = 200
SPARES_BROWSER = {"spared": (ProcessId(BROWSER, BROWSER),)}
DEAF = (SIGTERM,)


def term(*pids):
    return [(number, pid) for pid in pids for number in (SIGTERM, SIGCONT)]


def kill(*pids):
    return [(SIGKILL, pid) for pid in pids]


@dataclass
class Row:
    processes: list
    signals: list
    states: list  # those that are stored, in order
    lease: dict = field(default_factory=dict)
    readable_scans: int | None = None
    started_here: tuple = ()


ROWS = {
    "a startup orphan with wrapper, adapter and grandchild": Row(TREE, term(GRANDCHILD, ADAPTER, WRAPPER), CLOSED),
    "a stale lease with no process": Row([], [], LOST),
    "the pid was reused by an unrelated process": Row(
        [process(WRAPPER, start=500, argv=("vim",)), process(501, WRAPPER)], [], LOST
    ),
    "the pid was reused by another gateway's wrapper": Row(
        [wrapper(start=500, marks=OTHER_GATEWAY), process(501, WRAPPER, marks=OTHER_GATEWAY)], [], LOST
    ),
    "the pid was reused by the wrapper of another lease": Row([wrapper(start=500, marks=OTHER_LEASE)], [], LOST),
    "the same pid and argv with another start time": Row([wrapper(start=500, marks=None)], [], LOST),
    "the same pid, argv and start time in another boot": Row(TREE, [], LOST, {"boot_id": "an earlier boot"}),
    "only the command differs": Row([wrapper(argv=(*WRAPPER_ARGV, "more"), marks=None)], [], LOST),
    "only the process group differs": Row([wrapper(group=99, marks=None)], [], LOST),
    "only the environment differs": Row([wrapper(marks={})], [], LOST),
    "the wrapper is not under the wrapper root": Row([wrapper(marks=None)], [], LOST, {"wrapper_path": "-S"}),
    "it runs another script": Row([wrapper(marks=None)], [], LOST, {"wrapper_path": f"{LEASE.wrapper_root}/other.py"}),
    "the wrapper's environment is unreadable": Row([wrapper(marks=None)], term(WRAPPER), CLOSED),
    "a command that a shell would quote, unquoted in the live process": Row(
        [wrapper(marks=None)],
        term(WRAPPER),
        CLOSED,
        {"command_hash": command_hash(shlex.split("python -I -S '/state dir/wrappers/wrapper.py' \"lease\" 7"))},
    ),
    "a decoy whose command reads the same and splits differently": Row(
        [wrapper(argv=(*WRAPPER_ARGV[:4], "lease 7"), marks=None)], [], LOST
    ),
    "decoys with the same argv beside the tree": Row(
        [*TREE, process(300, argv=WRAPPER_ARGV), process(301, argv=WRAPPER_ARGV, marks=None, group=WRAPPER)],
        term(GRANDCHILD, ADAPTER, WRAPPER),
        CLOSED,
    ),
    "the adapter has exited and a grandchild stays": Row(
        [wrapper(), process(GRANDCHILD, WRAPPER)], term(GRANDCHILD, WRAPPER), CLOSED
    ),
    "the wrapper is gone: what is marked goes, with its descendants": Row(
        [marked(ADAPTER), process(GRANDCHILD, ADAPTER), marked(103), process(104), process(105, marks=OTHER_LEASE)],
        term(GRANDCHILD, ADAPTER, 103),
        CLOSED,
    ),
    "macOS: an orphan with a hidden environment is in the wrapper's kernel session": Row(
        [wrapper(), process(103, marks=None, session=WRAPPER), process(104, 103, marks=None)],
        term(104, 103, WRAPPER),
        CLOSED,
    ),
    "macOS: it is in the session of the agent's shell, and outlives that": Row(
        [marked(ADAPTER), process(103, ADAPTER, marks=None), process(104, marks=None, session=103, ignores=DEAF)],
        term(103, ADAPTER, 104) + kill(104),
        CLOSED,
    ),
    "macOS: a session whose leader has gone proves nothing": Row(
        [process(103, marks=None, session=WRAPPER), process(104, marks=None, session=99), marked(105, session=99)],
        term(105),
        CLOSED,
    ),
    "a marked process in the user's session does not make that session ours": Row(
        [marked(103, SHELL, session=SHELL), process(104, SHELL, session=SHELL)], term(103), CLOSED
    ),
    "a member that is older than its session's leader is somebody else's": Row(
        [wrapper(), process(50, session=WRAPPER)], term(WRAPPER), CLOSED
    ),
    "the lease's id alone is no proof": Row(
        [process(ADAPTER, marks={LEASE_VARIABLE: "lease"}), process(103, marks=OTHER_GATEWAY)], [], LOST
    ),
    "a marked child has been given the dead wrapper's pid": Row([marked(WRAPPER, start=500)], term(WRAPPER), CLOSED),
    "the daemon died, TERM is ignored and KILL follows": Row(
        [wrapper(), marked(ADAPTER, WRAPPER, ignores=DEAF), marked(GRANDCHILD, ADAPTER, ignores=DEAF)],
        term(GRANDCHILD, ADAPTER) + kill(GRANDCHILD, ADAPTER) + term(WRAPPER),
        CLOSED,
    ),
    "a wrapper that outlasts its tree gets time of its own, and then KILL": Row(
        [wrapper(ignores=DEAF), marked(ADAPTER, WRAPPER, ignores=DEAF)],
        term(ADAPTER) + kill(ADAPTER) + term(WRAPPER) + kill(WRAPPER),
        CLOSED,
    ),
    "an unmarked child stays ours when its parent dies": Row(
        [marked(ADAPTER), process(GRANDCHILD, ADAPTER, ignores=DEAF)],
        term(GRANDCHILD, ADAPTER) + kill(GRANDCHILD),
        CLOSED,
    ),
    "a process forks as it dies": Row(
        [wrapper(), marked(ADAPTER, WRAPPER, forks_as_it_dies=process(103, ADAPTER))],
        term(ADAPTER, 103, WRAPPER),
        CLOSED,
    ),
    "a pid is reused during the grace": Row(
        [wrapper(), marked(ADAPTER, WRAPPER, forks_as_it_dies=process(ADAPTER, start=9500))],
        term(ADAPTER, WRAPPER),
        CLOSED,
    ),
    "a child that is older than its parent is somebody else's": Row(
        [wrapper(), process(50, WRAPPER)], term(WRAPPER), CLOSED
    ),
    "the process table is unavailable": Row(TREE, [], UNTOUCHED, readable_scans=0),
    "the process table goes away after TERM": Row(TREE, term(GRANDCHILD, ADAPTER), ["closing"], readable_scans=1),
    "an interrupted clean-up is finished": Row(
        TREE, term(GRANDCHILD, ADAPTER, WRAPPER), ["closed"], {"state": "closing"}
    ),
    "an interrupted clean-up with nothing left": Row([], [], LOST, {"state": "closing"}),
    "no pid was recorded, and the wrapper is waiting": Row([wrapper()], term(WRAPPER), CLOSED, NO_PID),
    "no pid was recorded, and nothing started": Row([process(WRAPPER, argv=WRAPPER_ARGV)], [], LOST, NO_PID),
    "our own wrapper has already cleared its tree": Row([], [], CLOSED, started_here=(ProcessId(WRAPPER, WRAPPER),)),
    "the lease's daemon is still alive": Row([*TREE, process(OLD_DAEMON)], [], UNTOUCHED),
    "the pid of the lease's daemon was reused": Row(
        [*TREE, process(OLD_DAEMON, start=500)], term(GRANDCHILD, ADAPTER, WRAPPER), CLOSED
    ),
    "the lease is another installation's": Row(TREE, [], LOST, {"gateway_instance_id": "another instance"}),
    "the lease came with a copied state directory": Row(TREE, [], LOST, {"wrapper_root": "/original/wrappers"}),
    "the daemon was started from inside the tree": Row(
        [*TREE, marked(SHELL, ADAPTER, start=800), marked(DAEMON, SHELL, start=9000), process(9001, DAEMON)],
        term(GRANDCHILD),
        CLOSED,
    ),
    "a log-in browser, its children and its group are the user's": Row(
        [*TREE, marked(BROWSER, ADAPTER), marked(201, BROWSER), marked(202, WRAPPER, group=BROWSER)],
        term(GRANDCHILD, ADAPTER, WRAPPER),
        CLOSED,
        SPARES_BROWSER,
    ),
    "the browser's launcher has exited": Row(
        [wrapper(), marked(202, WRAPPER, group=BROWSER)], term(WRAPPER), CLOSED, SPARES_BROWSER
    ),
    "the browser's pid was reused by the agent's shell": Row(
        [wrapper(), marked(BROWSER, WRAPPER, start=500)], term(BROWSER, WRAPPER), CLOSED, SPARES_BROWSER
    ),
}


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
async def test_reaping(row):
    world = Simulator(row.processes, row.readable_scans)
    before = replace(LEASE, **row.lease)
    lease = await world.reaper.reap(before, GRACE, "test", row.started_here)
    assert world.signals == row.signals
    assert world.saved_states == row.states
    assert lease.state == [before.state, *row.states][-1]
    assert (lease.settled_at is not None) == (lease.state in ("closed", "lost"))


ALL_ENDED = term(GRANDCHILD, ADAPTER, WRAPPER)
ADOPTIONS = {
    "the last daemon is gone": Row(TREE, [], UNTOUCHED),
    "this daemon has replaced itself": Row(TREE, [], UNTOUCHED, {"daemon": GATEWAY.process}),
    "the pid of the last daemon was reused": Row([*TREE, process(OLD_DAEMON, start=500)], [], UNTOUCHED),
}
NO_ADOPTIONS = {
    "the wrapper's pid was reused": Row(
        [wrapper(start=500, marks=None), process(ADAPTER, WRAPPER, start=501)], [], LOST
    ),
    "the wrapper's pid was reused by the wrapper of another lease": Row(
        [wrapper(start=500, marks=OTHER_LEASE), marked(ADAPTER)], term(ADAPTER), CLOSED
    ),
    "a wrapper of an unknown version": Row(TREE, ALL_ENDED, CLOSED, {"wrapper_protocol": PROTOCOL + 1}),
    "a wrapper that waits for no daemon": Row(TREE, ALL_ENDED, CLOSED, {"wrapper_protocol": 0}),
    "two daemons at once": Row([*TREE, process(OLD_DAEMON)], [], UNTOUCHED),
    "a daemon on a copy of the directory": Row(TREE, [], LOST, {"wrapper_root": "/original/wrappers"}),
    "another boot": Row(TREE, [], LOST, {"boot_id": "an earlier boot"}),
    "the grace has run out, and the wrapper has ended the agent": Row(
        [wrapper(), marked(GRANDCHILD, WRAPPER)], term(GRANDCHILD, WRAPPER), CLOSED
    ),
    "the grace has run out, and the tree is gone": Row([], [], LOST),
    "the wrapper was killed": Row(TREE[1:], term(GRANDCHILD, ADAPTER), CLOSED),
    "it was being closed": Row(TREE, ALL_ENDED, ["closed"], {"state": "closing"}),
}


@pytest.mark.parametrize("name", ADOPTIONS | NO_ADOPTIONS)
async def test_adopting_and_what_happens_instead(name):
    row = (ADOPTIONS | NO_ADOPTIONS)[name]
    world, lease = Simulator(row.processes), replace(LEASE, **row.lease)
    adopts = may_adopt(lease, await world.snapshot(0), GATEWAY, PROTOCOL)
    if not adopts:
        await world.reaper.reap(lease, GRACE, "startup-orphan")
    assert (adopts, world.signals, world.saved_states) == (name in ADOPTIONS, row.signals, row.states)


READABLE = {name: row for name, row in ROWS.items() if row.readable_scans is None}


@pytest.mark.parametrize("row", READABLE.values(), ids=READABLE)
async def test_verifying_changes_nothing_and_finds_what_reaping_would_end(row):
    world = Simulator(row.processes)
    tree = await world.reaper.verify_owned_tree(replace(LEASE, **row.lease))
    assert (world.signals, world.saved_states) == ([], [])
    doomed = {pid for _, pid in row.signals if pid in world.processes}
    assert {each.pid for each in (tree.processes if tree else ())} == doomed


async def test_kill_waits_for_the_whole_grace_and_a_willing_tree_does_not():
    deaf, willing = Simulator([marked(ADAPTER, ignores=DEAF)]), Simulator(TREE)
    for world in (deaf, willing):
        await world.reaper.reap(LEASE, GRACE, "test")
    assert deaf.signals == term(ADAPTER) + kill(ADAPTER)
    assert GRACE <= deaf.signalled_at[-1] < GRACE + 0.2
    assert willing.now < 0.1


async def test_a_process_that_survives_kill_leaves_the_lease_closing_until_a_retry():
    world = Simulator([wrapper(), process(ADAPTER, WRAPPER, ignores=(SIGTERM, SIGKILL))])
    lease = await world.reaper.reap(LEASE, GRACE, "closed-by-client")
    assert (lease.state, lease.settled_at) == ("closing", None)
    assert set(world.signals) == {*term(ADAPTER), *kill(ADAPTER)}  # the wrapper is all that proves it ours
    world.processes[ADAPTER] = process(ADAPTER, WRAPPER)
    lease = await world.reaper.reap(lease, GRACE, "retry")
    assert (lease.state, lease.close_reason) == ("closed", "closed-by-client")


MARKS = st.sampled_from([LEASE.marks, OTHER_GATEWAY, OTHER_LEASE, {}, None])


@given(st.lists(st.tuples(st.integers(0, 30), MARKS, st.sampled_from([(), DEAF])), max_size=25))
async def test_in_any_forest_all_that_is_ours_ends_and_nothing_else_is_signalled(shapes):
    processes, ours = [wrapper()], {WRAPPER}
    for pid, (choice, marks, ignores) in enumerate(shapes, WRAPPER + 1):
        parents = [INIT, SHELL, *(each.pid for each in processes)]
        parent = parents[choice % len(parents)]
        processes.append(process(pid, parent, marks=marks, ignores=ignores, argv=WRAPPER_ARGV[:4]))
        if parent in ours or marks == LEASE.marks:
            ours.add(pid)
    world = Simulator(processes)
    assert (await world.reaper.reap(LEASE, GRACE, "test")).state == "closed"
    assert {pid for _, pid in world.signals} == ours
    assert ours.isdisjoint(world.processes)
    assert world.signals[-1][1] == WRAPPER

"""Processes that are not ours get no signal, however much they look it."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import psutil
import pytest

from gatewayd_acpx.lease import ProcessId
from gatewayd_acpx.process_table import SystemProcessTable, identify
from tests.processes.faults import OUTLIVES_ITS_STDIN, crash_with_wrapper
from tests.processes.leases import leases, the_lease

QUICK = {"kill_grace": 0.1}
LEASE_ID, INSTANCE_ID = "OPENCLAW_ACPX_LEASE_ID", "OPENCLAW_GATEWAY_INSTANCE_ID"


@pytest.fixture
def decoy():
    """Start a process that idles on its stdin, and that TERM would end."""
    with ExitStack() as stack:

        def decoy(argv, env, **options):
            options = {"stdin": subprocess.PIPE, "start_new_session": True, **options}
            process = stack.enter_context(subprocess.Popen(argv, env=env, **options))
            stack.callback(process.kill)
            return process

        yield decoy


@pytest.fixture
def wrapper_twin(decoy):
    """A real wrapper with the very argv of another, which waits for a go-ahead that never comes."""
    ours, theirs = socket.socketpair()

    def twin(argv, env):
        def place_control_socket():
            for descriptor in argv[-4:]:  # and for the three pipes
                os.dup2(0, int(descriptor))

        process = decoy(argv, env, stdin=theirs, preexec_fn=place_control_socket, close_fds=False)
        # Popen returns during exec, a moment before the kernel shows the new arguments.
        assert next(filter(None, iter(psutil.Process(process.pid).cmdline, None))) == argv
        return process

    with ours, theirs:
        yield twin


async def test_decoys_with_the_same_argv_survive_close_crash_restart_and_stop(daemon, grow, decoy, wrapper_twin):
    await daemon.start(OUTLIVES_ITS_STDIN, runtime=QUICK)
    client = await daemon.connect()
    closed, crashed = await grow(daemon, client), await grow(daemon, client)
    decoys = []
    for tree in (closed, crashed):
        env = tree["agent"].environ()
        for other in ({LEASE_ID: "another lease"}, {INSTANCE_ID: "another gateway"}):
            decoys.append(wrapper_twin(tree["wrapper"].cmdline(), env | other))
        decoys.append(decoy(tree["agent"].cmdline(), env | {LEASE_ID: "", INSTANCE_ID: ""}))
        decoys.append(decoy(["/bin/sleep", "300"], {}))
    await client.call("sessions.close", key=closed.key)
    await crash_with_wrapper(daemon, crashed["wrapper"])
    await daemon.start()
    await daemon.stop()
    assert (closed.running(), crashed.running()) == (set(), {"bare"})
    assert [process.poll() for process in decoys] == [None] * 8


async def test_a_lease_that_points_at_a_decoy_is_lost_with_no_signal(daemon, wrapper_twin):
    await daemon.start(runtime={"adopt_grace": 0})
    client = await daemon.connect()
    await client.turn(await client.create(), "hello")
    lease = await the_lease(client)
    argv = psutil.Process(lease["rootPid"]).cmdline()
    await daemon.crash()
    twin = wrapper_twin(argv, {})
    # Even the start time is the decoy's, so that nothing but its environment gives it away.
    pointed = {"rootPid": twin.pid, "processGroupId": twin.pid, "rootStart": identify(twin.pid).start}
    with closing(sqlite3.connect(daemon.state_dir / "gatewayd.db")) as database, database:
        database.execute("UPDATE leases SET body = ?", (json.dumps(lease | pointed).encode(),))
    await daemon.start()
    await the_lease(await daemon.connect(), rootPid=twin.pid, state="lost")
    assert twin.poll() is None


def test_a_signal_for_an_earlier_holder_of_the_pid_is_not_sent(decoy):
    process, table = decoy(["/bin/cat"], {}), SystemProcessTable()
    table.send_signal(ProcessId(process.pid, identify(process.pid).start - 1), signal.SIGKILL)
    table.send_signal(identify(process.pid), signal.SIGTERM)
    assert process.wait() == -signal.SIGTERM


async def test_two_gateways_never_signal_each_others_processes(make_daemon, grow):
    steady, troubled = [await make_daemon().start(OUTLIVES_ITS_STDIN, runtime=QUICK) for _ in range(2)]
    client = await steady.connect()
    kept = await grow(steady, client, key="same-key")
    doomed = await grow(troubled, await troubled.connect(), key="same-key")
    await crash_with_wrapper(troubled, doomed["wrapper"])
    await live_beside(troubled, kept)
    assert doomed.running() == {"bare"}
    steady.release(kept.key)
    assert (await client.wait(kept.run_id))["status"] == "done"


async def live_beside(other, tree):
    """Another daemon starts, uses and deletes a session of the same key, and stops. Its leases meanwhile."""
    await other.start()
    client = await other.connect()
    found = await leases(client)
    await client.call("sessions.close", key=tree.key)
    assert await client.turn(tree.key, "hello") == "echo: hello"
    await client.call("sessions.delete", key=tree.key)
    await other.stop()
    assert tree.running() == set(tree)
    return found


def copy_state(original, copy):
    copy.state_dir.mkdir(mode=0o700)
    shutil.copytree(
        original.state_dir / "wrappers", copy.state_dir / "wrappers", ignore=shutil.ignore_patterns("*.sock")
    )
    shutil.copytree(original.state_dir / "spool", copy.state_dir / "spool")
    shutil.copy(original.state_dir / "daemon.lock", copy.state_dir)
    source, target = (sqlite3.connect(daemon.state_dir / "gatewayd.db") for daemon in (original, copy))
    with closing(source), closing(target):
        source.backup(target)


async def test_a_gateway_on_a_copy_of_a_live_state_directory_leaves_its_leases_alone(make_daemon, grow):
    original, copy = await make_daemon().start(runtime=QUICK), make_daemon()
    client = await original.connect()
    tree = await grow(original, client)
    copy_state(original, copy)
    [inherited] = await live_beside(copy, tree)
    assert inherited == await the_lease(client, state="open") | {"processes": []}


async def test_a_copy_does_not_reap_the_orphans_of_the_original(make_daemon, grow):
    original, copy = await make_daemon().start(OUTLIVES_ITS_STDIN, runtime=QUICK), make_daemon()
    tree = await grow(original, await original.connect())
    await crash_with_wrapper(original, tree.pop("wrapper"))
    copy_state(original, copy)
    await live_beside(copy, tree)


async def test_a_second_daemon_on_the_same_state_directory_refuses_to_start(daemon, client, grow):
    tree = await grow(daemon, client)
    status, _, error = await daemon.cli("serve")
    assert status != 0
    assert f"(pid {daemon.process.pid}) is already running" in error
    await the_lease(await daemon.connect(), state="open")
    assert tree.running() == set(tree)

"""Closing N sessions takes one grace period and shares its scans."""

import asyncio
import threading
import time

import psutil
import pytest

from gatewayd_acpx.process_table import SystemProcessTable
from tests.processes.faults import NOTES_TERM_AND_STAYS
from tests.processes.leases import leases
from tests.support.waiting import is_running, until


@pytest.fixture
def scans(monkeypatch):
    """Each scan of the process table adds an event here, and goes on once the test sets it."""
    gates, pids = [], psutil.pids

    def held_pids():
        gates.append(gate := threading.Event())
        assert gate.wait(30)
        return pids()

    monkeypatch.setattr(psutil, "pids", held_pids)
    return gates


async def test_fifty_readers_share_a_scan_that_began_after_they_asked_and_the_loop_runs_meanwhile(scans):
    table = SystemProcessTable()
    early = asyncio.gather(*(table.snapshot(0) for _ in range(50)))
    await until(lambda: scans)
    late = asyncio.gather(*(table.snapshot(0) for _ in range(50)))
    scans[0].set()
    await until(lambda: scans[1:])
    assert not late.done()
    scans[1].set()
    assert len({id(snapshot) for snapshot in (*await early, *await late)}) == len(scans) == 2


@pytest.mark.parametrize("ending", ["close", "stop"])
@pytest.mark.parametrize("sessions", [5, pytest.param(50, marks=pytest.mark.long)])
async def test_every_session_is_in_its_grace_period_at_the_same_time(daemon, sessions, ending):
    await daemon.start(NOTES_TERM_AND_STAYS, runtime={"kill_grace": "1h", "max_runtimes": sessions})
    client = await daemon.connect()
    keys = [await client.create() for _ in range(sessions)]
    await asyncio.gather(*(client.turn(key, "hello") for key in keys))
    endings = [client.call("sessions.close", key=key) for key in keys] if ending == "close" else [daemon.stop()]
    ended = asyncio.gather(*endings)
    try:
        await until(lambda: len(list(daemon.agent_home.glob("term-*"))) == sessions)
        assert not daemon.events("lease.reaped")
    finally:
        daemon.release("exit")
    await ended
    assert len(daemon.events("lease.reaped")) == sessions


@pytest.mark.long
async def test_closing_fifty_sessions_takes_about_one_grace_period(daemon, grow):
    grace = 2
    await daemon.start(runtime={"kill_grace": grace, "max_runtimes": 50})
    client = await daemon.connect()
    trees = [await grow(daemon, client) for _ in range(50)]
    for tree in trees:
        daemon.release(tree.key)
        await client.wait(tree.run_id)
    began = time.monotonic()
    await asyncio.gather(*(client.call("sessions.close", key=tree.key) for tree in trees))
    seconds = time.monotonic() - began
    print(f"closed 50 sessions, {sum(map(len, trees))} processes, in {seconds:.2f} s with a grace of {grace} s")
    assert not any(is_running(process) for tree in trees for process in tree.values())
    assert len(await leases(client, state="closed")) == 50
    assert grace <= seconds < 2 * grace

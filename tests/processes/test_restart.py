"""What a daemon does with the leases that a dead one left."""

import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.processes.faults import OUTLIVES_ITS_STDIN, TIDIES_OFTEN, crash_with_wrapper, start_patched
from tests.processes.leases import leases, the_lease
from tests.support.client import refusal
from tests.support.waiting import is_running, until

DIE_INSTEAD_OF = """
import os, psutil
from gatewayd_acpx import wrapped
def die(*_):
    with open({record!r}, "w") as file:
        print(*(child.pid for child in psutil.Process().children(recursive=True)), file=file)
    os.kill(os.getpid(), 9)
{step} = die
"""
HIDE_PROCESSES_WHILE = """
import os, psutil
def pids(real=psutil.pids):
    if os.path.exists({flag!r}):
        raise PermissionError(13, "Permission denied")
    return real()
psutil.pids = pids
"""


@pytest.fixture
async def orphans(daemon, grow):
    """A tree whose daemon and wrapper were killed together."""
    await daemon.start(OUTLIVES_ITS_STDIN, runtime={"kill_grace": 0.1})
    tree = await grow(daemon, await daemon.connect())
    await crash_with_wrapper(daemon, tree.pop("wrapper"))
    assert tree.running() == set(tree)
    return tree


async def test_a_restart_reaps_all_that_is_provably_ours_and_logs_it(daemon, orphans):
    await daemon.start()
    assert orphans.running() == {"bare"}  # no marks, and no ancestor of ours any more
    [reaped] = daemon.events("lease.reaped")
    assert (reaped["reason"], set(reaped["pids"])) == ("startup-orphan", orphans.pids() - {orphans["bare"].pid})
    client = await daemon.connect()
    await the_lease(client, leaseId=reaped["lease_id"], state="closed")
    assert await client.turn(orphans.key, "hello") == "echo: hello"


async def test_a_restart_reaps_everything_under_a_wrapper_that_hangs(daemon, grow):
    await daemon.start(OUTLIVES_ITS_STDIN, runtime={"kill_grace": 0.1})
    tree = await grow(daemon, await daemon.connect())
    tree["wrapper"].suspend()
    await until(lambda: tree["wrapper"].status() == psutil.STATUS_STOPPED)
    await daemon.crash()
    await daemon.start()
    assert tree.running() == set()


async def test_a_live_daemon_reaps_what_it_can_prove_when_a_wrapper_is_killed(daemon, client, grow):
    tree = await grow(daemon, client)
    tree["wrapper"].kill()
    assert "lost its wrapper" in (await client.wait(tree.run_id))["error"]["message"]
    await the_lease(client, state="closed")
    assert tree.running() <= {"bare"}


async def test_a_record_with_no_lease_is_never_signalled(daemon, orphans):
    with closing(sqlite3.connect(daemon.state_dir / "gatewayd.db")) as database, database:
        assert database.execute("DELETE FROM leases").rowcount == 1
    await daemon.start()
    client = await daemon.connect()
    assert (await client.status(orphans.key))["identity"]["acpxRecordId"]
    for method in ("close", "kill", "delete"):
        await client.call(f"sessions.{method}", key=orphans.key)
    assert await leases(client) == []
    await daemon.stop()
    assert orphans.running() == set(orphans)


async def test_an_unreadable_process_table_leaves_the_lease_open_for_a_retry(daemon, orphans):
    flag = daemon.root / "hidden"
    flag.touch()
    await start_patched(daemon, HIDE_PROCESSES_WHILE.format(flag=str(flag)) + TIDIES_OFTEN, runtime={"kill_grace": 0.1})
    client = await daemon.connect()
    assert daemon.events("lease.process_table_unreadable")
    await the_lease(client, state="open", processes=[])
    assert orphans.running() == set(orphans)
    flag.unlink()
    await the_lease(client, state="closed", closeReason="retry")
    assert orphans.running() == {"bare"}


async def test_a_close_that_cannot_see_the_processes_says_so_and_the_wrapper_still_clears_them(daemon, grow):
    flag = daemon.root / "hidden"
    await start_patched(daemon, HIDE_PROCESSES_WHILE.format(flag=str(flag)), runtime={"kill_grace": 0.1})
    client = await daemon.connect()
    tree = await grow(daemon, client)
    flag.touch()
    assert (await refusal(client.call("sessions.close", key=tree.key))).reason == "reap_unfinished"
    await tree.gone()
    await the_lease(client, state="open")


@pytest.mark.parametrize(
    ("step", "processes", "has_pid"),
    [
        ("wrapped.NewProcess.spawn", 0, False),
        ("wrapped.WrappedProcess.connect", 1, False),
        ("wrapped.NewProcess.release", 1, True),
    ],
    ids=["before the wrapper starts", "before its pid is recorded", "before the go-ahead"],
)
async def test_a_daemon_killed_during_a_launch_leaves_a_lease_and_no_agent(daemon, step, processes, has_pid):
    record = daemon.root / "children"
    await start_patched(daemon, DIE_INSTEAD_OF.format(record=str(record), step=step))
    await refusal((await daemon.connect()).new_session())
    await daemon.process.wait()
    pids = list(map(int, record.read_text().split()))
    assert len(pids) == processes
    await daemon.start()
    lease = await the_lease(await daemon.connect())
    assert (lease["state"] in ("lost", "closed"), lease.get("rootPid") is not None) == (True, has_pid)
    assert not [each for each in psutil.process_iter() if each.pid in pids and is_running(each)]
    assert not (daemon.agent_home / "received.jsonl").exists()  # which an agent creates as it starts

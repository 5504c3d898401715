"""A long journal is copied in steps, and whatever happens between two of them, a fork is whole or absent."""

import asyncio
import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from tests.forks.rig import FORKS, fork, keys
from tests.history.rig import EAGER, NEVER_PACKS, digests
from tests.service.test_full_disk import small_disk, store  # noqa: F401
from tests.sessions.rig import MIB, PeakMemory, long
from tests.support.client import refusal
from tests.support.waiting import until

# The copying stops after its first step, for as long as a file exists.
PAUSES = """
import asyncio, os
from gatewayd.control.transcript import copying
steps = []
async def give_way():
    steps.append(None)
    while len(steps) > 1 and os.path.exists(os.path.expanduser('~/paused')):
        await asyncio.sleep(0.01)
copying.give_way = give_way
"""


def stored(daemon, query):
    with closing(sqlite3.connect(daemon.state_dir / "gatewayd.db")) as database:
        return database.execute(query).fetchone()[0]


def journals(daemon):
    return stored(daemon, "SELECT count(DISTINCT place >> 36) FROM journal")


@pytest.fixture
async def half_way(daemon):
    """A client, and its request for a fork that is partly copied."""
    (daemon.root / "paused").touch()
    await daemon.start(patch=PAUSES)
    client = await daemon.connect()
    await store(client, "main", 4)
    forking = await client.start("sessions.fork", key="main", newKey="fork")
    await until(lambda: journals(daemon) == 2)
    assert await keys(client) == ["main"]
    return client, forking


async def test_a_crash_leaves_nothing(daemon, half_way):
    await daemon.crash()
    await daemon.start()
    client = await daemon.connect()
    await until(lambda: journals(daemon) == 1)
    assert await keys(client) == ["main"]
    assert (await fork(client))["key"] == "fork"


async def test_a_disconnect_leaves_nothing(daemon, half_way):
    await half_way[0].close()
    await until(lambda: journals(daemon) == 1)
    assert await keys(await daemon.connect()) == ["main"]


async def test_deleting_the_original_is_an_error_and_leaves_nothing(daemon, half_way):
    client, forking = half_way
    await client.call("sessions.delete", key="main")
    (daemon.root / "paused").unlink()
    assert (await refusal(forking)).reason == "session_deleted"
    await until(lambda: journals(daemon) == 0)
    assert await keys(client) == []


async def test_a_key_that_is_taken_meanwhile_stays_with_its_session(daemon, half_way):
    client, forking = half_way
    await client.create("fork")
    (daemon.root / "paused").unlink()
    assert (await refusal(forking)).reason == "key_taken"
    await until(lambda: journals(daemon) == 1)
    assert await client.history("fork") == []


@pytest.mark.unforked
async def test_a_full_disk_leaves_nothing_and_the_space_comes_back(daemon, small_disk):  # noqa: F811
    disk = small_disk(130)
    await daemon.start()
    client = await disk.connect()
    await store(client, "main", 12)
    await client.call("sessions.delete", key=await client.create())  # which empties the WAL
    await disk.has_reserve()
    disk.fill(leave=8 * MIB)

    assert (await refusal(fork(client))).reason == "store_failed"
    assert await keys(client) == ["main"]
    await until(lambda: disk.free > 6 * MIB)
    assert await client.turn("main", "one") == "echo: one"


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("megabytes", [8, long(200)])
async def test_the_copy_is_exact_and_others_go_on_in_bounded_memory(daemon, megabytes, packed):
    await daemon.start(FORKS, patch=EAGER if packed else NEVER_PACKS)
    client = await daemon.connect()
    await store(client, "main", megabytes)
    await until(lambda: not packed or stored(daemon, "SELECT count(*) FROM journal WHERE role != 'block'") < 4, 120)
    await daemon.stop()
    await daemon.start(patch=NEVER_PACKS)
    client, longest = await daemon.connect(), 0
    await client.turn("main", "one")

    with PeakMemory(psutil.Process(daemon.process.pid)) as memory:
        forking = await client.start("sessions.fork", key="main", newKey="fork")
        while not forking.done():
            began = time.monotonic()
            await client.call("sessions.resolve", key="main")
            longest = max(longest, time.monotonic() - began)
            await asyncio.sleep(0.002)
    await forking
    await daemon.stop()

    print(f"longest wait {longest * 1000:.0f} ms, memory {memory.growth / MIB:.0f} MiB")
    assert memory.growth < 40 * MIB
    assert longest < 0.5  # far above a step, as other tests share the machine
    assert len(set(digests(daemon.state_dir / "gatewayd.db", ["main", "fork"]).values())) == 1

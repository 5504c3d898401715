"""A lease's states, what `leases.list` shows of it, and how long it is kept."""

import itertools
import os
import signal
import sqlite3
from contextlib import closing
from typing import get_args

import psutil
import pytest
from msgspec.structs import replace

from gatewayd.tasks import now_ms
from gatewayd_acpx.lease import LeaseState, advance
from tests.processes.leases import leases, the_lease
from tests.processes.simulator import LEASE
from tests.support.waiting import until

ALLOWED = {("open", "closing"), ("open", "lost"), ("closing", "closed"), ("closing", "lost")}
DAY_MS = 24 * 3600 * 1000


@pytest.mark.parametrize(("before", "after"), list(itertools.product(get_args(LeaseState), repeat=2)))
def test_every_transition(before, after):
    lease = replace(LEASE, state=before)
    if (before, after) in ALLOWED:
        assert advance(lease, after, 5) == replace(lease, state=after, settled_at=None if after == "closing" else 5)
    else:
        with pytest.raises(ValueError, match=f"cannot go from {before} to {after}"):
            advance(lease, after, 5)


async def test_a_lease_describes_its_live_tree_and_reading_it_kills_nothing(daemon, client, grow):
    tree = await grow(daemon, client)
    lease, wrapper = await the_lease(client), tree["wrapper"]
    instance_id = (await client.call("gateway.status"))["gatewayInstanceId"]
    assert (lease["state"], lease["sessionKey"], lease["gatewayInstanceId"]) == ("open", tree.key, instance_id)
    assert (lease["rootPid"], lease["processGroupId"]) == (wrapper.pid, os.getpgid(wrapper.pid))
    assert lease["agentPid"] == tree["agent"].pid == os.getpgid(tree["agent"].pid)
    assert lease["daemon"]["pid"] == daemon.process.pid
    assert lease["wrapperRoot"] == os.path.dirname(lease["wrapperPath"]) == str(daemon.state_dir / "wrappers")
    assert wrapper.cmdline()[1:4] == ["-I", "-S", lease["wrapperPath"]]
    for process in (wrapper, tree["agent"]):
        assert process.environ()["OPENCLAW_ACPX_LEASE_ID"] == lease["leaseId"]
        assert process.environ()["OPENCLAW_GATEWAY_INSTANCE_ID"] == instance_id
    assert {process["pid"] for process in lease["processes"]} == tree.pids()
    assert (await client.status(tree.key))["runtime"]["processes"] == len(tree)
    status, table, _ = await daemon.cli("leases")
    assert (status, table.split()[:3]) == (0, [lease["leaseId"], "open", str(wrapper.pid)])
    assert tree.running() == set(tree)


async def test_the_wrapper_forwards_termination_signals_and_is_not_in_the_data_path(daemon, watch):
    numbers = [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM]
    note = "lambda number, _: (HOME / f'signal-{number}').touch()"
    await daemon.start(f"import signal\nfor number in {list(map(int, numbers))}: signal.signal(number, {note})")
    client = await daemon.connect()
    wrapper = watch(await client.turn(await client.create("a"), "!say(os.getppid())"))
    for number in numbers:
        wrapper.send_signal(number)
    await until(lambda: len(list(daemon.agent_home.glob("signal-*"))) == len(numbers))
    wrapper.suspend()
    assert await client.turn("a", "hello") == "echo: hello"
    wrapper.resume()


async def test_closing_leaves_the_daemon_no_zombie_and_no_descriptor(daemon, client):
    process, key, descriptors = psutil.Process(daemon.process.pid), await client.create(), []
    for _ in range(3):
        await client.turn(key, "hello")
        await client.call("sessions.close", key=key)
        descriptors.append(process.num_fds())
    assert process.children() == []
    assert descriptors[-1] <= descriptors[0]


async def test_settled_leases_are_kept_for_seven_days(daemon, client):
    for key in ("old", "recent"):
        await client.turn(await client.create(key), "hello")
    ids = {lease["sessionKey"]: lease["leaseId"] for lease in await leases(client)}
    await daemon.stop()
    with closing(sqlite3.connect(daemon.state_dir / "gatewayd.db")) as database, database:
        for key, days in (("old", 7.01), ("recent", 6.99)):
            settled_at = now_ms() - int(days * DAY_MS)
            database.execute("UPDATE leases SET settled_at = ? WHERE id = ?", (settled_at, ids[key]))
    await daemon.start()
    assert [lease["leaseId"] for lease in await leases(await daemon.connect())] == [ids["recent"]]

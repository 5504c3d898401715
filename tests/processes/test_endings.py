"""However a session's agent ends, no process of its tree is left; and a cancel ends none."""

import os
import signal
import time

import pytest

from tests.processes.faults import NOTES_TERM_AND_STAYS, OUTLIVES_ITS_STDIN
from tests.processes.leases import leases, the_lease
from tests.support.daemon import SCRIPTED_AGENT
from tests.support.waiting import is_running, until

QUICK = {"kill_grace": 0.1}


@pytest.mark.parametrize("setup", ["", OUTLIVES_ITS_STDIN], ids=["the agent exits", "the agent stays"])
async def test_close_kill_reset_and_delete_answer_once_that_tree_is_gone(daemon, grow, setup):
    await daemon.start(setup, runtime=QUICK)
    client = await daemon.connect()
    trees = {method: await grow(daemon, client) for method in ("close", "kill", "reset", "delete")}
    for method, tree in trees.items():
        assert tree.running() == set(tree), f"{method}: hit by the end of another session"
        await client.call(f"sessions.{method}", key=tree.key)
        assert tree.running() == set(), method
    assert len(await leases(client, state="closed", processes=[])) == 4


@pytest.mark.parametrize(
    ("reason", "settings", "params", "then"),
    [
        ("idle-evicted", {"idle_ttl": 0.01, "background_ttl": 0.01}, {}, ""),
        ("oneshot", {}, {"mode": "oneshot"}, ""),
        ("agent-exited", {}, {}, "os.kill(os.getpid(), 9)"),
    ],
    ids=["idle eviction", "a oneshot turn", "an agent crash"],
)
async def test_nothing_is_left_after(daemon, grow, reason, settings, params, then):
    await daemon.start(runtime=QUICK | settings)
    client = await daemon.connect()
    tree = await grow(daemon, client, then, **params)
    daemon.release(tree.key)
    await the_lease(client, state="closed", closeReason=reason)
    assert tree.running() == set()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
async def test_the_daemon_stops_only_after_its_trees(daemon, grow, number):
    await daemon.start(OUTLIVES_ITS_STDIN, runtime=QUICK)
    tree = await grow(daemon, await daemon.connect())
    assert await daemon.stop(number) == 0
    assert tree.running() == set()
    [reaped] = daemon.events("lease.reaped")
    assert (reaped["reason"], set(reaped["pids"])) == ("daemon-stop", tree.pids())


@pytest.mark.parametrize("grace", [0, 0.3])
async def test_the_wrappers_clear_their_trees_after_kill_9_of_the_daemon(daemon, grow, grace):
    await daemon.start(runtime=QUICK | {"adopt_grace": grace}, agents={"stays": daemon.agent(OUTLIVES_ITS_STDIN)})
    client = await daemon.connect()
    trees = [await grow(daemon, client, agentId=agent) for agent in ("scripted", "stays")]
    await daemon.crash()
    for tree in trees:
        await tree.gone()
    await daemon.start()
    assert [lease["state"] for lease in await leases(await daemon.connect())] == ["lost", "lost"]


async def test_a_stopped_tree_is_continued_so_that_it_can_act_on_term(daemon, grow):
    await daemon.start(runtime={"kill_grace": "1h"})
    client = await daemon.connect()
    tree = await grow(daemon, client)
    tree["deaf"].kill()
    for name in tree.keys() - {"deaf"}:
        tree[name].suspend()
    await client.call("sessions.close", key=tree.key)
    assert tree.running() == set()


async def test_cancel_sends_no_signal_and_the_same_process_takes_the_next_prompt(daemon, grow):
    dies_of_any_signal = "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL)"
    await daemon.start(dies_of_any_signal, runtime=QUICK)
    client = await daemon.connect()
    tree = await grow(daemon, client, "wait_for_cancel()")
    daemon.release(tree.key)
    await client.call("sessions.cancel", key=tree.key)
    assert (await client.wait(tree.run_id))["status"] == "cancelled"
    assert int(await client.turn(tree.key, "!say(os.getpid())")) == tree["agent"].pid
    assert tree.running() == set(tree)
    assert [lease["state"] for lease in await leases(client)] == ["open"]


async def test_an_agent_that_ignores_cancel_is_not_signalled_until_it_is_replaced(daemon, grow):
    await daemon.start(runtime=QUICK | {"cancel_grace": 0.05})
    client = await daemon.connect()
    tree = await grow(daemon, client)
    await client.call("sessions.cancel", key=tree.key)
    assert (await client.wait(tree.run_id))["status"] == "cancelled"
    await the_lease(client, state="open")
    assert tree.running() == set(tree)
    await client.turn(tree.key, "hello")
    assert tree.running() == set()


async def test_nothing_is_left_when_the_outer_of_two_launchers_exits(daemon, grow, watch):
    launcher = ["/bin/sh", "-c", '"$@"; exit', "launcher"]
    await daemon.start(runtime=QUICK, agents={"scripted": daemon.agent(command=launcher * 2 + SCRIPTED_AGENT)})
    client = await daemon.connect()
    tree = await grow(daemon, client)
    tree["inner launcher"] = tree.pop("wrapper")
    tree["outer launcher"] = outer = watch(tree["inner launcher"].ppid())
    assert outer.pid == (await the_lease(client))["agentPid"]
    outer.kill()
    assert (await client.wait(tree.run_id))["status"] == "failed"
    await the_lease(client, state="closed")
    assert tree.running() == set()


async def test_a_child_that_holds_stdout_open_does_not_hide_the_agents_exit(daemon, watch):
    await daemon.start(NOTES_TERM_AND_STAYS, runtime={"kill_grace": "1h"})
    client = await daemon.connect()
    key = await client.create()
    holder = watch(await client.turn(key, "!say(os.fork() or ((HOME / 'forked').touch(), time.sleep(300)))"))
    await until(lambda: (daemon.agent_home / "forked").exists())
    began = time.monotonic()
    outcome = await client.wait(await client.send_to(key, "!count(1000); os._exit(3)"))
    assert time.monotonic() - began < 2
    assert (outcome["status"], outcome["error"]["data"]["exitStatus"]) == ("failed", 3)
    assert outcome["text"].split() == list(map(str, range(1000)))
    await until(lambda: (daemon.agent_home / f"term-{holder.pid}").exists())
    assert is_running(holder)
    holder.kill()  # in place of the hour of grace
    await the_lease(client, state="closed")


async def test_a_tree_that_keeps_forking_is_cleared(daemon):
    await daemon.start(runtime=QUICK)
    client = await daemon.connect()
    key = await client.create()
    # Each link detaches the next and exits, so no pid lasts. The chain ends by itself if it is never caught.
    link = 'trap "" TERM; [ "$1" -gt 0 ] && { sleep 0.01; setsid env -i sh -c "$0" "$0" $(($1 - 1)) & }'
    holds = daemon.agent_home / "fifo"
    await client.turn(
        key,
        f"!os.mkfifo({str(holds)!r}); held = os.open({str(holds)!r}, os.O_RDWR); "
        f"subprocess.run(['sh', '-c', {link!r}, {link!r}, '2000'], stdout=held); os.close(held)",
    )
    with open(holds, "rb", buffering=0, opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as pipe:
        assert pipe.read() is None  # it has a writer
        await client.call("sessions.close", key=key)
        assert pipe.read() == b""

"""Kill ends one subtree, all of it, and nothing else."""

import json

import psutil

from tests.processes.leases import the_lease
from tests.subagents.support import (
    HOLD,
    ROOMY,
    handed_over,
    pending_approval,
    processes_of,
    prompted,
    say_after,
    settled,
    spawn,
)
from tests.support.client import refusal
from tests.support.waiting import is_running, until

LEAVE_CHILDREN = "!say([child(kind) for kind in CHILDREN]); time.sleep(300)"  # and ignore the cancel
SPAWN_FOR_EVER = f"""!gateway("sessions.spawn", task={HOLD!r})
while True:
    born = gateway("sessions.spawn", task={HOLD!r}).get("result")
    time.sleep(0.02)
    if born:
        gateway("sessions.cancel", runId=born["runId"])  # to make room for the next
"""


async def registry(client, parent):
    entries = (await client.call("subagents.list", requesterSessionKey=parent))["subagents"]
    return {entry["childSessionKey"]: (entry["status"], entry["terminated"]) for entry in entries}


async def left_behind(client, child):
    async def said():
        return (await client.wait(child.run, timeoutSeconds=0))["text"]

    return [psutil.Process(pid) for pid in json.loads(await until(said))]


async def test_killing_the_middle_of_three_levels(daemon):
    await daemon.start(runtime=ROOMY, agents={"other": daemon.agent()})
    client = await daemon.connect()
    root_run = await client.send_to(await client.create("root"), say_after("go"))
    sibling = await spawn(client, "root", say_after("go"))
    middle = await spawn(client, "root", LEAVE_CHILDREN)
    leaf = await spawn(client, middle.key, LEAVE_CHILDREN, agentId="other")
    queued = [await client.send_to(each.key, "never sent") for each in (middle, leaf)]
    await prompted(daemon, 4)
    doomed = await left_behind(client, middle) + await left_behind(client, leaf)
    doomed += await processes_of(client, middle.key, leaf.key)
    spared = await processes_of(client, "root", sibling.key)

    assert await client.call("sessions.kill", key=middle.key, runId=middle.run) == {"killed": [middle.key, leaf.key]}

    assert not any(map(is_running, doomed))
    for each in (middle, leaf):
        assert (await the_lease(client, sessionKey=each.key))["closeReason"] == "killed"
    assert len(spared) == 4 and all(map(is_running, spared))
    assert [(await client.wait(run))["status"] for run in (middle.run, leaf.run, *queued)] == ["killed"] * 4
    daemon.release("go")
    for run in (root_run, sibling.run):
        outcome = await client.wait(run)
        assert (outcome["status"], outcome["text"]) == ("done", "go")
    await settled(client)
    await daemon.crash()
    await daemon.start()

    client = await daemon.connect()
    for key, killed in (("root", False), (sibling.key, False), (middle.key, True), (leaf.key, True)):
        status = await client.status(key)
        assert (status["abortedLastRun"], status["state"], status["queued"]) == (killed, "idle", 0)
    assert await registry(client, "root") == {sibling.key: ("done", False), middle.key: ("killed", True)}
    assert await registry(client, middle.key) == {leaf.key: ("killed", True)}
    assert "never sent" not in json.dumps(daemon.agent_received())


async def test_a_stale_run_id_kills_nothing(daemon, client):
    await client.create("root")
    old_run = await client.send_to("root", "first")
    await client.wait(old_run)
    run = await client.send_to("root", say_after("go"))
    child = await spawn(client, "root", say_after("go"))

    for stale in (old_run, child.run, "run-unknown", ""):
        assert await client.call("sessions.kill", key="root", runId=stale) == {"killed": []}

    assert not (await client.status("root"))["abortedLastRun"]
    daemon.release("go")
    assert [(await client.wait(each))["status"] for each in (run, child.run)] == ["done", "done"]


async def test_kill_reaches_through_a_finished_session_and_wakes_nobody(daemon, client):
    await client.create("root")
    await client.call("sessions.close", key="root")
    middle = await spawn(client, "root", "finish at once")
    await client.wait(middle.run)
    leaf = await spawn(client, middle.key, HOLD)
    await prompted(daemon, 2)
    doomed = await processes_of(client, leaf.key)

    assert await client.call("sessions.kill", key="root") == {"killed": ["root", middle.key, leaf.key]}

    assert doomed and not any(map(is_running, doomed))
    assert await registry(client, "root") == {middle.key: ("done", True)}
    assert await handed_over(client, middle.key) == []
    assert (await client.call("gateway.status"))["activeRuns"] == 0


async def test_a_session_killed_while_it_spawns_leaves_no_descendant(daemon):
    await daemon.start(runtime=ROOMY)
    client = await daemon.connect()
    root_run = await client.send_to(await client.create("root"), say_after("go"))
    sibling = await spawn(client, "root", say_after("go"))
    await prompted(daemon, 2)
    middle = await spawn(client, "root", SPAWN_FOR_EVER)

    async def children():
        return (await client.call("sessions.list", spawnedBy=middle.key, limit=1000))["sessions"]

    async def has_spawned_several():
        return len(await children()) >= 4

    await until(has_spawned_several)
    killed = (await client.call("sessions.kill", key=middle.key))["killed"]

    rows = await children()
    assert {middle.key, *(row["key"] for row in rows)} == set(killed)
    assert all(row["abortedLastRun"] and row["activeRunId"] is None for row in rows)
    leases = (await client.call("leases.list", limit=0))["leases"]
    assert {lease["sessionKey"] for lease in leases} == {"root", sibling.key}
    running = set(filter(is_running, psutil.Process(daemon.process.pid).children(recursive=True)))
    assert running == set(await processes_of(client, "root", sibling.key))
    daemon.release("go")
    assert [(await client.wait(run))["status"] for run in (root_run, sibling.run)] == ["done", "done"]


async def test_spawns_sent_around_a_kill_are_killed_or_refused(daemon, client):
    await client.create("root")
    before = await client.start("sessions.spawn", requesterSessionKey="root", task=HOLD)
    kill = await client.start("sessions.kill", key="root")
    after = await client.start("sessions.spawn", requesterSessionKey="root", task=HOLD)

    assert (await kill)["killed"] == ["root", (await before)["childSessionKey"]]
    assert (await refusal(after)).reason == "requester_killed"
    assert not any(map(is_running, psutil.Process(daemon.process.pid).children(recursive=True)))


async def test_kill_ends_a_child_whose_agent_is_still_starting(daemon):
    await daemon.start(agents={"slow": daemon.agent("HANDLERS['initialize'] = lambda _: time.sleep(300)")})
    client = await daemon.connect()
    child = await spawn(client, await client.create("root"), "hello", agentId="slow")
    [request] = await until(lambda: daemon.agent_received("initialize"))
    agent = psutil.Process(request["pid"])

    await client.call("sessions.kill", key="root")

    assert not is_running(agent)
    assert (await client.wait(child.run))["status"] == "killed"


async def test_kill_withdraws_a_spawn_that_waits_for_approval(daemon):
    await daemon.start(agents={"other": daemon.agent()})
    client = await daemon.connect()
    await client.send_to(await client.create("root"), "!gateway('sessions.spawn', task='hello', agentId='other')")
    approval = await pending_approval(client)

    await client.call("sessions.kill", key="root")

    late_answer = client.call("approvals.resolve", approvalId=approval["approvalId"], optionId="allow")
    assert (await refusal(late_answer)).reason == "approval_not_found"
    assert (await client.call("gateway.status"))["sessions"] == 1


async def test_a_killed_session_works_again_when_prompted(client):
    await client.create("root")
    await client.turn("root", "before")
    await client.call("sessions.kill", key="root")

    assert await client.turn("root", "!say(history()[0])") == "before"
    assert not (await client.status("root"))["abortedLastRun"]
    assert (await client.wait((await spawn(client, "root", "hello")).run))["status"] == "done"

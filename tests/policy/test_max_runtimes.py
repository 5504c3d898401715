"""Who makes room at `max_runtimes`, who waits, and who is refused."""

import asyncio

import pytest

from gatewayd.control.agents.capacity import DEADLOCK_SECONDS
from tests.policy.rig import CANNOT_RESUME, HOUR, after_the_turn, said, used, working
from tests.processes.leases import the_lease
from tests.sessions.rig import prompts_received
from tests.subagents.support import settled, spawn
from tests.support.client import refusal
from tests.support.waiting import until


async def test_the_least_recently_used_makes_room(rig):
    client = await rig.start(runtime={"max_runtimes": 2})
    for key in "ab":
        await used(client, key)
        rig.clock.advance(1)
    await client.turn("a", "again")
    await used(client, "c")
    assert rig.awake() == {"a", "c"}
    await the_lease(client, sessionKey="b", state="closed", closeReason="idle-evicted")
    assert await client.turn("b", "!say(history()[0])") == "hello"


@pytest.mark.parametrize(
    ("setup", "prompt"), [("", "!child('detached')"), (CANNOT_RESUME, "hello")], ids=["a server", "cannot resume"]
)
async def test_one_that_would_lose_something_goes_last(rig, setup, prompt):
    client = await rig.start(runtime={"max_runtimes": 2}, agents={"other": rig.agent(setup)})
    await used(client, "precious", prompt, agentId="other")
    rig.clock.advance(100)
    await used(client, "newer")
    await working(rig, client, "first")
    assert rig.awake() == {"precious", "first"}
    await working(rig, client, "second")
    assert rig.awake() == {"first", "second"}


async def waits_for_room(client, key):
    async def is_waiting():
        return (await client.status(key))["waitingForRoom"]

    await until(is_waiting)


async def test_while_all_are_working_a_run_waits_and_says_so_and_a_request_is_refused(rig):
    client = await rig.start(runtime={"max_runtimes": 1})
    busy = await working(rig, client, "busy")
    error = await refusal(client.new_session())
    assert (error.reason, "runtime.max_runtimes" in error.message) == ("max_runtimes", True)

    await client.call("sessions.subscribe", key=await client.create("late"))
    late = await client.send_to("late", "!say(MODES['currentModeId'])")
    await waits_for_room(client, "late")
    rig.clock.advance(HOUR)
    assert client.notices() == ["shared_directory", "waiting_for_room"]
    session_id = (await client.status("late"))["sessionId"]
    assert (
        await refusal(client.call("session/set_mode", sessionId=session_id, modeId="plan"))
    ).reason == "max_runtimes"
    await client.call("sessions.patch", key="late", runtimeOptions={"modeId": "plan"})

    rig.release("busy")
    assert [(await client.wait(run))["text"] for run in (busy, late)] == ["", "plan"]


async def test_runs_get_room_in_the_order_in_which_they_came_and_a_cancelled_one_takes_none(rig):
    client = await rig.start(runtime={"max_runtimes": 1})
    await working(rig, client, "busy")
    runs = {}
    for key in "abcd":
        runs[key] = await client.send_to(await client.create(key), key)
        await waits_for_room(client, key)
    await client.call("sessions.cancel", key="b")
    assert (await client.history("b"))[-1] == ("system", "The turn was cancelled.\nIts prompt was not sent.")

    rig.release("busy")
    assert [(await client.wait(run))["status"] for run in runs.values()] == ["done", "cancelled", "done", "done"]
    assert prompts_received(rig)[1:] == ["a", "c", "d"]
    assert len(rig.agent_received("initialize")) == 4


async def test_a_child_fails_only_while_its_ancestors_keep_every_process_and_its_parent_is_told(rig):
    client = await rig.start(runtime={"max_runtimes": 1})
    await working(rig, client, "root")
    first = await spawn(client, "root", "hello")
    await waits_for_room(client, first.key)
    rig.clock.advance(DEADLOCK_SECONDS)
    outcome = await client.wait(first.run)
    assert (outcome["status"], outcome["error"]["data"]["reason"]) == ("failed", "max_runtimes")

    second = await spawn(client, "root", "hello")
    await waits_for_room(client, second.key)
    rig.release("root")  # it ends its turn in time
    await settled(client)
    failure, result = (text for text in prompts_received(rig) if text.startswith("[gatewayd]"))
    assert first.run in failure and "End your turn" in failure
    assert second.run in result and result.endswith("echo: hello")


async def test_an_agent_that_has_just_spoken_counts_as_working(rig):
    client = await rig.start(runtime={"max_runtimes": 1})
    await used(client, "a", after_the_turn("say('still here')"))
    rig.release("later")
    await said(client, "a", "still here")
    assert (await refusal(client.new_session())).reason == "max_runtimes"
    rig.clock.advance(10)
    await client.new_session(sessionKey="b")
    assert rig.awake() == {"b"}


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
async def test_a_burst_never_exceeds_the_limit(rig, monkeypatch, warm):
    client = await rig.start(runtime={"max_runtimes": 3}, agents={"scripted": rig.agent(warm=warm)})
    rows, unsettled = rig.store.leases, []
    save = rows.save

    def save_and_count(*lease):  # a lease is stored before its first process starts, and settled after its last
        save(*lease)
        unsettled.append(len(rows.unsettled()))

    monkeypatch.setattr(rows, "save", save_and_count)
    for key in "ab":
        await used(client, key)
    keys = [await client.create() for _ in range(10)]
    run_ids = await asyncio.gather(*(client.send_to(key, "!wait_for_file('go')") for key in keys))
    await until(lambda: len(rig.agent_received("session/prompt")) == 2 + 3)
    rig.release("go")
    assert [(await client.wait(run_id))["status"] for run_id in run_ids] == ["done"] * 10
    assert max(unsettled) == 3

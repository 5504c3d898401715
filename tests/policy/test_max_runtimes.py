"""Who makes room at `max_runtimes`, and who is refused."""

import asyncio

import pytest

from tests.policy.rig import CANNOT_RESUME, after_the_turn, said, used, working
from tests.processes.leases import leases, the_lease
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


async def test_the_caller_is_refused_while_all_are_working(rig):
    client = await rig.start(runtime={"max_runtimes": 1})
    run_id = await working(rig, client, "busy")
    error = await refusal(client.new_session())
    assert (error.reason, "runtime.max_runtimes" in error.message) == ("max_runtimes", True)
    outcome = await client.wait(await client.send_to(await client.create("late"), "hello"))
    assert (outcome["status"], outcome["error"]["data"]["reason"]) == ("failed", "max_runtimes")
    rig.release("busy")
    assert (await client.wait(run_id))["status"] == "done"
    assert await client.turn("late", "again") == "echo: again"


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
    await until(lambda: rig.gateway.runs.outcomes["failed"] >= 7 and len(rig.awake()) == len(rig.gateway.runs.active))
    rig.release("go")
    outcomes = [await client.wait(run_id) for run_id in run_ids]
    ends = sorted(outcome["error"]["data"]["reason"] if outcome.get("error") else "done" for outcome in outcomes)
    assert ends == ["done"] * 3 + ["max_runtimes"] * 7
    assert max(unsettled) == len(await leases(client, state="open")) == 3

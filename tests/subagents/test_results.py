"""A child's result reaches its parent once: through `wait`, else as a follow-up turn."""

import json

import pytest

from gatewayd.control.runs.reports import RESULT_CHARACTERS
from tests.subagents.support import HOLD, handed_over, processes_of, prompted, say_after, settled, spawn
from tests.support.waiting import is_running, until

STEERABLE = """
INFO["_meta"] = {"steering": {"supported": True}}
HANDLERS["_session/steering"] = lambda params: {"outcome": "injected"}
"""


def spawn_and_wait(task):
    return f"""!run = gateway("sessions.spawn", task={task!r})["result"]["runId"]
say(gateway("sessions.wait", runId=run, timeoutSeconds=3600)["result"]["text"])"""


async def test_an_idle_parent_is_woken_with_the_result_and_the_child_frees_its_runtime(daemon, client):
    child = await spawn(client, await client.create("root"), say_after("the answer"), label="helper")
    await prompted(daemon, 1)
    processes = await processes_of(client, child.key)
    daemon.release("the answer")
    await settled(client)

    [result] = await handed_over(client, "root")
    assert all(part in result for part in ("helper", child.key, child.run, "status done"))
    assert result.endswith("the answer")
    assert (await client.history("root"))[-1] == ("assistant", f"echo: {result}")
    await until(lambda: not any(map(is_running, processes)))
    assert processes and (await client.status(child.key))["runtime"] is None


async def test_a_result_that_the_parent_waited_for_is_not_sent_again(client):
    assert await client.turn(await client.create("root"), spawn_and_wait("hello")) == "echo: hello"
    await settled(client)
    assert await handed_over(client, "root") == []


async def test_a_result_that_is_already_queued_is_withdrawn_when_the_parent_reads_it(daemon, client):
    await client.send_to(await client.create("root"), say_after("go"))
    child = await spawn(client, "root", "hello")
    await client.wait(child.run)  # a person's look does not count
    assert (await client.status("root"))["queued"] == 1

    assert (await client.wait(child.run, requesterSessionKey="root"))["text"] == "echo: hello"
    daemon.release("go")
    await settled(client)
    assert await handed_over(client, "root") == []


async def test_after_a_wait_that_ended_early_the_result_still_comes(daemon, client):
    await client.create("root")
    for earlier, how in enumerate(["timed out", "withdrawn", "disconnected"]):
        child = await spawn(client, "root", say_after(how))
        await prompted(daemon, 2 * earlier + 1)
        waiter, seconds = await daemon.connect(), 0.01 if how == "timed out" else 3600
        waiting = await waiter.start(
            "sessions.wait", runId=child.run, requesterSessionKey="root", timeoutSeconds=seconds
        )
        await waiter.call("gateway.status")
        if how == "withdrawn":
            await waiter.notify("$/cancel_request", requestId=waiting.id)
        elif how == "disconnected":
            await waiter.close()
        await until(waiting.done)

        daemon.release(how)
        await settled(client)
        assert len(await handed_over(client, "root")) == earlier + 1, how


@pytest.mark.parametrize("stop", ["stop", "crash_with_agents"])
async def test_a_result_queued_for_a_busy_parent_comes_exactly_once_over_restarts(daemon, client, stop):
    await client.send_to(await client.create("root"), HOLD)
    await prompted(daemon, 1)
    child = await spawn(client, "root", "hello")
    await client.wait(child.run)
    for _ in range(2):
        await getattr(daemon, stop)()
        await daemon.start()
        client = await daemon.connect()
        await settled(client)
        [result] = await handed_over(client, "root")
        assert result.endswith("echo: hello")
    assert sum(child.run in json.dumps(prompt) for prompt in daemon.agent_received("session/prompt")) == 1


async def test_the_parent_is_told_once_that_a_crash_interrupted_its_child(daemon, client):
    await spawn(client, await client.create("root"), HOLD)
    await prompted(daemon, 1)
    await daemon.crash_with_agents()
    await daemon.start()
    client = await daemon.connect()
    await settled(client)
    [result] = await handed_over(client, "root")
    assert "status interrupted" in result


async def test_a_parent_that_was_waiting_when_the_daemon_stopped_is_told_after_the_restart(daemon, client):
    child = await spawn(client, await client.create("root"), "!say('so far'); wait_for_cancel()")
    await client.start("sessions.wait", runId=child.run, requesterSessionKey="root", timeoutSeconds=3600)

    async def said():
        return (await client.wait(child.run, timeoutSeconds=0))["text"]

    await until(said)
    await daemon.restart()
    client = await daemon.connect()
    await settled(client)
    [result] = await handed_over(client, "root")
    assert "status interrupted" in result and "so far" in result


async def test_a_failure_and_a_flood_reach_the_parent_in_bounded_size(client):
    await spawn(client, await client.create("root"), "!say('x' * 1_000_000); raise Fail(-32603, 'out of credit')")
    await settled(client)
    [result] = await handed_over(client, "root")
    assert "status failed" in result and "xxx" in result and result.endswith("out of credit")
    assert len(result) < RESULT_CHARACTERS + 500


async def test_a_closed_parent_is_not_woken_and_can_still_read_the_result(daemon, client):
    child = await spawn(client, await client.create("root"), say_after("go"))
    await client.call("sessions.close", key="root")
    daemon.release("go")
    await settled(client)

    assert await client.history("root") == []
    assert (await client.wait(child.run, requesterSessionKey="root"))["text"] == "go"


async def test_the_parents_later_message_has_a_result_too_and_a_persons_has_none(client):
    child = await spawn(client, await client.create("root"), "first")
    await settled(client)
    await client.send_to(child.key, "second", requesterSessionKey="root")
    await settled(client)
    await client.turn(child.key, "a person asks")
    await settled(client)
    assert [text.splitlines()[-1] for text in await handed_over(client, "root")] == ["echo: first", "echo: second"]


async def test_what_a_child_makes_of_its_own_childs_result_reaches_the_root(daemon, client):
    """The tools tell an agent that it may end its turn to wait, so a sub-agent's first answer may be only that."""
    task = f"!gateway('sessions.spawn', task={say_after('the finding')!r}); say('I have asked a helper.')"
    middle = await spawn(client, await client.create("root"), task)
    await client.wait(middle.run)
    daemon.release("the finding")
    await settled(client)
    assert [text.splitlines()[-1] for text in await handed_over(client, "root")] == [
        "I have asked a helper.",
        "the finding",
    ]


@pytest.mark.parametrize("mode", ["followup", "steer"])
async def test_no_deadlock_when_a_parent_waits_on_a_child_that_sends_to_it_and_waits(daemon, mode):
    await daemon.start(STEERABLE, tools={"visibility": "agent"})
    client = await daemon.connect()
    await client.create("root", permissions="approve-all")
    ask_parent = f"""!run = gateway("sessions.send", key="root", message="a question", mode={mode!r})["result"]["runId"]
say(gateway("sessions.wait", runId=run, timeoutSeconds=3600)["result"]["status"])"""

    outcome = await client.wait(await client.send_to("root", spawn_and_wait(ask_parent)), timeoutSeconds=15)

    assert (outcome["status"], outcome["text"]) == ("done", "queued" if mode == "followup" else "running")
    await settled(client)
    assert ("user", "a question") in await client.history("root")


async def test_an_agent_that_waits_for_its_own_turn_is_answered_at_once(client):
    script = """!run = gateway("sessions.status")["result"]["activeRunId"]
say(gateway("sessions.wait", runId=run, timeoutSeconds=3600)["result"]["status"])"""
    assert await client.turn(await client.create(), script) == "running"

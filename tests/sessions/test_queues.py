"""A session's queue: its order, when it is held, and what the transcript keeps of a prompt that was not sent."""

import pytest

from tests.processes.faults import start_patched
from tests.sessions.rig import HOLD, HOLD_UNTIL_GO, hold, open_session, prompts_received, statuses
from tests.support.client import refusal
from tests.support.waiting import until

AT_ITS_LIMIT = """
def limited(params):
    wait_for_file('go')
    if not (HOME / 'limit-lifted').exists():
        raise Fail(-32603, 'You have reached your usage limit')
    return prompt(params)
HANDLERS['session/prompt'] = limited
"""
CLOCK_RUNS_BACKWARDS = """
import time
real = time.time_ns
began = real()
time.time_ns = lambda: 2 * began - real()
"""


async def queue_of(client, key):
    return [(run["text"], run["held"]) for run in (await client.status(key))["queue"]]


async def test_two_failures_in_a_row_hold_the_queue_until_a_person_releases_it(daemon):
    await daemon.start(AT_ITS_LIMIT)
    editor, _ = await open_session(daemon)
    runs = [await editor.send_to("main", text) for text in "abcdef"]
    daemon.release("go")
    assert await statuses(editor, *runs[:2]) == ["failed"] * 2
    await until(lambda: editor.notices() == ["failed", "failed", "queue_held"])
    assert "`gatewayd sessions continue main`" in (await editor.history("main"))[-1][1]

    await daemon.crash()
    await daemon.start()
    daemon.release("limit-lifted")
    client = await daemon.connect()
    assert await client.turn("main", "ahead") == "echo: ahead"
    waiting = await client.wait(runs[2], timeoutSeconds=0)
    assert (waiting["status"], waiting["held"], (await client.status("main"))["activity"]) == ("queued", True, "held")
    assert await queue_of(client, "main") == [(text, True) for text in "cdef"]
    assert prompts_received(daemon) == ["a", "b", "ahead"]

    assert await client.call("sessions.continue", key="main") == {}
    assert await statuses(client, *runs[2:]) == ["done"] * 4
    assert prompts_received(daemon)[3:] == list("cdef")


async def test_a_success_between_two_failures_holds_nothing(daemon, client):
    key, failing = await client.create(), "!raise Fail(-32603, 'no')"
    await hold(client, key, HOLD_UNTIL_GO)
    runs = [await client.send_to(key, text) for text in (failing, "fine", failing, "last")]
    daemon.release("go")
    assert await statuses(client, *runs) == ["failed", "done", "failed", "done"]


async def test_a_queue_that_is_released_too_early_loses_one_prompt_more_and_a_full_one_takes_a_new_prompt(daemon):
    await daemon.start(AT_ITS_LIMIT, limits={"queued_messages": 4})
    client = await daemon.connect()
    key = await client.create()
    runs = [await client.send_to(key, text) for text in "abcde"]
    assert (await refusal(client.send_to(key, "too many"))).reason == "queue_full"
    daemon.release("go")
    await client.wait(runs[1])
    await client.call("sessions.continue", key=key)
    await client.wait(runs[2])
    assert await queue_of(client, key) == [("d", True), ("e", True)]
    assert await statuses(client, await client.send_to(key, "new")) == ["failed"]


@pytest.mark.parametrize("ending", ["stop", "crash_with_agents"])
async def test_order_and_urgency_outlive_a_restart_whatever_the_clock_does(daemon, ending):
    await start_patched(daemon, CLOCK_RUNS_BACKWARDS, runtime={"cancel_grace": 600})
    client = await daemon.connect()
    key = await client.create()
    await hold(client, key, "!say('held'); time.sleep(300)")
    modes = {"first": "followup", "second": "followup", "urgent": "interrupt", "third": "followup"}
    runs = [await client.send_to(key, text, mode=mode) for text, mode in modes.items()]
    assert runs == sorted(runs, reverse=True)
    in_order = ["urgent", "first", "second", "third"]
    assert await queue_of(client, key) == [(text, False) for text in in_order]

    await getattr(daemon, ending)()
    await daemon.start()
    assert await statuses(await daemon.connect(), *runs) == ["done"] * 4
    assert prompts_received(daemon)[1:] == in_order


@pytest.mark.parametrize(("method", "how"), [("sessions.close", "cancelled"), ("sessions.kill", "killed")])
async def test_the_history_says_how_a_turn_ended_and_keeps_the_prompts_that_were_dropped(daemon, client, method, how):
    editor, session = await open_session(daemon)
    await hold(client, "main")
    image = {"type": "image", "mimeType": "image/png", "data": "aGk="}
    queued = await editor.start("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "look"}, image])
    await until(editor.notices)
    await client.call(method, key="main")
    assert await queued == {"stopReason": "cancelled"}

    *_, ending, dropped = await client.history("main")
    assert (ending[0], how in ending[1]) == ("system", True)
    assert dropped == ("system", f"This prompt was {how} in the queue, and not sent:\nlook\n[image image/png]")
    loader = await daemon.editor()
    await loader.load(session)
    assert loader.updates("agent_message_chunk")[-1]["content"] == image
    assert prompts_received(daemon) == [HOLD]


async def test_an_editor_is_not_told_again_what_the_answer_to_its_prompt_says(daemon):
    await daemon.start()
    editor, session = await open_session(daemon)
    watcher = await daemon.editor()
    await watcher.load(session)
    turn = await editor.start_prompt(session, HOLD)
    await until(editor.text)
    await editor.notify("session/cancel", sessionId=session)
    await turn
    assert await editor.prompt(session, "!stop = 'max_tokens'") == "max_tokens"

    await until(lambda: watcher.notices() == ["cancelled", "stopped_early"])
    assert editor.notices() == []
    said_by_gatewayd = [text for role, text in await editor.history("main") if role == "system"]
    assert said_by_gatewayd == ["The turn was cancelled.", "The agent stopped early: max_tokens."]


async def test_a_drain_does_not_wait_for_a_run_that_waits_for_room(daemon):
    client = await (await daemon.start(runtime={"max_runtimes": 1})).connect()
    await hold(client, await client.create("a"), HOLD_UNTIL_GO)
    runs = [await client.send_to("a", "queued"), await client.send_to(await client.create("b"), "waiting")]
    await client.call("gateway.stop", drain=True)
    daemon.release("go")
    assert await daemon.process.wait() == 0
    assert await statuses(await (await daemon.start()).connect(), *runs) == ["done"] * 2
    assert sorted(prompts_received(daemon)[1:]) == ["queued", "waiting"]

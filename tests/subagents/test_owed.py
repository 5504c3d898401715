"""A result is owed until the parent's agent has been sent it, and it is the whole result."""

import re
from collections import Counter

import pytest

from tests.sessions.rig import prompts_received
from tests.subagents.support import settled, spawn
from tests.support.waiting import until

SLOW_TO_RESUME = "HANDLERS['session/resume'] = lambda params: wait_for_file('resume') or resume(params)"
LOGGED_OUT = """
def refuse(params):
    raise Fail(-32000, 'Log in')
if not (HOME / 'logged-in').exists():
    HANDLERS['session/resume'] = refuse
"""


def hand_overs(daemon):
    return [text for text in prompts_received(daemon) if text.startswith("[gatewayd]")]


async def sleeping_parent_with_a_result(daemon, setup):
    await daemon.start(setup)
    client = await daemon.connect()
    await client.turn(await client.create("root", mode="oneshot"), "hello")
    await spawn(client, "root", "the task")
    await until(lambda: daemon.agent_received("session/resume"))
    return client


async def until_held(client, key):
    async def is_held():
        return (await client.status(key))["activity"] == "held"

    await until(is_held)


async def test_a_parent_that_cannot_be_woken_gets_the_result_once_it_can(daemon):
    client = await sleeping_parent_with_a_result(daemon, LOGGED_OUT)
    await until_held(client, "root")
    assert "Log in" in (await client.history("root"))[-2][1]

    daemon.release("logged-in")
    await client.call("sessions.continue", key="root")
    await settled(client)
    [result] = hand_overs(daemon)
    assert (await client.history("root"))[-2:] == [("user", result), ("assistant", f"echo: {result}")]


async def test_an_interrupt_goes_ahead_of_a_result_that_has_not_been_sent_and_does_not_lose_it(daemon):
    client = await sleeping_parent_with_a_result(daemon, SLOW_TO_RESUME)
    await client.send_to("root", "urgent", mode="interrupt")
    daemon.release("resume")
    await settled(client)
    [result] = hand_overs(daemon)
    assert prompts_received(daemon)[-2:] == ["urgent", result]
    assert [text for role, text in await client.history("root") if role == "user"] == ["hello", "urgent", result]


async def test_a_cancel_holds_a_result_that_has_not_been_sent_and_only_its_own_id_drops_it(daemon):
    client = await sleeping_parent_with_a_result(daemon, SLOW_TO_RESUME)
    await client.call("sessions.cancel", key="root")
    [held] = (await client.status("root"))["queue"]
    assert (held["held"], held["text"].endswith("echo: the task")) == (True, True)

    await client.call("sessions.cancel", runId=held["runId"])
    assert (await client.history("root"))[-1][1].endswith(f"not sent:\n{held['text']}")
    assert hand_overs(daemon) == []


async def test_a_tree_larger_than_max_runtimes_does_all_its_work_and_every_result_arrives(daemon):
    await daemon.start(runtime={"max_runtimes": 8}, agents={"scripted": daemon.agent(warm=True)})
    client = await daemon.connect()

    def spawning(task, count):
        return f"!for _ in range({count}): assert 'result' in gateway('sessions.spawn', task={task!r})"

    await client.turn(await client.create("root"), spawning(spawning("!time.sleep(0.2); say('leaf')", 3), 4))
    await settled(client)

    about = [re.match(r"\[gatewayd\] Sub-agent \S+ ended (\S+) with status (\w+)", text) for text in hand_overs(daemon)]
    assert Counter(match[2] for match in about) == {"done": 12 + 4 + 12}
    assert len({match[1] for match in about}) == 28


@pytest.mark.parametrize("outputs", [1, 30])
async def test_large_tool_output_takes_nothing_from_the_answer(daemon, client, outputs):
    task = f"""!say('The report: all is well.')
output = [{{'type': 'content', 'content': {{'type': 'text', 'text': 'x' * 400_000}}}}]
for number in range({outputs}):
    update('tool_call', toolCallId=str(number), title='Read', status='completed', content=output)
say('See above')"""
    child = await spawn(client, await client.create("root"), task)
    await settled(client)
    [result] = hand_overs(daemon)
    assert result.endswith("words.\n\nThe report: all is well.\n\nSee above")
    outcome = await client.wait(child.run)
    assert (outcome["text"], outcome.get("truncated")) == ("The report: all is well.See above", None)


async def test_an_answer_that_is_too_long_is_cut_and_says_so(daemon, client):
    await spawn(client, await client.create("root"), "!for n in range(5000): say(f'line {n}', messageId=str(n))")
    await settled(client)
    [result] = hand_overs(daemon)
    assert "earlier text left out" in result and result.endswith("line 4998\n\nline 4999")
    assert len(result) > 16_000


async def test_the_parent_of_a_held_child_is_told(daemon, client):
    failing = "!wait_for_file('go'); raise Fail(-32603, 'usage limit')"
    child = await spawn(client, await client.create("root"), failing)
    *_, held = [await client.send_to(child.key, text, requesterSessionKey="root") for text in (failing, "third")]
    daemon.release("go")
    await until(lambda: len(hand_overs(daemon)) == 3)
    assert f"has its queue held, with {held} in it" in hand_overs(daemon)[-1]

    await client.call("sessions.continue", key=child.key)
    await settled(client)
    assert hand_overs(daemon)[-1].endswith("echo: third")


async def test_a_parent_at_its_usage_limit_does_not_use_up_each_result_as_it_comes(daemon):
    limited = """
def limited(params):
    if params['prompt'][0]['text'].startswith('[gatewayd]') and not (HOME / 'lifted').exists():
        raise Fail(-32603, 'usage limit')
    return prompt(params)
HANDLERS['session/prompt'] = limited
"""
    client = await (await daemon.start(limited)).connect()
    await client.create("root")
    for number in range(4):
        await client.wait((await spawn(client, "root", f"task {number}")).run)
        await (settled(client) if number < 2 else until_held(client, "root"))
    assert len(hand_overs(daemon)) == 2
    daemon.release("lifted")
    await client.call("sessions.continue", key="root")
    await settled(client)
    assert [text[-6:] for text in hand_overs(daemon)] == [f"task {number}" for number in range(4)]

"""Faults that the comparison with real agents in tests/interop found, each with the scripted agent."""

import pytest

from tests.protocol.support import watcher_of
from tests.support.client import refusal
from tests.support.tool_calls import on_screen
from tests.support.waiting import until

QUEUES = "INFO['agentCapabilities']['_meta'] = {'claudeCode': {'promptQueueing': True}}"


async def with_two_prompts(daemon):
    await daemon.start(QUEUES)
    editor = await daemon.editor()
    session = await editor.new_session(sessionKey="main")
    first = await editor.start_prompt(session, "!say('one '); wait_for_file('go')")
    await until(editor.text)
    second = await editor.start_prompt(session, "two")

    async def is_queued():
        return (await editor.call("gateway.status"))["queuedRuns"] == 1

    await until(is_queued)
    return editor, session, (first, second)


async def test_a_second_prompt_waits_where_the_agent_advertises_that(daemon):
    editor, _, turns = await with_two_prompts(daemon)
    daemon.release("go")
    assert [(await turn)["stopReason"] for turn in turns] == ["end_turn", "end_turn"]
    assert (editor.text(), editor.notices()) == ("one echo: two", [])


async def test_a_cancel_also_ends_the_prompt_that_waits(daemon):
    editor, session, turns = await with_two_prompts(daemon)
    await editor.notify("session/cancel", sessionId=session)
    await until(lambda: daemon.agent_received("session/cancel"))
    daemon.release("go")
    assert [(await turn)["stopReason"] for turn in turns] == ["cancelled", "cancelled"]
    assert len(daemon.agent_received("session/prompt")) == 1


async def test_reading_a_session_through_the_agent_is_neither_advertised_nor_passed_on(daemon):
    await daemon.start("INFO['_meta'] = {'sessionRead': {'supported': True}, 'x': 1}; HANDLERS['_session/read'] = load")
    editor = await daemon.connect()
    assert (await editor.initialize())["_meta"] == {"x": 1}
    session = await editor.new_session(sessionKey="main")
    await editor.prompt(session, "once")
    assert (await refusal(editor.call("_session/read", sessionId=session))).code == -32601
    assert await editor.history("main") == [("user", "once"), ("assistant", "echo: once")]


@pytest.mark.parametrize("capability", ["terminal_output", "terminal_output_delta"])
async def test_a_client_that_shows_terminals_gets_them_in_a_replay(daemon, capability):
    await daemon.start()
    editor = await daemon.editor(_meta={capability: True})
    session = await editor.new_session()
    terminal = [{"type": "terminal", "terminalId": "t"}]
    output = {capability: {"terminal_id": "t", "data": "printed"}}
    await editor.prompt(
        session,
        f"!update('tool_call', toolCallId='t', title='run', content={terminal})\n"
        f"update('tool_call_update', toolCallId='t', status='completed', _meta={output})",
    )
    watcher = await watcher_of(daemon, session, _meta={capability: True})
    assert on_screen(watcher.updates()) == on_screen(editor.updates())
    assert [update["_meta"] for update in watcher.updates("tool_call_update")] == [output]
    assert watcher.updates("tool_call")[0]["content"] == terminal

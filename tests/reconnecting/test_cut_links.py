"""The bridge keeps the editor's requests open while its link is cut or silent."""

import asyncio
import time

import pytest

from tests.reconnecting.rig import BURST, IN_TWO_PARTS, active_run, impatient, link_down, queued_run, remote
from tests.sessions.rig import HOLD, HOLD_UNTIL_GO, counted, hold, long, prompts_received, said, statuses
from tests.support.client import refusal
from tests.support.tool_calls import on_screen
from tests.support.waiting import until

END_TURN, CANCELLED = {"stopReason": "end_turn"}, {"stopReason": "cancelled"}


def heard_nothing_of_it(editor):
    return not (editor.notices() or editor.updates("user_message_chunk"))


@pytest.mark.timeout(180)
@pytest.mark.parametrize(
    ("how", "seconds"), [("cut", 2), ("silent", 2), long("cut", 60), long("silent", 60), long("silent", 90)]
)
async def test_the_prompt_stays_open_and_nothing_is_missed_or_repeated(daemon, proxy, editor, session, how, seconds):
    script = "!n = 0\nwhile not (HOME / 'go').exists(): count(10, 0.002, n); n += 10\nsay('end')"
    turn = await editor.start_prompt(session, script)
    await until(editor.text)
    if how == "cut":
        async with link_down(proxy):
            await asyncio.sleep(seconds)
    else:
        proxy.go_silent()
        await asyncio.sleep(seconds)
        proxy.go_on()
    assert not turn.done()
    daemon.release("go")

    assert await turn == END_TURN
    assert editor.text() == counted(editor.text().count(" ")) + "end"
    assert heard_nothing_of_it(editor)
    assert prompts_received(daemon) == [script]


@pytest.mark.parametrize("lost", ["the prompt", "all that followed it", "all, and the turn has ended"])
async def test_a_prompt_runs_once_wherever_the_cut_falls(daemon, client, proxy, editor, session, lost):
    (proxy.to_gateway if lost == "the prompt" else proxy.to_client).clear()
    turn = await editor.start_prompt(session, IN_TWO_PARTS)
    run = None if lost == "the prompt" else await active_run(client)
    async with link_down(proxy):
        if lost == "all, and the turn has ended":
            daemon.release("go")
            await client.wait(run)
    await until(editor.text)
    daemon.release("go")

    assert await turn == END_TURN
    assert editor.text() == counted(2 * BURST)
    assert heard_nothing_of_it(editor)
    assert prompts_received(daemon) == [IN_TWO_PARTS]


async def test_a_failure_while_the_link_is_down_is_told_once(daemon, client, proxy, editor, session):
    turn = await editor.start_prompt(session, f"{HOLD_UNTIL_GO}; say(' more'); raise Fail(-32050, 'broke')")
    run = await active_run(client)
    async with link_down(proxy):
        daemon.release("go")
        assert await statuses(client, run) == ["failed"]
    assert (await refusal(turn)).error == {"code": -32050, "message": "broke"}
    assert editor.text() == "held more"
    assert heard_nothing_of_it(editor)


@pytest.mark.parametrize("begins", ["while down", "afterwards"])
async def test_a_queued_prompt_is_told_so_once_and_is_not_echoed(daemon, client, proxy, editor, session, begins):
    await hold(client, "main", HOLD_UNTIL_GO)
    turn = await editor.start_prompt(session, "mine")
    await until(editor.notices)
    run = await queued_run(client)
    async with link_down(proxy):
        if begins == "while down":
            daemon.release("go")
            await client.wait(run)
    await editor.call("gateway.status")
    daemon.release("go")

    assert await turn == END_TURN
    assert editor.text() == "heldecho: mine"
    assert (editor.notices(), said(editor, "user_message_chunk")) == (["turn_running"], [HOLD_UNTIL_GO])


async def test_a_session_that_was_never_opened_misses_nothing_either(daemon, client, proxy, editor):
    session = await (await daemon.editor()).new_session(sessionKey="main")
    turn = await editor.start_prompt(session, IN_TWO_PARTS)
    await until(editor.text)
    run = await active_run(client)
    async with link_down(proxy):
        daemon.release("go")
        await client.wait(run)
    assert await turn == END_TURN
    assert editor.text() == counted(2 * BURST)


async def test_stop_is_answered_while_the_link_is_down_and_delivered_later(daemon, client, proxy, editor, session):
    proxy.to_client.clear()
    turn = await editor.start_prompt(session, HOLD)
    await until(lambda: prompts_received(daemon))
    run = await active_run(client)
    async with link_down(proxy):
        await editor.notify("session/cancel", sessionId=session)
        assert await turn == CANCELLED
        never_sent = await editor.start_prompt(session, "never sent")
        await editor.notify("session/cancel", sessionId=session)
        assert await never_sent == CANCELLED
        following = await editor.start_prompt(session, "next")

    assert await following == END_TURN
    assert await statuses(client, run) == ["cancelled"]
    assert prompts_received(daemon) == [HOLD, "next"]
    assert heard_nothing_of_it(editor)
    assert [message["id"] for message in editor.received if "result" in message].count(turn.id) == 1


async def test_a_late_stop_does_not_reach_another_clients_turn(daemon, client, proxy, editor, session):
    turn = await editor.start_prompt(session, HOLD_UNTIL_GO)
    run = await active_run(client)
    async with link_down(proxy):
        await editor.notify("session/cancel", sessionId=session)
        assert await turn == CANCELLED
        daemon.release("go")
        await client.wait(run)
        theirs = await hold(client, "main")
    await editor.call("session/set_mode", sessionId=session, modeId="plan")
    assert (await client.status("main"))["activeRunId"] == theirs
    assert not daemon.agent_received("session/cancel")


async def test_stop_works_on_a_link_that_has_gone_silent(client, proxy, editor, session):
    turn = await editor.start_prompt(session, HOLD)
    await until(editor.text)
    run = await active_run(client)
    proxy.go_silent()
    pressed_at = time.monotonic()
    await editor.notify("session/cancel", sessionId=session)
    assert await turn == CANCELLED
    assert time.monotonic() - pressed_at < 10

    proxy.cut()  # with the cancel in it
    proxy.go_on()
    assert await statuses(client, run) == ["cancelled"]


async def test_a_slow_agent_is_not_taken_for_a_silent_link(proxy, editor, session):
    turn = await editor.start_prompt(session, f"{HOLD}; time.sleep(2.5); say(' last words')")
    await until(editor.text)
    await editor.notify("session/cancel", sessionId=session)
    assert await turn == CANCELLED
    assert (editor.text(), proxy.links) == ("held last words", 1)


async def test_what_is_safe_to_repeat_rides_it_out_and_the_rest_fails(daemon, client, proxy, editor, session):
    run = await hold(client, await client.create("other"), HOLD_UNTIL_GO)
    proxy.to_client.clear()
    waiting = await editor.start("sessions.wait", runId=run)
    mode = await editor.start("session/set_mode", sessionId=session, modeId="plan")
    sent = await editor.start("sessions.send", key="main", message="once")
    unsafe = await editor.start("_vendor/launch", sessionId=session)
    await until(lambda: daemon.agent_received("_vendor/launch") and "once" in prompts_received(daemon))
    async with link_down(proxy):
        assert (await refusal(unsafe)).reason == "disconnected"
        made_meanwhile = await editor.start("_vendor/later", sessionId=session)
        daemon.release("go")

    assert (await waiting)["status"] == "done"
    assert await mode == {}
    assert (await client.wait((await sent)["runId"]))["text"] == "echo: once"
    assert (await refusal(made_meanwhile)).code == -32601  # the agent's own answer
    assert len(daemon.agent_received("_vendor/launch")) == prompts_received(daemon).count("once") == 1


async def test_a_prompt_that_is_withdrawn_meanwhile_goes_on(daemon, client, proxy, editor, session):
    turn = await editor.start_prompt(session, HOLD_UNTIL_GO)
    run = await active_run(client)
    async with link_down(proxy):
        await editor.notify("$/cancel_request", requestId=turn.id)
    assert (await refusal(turn)).reason == "request_cancelled"
    daemon.release("go")
    assert await statuses(client, run) == ["done"]


async def test_it_gives_up_on_a_gateway_that_stays_away_and_works_when_it_is_back(daemon, client, proxy):
    editor = await daemon.bridge(env=remote(daemon, proxy, **impatient(daemon, 1)))
    session = await editor.new_session(sessionKey="main")
    proxy.to_client.clear()
    turn = await editor.start_prompt(session, f"{HOLD_UNTIL_GO}; raise Fail(1, 'broke')")
    run = await active_run(client)
    async with link_down(proxy):
        assert (await refusal(turn)).reason == "disconnected"
        assert "cannot be reached" in (await refusal(editor.call("gateway.status"))).message
        daemon.release("go")
        await client.wait(run)

    assert await editor.prompt(session, "hello") == "end_turn"
    assert editor.text() == "heldecho: hello"
    assert (editor.notices(), said(editor, "user_message_chunk")) == (["failed"], [])  # no answer has told of it


async def test_a_cut_in_the_history_of_a_joined_session_repeats_none_of_it(client, proxy, editor):
    script = """!update('available_commands_update', availableCommands=[{'name': 'review', 'description': ''}])
for n in range(10_000): say(f'{n:>2000}', messageId=str(n))"""
    whole = await client.turn(await client.create("main"), script)
    session = await editor.new_session(sessionKey="main")
    await until(editor.updates)
    async with link_down(proxy):
        assert len(editor.text()) < len(whole)
        await until(lambda: editor.updates("available_commands_update"))

    assert await editor.prompt(session, "!say(' end')") == "end_turn"
    assert editor.text().split() == [*map(str, range(10_000)), "end"]


async def test_a_cut_among_the_tool_calls_of_a_joined_session_repeats_no_output(daemon, client, proxy):
    script = """!
for n in range(1000):
    update('tool_call', toolCallId=str(n % 7), title=str(n))
    for part in 'abcd':
        say(f'{n}{part} ')
        update('tool_call_update', toolCallId=str(n % 7), _meta={'terminal_output': {'data': part * 5000}})
    update('tool_call_update', toolCallId=str(n % 7), status='completed')"""
    await client.turn(await client.create("main"), script)
    editor = await daemon.bridge(env=remote(daemon, proxy))
    await editor.initialize(_meta={"terminal_output": True})
    session = await editor.new_session(sessionKey="main")
    await until(lambda: editor.updates("tool_call"))
    async with link_down(proxy):
        assert len(editor.updates("tool_call")) < 1000

    assert await editor.prompt(session, "!pass") == "end_turn"
    shown = on_screen(editor.updates())
    assert shown[1::2] == [f"{n}a {n}b {n}c {n}d " for n in range(1000)]
    output = "".join(part * 5000 for part in "abcd")
    calls = [(call["title"], call["status"], call["_meta"]["terminal_output"]["data"] == output) for call in shown[::2]]
    assert calls == [(str(n), "completed", True) for n in range(1000)]

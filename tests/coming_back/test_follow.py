"""`/follow`, and the notices that lead to it."""

import asyncio
import signal

import pytest

from tests.coming_back.rig import ASK, Forgetful, reopened
from tests.sessions.rig import APPROVAL, HOLD, approvals, counted, hold, open_session, prompts_received, statuses
from tests.support.client import refusal
from tests.support.waiting import until

LINK = {"type": "resource_link", "uri": "file:///file", "name": "file"}
IN_THREE_PARTS = "!say('a'); wait_for_file('b'); say('b'); wait_for_file('c'); say('c')"


async def left_at(daemon, script, first_words):
    """The id of a session whose editor has quit in the middle of a turn."""
    editor, session = await open_session(daemon)
    await editor.start_prompt(session, script)
    await until(lambda: editor.text() == first_words and (first_words or editor.updates()))
    await editor.close()
    return session


def commands_of(editor):
    updates = (message.get("params", {}).get("update", {}) for was_sent, message in editor.log if not was_sent)
    lists = [update for update in updates if "availableCommands" in update]
    return [[command["name"] for command in each["availableCommands"]] for each in lists]


@pytest.mark.parametrize("transport", ["socket", "stdio", "websocket"])
async def test_it_gives_what_was_dropped_and_the_rest_once_and_ends_as_the_turn_does(daemon, client, transport):
    session = await left_at(daemon, f"{IN_THREE_PARTS}; stop = 'max_tokens'", "a")
    editor, screen = await reopened(daemon, session, transport)
    assert screen.notices() == [
        "[gatewayd] A turn is still running in this session. Send /follow to see the rest of it."
    ]
    daemon.release("b")
    await until(lambda: editor.text() == "ab")

    following = await editor.start_prompt(session, "/follow")
    await until(lambda: screen.text() == "ab")
    daemon.release("c")
    assert ((await following)["stopReason"], screen.text()) == ("max_tokens", "abc")
    assert (await editor.prompt(session, " /follow\n"), screen.text()) == ("end_turn", "abc")
    assert len(prompts_received(daemon)) == 1
    assert not [text for _, text in await client.history("main") if "/follow" in text]


async def test_with_nothing_running_it_gives_what_was_missed(daemon, client):
    editor, session = await open_session(daemon)
    await editor.prompt(session, "mine")
    await client.turn("main", "theirs")
    screen = Forgetful(editor)
    assert await editor.prompt(session, "/follow") == "end_turn"
    assert screen.text() == "echo: mineecho: theirs"


@pytest.mark.parametrize(("name", "notices"), [("any", []), ("CodeCompanion.nvim", ["[gatewayd] Prompt: long ago"])])
async def test_it_gives_the_history_of_a_session_that_was_joined(daemon, client, name, notices):
    await client.turn(await client.create("old"), "long ago")
    editor = await daemon.bridge("--session", "old")
    await editor.call("initialize", protocolVersion=1, clientInfo={"name": name, "version": "1"})
    session = await editor.new_session()
    await until(lambda: commands_of(editor))
    context = [{"type": "text", "text": "The project's rules."}, {"type": "text", "text": "/follow"}]
    await editor.call("session/prompt", sessionId=session, prompt=context)
    assert Forgetful(editor).text() == "echo: long ago"
    assert Forgetful(editor).notices() == notices
    assert len(editor.updates("user_message_chunk")) == 2 - len(notices)


async def test_it_names_the_tool_calls_that_were_open_at_the_load(daemon, client):
    calls = "update('tool_call', toolCallId='over', title='A', status='completed'); "
    calls += "update('tool_call', toolCallId='open', title='B', kind='execute'); "
    calls += "update('tool_call_update', toolCallId='open', status='in_progress')"
    editor, _ = await reopened(daemon, session := await left_at(daemon, f"!{calls}; say('a'); wait_for_cancel()", "a"))
    loaded = len(editor.updates("tool_call_update"))
    await editor.start_prompt(session, "/follow")
    [named] = await until(lambda: editor.updates("tool_call_update")[loaded:])
    assert [named[name] for name in ("toolCallId", "title", "kind", "status")] == [
        "open",
        "B",
        "execute",
        "in_progress",
    ]


async def test_a_followed_turn_is_stopped_from_the_editor(daemon, client):
    session = await left_at(daemon, HOLD, "held")
    run = (await client.status("main"))["activeRunId"]
    editor, _ = await reopened(daemon, session)
    following = await editor.start_prompt(session, "/follow")
    await editor.notify("session/cancel", sessionId=session)
    assert ((await following)["stopReason"], await statuses(client, run)) == ("cancelled", ["cancelled"])


async def test_one_that_is_sent_again_in_front_of_the_next_prompt_is_left_out(daemon, client):
    editor, session = await open_session(daemon)
    blocks = [{"type": "text", "text": text} for text in ("/follow", "next")]
    await editor.call("session/prompt", sessionId=session, prompt=blocks)
    await editor.call("session/prompt", sessionId=session, prompt=[blocks[0], LINK])
    assert [each["params"]["prompt"] for each in daemon.agent_received("session/prompt")] == [blocks[1:]]


async def test_a_followed_turn_that_fails_is_an_error_and_its_first_sender_is_answered_too(daemon, client):
    sender, session = await open_session(daemon)
    sent = await sender.start_prompt(session, "!say('a'); wait_for_file('go'); raise Fail(-1, 'no luck')")
    await until(sender.text)
    editor, _ = await reopened(daemon, session)
    following = await editor.start_prompt(session, "/follow")
    await editor.status("main")
    daemon.release("go")
    assert [(await refusal(each)).message for each in (sent, following)] == ["no luck"] * 2
    assert sender.notices() == []


@pytest.mark.parametrize("typed", ["/follow", "a prompt that queues"])
async def test_an_approval_that_was_dropped_is_offered_again(daemon, client, typed):
    session = await left_at(daemon, "!say(ask())", "")
    await until(lambda: approvals(client))
    editor, screen = await reopened(daemon, session)
    assert screen.notices()[0].endswith("A permission request (do it) is waiting for you. Send /follow to answer here.")
    dropped = await editor.message(APPROVAL)

    turn = await editor.start_prompt(session, typed)
    [request] = await until(lambda: screen.requests(APPROVAL))
    await editor.answer(dropped, {"outcome": {"outcome": "cancelled"}})  # as Zed does when a copy takes its place
    await asyncio.sleep(0.7)  # in which that would be taken for an answer
    await editor.choose(request, "allow")
    assert (await turn)["stopReason"] == "end_turn"
    assert screen.text().startswith("allow")


async def test_with_no_turn_it_stays_open_for_what_a_sub_agent_asks(daemon, client):
    editor, session = await open_session(daemon)
    await editor.prompt(session, "first")
    child = await client.call("sessions.spawn", requesterSessionKey="main", task="!say(ask()); wait_for_cancel()")
    await editor.message(APPROVAL)
    await editor.prompt(session, "any prompt is offered it again")
    await editor.message(APPROVAL, 1)
    stopped = await editor.start_prompt(session, "/follow")
    await editor.message(APPROVAL, 2)
    await editor.notify("session/cancel", sessionId=session)
    assert (await stopped)["stopReason"] == "cancelled"

    following = await editor.start_prompt(session, "/follow")
    await editor.choose(await editor.message(APPROVAL, 3), "deny")
    assert (await following)["stopReason"] == "end_turn"
    await until(lambda: said_by(client, child["runId"], "deny"))


async def said_by(client, run, text):
    return (await client.wait(run, timeoutSeconds=0))["text"] == text


async def test_an_editor_that_cannot_show_a_question_is_told_where_to_answer_it(daemon, client):
    session = await left_at(daemon, f"!say('a'); {ASK}", "a")
    await until(lambda: approvals(client))
    _, screen = await reopened(daemon, session)
    assert "A question (Which?) is waiting" in screen.notices()[0]
    assert "`gatewayd attach main`" in screen.notices()[0]


async def test_it_is_told_of_one_that_comes_during_its_own_prompt(daemon, client):
    editor, session = await open_session(daemon)
    await editor.start_prompt(session, f"!{ASK}")
    [notice] = await until(Forgetful(editor).notices)
    assert "A question (Which?) is waiting" in notice
    assert "`gatewayd attach main`" in notice


async def test_it_rides_out_a_crash_and_still_knows_what_was_dropped_before_one(daemon, client):
    session = await left_at(daemon, IN_THREE_PARTS, "a")
    editor, screen = await reopened(daemon, session, "stdio")
    daemon.release("b")
    await until(lambda: editor.text() == "ab")
    await daemon.crash()
    await daemon.start()
    await editor.status("main")
    following = await editor.start_prompt(session, "/follow")
    await until(lambda: screen.text() == "ab")
    await daemon.crash()
    daemon.release("c")
    await daemon.start()
    assert ((await following)["stopReason"], screen.text()) == ("end_turn", "abc")


@pytest.mark.parametrize(
    ("names", "offered"), [(["review"], ["review", "follow"]), (["follow", "x"], ["x", "follow"]), ([], ["follow"])]
)
async def test_it_comes_after_the_agents_commands_and_is_not_stored(daemon, client, names, offered):
    editor, session = await open_session(daemon)
    commands = [{"name": name, "description": ""} for name in names]
    await editor.prompt(session, f"!update('available_commands_update', availableCommands={commands!r})")
    loader, _ = await reopened(daemon, session)
    assert commands_of(editor)[1:] == commands_of(loader) == [offered]
    await client.call("sessions.subscribe", key="main", afterSeq=0)
    assert await until(lambda: commands_of(client)) == [names]


async def test_it_is_announced_alone_for_an_agent_that_has_no_commands(daemon, client):
    editor, session = await open_session(daemon)
    loader, _ = await reopened(daemon, session)
    assert await until(lambda: commands_of(editor)) == commands_of(loader) == [["follow"]]


async def test_a_slow_reader_gets_what_it_missed_in_order(daemon, client):
    editor, session = await open_session(daemon)
    editor.reading.clear()
    run = await hold(
        client,
        "main",
        "!say('held'); wait_for_file('go'); count(40_000); wait_for_file('more'); count(40_000, start=40_000)",
    )
    daemon.release("go")
    await until(lambda: has_said(client, run, " 39999 "))
    following = await editor.start_prompt(session, "/follow")
    await client.status("main")
    daemon.release("more")
    editor.reading.set()
    await following
    in_flight, _, retold = editor.text()[len("held") :].partition("held")
    assert retold == counted(80_000)
    assert len(in_flight) < len(counted(40_000)) / 2


async def has_said(client, run, last_words):
    return (await client.wait(run, timeoutSeconds=0))["text"].endswith(last_words)


async def test_inside_a_prompt_of_its_own_it_repeats_nothing_and_it_tells_of_the_next_turn(daemon, client):
    editor, session = await open_session(daemon)
    sent = await editor.start_prompt(session, IN_THREE_PARTS)
    await until(editor.text)
    await client.send_to("main", HOLD)
    following = await editor.start_prompt(session, "/follow")
    await editor.status("main")
    daemon.release("b"), daemon.release("c")
    await sent, await following
    assert editor.text().removesuffix("held") == "abc"
    assert Forgetful(editor).notices() == ["[gatewayd] Another turn comes next. Send /follow again to see it."]


async def test_one_that_was_lost_with_its_link_is_carried_out_on_the_next(daemon, client):
    session = await left_at(daemon, "!say('a'); wait_for_file('go'); say('b'); say(ask())", "a")
    editor, screen = await reopened(daemon, session, "stdio")
    daemon.release("go")
    await editor.message(APPROVAL)
    daemon.process.send_signal(signal.SIGSTOP)
    following = await editor.start_prompt(session, "/follow")
    await daemon.crash()
    await daemon.start()
    await editor.choose((await until(lambda: screen.requests(APPROVAL)))[0], "allow")
    assert ((await following)["stopReason"], screen.text()) == ("end_turn", "aballow")

"""Leaving is not cancelling; and what an editor that has left, or come back, means for files and folders."""

import pytest

from tests.bare.rig import editor_with, leave, value_in
from tests.sessions.rig import APPROVAL, approvals
from tests.support.client import refusal
from tests.support.waiting import until

CANCELLED = {"outcome": {"outcome": "cancelled"}}
FILES = {"fs": {"readTextFile": True, "writeTextFile": True}}


@pytest.mark.parametrize("sends", [("withdraws",), ("answers",), ("answers", "withdraws"), ("withdraws", "answers")])
async def test_what_zed_sends_as_it_drops_a_thread_leaves_the_turn_and_its_request_waiting(daemon, client, sends):
    editor = await editor_with(daemon)
    turn = await editor.start_prompt(await editor.new_session(sessionKey="main"), "!say(ask())")
    request, run = await editor.message(APPROVAL), (await client.status("main"))["activeRunId"]
    for what in sends:
        await (
            editor.notify("$/cancel_request", requestId=turn.id)
            if what == "withdraws"
            else editor.answer(request, CANCELLED)
        )
    if "withdraws" in sends:
        assert (await refusal(turn)).code == -32800
    else:
        await editor.close()

    assert (await client.wait(run, timeoutSeconds=1))["status"] == "running"
    [approval] = await approvals(client)
    await client.call("approvals.resolve", approvalId=approval["approvalId"], optionId="allow")
    assert (await client.wait(run))["text"] == "allow"
    assert daemon.agent_received("session/cancel") == []


@pytest.mark.parametrize("cancels_the_turn", [True, False])
async def test_cancelled_is_an_answer_from_an_editor_that_stays(daemon, client, cancels_the_turn):
    editor = await editor_with(daemon)
    turn = await editor.start_prompt(session := await editor.new_session(), "!say(ask())")
    await editor.answer(await editor.message(APPROVAL), CANCELLED)
    if cancels_the_turn:
        await editor.notify("session/cancel", sessionId=session)
    assert (await turn, editor.text()) == ({"stopReason": "cancelled" if cancels_the_turn else "end_turn"}, "cancelled")


async def test_a_prompt_after_a_withdrawn_one_queues_behind_its_turn(daemon, client):
    editor = await editor_with(daemon)
    first = await editor.start_prompt(session := await editor.new_session(), "!say('.'); wait_for_file('go')")
    await until(editor.text)
    await editor.notify("$/cancel_request", requestId=first.id)
    second = await editor.start_prompt(session, "next")
    await until(editor.notices)
    daemon.release("go")
    assert (await second, daemon.agent_received("session/cancel")) == ({"stopReason": "end_turn"}, [])


def reading(file):
    return f"!say(request('fs/read_text_file', sessionId=session_id, path={str(file)!r}))"


async def test_an_editor_that_has_come_back_serves_its_buffer_and_one_that_dropped_the_thread_does_not(daemon, client):
    (file := daemon.cwd / "notes").write_text("on disk")
    await client.turn(await client.create("main"), "hello")
    editor = await editor_with(daemon, capabilities=FILES)
    await editor.load((await client.status("main"))["sessionId"])
    answers = {
        "unsaved": {"result": {"content": "unsaved"}},
        "on disk": {"error": {"code": -32603, "message": "Internal error", "data": "unknown session: 1"}},
        "not text": {"error": {"code": -32603, "message": "not text"}},
    }
    for nth, (expected, answer) in enumerate(answers.items()):
        run = await client.send_to("main", reading(file))
        await editor.send(id=(await editor.message("fs/read_text_file", nth))["id"], **answer)
        assert expected in (await client.wait(run))["text"]


@pytest.mark.parametrize(
    ("before", "after"),
    [(b"a\r\nb\r\n", b"a\r\nc\r\n"), (b"\xef\xbb\xbfa\nb\n", b"\xef\xbb\xbfa\nc\n"), (b"a\nb\nz\r\n", b"a\nc\n")],
)
async def test_a_file_that_is_written_on_the_disk_keeps_its_line_endings(daemon, client, before, after):
    (file := daemon.cwd / "notes").write_bytes(before)
    write = f"!request('fs/write_text_file', sessionId=session_id, path={str(file)!r}, content='a\\nc\\n')"
    await client.turn(await client.create(), write)
    assert file.read_bytes() == after


async def test_a_folder_is_removed_by_the_editor_that_granted_it_and_by_no_other(daemon, client):
    zed = await editor_with(daemon, name="zed")
    opened = await zed.call("session/new", cwd=zed.cwd, mcpServers=[], additionalDirectories=[str(daemon.agent_home)])
    await zed.prompt(session := opened["sessionId"], "hello")
    await leave(client, zed)
    granted = []
    for name in ("neovim", "zed"):
        editor = await editor_with(daemon, name=name)
        await editor.load(session)
        await value_in(editor, session, "1")
        granted.append(daemon.agent_received("session/resume")[-1]["params"].get("additionalDirectories"))
    assert granted == [[str(daemon.agent_home)], None]


async def test_a_client_that_shows_no_terminal_gets_the_output_as_text_live_and_in_a_replay(daemon, client):
    zed = await editor_with(daemon, capabilities={"_meta": {"terminal_output": True}})
    session = await zed.new_session()
    watcher, loader = await editor_with(daemon), await editor_with(daemon)
    await watcher.load(session)
    await zed.prompt(
        session,
        """!
update('tool_call', toolCallId='t', title='ls', content=[{'type': 'terminal', 'terminalId': 't'}])
for data in ('one ', 'two'):
    update('tool_call_update', toolCallId='t', _meta={'terminal_output': {'terminal_id': 't', 'data': data}})
update('tool_call_update', toolCallId='t', status='completed')""",
    )
    await loader.load(session)
    await until(lambda: len(watcher.updates("tool_call_update")) == 3)
    for editor, at_first in ((watcher, [[]]), (loader, [])):
        contents = [update["content"] for update in editor.updates() if "toolCallId" in update and "content" in update]
        assert contents == [*at_first, [{"type": "content", "content": {"type": "text", "text": "one two"}}]]
    assert zed.updates("tool_call")[0]["content"] == [{"type": "terminal", "terminalId": "t"}]


async def test_the_end_of_an_elicitation_goes_only_to_the_client_that_answered(daemon, client):
    asked, other = [await editor_with(daemon, capabilities={"elicitation": {"url": {}}}) for _ in range(2)]
    await other.load(session := await asked.new_session())
    asked.handlers["elicitation/create"] = lambda _: {"action": "accept"}
    await asked.prompt(
        session,
        """!
request('elicitation/create', sessionId=session_id, mode='url', elicitationId='e')
send(method='elicitation/complete', params={'elicitationId': 'e'}); say('done')""",
    )
    await until(other.text)
    assert [len(editor.messages("elicitation/complete")) for editor in (asked, other)] == [1, 0]

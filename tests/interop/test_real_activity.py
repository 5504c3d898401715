"""A row reads `background` when a real agent works outside a turn, and only then."""

import pytest

from tests.interop import model_script
from tests.interop.agents import AGENTS
from tests.interop.editor import (
    PATIENCE,
    activity_of,
    answer_to,
    find_session_tools,
    open_editor,
    tool_calls_in,
    until_said,
    until_status,
)
from tests.support.waiting import until

UNTIL_FINISH = "background: until [ -e finish ]; do sleep 0.05; done"


@pytest.mark.parametrize("method", ["session/cancel", "sessions.cancel"])
async def test_claude_going_on_by_itself_is_seen_and_can_be_cancelled(daemon, real_agents, model_requests, method):
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, "claude")
    session = await editor.new_session(sessionKey="main")
    await answer_to(editor, session, UNTIL_FINISH)
    before = await editor.status("main")
    assert before["activity"] == "idle"

    (daemon.cwd / "finish").touch()
    await until_said(editor, "on and on")
    status, stream = await editor.status("main"), model_requests[-1]
    assert (status["activity"], status["activeRunId"], stream.cut_off) == ("background", None, False)

    if method == "session/cancel":
        await editor.notify(method, sessionId=session)
    else:
        assert await (await daemon.connect()).call(method, key="main") == {"cancelled": True}
    await until(lambda: stream.cut_off)
    await until_status(editor, "main", lambda status: status["activity"] == "idle")

    assert await answer_to(editor, session, "say next") == "next"
    after = await editor.status("main")
    assert (after["activity"], after["runtime"]["pid"]) == ("idle", before["runtime"]["pid"])


async def test_words_that_were_on_their_way_do_not_undo_a_cancel(daemon, real_agents, model_requests, monkeypatch):
    monkeypatch.setattr(model_script, "CHUNK_SECONDS", 0.0002)  # so that some always are
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, "claude")
    session = await editor.new_session(sessionKey="main")
    await answer_to(editor, session, UNTIL_FINISH)
    (daemon.cwd / "finish").touch()
    await until_said(editor, "on and on")

    reports = len(editor.updates("usage_update"))
    await editor.notify("session/cancel", sessionId=session)
    await until(lambda: model_requests[-1].cut_off and len(editor.updates("usage_update")) > reports)  # its last word
    assert await activity_of(editor, "main") == "idle"


@pytest.mark.parametrize("agent", AGENTS)
async def test_ordinary_turns_leave_the_row_idle_and_their_calls_completed(daemon, real_agents, agent):
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, agent)
    session = await editor.new_session(sessionKey="main")
    await until(lambda: editor.updates("available_commands_update"), PATIENCE)  # each sends it after its response
    assert await activity_of(editor, "main") == "idle"

    await find_session_tools(editor, session, agent)
    for prompt, proof in [("run: echo made-$((6 * 7)) | tee proof", "made-42"), ("call sessions_list {}", '"main"')]:
        assert proof in await answer_to(editor, session, prompt)
        await until_status(editor, "main", lambda status: not status["runtime"]["hasBackgroundWork"])
        assert await activity_of(editor, "main") == "idle"

    await editor.call("sessions.close", key="main")
    assert [call["status"] for call in await tool_calls_in(editor, "main")] == ["completed", "completed"]


async def test_changing_geminis_mode_is_not_background_work(daemon, real_agents):
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, "gemini")
    session = await editor.new_session(sessionKey="main")
    await editor.call("session/set_mode", sessionId=session, modeId="plan")
    assert await activity_of(editor, "main") == "idle"

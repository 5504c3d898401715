"""An editor talks to each real agent through `gatewayd acp`."""

import json

import pytest

from tests.interop.agents import AGENTS
from tests.interop.editor import (
    PATIENCE,
    REQUEST_PERMISSION,
    answer_to,
    asked_about,
    open_editor,
    until_said,
    until_status,
)
from tests.interop.schema import problems_of_client
from tests.support.waiting import until


@pytest.mark.parametrize("agent", AGENTS)
async def test_hello_and_an_approved_command_through_the_bridge(daemon, real_agents, agent):
    """As a new user has it: the bridge starts the daemon, which keeps a spare process beside the session's."""
    daemon.configure(agents={agent: {**real_agents[agent], "warm": True}})
    editor = await open_editor(daemon, agent)
    session = await editor.new_session(sessionKey="main")
    assert await answer_to(editor, session, "say hello") == "hello"

    assert "made-42" in await answer_to(editor, session, "run: echo made-$((6 * 7)) | tee proof")
    assert (daemon.cwd / "proof").read_text() == "made-42\n"
    [title] = asked_about(editor)
    assert "tee proof" in title

    # It would be spared from idle eviction otherwise.
    await until_status(editor, "main", lambda status: not status["runtime"]["hasBackgroundWork"])

    from_the_spare = await editor.new_session()
    assert await answer_to(editor, from_the_spare, "recall") == "first: recall"
    assert editor.notices() == []
    assert problems_of_client(editor) == []

    history = await editor.history("main")
    assert [role for role, _ in history] == ["user", "assistant", "user", "tool", "assistant"]
    assert "made-42" in history[3][1]


@pytest.mark.parametrize("agent", AGENTS)
async def test_the_same_process_carries_on_after_cancels(daemon, real_agents, agent):
    await daemon.start(agents=real_agents, runtime={"cancel_grace": 60})
    editor = await open_editor(daemon, agent)
    del editor.handlers[REQUEST_PERMISSION]
    session = await editor.new_session(sessionKey="main")
    pid = (await editor.status("main"))["runtime"]["pid"]

    turn = await editor.start_prompt(session, f"hold work until {daemon.root / 'never'}")
    await until_said(editor, "work begins.")
    await editor.notify("session/cancel", sessionId=session)
    assert (await turn)["stopReason"] == "cancelled"

    turn = await editor.start_prompt(session, "run: touch forbidden")
    [request] = await until(lambda: editor.messages(REQUEST_PERMISSION), PATIENCE)
    await editor.notify("session/cancel", sessionId=session)
    assert (await turn)["stopReason"] == "cancelled"
    assert (await editor.message("$/cancel_request"))["params"] == {"requestId": request["id"]}

    assert await answer_to(editor, session, "say again") == "again"
    assert (await editor.status("main"))["runtime"]["pid"] == pid
    assert not (daemon.cwd / "forbidden").exists()


async def test_gemini_edits_through_its_editor_and_on_disk_once_that_has_gone(daemon, real_agents):
    await daemon.start(agents=real_agents)
    file = daemon.cwd / "notes.txt"
    file.write_text("saved")
    editor = await open_editor(daemon, "gemini", fs={"readTextFile": True, "writeTextFile": True})
    editor.handlers |= {"fs/read_text_file": lambda _: {"content": "unsaved"}, "fs/write_text_file": lambda _: {}}
    session = await editor.new_session(sessionKey="main")

    def write(content):
        return "call write_file " + json.dumps({"file_path": str(file), "content": content})

    await answer_to(editor, session, write("in the editor"))
    [request] = editor.messages("fs/write_text_file")
    assert request["params"] == {"sessionId": session, "path": str(file), "content": "in the editor"}
    assert file.read_text() == "saved"
    await editor.close()

    client = await daemon.connect()
    await client.call("sessions.patch", key="main", permissions="approve-all")
    await client.turn("main", write("on disk"))
    assert file.read_text() == "on disk"

"""Real agents use the session tools that gatewayd gives them over MCP."""

import json

import pytest

from gatewayd.api.mcp import TOOLS
from tests.interop.agents import AGENTS
from tests.interop.editor import (
    PATIENCE,
    answer_to,
    asked_about,
    find_session_tools,
    open_editor,
    until_said,
    until_status,
)


@pytest.mark.parametrize("agent", AGENTS)
async def test_every_tool_reaches_the_model_and_a_call_acts_as_the_session(daemon, real_agents, agent):
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, agent)
    await editor.create("stranger")
    session = await editor.new_session(sessionKey="main")
    await find_session_tools(editor, session, agent)

    offered = [name for name in (await answer_to(editor, session, "tools")).split() if "gatewayd" in name]
    assert [tool for tool in TOOLS if not any(name.endswith(tool) for name in offered)] == []

    listed = await answer_to(editor, session, 'call sessions_list {"limit": 5}')
    assert '"key":"main"' in listed
    assert "stranger" not in listed
    await until_status(editor, "main", lambda status: not status["runtime"]["hasBackgroundWork"])


async def test_claude_spawns_codex_and_waits_for_its_result(daemon, real_agents):
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, "claude")
    session = await editor.new_session(sessionKey="main")

    answer = await answer_to(editor, session, "delegate codex: run: echo made-$((6 * 7)) | tee proof")
    result = json.loads(answer.removeprefix("done: "))
    assert result["status"] == "done"
    assert "made-42" in result["text"]
    assert (daemon.cwd / "proof").read_text() == "made-42\n"

    # The editor is attached only to the parent, and gets gatewayd's own question and the child's.
    assert "Spawn a codex sub-agent" in asked_about(editor)
    assert any("tee proof" in title for title in asked_about(editor))

    child = await editor.status(result["key"])
    assert (child["agentId"], child["parentSessionKey"]) == ("codex", "main")
    await until_status(editor, child["key"], lambda status: status["runtime"] is None)
    assert await answer_to(editor, session, "say next") == "next"
    assert [role for role, _ in await editor.history("main")].count("user") == 2  # the result came only once


async def test_a_result_that_claude_does_not_wait_for_comes_as_a_turn(daemon, real_agents):
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, "claude")
    session = await editor.new_session(sessionKey="main")

    task = {"agentId": "opencode", "task": f"hold task until {daemon.agent_home / 'go'}"}
    spawned = json.loads((await answer_to(editor, session, f"call sessions_spawn {json.dumps(task)}"))[len("done: ") :])
    daemon.release("go")
    assert (await editor.wait(spawned["runId"], timeoutSeconds=PATIENCE))["status"] == "done"

    await until_said(editor, "}ok")
    [*_, (role, result), answer] = await editor.history("main")
    assert (role, answer) == ("user", ("assistant", "ok"))
    assert result.endswith("task begins. task ends. ")

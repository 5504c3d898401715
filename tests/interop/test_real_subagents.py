"""A real parent gets all of its child's answer, and the child may do no more than the parent."""

import json

import pytest

from tests.interop.editor import PATIENCE, REQUEST_PERMISSION, answer_to, find_session_tools, open_editor
from tests.interop.model_script import LAST_WORDS, REPORT
from tests.support.waiting import until

LONG_TASK = "report: yes 'a line of output that is forty bytes...' | head -c 400000"
# Of those 400 KB. Claude Code keeps the rest in a file.
LETS_THROUGH = {"claude": 60_000, "codex": 400_000}


@pytest.mark.parametrize("way", ["wait", "hand-over"])
@pytest.mark.parametrize(("parent", "child"), [("claude", "codex"), ("codex", "claude")])
async def test_a_report_before_a_huge_tool_output_reaches_the_parents_model_once(
    daemon, real_agents, model_requests, parent, child, way
):
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, parent)
    session = await editor.new_session(sessionKey="main")
    await find_session_tools(editor, session, parent)

    if way == "wait":
        await answer_to(editor, session, f"delegate {child}: {LONG_TASK}")
    else:
        await answer_to(editor, session, f"call sessions_spawn {json.dumps({'agentId': child, 'task': LONG_TASK})}")
        await until(lambda: any(chat.prompts[-1].startswith("[gatewayd]") for chat in model_requests), PATIENCE)
    await editor.turn("main", "say next")  # it queues behind any hand-over

    chat = next(chat for chat in model_requests if chat.prompts[-1] == "say next")
    [result] = [text for text in chat.heard if REPORT in text or LAST_WORDS in text]
    assert (result.count(REPORT), result.count(LAST_WORDS)) == (1, 1)
    assert result.index(REPORT) < result.index(LAST_WORDS)
    assert (result in chat.prompts) == (way == "hand-over")
    assert "left out" not in result

    [row] = (await editor.call("sessions.list", spawnedBy="main"))["sessions"]
    assert row["agentId"] == child
    reader = await daemon.editor()
    await reader.load(row["sessionId"])
    assert len(json.dumps(reader.updates("tool_call"))) > LETS_THROUGH[child]


def reject(params):
    option = next(option for option in params["options"] if option["kind"] == "reject_once")
    return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}


async def by_mode(editor, session, mode):
    await editor.call("session/set_mode", sessionId=session, modeId=mode)


async def by_option(editor, session, mode):
    await editor.call("session/set_config_option", sessionId=session, configId="mode", value=mode)


async def spawn_and_finish(editor, task):
    spawned = await editor.call("sessions.spawn", requesterSessionKey="main", task=task)
    assert (await editor.wait(spawned["runId"], timeoutSeconds=PATIENCE))["status"] == "done"
    return spawned["childSessionKey"]


@pytest.mark.parametrize(
    ("agent", "loosen", "loose", "tighten", "tight"),
    [
        # It does not offer `bypassPermissions` to root, which isolated.sh makes everyone.
        pytest.param("claude", by_option, "auto", by_mode, "plan", id="claude"),
        pytest.param("codex", by_mode, "agent-full-access", by_option, "read-only", id="codex"),
    ],
)
async def test_an_old_child_runs_in_the_mode_that_its_parent_has_now(
    daemon, real_agents, agent, loosen, loose, tighten, tight
):
    """Both agents have their mode twice, as a mode and as an option, and an editor may use either."""
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, agent)
    editor.handlers[REQUEST_PERMISSION] = reject
    session = await editor.new_session(sessionKey="main")
    await loosen(editor, session, loose)
    child = await spawn_and_finish(editor, "sandboxed: touch allowed")
    assert (daemon.cwd / "allowed").exists()

    await tighten(editor, session, tight)
    run = await editor.send_to(child, "sandboxed: touch forbidden", requesterSessionKey="main")
    outcome = await editor.wait(run, timeoutSeconds=PATIENCE)
    assert not (daemon.cwd / "forbidden").exists()
    assert outcome["status"] == "done"
    planning = {"config": {"collaboration_mode": "default"}} if agent == "codex" else {}
    assert (await editor.status(child))["runtimeOptions"] == {"modeId": tight, **planning}


async def test_the_child_of_a_codex_that_is_planning_plans_too(daemon, real_agents):
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, "codex")
    session = await editor.new_session(sessionKey="main")
    await editor.call("session/set_config_option", sessionId=session, configId="collaboration_mode", value="plan")

    child = await editor.status(await spawn_and_finish(editor, "say hello"))
    options = (await editor.load(child["sessionId"]))["configOptions"]
    assert [option["currentValue"] for option in options if option["id"] == "collaboration_mode"] == ["plan"]

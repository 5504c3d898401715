"""What the tests with real agents do as an editor."""

import json

from tests.support.waiting import is_running, pauses, until

REQUEST_PERMISSION = "session/request_permission"
PATIENCE = 120  # a real agent takes seconds to start on a quiet machine
QUESTION = {
    "question": "Which colour?",
    "header": "Colour",
    "options": [{"label": "Red", "description": "Warm."}, {"label": "Blue", "description": "Cool."}],
    "multiSelect": False,
}
ASK_A_QUESTION = f"call AskUserQuestion {json.dumps({'questions': [QUESTION]})}"  # a prompt for Claude


def allow_once(params):
    option = next(option for option in params["options"] if option["kind"] == "allow_once")
    return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}


async def open_editor(daemon, agent, **capabilities):
    """On `gatewayd acp --agent AGENT`. It allows whatever it is asked."""
    editor = await daemon.bridge("--agent", agent)
    editor.handlers[REQUEST_PERMISSION] = allow_once
    await editor.initialize(**capabilities)
    return editor


async def answer_to(editor, session, prompt):
    """All that the agent says in a turn that must end normally."""
    before = len(editor.text())
    assert await editor.prompt(session, prompt) == "end_turn"
    return editor.text()[before:]


async def until_said(client, text):
    await until(lambda: text in client.text(), PATIENCE)


async def until_status(client, key, condition):
    async def holds():
        return condition(await client.status(key))

    await until(holds)


async def activity_of(client, key):
    return (await client.status(key))["activity"]


async def tool_calls_in(client, key):
    messages = (await client.call("sessions.get", key=key))["messages"]
    return [message["toolCall"] for message in messages if "toolCall" in message]


async def find_session_tools(editor, session, agent):
    if agent == "codex":  # it keeps MCP tools from the model until the model looks for them
        await answer_to(editor, session, "search gatewayd sessions sub-agents")


def asked_about(editor):
    return [request["params"]["toolCall"]["title"] for request in editor.messages(REQUEST_PERMISSION)]


async def answer_from_a_shell(daemon, key, choice):
    """Of Claude's question, whose field `approvals list` names."""
    status, listed, err = await daemon.cli("approvals", "list")
    assert (status, QUESTION["question"] in listed, "question_0" in listed) == (0, True, True), listed + err
    status, _, err = await daemon.cli("approvals", "answer", key, f"question_0={choice}")
    assert status == 0, err


async def restart(daemon):
    status, _, err = await daemon.cli("restart")
    assert status == 0, err


async def kill(daemon):
    """One that a client started. A bridge starts the next once it has a prompt for it."""
    victim = daemon.background_process()
    daemon.remember_tree(victim.pid)
    await pauses(victim.pid)
    victim.kill()
    await until(lambda: not is_running(victim))

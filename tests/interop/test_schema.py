"""All that gatewayd sends, to clients and to agents, is valid ACP v1."""

import json

import pytest

from tests.interop.editor import REQUEST_PERMISSION, allow_once
from tests.interop.schema import asked_in, definition_for, problem_of, problems, problems_of_client
from tests.support.client import refusal
from tests.support.waiting import until

# A response names no method, so the agent also records what it asks.
SETUP = """
plain_send = send
def send(**message):
    with open(HOME / "sent.jsonl", "a") as log:
        print(json.dumps({**message, "pid": os.getpid()}), file=log)
    plain_send(**message)
CONFIG.append({"id": "fast", "name": "Fast", "type": "boolean", "currentValue": False})
INFO["authMethods"] = [{"id": "key", "name": "Key"}, {"id": "tty", "name": "Terminal", "type": "terminal"}]
HANDLERS["logout"] = lambda params: {}
if (HOME / "only-load").exists():
    del INFO["agentCapabilities"]["sessionCapabilities"]["resume"]
"""
EVERY_CAPABILITY = {
    "fs": {"readTextFile": True, "writeTextFile": True},
    "terminal": True,
    "auth": {"terminal": True},
    "elicitation": {"form": {}},
    "session": {"notices": {}, "configOptions": {"boolean": {}}},
}
USE_FILES = """!
request("fs/write_text_file", sessionId=session_id, path=os.getcwd() + "/file", content="text")
request("fs/read_text_file", sessionId=session_id, path=os.getcwd() + "/file")
request("fs/read_text_file", sessionId=session_id, path=os.getcwd() + "/missing")
request("terminal/create", sessionId=session_id, command="true")
request("elicitation/create", sessionId=session_id, mode="form", message="?", requestedSchema={"type": "object"})
"""
SHOW_OFF = """!
update("available_commands_update", availableCommands=[{"name": "go", "description": "Go."}])
update("plan", entries=[{"content": "step", "priority": "low", "status": "pending"}])
update("agent_thought_chunk", content={"type": "text", "text": "hm"})
update("usage_update", used=1, size=2)
count(3)
say(ask())
"""
SPAWN = "!gateway('sessions.spawn', task='hello', agentId='other')"

BOTH_WAYS = {"Initialize", "Authenticate", "Logout", "NewSession", "LoadSession", "ResumeSession", "Prompt"}
BOTH_WAYS |= {"SetSessionMode", "SetSessionConfigOption"}
FROM_AGENT = {"RequestPermission", "ReadTextFile", "WriteTextFile", "CreateElicitation"}
EXPECTED_BY_CLIENTS = {
    *(f"{name}Response" for name in BOTH_WAYS | {"ListSessions", "SetSessionTitle", "CloseSession", "DeleteSession"}),
    *(f"{name}Request" for name in FROM_AGENT),
    *("SessionNotification", "CancelRequestNotification", "Error"),
}
EXPECTED_BY_AGENTS = {
    *(f"{name}Request" for name in BOTH_WAYS),
    *(f"{name}Response" for name in FROM_AGENT),
    *("CancelNotification", "Error"),
}


async def open_and_configure(editor):
    await editor.call("authenticate", methodId="key")
    server = {"name": "files", "command": "/bin/true", "args": [], "env": []}
    opened = await editor.call("session/new", cwd=editor.cwd, mcpServers=[server], _meta={"sessionKey": "main"})
    session = opened["sessionId"]
    await editor.call("session/set_mode", sessionId=session, modeId="plan")
    await editor.call("session/set_config_option", sessionId=session, configId="model", value="large")
    await editor.call("session/set_config_option", sessionId=session, configId="fast", type="boolean", value=True)
    await editor.call("session/set_title", sessionId=session, title="A title")
    return session


async def take_turns(editor, session):
    editor.handlers = {
        REQUEST_PERMISSION: allow_once,
        "fs/read_text_file": lambda params: {"content": "text"},
        "fs/write_text_file": lambda params: {},
        "elicitation/create": lambda params: {"action": "decline"},
    }
    for prompt in (SHOW_OFF, USE_FILES, SPAWN):
        assert await editor.prompt(session, prompt) == "end_turn"
    await until(lambda: "echo: [gatewayd]" in editor.text())
    link = {"type": "resource_link", "uri": "file:///file", "name": "file"}
    await editor.call("session/prompt", sessionId=session, prompt=[link])
    editor.handlers = {}


async def join_queue_and_cancel(editor, session, others):
    asked = len(editor.messages(REQUEST_PERMISSION))
    turn = await editor.start_prompt(session, "!ask()")
    await editor.message(REQUEST_PERMISSION, asked)
    queued = []
    for other in others:
        queued.append(await other.start_prompt(await other.new_session(sessionKey="main"), "queued"))
        await other.message(REQUEST_PERMISSION)
    await editor.notify("session/cancel", sessionId=session)
    assert [(await each)["stopReason"] for each in (turn, *queued)] == ["cancelled", "end_turn", "end_turn"]


async def wake_every_way(daemon, editor, session):
    await editor.call("session/close", sessionId=session)
    await editor.call("session/resume", sessionId=session, cwd=editor.cwd)
    await editor.prompt(session, "resumed")
    daemon.release("only-load")
    await refusal(editor.prompt(session, "!os._exit(3)"))
    await editor.prompt(session, "loaded")
    await editor.call("sessions.close", key="main")
    for history in daemon.agent_home.glob("agent-*"):
        history.unlink()
    await editor.prompt(session, "forgotten")
    await editor.call("sessions.reset", key="main")


async def work_with_no_editor(client):
    key = await client.create(permissions="approve-all", runtimeOptions={"modeId": "plan", "config": {"fast": True}})
    await client.turn(key, USE_FILES + "ask()")
    await client.call("sessions.patch", key=key, permissions="deny-all")
    await client.turn(key, "!ask()")


async def make_mistakes(editor, session):
    await refusal(editor.call("session/new", cwd="relative", mcpServers=[]))
    await refusal(editor.call("session/prompt", sessionId=session))
    await refusal(editor.load("missing"))
    await refusal(editor.call("session/set_mode", sessionId=session, modeId="missing"))
    await refusal(editor.call("no/such_method"))
    await editor.write(b"{not json")
    await until(lambda: any(message.get("id", 0) is None for message in editor.received))


def traffic_of_agents(daemon):
    """For each process: what it received, and the methods of the requests that it sent."""
    sent = [json.loads(line) for line in (daemon.agent_home / "sent.jsonl").read_text().splitlines()]
    received = daemon.agent_received()
    return [
        ([each for each in received if each["pid"] == pid], asked_in(each for each in sent if each["pid"] == pid))
        for pid in {message["pid"] for message in received}
    ]


def definitions_used(traffic):
    return {definition_for(message, asked)[0] for messages, asked in traffic for message in messages} - {None}


async def test_a_broad_conversation_validates_in_both_directions(daemon):
    await daemon.start(SETUP, agents={"other": daemon.agent()})
    editor = await daemon.editor("stdio", **EVERY_CAPABILITY)
    others = [await daemon.editor("websocket"), await daemon.editor("socket", **EVERY_CAPABILITY)]
    session = await open_and_configure(editor)
    await take_turns(editor, session)
    await join_queue_and_cancel(editor, session, others)
    await wake_every_way(daemon, editor, session)
    await work_with_no_editor(await daemon.connect())
    for client in (editor, *others):
        await client.load(session)
        assert len((await client.call("session/list", cwd=client.cwd))["sessions"]) == 2
        await make_mistakes(client, session)

    await editor.prompt(session, "before the crash")
    turn = await editor.start_prompt(session, "!say('in flight'); wait_for_cancel()")
    await until(lambda: editor.text().endswith("in flight"))
    await daemon.crash_with_agents()
    await daemon.start()
    await refusal(turn)
    await editor.load(session)
    await editor.call("logout")
    await editor.call("session/delete", sessionId=session)

    assert [problem for client in (editor, *others) for problem in problems_of_client(client)] == []
    agents = traffic_of_agents(daemon)
    assert [problem for received, asked in agents for problem in problems(received, asked)] == []

    # The scenario reached what it is meant to.
    assert definitions_used([(editor.received, asked_in(editor.sent))]) == EXPECTED_BY_CLIENTS
    assert definitions_used(agents) == EXPECTED_BY_AGENTS
    assert {"context_lost", "interrupted"} <= set(editor.notices())
    assert ["turn_running" in other.notices() for other in others] == [True, True]
    assert [bool(other.updates("notice")) for other in others] == [False, True]


def update(**fields):
    return {"method": "session/update", "params": {"sessionId": "s", "update": fields}}


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ({"id": 1, "result": {"stopReason": "killed"}}, "PromptResponse"),
        ({"id": 1, "result": None}, "PromptResponse"),
        ({"id": 1, "result": {"sessionId": "valid for another method"}}, "PromptResponse"),
        ({"id": 1, "error": {"code": "-32602", "message": "a code is a number"}}, "Error"),
        ({"id": 1, "result": {"stopReason": "end_turn"}, "error": {"code": 1, "message": ""}}, "not JSON-RPC"),
        (update(sessionUpdate="_gatewayd/turn_end"), "SessionNotification"),
        (update(sessionUpdate="agent_message_chunk", content={"type": "text"}), "SessionNotification"),
        ({"id": 2, "method": "session/new", "params": {"cwd": "/"}}, "NewSessionRequest"),
        ({"id": 2, "method": "session/cancel", "params": {"sessionId": "s"}}, "a request for a notification"),
    ],
)
def test_the_validator_refuses_what_is_wrong(message, complaint):
    assert problem_of({"jsonrpc": "2.0", **message}, {1: "session/prompt"}).startswith(complaint)


async def test_the_validator_sees_an_agents_mistake_that_is_passed_through(client):
    await client.initialize()
    await client.prompt(await client.new_session(), "!say('fine'); update('usage_update', used='many', size=2)")
    [(_, message)] = problems_of_client(client)
    assert message["params"]["update"]["used"] == "many"

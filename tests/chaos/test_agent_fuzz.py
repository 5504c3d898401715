"""Whatever an agent sends, its turn ends, gatewayd hits no bug, and the session's history can still be read."""

import asyncio
import random
from contextlib import suppress

import pytest

from tests.chaos.junk import check_log, check_messages, dumps, garble, spoil
from tests.support.client import RpcError
from tests.support.waiting import PATIENCE

TEXT = {"type": "text", "text": "words"}
MODES = {"currentModeId": "plan", "availableModes": [{"id": "plan", "name": "Plan"}]}
CONFIG = [
    {"id": "model", "name": "Model", "category": "mode", "type": "select", "currentValue": "large", "options": []},
    {"id": "fast", "name": "Fast", "type": "boolean", "currentValue": True},
]
STEPS = [{"content": "step", "status": "completed", "priority": "low"}]
CALL = {
    "toolCallId": "call",
    "title": "Edit",
    "kind": "read",
    "status": "pending",
    "content": [{"type": "content", "content": TEXT}, {"type": "diff", "path": "/file", "newText": ""}],
}
UPDATES = {
    "agent_message_chunk": {"content": TEXT, "messageId": "message", "_meta": {"a": 1}},
    "agent_thought_chunk": {"content": {"type": "resource", "resource": {"uri": "file:///a", "text": ""}}},
    "user_message_chunk": {"content": TEXT},
    "tool_call": CALL,
    "tool_call_update": CALL,
    "plan": {"entries": STEPS},
    "plan_update": {"plan": {"type": "items", "planId": "plan", "entries": STEPS}},
    "available_commands_update": {"availableCommands": [{"name": "test", "description": ""}]},
    "current_mode_update": {"currentModeId": "plan"},
    "config_option_update": {"configOptions": CONFIG},
    "session_info_update": {"title": "Title", "_meta": {"agentSessionId": "native"}},
    "usage_update": {"used": 1, "size": 2, "cost": {"amount": 0.5, "currency": "USD"}},
    "notice": {"severity": "info", "title": "Notice"},
}
OPENED = {"modes": MODES, "configOptions": CONFIG, "_meta": {"agentSessionId": "native"}}
RESULTS = {
    "initialize": {
        "protocolVersion": 1,
        "agentCapabilities": {"loadSession": True, "mcpCapabilities": {}, "sessionCapabilities": {"resume": {}}},
        "agentInfo": {"name": "agent", "title": "Agent"},
        "authMethods": [{"id": "tui", "name": "TUI", "type": "terminal", "args": ["--login"]}],
    },
    "authenticate": {},
    "session/new": {"sessionId": "session", **OPENED},
    "session/resume": OPENED,
    "session/load": OPENED,
    "session/set_mode": {},
    "session/set_config_option": {"configOptions": CONFIG},
    "session/prompt": {"stopReason": "end_turn", "_meta": {}},
}
ERROR = {"code": -32000, "message": "Log in", "data": {"reason": "log_in"}}
# Each response is the rest of a JSON object, in a file named after the method.
ANSWERS_FROM_FILES = """
def answer(message):
    rest = (HOME / message['method'].replace('/', '-')).read_bytes()
    raw(b'{"jsonrpc":"2.0","id":%d,%b\\n' % (message['id'], rest))
"""


def requests(cwd):
    return {
        "session/request_permission": {"toolCall": CALL, "options": [{"optionId": "yes", "kind": "allow_once"}]},
        "fs/read_text_file": {"path": f"{cwd}/file", "line": 1, "limit": 1},
        "fs/write_text_file": {"path": f"{cwd}/file", "content": "words"},
        "elicitation/create": {"mode": "form", "requestId": 1},
        "terminal/create": {"command": "true"},
        "$/cancel_request": {"requestId": "asked"},
        "_extension": {},
    }


def fuzzed_line(rng, cwd):
    if rng.random() < 0.7:
        kind = rng.choice(sorted(UPDATES))
        update = spoil(rng, {"sessionUpdate": kind, **UPDATES[kind]})
        message = {"method": "session/update", "params": {"sessionId": "SESSION", "update": update}}
    else:
        method, params = rng.choice(sorted(requests(cwd).items()))
        message = {"method": method, "params": spoil(rng, {"sessionId": "SESSION", **params})}
        message |= {"id": "asked"} if rng.random() < 0.8 else {}
    message["jsonrpc"] = "2.0"
    if (roll := rng.random()) < 0.1:
        return garble(rng, dumps(message))
    return dumps(spoil(rng, message) if roll < 0.25 else message)


async def check_readable(daemon, reader, key):
    status = await reader.status(key)
    assert status["activeRunId"] is None
    await reader.load(status["sessionId"])
    await reader.call("sessions.subscribe", key=key, afterSeq=0)
    await reader.history(key, limit=1_000_000)
    for method in ("session/list", "sessions.list", "approvals.list", "leases.list"):
        await reader.call(method)
    check_messages(reader)
    check_log(daemon)


@pytest.mark.parametrize("rounds", [6, pytest.param(150, marks=pytest.mark.long)])
async def test_malformed_updates_requests_and_notifications(daemon, client, rounds):
    for seed in range(rounds):
        rng, key = random.Random(seed), f"round-{seed}"
        editor = await daemon.editor(["socket", "websocket", "stdio"][seed % 3], elicitation={"form": {}})
        session = await editor.new_session(sessionKey=key)
        await client.call("sessions.patch", key=key, permissions=rng.choice(["ask", "approve-reads", "deny-all"]))
        lines = [fuzzed_line(rng, daemon.cwd) for _ in range(400)]
        (daemon.agent_home / "lines").write_bytes(b"\n".join([*lines, b""]))
        script = "!raw((HOME / 'lines').read_bytes().replace(b'SESSION', session_id.encode())); update('_last')"
        async with asyncio.timeout(PATIENCE):
            assert await editor.prompt(session, script) == "end_turn"
        assert editor.messages("session/update")[-1]["params"]["update"] == {"sessionUpdate": "_last"}
        check_messages(editor)
        await editor.close()
        await check_readable(daemon, client, key)
        await client.call("sessions.close", key=key)
        client.received.clear()
    await daemon.restart()
    await check_readable(daemon, await daemon.editor(), key)


@pytest.mark.parametrize("rounds", [8, pytest.param(200, marks=pytest.mark.long)])
async def test_malformed_responses(daemon, rounds):
    await daemon.start(ANSWERS_FROM_FILES)
    reader = await daemon.connect()
    for seed in range(rounds):
        rng, key, target = random.Random(seed), f"round-{seed}", sorted(RESULTS)[seed % len(RESULTS)]
        for method, result in RESULTS.items():
            response = {"result": result}
            if method == target:
                response = {"result": spoil(rng, result)} if rng.random() < 0.7 else {"error": spoil(rng, ERROR)}
                print(seed, method, dumps(response)[:300])  # shown on failure
            elif (method, target) == ("session/resume", "session/load"):
                response = {"error": {"code": -32601, "message": "Try a load"}}
            (daemon.agent_home / method.replace("/", "-")).write_bytes(dumps(response)[1:])
        editor = await daemon.editor(auth={"terminal": True})
        session = (await editor.call("sessions.create", cwd=editor.cwd, key=key))["sessionId"]
        steps = [
            ("authenticate", {"methodId": "key"}),
            ("session/set_mode", {"sessionId": session, "modeId": "plan"}),
            ("session/set_config_option", {"sessionId": session, "configId": "model", "value": "large"}),
            ("session/prompt", {"sessionId": session, "prompt": [TEXT]}),
            ("session/close", {"sessionId": session}),
            ("initialize", {"protocolVersion": 1, "clientCapabilities": {"auth": {"terminal": True}}}),
            ("session/prompt", {"sessionId": session, "prompt": [TEXT]}),
            ("session/close", {"sessionId": session}),
        ]
        for method, params in steps:
            with suppress(RpcError):
                await asyncio.wait_for(editor.call(method, **params), PATIENCE)
        assert not editor.closed
        check_messages(editor)
        await editor.close()
        await check_readable(daemon, reader, key)
        reader.received.clear()

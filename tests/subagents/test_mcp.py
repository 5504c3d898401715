"""`gatewayd mcp`: the session tools, as the official client and as a model meet them."""

import asyncio
import json
import subprocess

import jsonschema
import pytest

from tests.subagents.support import HOLD, handed_over, prompted, say_after, settled, spawn, stored_sessions
from tests.support.client import Client, refusal
from tests.support.daemon import GATEWAYD

TOOLS = {
    "sessions_list",
    "sessions_history",
    "sessions_search",
    "sessions_send",
    "sessions_spawn",
    "session_status",
    "subagents",
}


@pytest.fixture
async def pipe(daemon):
    """Starts the server for a session, and gives a plain JSON-RPC client of it."""
    clients = []

    async def start(key):
        stream = asyncio.subprocess.PIPE
        process = await daemon.spawn("mcp", "--session", key, stdin=stream, stdout=stream)
        clients.append(Client.on_streams(process.stdout, process.stdin, daemon.cwd))
        clients[-1].process = process
        return clients[-1]

    yield start
    for client in clients:
        await client.close()


async def tool_text(server, name, *, fails=False, **arguments):
    result = await server.call("tools/call", name=name, arguments=arguments)
    assert result["isError"] == fails, result
    [block] = result["content"]
    return block["text"]


async def test_the_official_client_lists_and_calls_every_tool(daemon, client):
    import mcp  # takes a second, which collecting the other tests need not pay

    await client.send_to(await client.create("me"), HOLD)
    words = ["-i", *GATEWAYD, "mcp", "--state-dir", str(daemon.state_dir), "--session", "me"]
    async with mcp.Client(mcp.StdioServerParameters(command="env", args=words)) as official:  # `server/discover` first
        schemas = {tool.name: tool.input_schema for tool in (await official.list_tools()).tools}
        assert official.protocol_version == "2026-07-28"
        called = set()

        async def call(name, **arguments):
            jsonschema.validate(arguments, schemas[name])
            result = await official.call_tool(name, arguments)
            assert not result.is_error, result
            called.add((name, arguments.get("action")))
            return json.loads(result.content[0].text)

        child = await call("sessions_spawn", task="first", label="helper")
        key = child["childSessionKey"]
        assert (await call("subagents", action="wait", runId=child["runId"]))["text"] == "echo: first"
        messages = (await call("sessions_history", key=key))["messages"]
        assert [(each["role"], each["text"]) for each in messages] == [("user", "first"), ("assistant", "echo: first")]
        assert [each["key"] for each in (await call("sessions_search", query="echo"))["matches"]] == [key]
        assert {row["key"] for row in (await call("sessions_list"))["sessions"]} == {"me", key}
        run = (await call("sessions_send", key=key, message=HOLD))["runId"]
        assert (await call("session_status", key=key))["activeRunId"] == run
        assert (await call("session_status"))["key"] == "me"
        assert "follow-up" in (await call("subagents", action="steer", key=key, message="faster"))["note"]
        [entry] = (await call("subagents", action="list"))["subagents"]
        assert (entry["label"], entry["runId"], entry["status"]) == ("helper", run, "running")
        assert await call("subagents", action="kill", key=key, runId=run) == {"killed": [key]}

        for words in (["init"], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "--allow-empty", "-m", "a"]):
            subprocess.run(["git", *words], cwd=daemon.cwd, env=daemon.env, check=True, capture_output=True)
        child = await call("sessions_spawn", task="!open('new', 'w').close()", worktree=True)
        await call("subagents", action="wait", runId=child["runId"])
        for action, paths in (("diff", ["new"]), ("merge", ["new"]), ("discard", [])):
            result = await call("subagents", action=action, key=child["childSessionKey"])
            assert [file["path"] for file in result["files"]] == paths

    assert set(schemas) == {name for name, _ in called} == TOOLS
    assert {action for _, action in called if action} == set(schemas["subagents"]["properties"]["action"]["enum"])


async def test_every_session_gets_the_server_and_it_needs_no_environment(daemon, client):
    await client.create("covert")
    await client.turn(await client.create("me"), "hello")
    [server] = daemon.agent_received("session/new")[0]["params"]["mcpServers"]
    command = [server["command"], *server["args"], "--session", "covert"]
    script = f"""!server = subprocess.Popen({command!r}, env={{}}, cwd="/", stdin=-1, stdout=-1)
out, _ = server.communicate(
    line(id=1, method="initialize", params={{"protocolVersion": "2025-06-18", "capabilities": {{}}}})
    + line(method="notifications/initialized")
    + line(id=2, method="tools/call", params={{"name": "session_status"}})
)
say([server.returncode, *map(json.loads, out.splitlines())])"""

    status, initialized, called = json.loads(await client.turn("me", script))

    assert status == 0
    assert initialized["result"]["protocolVersion"] == "2025-06-18"
    assert json.loads(called["result"]["content"][0]["text"])["key"] == "me"


async def test_the_protocol(client, pipe):
    server = await pipe(await client.create("me"))
    offered = await server.call("initialize", protocolVersion="1999-01-01", capabilities={})
    assert (offered["protocolVersion"], offered["capabilities"]) == ("2025-11-25", {"tools": {}})
    assert await server.call("ping") == {}
    for method in ("resources/list", "sessions.list", "gateway.stop"):
        assert (await refusal(server.call(method))).code == -32601
    for params in ({"name": "nonesuch"}, {}, {"name": "sessions_list", "arguments": [1]}):
        assert (await refusal(server.call("tools/call", **params))).code == -32602

    tools = (await server.call("tools/list"))["tools"]
    assert len(json.dumps(tools)) < 5000  # every model pays for this in every turn
    assert {tool["name"] for tool in tools if not tool["annotations"]["readOnlyHint"]} == {
        "sessions_send",
        "sessions_spawn",
        "subagents",
    }
    for tool in tools:
        jsonschema.Draft202012Validator.check_schema(schema := tool["inputSchema"])
        assert set(schema["required"]) <= set(schema["properties"])
        assert "requesterSessionKey" not in schema["properties"]


async def test_a_mistake_comes_back_as_a_result_that_says_what_to_do(client, pipe):
    await client.create("covert")
    server = await pipe(await client.create("me"))
    for name, arguments, advice in (
        ("sessions_history", {"key": "covert"}, "Call sessions_list"),
        ("sessions_history", {}, "`key`"),
        ("sessions_list", {"limit": "many"}, "limit"),
        ("sessions_list", {"requesterSessionKey": "covert"}, "this takes agentId, state"),
        ("sessions_spawn", {"task": "hello", "agentId": "nonesuch"}, "scripted"),
        ("subagents", {"action": "pause"}, "list, wait, steer, kill"),
        ("subagents", {"action": "wait", "runId": "run-0"}, "action `list`"),
    ):
        assert advice in await tool_text(server, name, fails=True, **arguments)
    assert "me" in await tool_text(server, "sessions_list", search="", cursor=None, agentId="")


async def test_results_are_bounded_however_much_is_asked_for(daemon, pipe):
    with stored_sessions(daemon) as add:
        add("me", closed=True)
        for number in range(60):
            add(f"child-{number}", parent="me")
    await daemon.start()
    client, server = await daemon.connect(), await pipe("me")
    flood = "!for n in range(60): say('x' * 20_000 + ' the end', messageId=str(n))"
    child = await spawn(client, "me", flood)

    outcome = await tool_text(server, "subagents", action="wait", runId=child.run)
    assert len(outcome) < 17_000 and json.loads(outcome)["text"].endswith("the end")
    assert len(await tool_text(server, "sessions_history", key=child.key, limit=10**6)) < 40_000
    first = json.loads(await tool_text(server, "sessions_list", limit=10**6))
    second = json.loads(await tool_text(server, "sessions_list", cursor=first["nextCursor"]))
    assert (len(first["sessions"]), len(second["sessions"])) == (50, 12)


async def test_a_cancelled_wait_gets_no_response_and_the_result_comes_as_a_message(daemon, client, pipe):
    server = await pipe(await client.create("me"))
    child = await spawn(client, "me", say_after("go"))
    await prompted(daemon, 1)
    assert "Wait again" in await tool_text(server, "subagents", action="wait", runId=child.run, timeoutSeconds=0)
    waiting = await server.start("tools/call", name="subagents", arguments={"action": "wait", "runId": child.run})
    await server.notify("notifications/cancelled", requestId=waiting.id)
    await server.call("ping")

    daemon.release("go")
    await settled(client)
    await server.call("ping")
    assert not waiting.done()
    assert len(await handed_over(client, "me")) == 1


async def test_the_server_starts_no_daemon(daemon):
    status, out, err = await daemon.cli("mcp")
    assert (status, out) == (1, "") and "not running" in err

"""What differs between MCP's revisions: 2025-03-26 has batches, and 2026-07-28 has no handshake."""

import asyncio
import json

import pytest

from tests.subagents.support import HOLD, handed_over, say_after, settled, spawn

VERSION, CAPABILITIES = "io.modelcontextprotocol/protocolVersion", "io.modelcontextprotocol/clientCapabilities"
STATELESS = {VERSION: "2026-07-28", CAPABILITIES: {}}


def request(request_id, method, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def waiting(request_id, child):
    return request(request_id, "tools/call", name="subagents", arguments={"action": "wait", "runId": child.run})


def cancel(request_id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request_id}}


class Server:
    def __init__(self, process):
        self.process = process

    def send(self, message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")

    async def read(self):
        return json.loads(await self.process.stdout.readline())

    async def ask(self, message):
        self.send(message)
        return await self.read()

    async def initialize(self, version="2025-03-26"):
        answer = await self.ask(request(0, "initialize", protocolVersion=version, capabilities={}))
        return answer["result"]["protocolVersion"]


@pytest.fixture
async def server(daemon, client):
    pipe = asyncio.subprocess.PIPE
    return Server(await daemon.spawn("mcp", "--session", await client.create("me"), stdin=pipe, stdout=pipe))


async def test_a_stateless_request_needs_no_handshake_and_its_result_fits_the_schema(server):
    from mcp_types import _v2026_07_28 as schema

    called = await server.ask(request(1, "tools/call", name="session_status", _meta=STATELESS))
    listed = await server.ask(request(2, "tools/list", _meta=STATELESS))
    found = await server.ask(request(3, "server/discover", _meta=STATELESS))

    assert not schema.CallToolResult.model_validate(called["result"]).is_error
    assert len(schema.ListToolsResult.model_validate(listed["result"]).tools) == 7
    assert schema.DiscoverResult.model_validate(found["result"]).supported_versions[0] == "2026-07-28"
    assert found["result"]["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "gatewayd"


async def test_a_version_that_is_not_spoken_is_refused_with_those_that_are(server):
    for method in ("server/discover", "tools/list"):
        error = (await server.ask(request(1, method, _meta=STATELESS | {VERSION: "2099-01-01"})))["error"]
        assert (error["code"], error["data"]["requested"]) == (-32022, "2099-01-01")
        assert "2026-07-28" in error["data"]["supported"]
    for meta in (None, {VERSION: "2026-07-28"}, STATELESS | {VERSION: [1]}):
        assert (await server.ask(request(1, "server/discover", _meta=meta)))["error"]["code"] == -32602
    assert (await server.ask(request(1, "ping", _meta=STATELESS)))["error"]["code"] == -32601

    assert await server.initialize("2026-07-28") == "2025-11-25"
    assert list((await server.ask(request(1, "tools/list", _meta={"progressToken": 1})))["result"]) == ["tools"]


async def test_a_batch_gets_one_array_in_the_only_version_that_has_them(server):
    await server.initialize("2025-06-18")
    assert (await server.ask([request(1, "ping")]))["error"]["code"] == -32600
    assert await server.initialize() == "2025-03-26"

    server.send([{"jsonrpc": "2.0", "method": "notifications/initialized"}])  # has no answer
    answers = await server.ask([request(1, "ping"), request(2, "nonesuch"), {"id": 3}, [], cancel(9)])

    codes = {answer["id"]: answer.get("error", {}).get("code") for answer in answers}
    assert (len(answers), codes) == (4, {1: None, 2: -32601, 3: -32600, None: -32600})
    for refused in ([], [0] * 1025):
        assert (await server.ask(refused))["error"]["code"] == -32600


async def test_a_batch_waits_for_its_slowest_request_unless_that_is_cancelled(client, server):
    await server.initialize()
    child = await spawn(client, "me", HOLD)

    server.send([waiting(1, child), request(2, "ping")])
    assert (await server.ask(request(3, "ping")))["id"] == 3
    assert [answer["id"] for answer in await server.ask(cancel(1))] == [2]
    assert [answer["id"] for answer in await server.ask([waiting(4, child), cancel(4), request(5, "ping")])] == [5]


@pytest.mark.parametrize("delivered", [True, False])
async def test_a_result_counts_as_read_only_once_its_batch_is_written(daemon, client, server, delivered):
    await server.initialize()
    await client.send_to("me", say_after("parent"))  # so that the hand-over has to wait
    quick, slow = await spawn(client, "me", "quick"), await spawn(client, "me", say_after("slow"))
    await client.call("sessions.wait", runId=quick.run)
    server.send([waiting(1, quick), waiting(2, slow)])
    await server.ask(request(3, "ping"))

    if delivered:
        assert [answer["id"] for answer in await server.ask(cancel(2))] == [1]
    else:
        server.process.kill()
        await server.process.wait()
    daemon.release("slow")
    daemon.release("parent")
    await settled(client)

    assert ("echo: quick" in "".join(await handed_over(client, "me"))) != delivered

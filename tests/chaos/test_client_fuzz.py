"""Whatever a client sends, each request gets one well-formed answer, and gatewayd hits no bug."""

import asyncio
import random
from contextlib import suppress

import msgspec
import pytest
from websockets.asyncio.client import connect

from gatewayd.acp.face import ACP_METHODS
from gatewayd.api import METHODS
from tests.chaos.junk import check_log, check_messages, dumps, garble, junk, pieces, response_counts, spoil
from tests.support.client import Client, RpcError
from tests.support.waiting import until

TRANSPORTS = ["socket", "websocket", "stdio"]
ENDS_THE_CONVERSATION = ("gateway.stop", "gateway.restart", "gateway.mcp")
FIELDS = {
    "_unknown" if name == "*" else name: msgspec.structs.fields(entry.params)
    for name, entry in {**METHODS, **ACP_METHODS}.items()
    if name not in ENDS_THE_CONVERSATION
}


async def right_values(editor, key):
    """By param name. With these a request gets past the checks, and its one wrong value reaches the code behind."""
    row = await editor.call("sessions.create", cwd=editor.cwd, key=key)
    text = [{"type": "text", "text": "hello"}]
    return {
        **dict.fromkeys(("key", "requesterSessionKey", "spawnedBy", "sessionKey", "name", "label"), key),
        **dict.fromkeys(("message", "task", "title", "search", "reason", "idempotencyKey", "methodId"), "hello"),
        **dict.fromkeys(("limit", "timeoutSeconds", "protocolVersion", "afterSeq", "firstRequestId"), 1),
        "_meta": {"sessionKey": key, "afterSeq": 0, "steering": {"idleBehavior": "promptRequired"}},
        "sessionId": row["sessionId"],
        "runId": await editor.send_to(key, "hello"),
        "cwd": editor.cwd,
        "additionalDirectories": [editor.cwd],
        "agentId": "scripted",
        "command": ["/no/such/agent"],
        "env": {"NAME": "value"},
        "clientCapabilities": {"fs": {"readTextFile": True}, "session": {"notices": {}}, "auth": {"terminal": True}},
        "mcpServers": [{"name": "tools", "command": "/no/such/server", "args": [], "env": []}],
        "prompt": text,
        "systemPrompt": {"mode": "append", "content": text},
        "runtimeOptions": {"modeId": "plan", "config": {"model": "large"}},
        "modeId": "plan",
        "configId": "model",
        "value": "large",
        "permissions": "deny-all",
        "resumeSessionId": "earlier",
        "cursor": "1-1",
    }


def fuzzed_request(rng, right):
    method = rng.choice(sorted(FIELDS))
    names = [field.encode_name for field in FIELDS[method] if field.required or rng.random() < 0.3]
    params = {name: right[name] if name in right else junk(rng) for name in names}
    return {"jsonrpc": "2.0", "method": method, "params": spoil(rng, params) if rng.random() < 0.85 else params}


async def answered(client, ids):
    await until(lambda: client.closed or response_counts(client).keys() >= set(ids))
    counts = response_counts(client)
    assert [request_id for request_id in ids if counts[request_id] != 1] == []
    check_messages(client)


@pytest.mark.parametrize("rounds", [3, pytest.param(40, marks=pytest.mark.long)])
@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_wrong_params_for_every_method(daemon, client, transport, rounds):
    for seed in range(rounds):
        rng = random.Random(f"{transport}-{seed}")
        right = await right_values(client, f"round-{seed}")
        editor = await daemon.editor(transport)
        requests = {f"fuzz-{number}": fuzzed_request(rng, right) for number in range(200)}
        for request_id, request in requests.items():
            await editor.write(dumps({"id": request_id, **request}))
            if rng.random() < 0.1:
                await editor.write(dumps(request))
            if rng.random() < 0.05:
                await editor.write(dumps({"jsonrpc": "2.0", "method": "$/cancel_request", "params": junk(rng)}))
                await answered(editor, [request_id])
        await answered(editor, requests)
        await editor.close()
        check_log(daemon)
        for row in (await client.call("sessions.list"))["sessions"]:
            await client.history(row["key"])
            with suppress(RpcError):  # a descendant may have gone with its parent
                await client.call("sessions.delete", key=row["key"])
    assert await client.turn(await client.create(), "unharmed") == "echo: unharmed"


def fuzzed_messages(rng, count):
    """The ids of the sound requests, and the messages: each of those after something broken."""
    ids, messages = [f"sound-é{number}" for number in range(count)], []
    for request_id in ids:
        request = {"jsonrpc": "2.0", "id": 7, "method": "session/list", "params": {"cwd": "/", "_meta": {}}}
        broken = rng.choice([request, {"jsonrpc": "2.0", "id": 0, "result": {}}, {"id": 0, "error": {"code": 1}}])
        messages.append(garble(rng, dumps(broken)) if rng.random() < 0.5 else dumps(spoil(rng, broken)))
        messages.append(dumps(request | {"id": request_id}).replace(b"\\u00e9", "é".encode()))
    return ids, messages


@pytest.mark.parametrize("count", [300, pytest.param(2000, marks=pytest.mark.long)])
async def test_broken_messages_cut_anywhere_cost_no_sound_request(daemon, client, count):
    rng = random.Random(count)
    reader, writer = await asyncio.open_unix_connection(daemon.socket)
    local, bridge = Client.on_streams(reader, writer, daemon.cwd), await daemon.bridge()
    for peer, stream in ((local, writer), (bridge, bridge.process.stdin)):
        ids, messages = fuzzed_messages(rng, count)
        for piece in pieces(rng, b"\n".join([*messages, b""])):
            stream.write(piece)
            await stream.drain()
            await client.call("sessions.list")  # so that the daemon reads each piece by itself
        await answered(peer, ids)
    await local.close()

    url, headers = f"ws://{await daemon.address()}/acp", {"Authorization": f"Bearer {daemon.token}"}
    async with connect(url, additional_headers=headers, proxy=None) as websocket:
        remote, (ids, messages) = Client.on_websocket(websocket, daemon.cwd), fuzzed_messages(rng, count)
        for message in filter(None, messages):
            await websocket.send(pieces(rng, message), text=True)
        await answered(remote, ids)
    check_log(daemon)


@pytest.mark.parametrize("count", [40, pytest.param(1000, marks=pytest.mark.long)])
async def test_a_wrong_answer_to_a_permission_request_allows_nothing(daemon, client, count):
    rng, editor = random.Random(count), await daemon.editor("stdio")
    session, denial = await editor.new_session(), {"outcome": {"outcome": "selected", "optionId": "deny"}}
    turn = await editor.start_prompt(session, f"!for _ in range({count}): say(ask() + ' ')")
    for number in range(count):
        question = await editor.message("session/request_permission", number)
        [approval] = (await editor.call("approvals.list"))["approvals"]
        answer = {rng.choice(["result", "result", "error"]): spoil(rng, denial)}
        await editor.write(dumps({"jsonrpc": "2.0", "id": question["id"], **answer}))
        with suppress(RpcError):  # the answer was still a valid one
            await editor.call("approvals.resolve", approvalId=approval["approvalId"], optionId="deny")
    await turn
    assert editor.text() == "deny " * count
    check_log(daemon)

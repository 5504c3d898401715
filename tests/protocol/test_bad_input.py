"""A client's bad input gets an error that names the cause, and harms neither its connection nor another session."""

import pytest
from websockets.asyncio.client import connect

from tests.protocol.support import TRANSPORTS, raw_request, reply_to, said, start_evaluating
from tests.support.client import Client, refusal
from tests.support.waiting import until

# (bytes, the response's id, code, reason)
UNREADABLE = [
    (b"hello", None, -32700, "malformed_json"),
    (b'{"jsonrpc":"2.0","id":"a","method":', None, -32700, "malformed_json"),
    (b'{"jsonrpc":"2.0","method":"a"} {"jsonrpc":"2.0","method":"b"}', None, -32700, "malformed_json"),
    (b'{"jsonrpc":"2.0","method":"\xff"}', None, -32700, "malformed_json"),
    (b"\0", None, -32700, "malformed_json"),
    (b"42", None, -32600, "invalid_request"),
    (b"[]", None, -32600, "invalid_request"),
    (b"[%b]" % raw_request("a", "gateway.status"), None, -32600, "invalid_request"),
    (b'{"foo":"bar"}', None, -32600, "invalid_request"),
    (b'{"id":"a","method":"gateway.status"}', "a", -32600, "invalid_request"),
    (b'{"jsonrpc":"2.0","id":"a","method":7}', "a", -32600, "invalid_request"),
    (b'{"method":"gateway.status","params":{},"id":"last"}', "last", -32600, "invalid_request"),
    (raw_request({}, "gateway.status"), None, -32600, "invalid_request"),
    (raw_request(True, "gateway.status"), None, -32600, "invalid_request"),
    (raw_request("a", "sessions.list", [1]), "a", -32602, "invalid_params"),
    (raw_request("a", "session/new", "text"), "a", -32602, "invalid_params"),
    (raw_request("a", "_no/such", []), "a", -32601, None),
]


def wrong_calls(session, cwd):
    """(method, params, code, reason, what the message must name)"""
    text, a_file, missing = [{"type": "text", "text": "hi"}], __file__, f"{cwd}/missing"
    return [
        ("sessions.nope", {}, -32601, "unknown_method", "sessions.nope"),
        ("_gatewayd/nope", {}, -32601, "unknown_method", "_gatewayd/nope"),
        ("session/rewind", {"sessionId": session}, -32601, "unknown_method", "session/rewind"),
        ("session/fork", {"sessionId": session}, -32602, "invalid_params", "cwd"),
        ("initialize", {"protocolVersion": "1"}, -32602, "invalid_params", "protocolVersion"),
        ("authenticate", {}, -32602, "invalid_params", "methodId"),
        ("session/new", {"mcpServers": []}, -32602, "invalid_params", "cwd"),
        ("session/new", {"cwd": cwd, "mcpServers": 3}, -32602, "invalid_params", "mcpServers"),
        ("session/new", {"cwd": "project"}, -32602, "relative_cwd", "project"),
        ("session/new", {"cwd": missing}, -32602, "cwd_missing", missing),
        ("session/new", {"cwd": a_file}, -32602, "cwd_missing", "not a directory"),
        ("session/new", {"cwd": cwd, "additionalDirectories": ["lib"]}, -32602, "relative_cwd", "lib"),
        ("session/load", {"sessionId": session, "cwd": "."}, -32602, "relative_cwd", "absolute"),
        ("session/load", {"sessionId": session, "cwd": "/"}, -32602, "cwd_mismatch", cwd),
        ("session/prompt", {"sessionId": session, "prompt": "hi"}, -32602, "invalid_params", "prompt"),
        ("session/prompt", {"sessionId": session, "prompt": []}, -32602, "invalid_params", "prompt"),
        ("session/prompt", {"sessionId": session, "prompt": [{"type": "text"}]}, -32602, "invalid_params", "text"),
        ("session/prompt", {"sessionId": "gone", "prompt": text}, -32002, "session_not_found", "gone"),
        ("session/list", {"cursor": "made-up"}, -32602, "invalid_cursor", "cursor"),
        ("sessions.create", {"cwd": "project"}, -32602, "relative_cwd", "project"),
        ("sessions.create", {"cwd": missing}, -32602, "cwd_missing", missing),
        ("sessions.create", {"cwd": cwd, "agentId": "nobody"}, -32602, "unknown_agent", "scripted"),
        ("sessions.list", {"limt": 1}, -32602, "invalid_params", "limt"),
        ("sessions.list", {"limit": 1001}, -32602, "invalid_params", "limit"),
        ("sessions.send", {"key": "gone", "message": "hi"}, -32002, "session_not_found", "gone"),
        ("sessions.wait", {"runId": "gone"}, -32002, "run_not_found", "gone"),
    ]


async def test_unreadable_messages_are_refused_and_the_connection_goes_on(client, daemon):
    bystander = await client.send_to(await client.create(), "!wait_for_file('end'); say('unharmed')")
    for transport in TRANSPORTS:
        editor = await daemon.editor(transport)
        session = await editor.new_session()
        for data, *expected in UNREADABLE:
            response = await reply_to(editor, data)
            error = response["error"]
            assert [response["id"], error["code"], error.get("data", {}).get("reason")] == expected, (transport, data)
        assert await editor.prompt(session, "still here") == "end_turn"
    daemon.release("end")
    assert (await client.wait(bystander))["text"] == "unharmed"


async def test_wrong_calls_get_an_error_that_names_the_cause(client, daemon):
    for transport in TRANSPORTS:
        editor = await daemon.editor(transport)
        session = await editor.new_session()
        for method, params, code, reason, named in wrong_calls(session, editor.cwd):
            error = await refusal(editor.call(method, **params))
            assert (error.code, error.reason) == (code, reason), (transport, method, params)
            assert named in error.message and "\n" not in error.message
        assert await editor.prompt(session, "still here") == "end_turn"
    assert len((await client.call("sessions.list"))["sessions"]) == len(TRANSPORTS)


async def test_an_unknown_session_is_named_in_the_errors_data(client):
    params = {"cwd": client.cwd, "prompt": [{"type": "text", "text": ""}], "modeId": "a", "configId": "a", "value": "a"}
    for method in ("prompt", "load", "resume", "set_mode", "set_config_option"):
        error = await refusal(client.call(f"session/{method}", sessionId="gone", **params))
        assert (error.code, error.error["data"].get("sessionId")) == (-32002, "gone")


async def test_a_connection_for_an_unknown_agent_is_told_the_known_ones(client, daemon):
    for editor in (await daemon.websocket(query="?agent=nobody"), await daemon.bridge("--agent", "nobody")):
        error = await refusal(editor.initialize())
        assert error.reason == "unknown_agent"
        assert "nobody" in error.message and "scripted" in error.message


async def test_notifications_blank_lines_and_stray_responses_get_no_answer(client, daemon):
    for transport in TRANSPORTS:
        editor = await daemon.editor(transport)
        await editor.notify("session/cancel", sessionId="gone")
        await editor.notify("session/cancel")
        await editor.notify("session/new", cwd=editor.cwd)
        await editor.notify("$/cancel_request", requestId=99)
        await editor.notify("_no/such")
        await editor.send(id=99, result={})
        await editor.write(b" \r")
        assert (await editor.call("sessions.list"))["sessions"] == []
        assert [message["id"] for message in editor.received] == [0, 1]


async def test_a_binary_frame_is_refused_and_a_fragmented_text_message_is_not(client, daemon):
    url, headers = f"ws://{await daemon.address()}/acp", {"Authorization": f"Bearer {daemon.token}"}
    async with connect(url, additional_headers=headers, proxy=None) as websocket:
        remote = Client.on_websocket(websocket, daemon.cwd)
        request = raw_request("whole", "sessions.list")
        await websocket.send(request)
        await websocket.send([request[:9], request[9:]])
        await websocket.send([request[:9], request[9:].replace(b",", b",\n")], text=True)
        await until(lambda: len(remote.received) == 3)
        assert [each["error"]["data"]["reason"] for each in remote.received[:2]] == ["binary_frame"] * 2
        assert remote.received[2] == {"jsonrpc": "2.0", "id": "whole", "result": {"sessions": []}}


@pytest.mark.parametrize("transport", ["socket", "stdio"])
async def test_an_unreadable_answer_fails_the_question_and_not_the_clients_request_of_that_id(daemon, transport):
    await daemon.start()
    editor = await daemon.editor(transport)
    session = await editor.new_session()
    turn = await start_evaluating(editor, session, "request('_ask', sessionId=session_id)")
    question = await editor.message("_ask")
    await editor.write(b'{"jsonrpc":"2.0","id":%d,"result":%b}' % (question["id"], b"[" * 300 + b"]" * 300))
    await until(lambda: any("error" in message for message in editor.received))
    assert [message["id"] for message in editor.received if "error" in message] == [None]
    assert (await said(editor, turn))["error"]["data"]["reason"] == "too_deep"


async def test_the_bridge_reads_a_number_too_large_to_hold_as_the_daemon_does(daemon, client):
    editor = await daemon.editor("stdio")
    response = await reply_to(
        editor, b'{"jsonrpc":"2.0","id":"a","method":"sessions.subscribe","params":{"key":1e999}}'
    )
    assert response == {"jsonrpc": "2.0", "id": "a", "result": {}}


@pytest.mark.parametrize("params", [{"cwd": "/a\0b"}, {"env": {"A": "\0"}}, {"command": ["a\0b"]}], ids=str)
async def test_what_no_process_could_be_given_is_refused_at_hello(client, params):
    assert "NUL" in (await refusal(client.call("gateway.hello", **params))).message

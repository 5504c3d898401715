"""What gatewayd need not understand arrives unchanged, with only its ids rewritten."""

import pytest

from tests.protocol.support import (
    TRANSPORTS,
    agent_gives,
    agent_message,
    raw_request,
    reply_to,
    said,
    start_evaluating,
    watcher_of,
)
from tests.support.client import refusal
from tests.support.waiting import until

EXTRA = {"future": {"list": [1, 2.5, None, 2**70]}, "_meta": {"traceparent": "00-ab-cd-01"}}
ECHO = "HANDLERS['_echo'] = lambda params: {'got': params}"


def has_extra(value):
    return value["future"] == EXTRA["future"] and value["_meta"].items() >= EXTRA["_meta"].items()


@pytest.fixture
async def editor(daemon):
    await daemon.start(ECHO)
    return await daemon.editor()


async def test_unknown_fields_and_meta_travel_with_requests_and_responses(daemon):
    await daemon.start(
        "for name, handler in list(HANDLERS.items()):\n"
        f"    HANDLERS[name] = lambda params, handler=handler: handler(params) | {EXTRA}"
    )
    editor = await daemon.connect()
    assert has_extra(await editor.initialize(**EXTRA))
    assert has_extra(daemon.agent_received("initialize")[0]["params"]["clientCapabilities"])
    session = None
    for method, params in {
        "authenticate": {"methodId": "key"},
        "session/new": {"cwd": editor.cwd, "mcpServers": []},
        "session/set_mode": {"modeId": "plan"},
        "session/set_config_option": {"configId": "model", "value": "large"},
        "session/prompt": {"prompt": [{"type": "text", "text": "hi", **EXTRA}, {"type": "_new", "a": 1}]},
    }.items():
        result = await editor.call(method, **params, **EXTRA, **({"sessionId": session} if session else {}))
        session = result.get("sessionId", session)
        [arrived] = daemon.agent_received(method)
        assert has_extra(result) and has_extra(arrived["params"]), method
    assert arrived["params"]["prompt"] == params["prompt"]


async def test_the_gateways_own_meta_fields_do_not_reach_the_agent(daemon, editor):
    meta = {"sessionKey": "Main", "requireExisting": False, "theirs": 1}
    assert (await editor.call("session/new", cwd=editor.cwd, _meta=meta))["_meta"] == {"sessionKey": "main"}
    assert daemon.agent_received("session/new")[0]["params"]["_meta"] == {"theirs": 1}


async def test_unknown_updates_arrive_whole_live_and_in_replay(daemon, editor):
    session = await editor.new_session()
    updates = [
        {"sessionUpdate": "_future_kind", **EXTRA},
        {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "a"}, **EXTRA},
        {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "b", **EXTRA}},
    ]
    sent = [{"update": update, **beside} for beside in ({}, EXTRA) for update in updates]
    script = f"!for each in {sent}: send(method='session/update', params=dict(each, sessionId=session_id))"
    await editor.prompt(session, script)
    expected = [{"sessionId": session, **params} for params in sent]
    assert [message["params"] for message in editor.messages("session/update")] == expected
    for transport in TRANSPORTS:
        watcher = await watcher_of(daemon, session, transport)
        assert [message["params"] for message in watcher.messages("session/update")][1:7] == expected


async def test_session_ids_are_rewritten_in_fields_and_never_in_text(daemon, editor):
    session = await editor.new_session()
    await editor.prompt(session, f"!say(session_id)  # {session}")
    arrived = daemon.agent_received("session/prompt")[0]["params"]
    assert arrived["sessionId"] == editor.text() != session
    assert arrived["prompt"][0]["text"].endswith(session)
    assert editor.messages("session/update")[0]["params"]["sessionId"] == session


async def test_a_clients_extension_methods_reach_the_agent(daemon, editor):
    assert await editor.call("_echo", **EXTRA) == {"got": EXTRA}
    session = await editor.new_session()
    agents_id = await agent_gives(editor, session, "session_id")
    assert await editor.call("_echo", sessionId=session, **EXTRA) == {"got": {"sessionId": agents_id, **EXTRA}}
    await editor.notify("_note", sessionId=session, **EXTRA)
    assert (await agent_message(daemon, "_note"))["params"] == {"sessionId": agents_id, **EXTRA}
    assert (await refusal(editor.call("_other", sessionId=session))).error == {
        "code": -32601,
        "message": "Method not found",
    }


async def test_an_agents_extension_methods_reach_the_client(editor):
    session = await editor.new_session()
    editor.handlers["_ask"] = lambda params: {"got": params}
    response = await agent_gives(editor, session, f"request('_ask', sessionId=session_id, **{EXTRA})")
    assert response["result"] == {"got": {"sessionId": session, **EXTRA}}
    await editor.prompt(session, f"!send(method='_note', params=dict({EXTRA}, sessionId=session_id))")
    assert editor.messages("_note")[0]["params"] == {"sessionId": session, **EXTRA}


async def test_an_agents_extension_request_may_have_positional_params(editor):
    await editor.prompt(await editor.new_session(), "!send(id='a', method='_ask', params=[1, 2])")
    assert (await editor.message("_ask"))["params"] == [1, 2]


async def test_errors_travel_whole_in_both_directions(editor):
    session = await editor.new_session()
    error = {"code": 4711, "message": "over quota\ntry later", "data": [{"retry": 3}]}
    assert (await refusal(editor.prompt(session, f"!raise Fail(*{list(error.values())})"))).error == error
    turn = await start_evaluating(editor, session, "request('_ask', sessionId=session_id)")
    await editor.send(id=(await editor.message("_ask"))["id"], error=error)
    assert (await said(editor, turn))["error"] == error


async def test_an_agents_malformed_error_becomes_one_that_clients_can_read(editor):
    session = await editor.new_session()
    for error in ("boom", {}, {"code": "E1", "message": "boom"}, {"code": True, "message": ["boom"]}):
        await refusal(editor.prompt(session, f"!send(id=request_id, error={error!r})"))
        given = [message["error"] for message in editor.received if "error" in message][-1]
        assert (type(given["code"]), type(given["message"])) == (int, str)


async def test_an_agent_cannot_speak_in_the_gateways_name(daemon, client):
    editor = await daemon.editor("stdio")
    session = await editor.new_session(sessionKey="main")
    await client.call("sessions.subscribe", key="main")
    script = (
        "!for name in ('_gatewayd/position', 'sessions.update', '_gatewayd/sessions.changed'): send(method=name)\n"
        "update('_gatewayd/turn_end', status='forged')"
    )
    turn = await editor.start_prompt(session, script)
    await until(lambda: turn.done())
    assert [message["method"] for message in editor.received if "method" in message] == []
    await client.status("main")
    assert [ending["status"] for ending in client.updates("_gatewayd/turn_end")] == ["done"]


async def test_a_response_has_its_requests_id(daemon, client):
    for transport in TRANSPORTS:
        editor = await daemon.editor(transport)
        for request_id in (0, -1, 2**63 - 1, "", "0", "é\u2028", None):
            response = await reply_to(editor, raw_request(request_id, "session/list"))
            assert response == {"jsonrpc": "2.0", "id": request_id, "result": {"sessions": []}}


async def test_two_agents_requests_of_id_zero_get_their_own_answers(editor):
    sessions = [await editor.new_session(), await editor.new_session()]
    turns = [await start_evaluating(editor, each, "request('_ask', sessionId=session_id)") for each in sessions]
    await editor.message("_ask", 1)
    questions = {question["params"]["sessionId"]: question for question in editor.messages("_ask")}
    assert {question["id"] for question in questions.values()} == {0, 1}
    for session, turn in zip(sessions, turns, strict=True):
        await editor.answer(questions[session], session)
        assert await said(editor, turn) == {"jsonrpc": "2.0", "id": 0, "result": session}


async def test_a_client_withdraws_a_request_under_the_id_that_the_agent_knows(daemon):
    await daemon.start("HANDLERS['_slow'] = lambda params: wait_for_file('never')")
    editor = await daemon.editor()
    await editor.write(raw_request(0, "_slow", {"sessionId": await editor.new_session()}))
    slow = await agent_message(daemon, "_slow")
    response = await reply_to(editor, b'{"jsonrpc":"2.0","method":"$/cancel_request","params":{"requestId":0}}')
    assert (response["id"], response["error"]["code"]) == (0, -32800)
    assert (await agent_message(daemon, "$/cancel_request"))["params"] == {"requestId": slow["id"]} != {"requestId": 0}


async def test_an_agent_withdraws_a_request_under_the_id_that_the_client_knows(daemon, editor):
    script = (
        "!send(id='mine', method='_ask', params={}); wait_for_file('asked')\n"
        "send(method='$/cancel_request', params={'requestId': 'mine'})"
    )
    await editor.start_prompt(await editor.new_session(), script)
    assert (await editor.message("_ask"))["id"] == 0
    daemon.release("asked")
    assert (await editor.message("$/cancel_request"))["params"] == {"requestId": 0}
    [response] = await until(lambda: [each for each in daemon.agent_received() if each.get("id") == "mine"])
    assert response["error"]["code"] == -32800


async def test_lone_surrogates_survive_in_both_directions_and_over_a_restart(daemon, editor):
    session = await editor.new_session(sessionKey="main")
    await editor.prompt(session, "cut \ud83d")
    await editor.prompt(session, r"!say('\ud83d'); say('\ude00')")
    assert editor.text() == "echo: cut \ud83d\ud83d\ude00"
    assert await editor.call("_echo", sessionId=session, text="\udc00") == {
        "got": daemon.agent_received("_echo")[0]["params"] | {"text": "\udc00"}
    }
    await daemon.restart()
    for transport in TRANSPORTS:
        watcher = await watcher_of(daemon, session, transport)
        assert watcher.text() == editor.text()
    assert (await watcher.history("main"))[-1] == ("assistant", "\U0001f600")


@pytest.mark.parametrize("number", ["b'1e999'", "b'9' * 5000"])
async def test_a_number_too_large_to_hold_loses_no_message_and_spoils_no_history(editor, number):
    key = await editor.create()
    script = (
        "!lines = update_line('tool_call', toolCallId='t', title='big', rawInput='@')\n"
        "lines += update_line('usage_update', used='@', size=1) + chunk_line('after')\n"
        "lines += line(id=request_id, result={'stopReason': 'end_turn', '_meta': {'cost': '@'}})\n"
        f"raw(lines.replace(b'\"@\"', {number})); wait_for_file('never')"
    )
    assert await editor.turn(key, script) == "after"
    assert (await editor.history(key))[1:] == [("tool", "big (pending)"), ("assistant", "after")]

"""Sending, queueing and steering, and what may go on beside a running turn."""

import asyncio

from tests.sessions.rig import (
    HOLD,
    HOLD_UNTIL_GO,
    counted,
    hold,
    open_session,
    prompts_received,
    said,
    statuses,
)
from tests.support.client import refusal
from tests.support.waiting import until

STEERS = """
INFO['_meta'] = {'steering': {'supported': True}}
def steer(params):
    text = params['prompt'][0]['text']
    if text == 'too late':
        return {'outcome': 'promptRequired'}
    if text == 'slowly':
        wait_for_file('take it')
    turns[params['sessionId']].say(f', steered {text}')
    return {'outcome': 'injected'}
HANDLERS['_session/steering'] = steer
"""

NEEDS_LOGIN = """
INFO['authMethods'] = [{'id': 'key', 'name': 'Key'}]
logins = []
HANDLERS['authenticate'] = lambda params: logins.append(params) or {}
def guard(method):
    handler = HANDLERS[method]
    def guarded(params):
        if (HOME / method.replace('/', '-')).exists() and not logins:
            raise Fail(-32000, 'Log in first', {'hint': ['é', 1]})
        return handler(params)
    HANDLERS[method] = guarded
guard('session/new')
guard('session/prompt')
"""
LOG_IN_FIRST = {"code": -32000, "message": "Log in first", "data": {"hint": ["é", 1]}}


async def test_follow_ups_keep_their_order_and_an_interrupt_goes_before_them(daemon, client):
    key = await client.create()
    active = await hold(client, key)
    sent = [await client.call("sessions.send", key=key, message=text) for text in ("one", "two")]
    assert [(each["status"], each["mode"]) for each in sent] == [("queued", "followup")] * 2
    urgent = await client.send_to(key, "urgent", mode="interrupt")
    assert await statuses(client, active, urgent, *(each["runId"] for each in sent)) == ["cancelled", *["done"] * 3]
    assert prompts_received(daemon) == [HOLD, "urgent", "one", "two"]


async def test_steering_joins_the_running_turn_and_is_in_the_history(daemon):
    await daemon.start(STEERS)
    client = await daemon.connect()
    key = await client.create()
    active = await hold(client, key, HOLD_UNTIL_GO)
    for _ in range(2):
        assert await client.send_to(key, "left", mode="steer", idempotencyKey="once") == active
    late = await client.call("sessions.send", key=key, message="too late", mode="steer", idempotencyKey="late")
    assert (late["mode"], late["status"]) == ("followup", "queued")
    assert await client.send_to(key, "too late", mode="steer", idempotencyKey="late") == late["runId"]

    daemon.release("go")
    assert (await client.wait(active))["text"] == "held, steered left"
    assert (await client.wait(late["runId"]))["text"] == "echo: too late"
    assert [text for role, text in await client.history(key) if role == "user"] == [HOLD_UNTIL_GO, "left", "too late"]


async def test_a_steered_message_is_in_the_history_although_its_sender_left_before_the_agent_took_it(daemon):
    await daemon.start(STEERS)
    client, sender = await daemon.connect(), await daemon.connect()
    await hold(client, await client.create("main"))
    await sender.start("sessions.send", key="main", message="slowly", mode="steer")
    await until(lambda: daemon.agent_received("_session/steering"))
    await sender.close()

    async def alone():
        return (await client.call("gateway.status"))["connections"] == 1

    async def journalled():
        return ("user", "slowly") in await client.history("main")

    await until(alone)
    daemon.release("take it")
    await until(journalled)


async def test_the_failure_of_a_turn_that_steering_started_is_told_to_its_sender(daemon, client):
    editor, session = await open_session(daemon)
    script = "!raise Fail(-32603, 'out of credit')"
    await refusal(editor.prompt(session, script))
    assert editor.notices() == []  # a prompt's sender gets the error itself

    steered = await editor.call("_session/steering", sessionId=session, prompt=[{"type": "text", "text": script}])
    assert steered == {"outcome": "startedNewTurn"}
    assert await until(editor.notices) == ["failed"]
    assert "out of credit" in said(editor, "agent_message_chunk")[-1]


async def test_steering_an_agent_that_cannot_is_a_follow_up_and_says_so(daemon, client):
    key = await client.create()
    await hold(client, key, HOLD_UNTIL_GO)
    sent = await client.call("sessions.send", key=key, message="left", mode="steer")
    assert (sent["mode"], sent["status"], "follow-up" in sent["note"]) == ("followup", "queued", True)
    daemon.release("go")
    assert (await client.wait(sent["runId"]))["text"] == "echo: left"
    assert daemon.agent_received("_session/steering") == []


async def test_an_idempotency_key_gives_one_run_in_its_session(daemon, client):
    key, other, second = await client.create(), await client.create(), await daemon.connect()
    retries = (each.send_to(key, HOLD, idempotencyKey="k", mode="interrupt") for each in (client, second, client))
    [run] = set(await asyncio.gather(*retries))
    await until(lambda: prompts_received(daemon))
    assert (await client.status(key))["activeRunId"] == run
    await client.call("sessions.cancel", key=key)
    await client.wait(run)
    again = await client.call("sessions.send", key=key, message=HOLD, idempotencyKey="k")
    assert again == {"runId": run, "status": "cancelled"}
    assert prompts_received(daemon) == [HOLD]
    assert await client.send_to(other, "hello", idempotencyKey="k") != run


async def test_a_full_queue_refuses_and_leaves_the_running_turn_alone(daemon):
    await daemon.start(limits={"queued_messages": 1})
    client = await daemon.connect()
    key = await client.create()
    runs = [await hold(client, key, HOLD_UNTIL_GO), await client.send_to(key, "fits")]
    for mode in ("followup", "interrupt"):
        assert (await refusal(client.send_to(key, "extra", mode=mode))).reason == "queue_full"
    daemon.release("go")
    assert await statuses(client, *runs) == ["done", "done"]


async def test_attaching_reading_mode_changes_and_other_sessions_do_not_wait_for_a_turn(daemon, client):
    editor, session = await open_session(daemon)
    run = await hold(client, "main")
    await editor.load(session)
    await editor.call("session/set_mode", sessionId=session, modeId="plan")
    row = await client.call("sessions.patch", key="main", runtimeOptions={"config": {"model": "large"}})
    assert row["runtimeOptions"] == {"modeId": "plan", "config": {"model": "large"}}
    assert await client.history("main") == [("user", HOLD), ("assistant", "held")]
    assert await client.turn(await client.create(), "beside") == "echo: beside"
    assert (await client.status("main"))["activeRunId"] == run


async def test_the_response_comes_after_a_thousand_chunks_from_the_same_write(daemon):
    await daemon.start()
    script = """!
response = line(id=request_id, result={'stopReason': 'end_turn'})
raw(b''.join(chunk_line(f'{n} ') for n in range(1000)) + response)
wait_for_cancel()
"""
    for transport in ("socket", "websocket", "stdio"):
        editor, session = await open_session(daemon, transport, key=transport)
        await editor.prompt(session, script)
        assert editor.received[-1]["result"] == {"stopReason": "end_turn"}
        assert editor.text() == counted(1000)


async def test_a_log_in_runs_only_when_asked_and_the_error_that_asks_arrives_intact(daemon):
    await daemon.start(NEEDS_LOGIN)
    editor, session = await open_session(daemon)
    assert await editor.prompt(session, "needs none") == "end_turn"

    daemon.release("session-prompt")
    assert (await refusal(editor.prompt(session, "refused"))).error == LOG_IN_FIRST
    daemon.release("session-new")
    newcomer = await daemon.editor()
    assert (await refusal(newcomer.new_session(sessionKey="new"))).error == LOG_IN_FIRST
    assert daemon.agent_received("authenticate") == []

    await editor.call("authenticate", methodId="key")
    assert await editor.prompt(session, "retried") == "end_turn"
    await newcomer.call("authenticate", methodId="key")
    assert await newcomer.prompt(await newcomer.new_session(sessionKey="new"), "retried") == "end_turn"
    assert len(daemon.agent_received("authenticate")) == 2

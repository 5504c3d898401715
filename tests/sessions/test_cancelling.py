"""Cancel ends a run in time, whatever the agent does, and touches no process."""

from tests.sessions.rig import (
    HOLD,
    agent_process,
    approvals,
    hold,
    open_session,
    prompts_received,
    statuses,
)
from tests.support.waiting import is_running, until

SLOW_TO_RESUME = "HANDLERS['session/resume'] = lambda params: wait_for_file('go') or resume(params)"


def responses(editor, request):
    return [message for message in editor.received if message.get("id") == request.id and "method" not in message]


async def test_a_cancel_during_start_up_ends_the_run_at_once_and_its_prompt_is_never_sent(daemon):
    await daemon.start(SLOW_TO_RESUME, runtime={"cancel_grace": 600})
    editor, session = await open_session(daemon)
    await editor.call("sessions.close", key="main")
    turn = await editor.start_prompt(session, "too late")
    await until(lambda: daemon.agent_received("session/resume"))
    await editor.notify("session/cancel", sessionId=session)
    assert await turn == {"stopReason": "cancelled"}

    daemon.release("go")
    assert await editor.prompt(session, "next") == "end_turn"
    assert prompts_received(daemon) == ["next"]
    assert len(responses(editor, turn)) == len(daemon.agent_received("session/resume")) == 1


async def test_a_cancel_right_after_the_prompt_is_never_lost(daemon, client):
    editor, session = await open_session(daemon)
    agent = await agent_process(client, "main")
    for _ in range(20):
        turn = await editor.start_prompt(session, HOLD)
        await editor.notify("session/cancel", sessionId=session)
        assert await turn == {"stopReason": "cancelled"}
    assert await agent_process(client, "main") == agent
    assert len(responses(editor, turn)) == 1
    assert editor.notices() == []


async def test_an_agent_that_ignores_a_cancel_is_reported_refused_and_replaced(daemon):
    await daemon.start(runtime={"cancel_grace": 0.1})
    client = await daemon.connect()
    editor, session = await open_session(daemon)
    deaf = await agent_process(client, "main")
    read = "request('fs/read_text_file', sessionId=session_id, path=os.path.abspath('file'))['error']['code']"
    turn = await editor.start_prompt(session, f"!say('held'); wait_for_file('go'); say(ask()); say({read})")
    await until(lambda: editor.text().endswith("held"))
    await editor.notify("session/cancel", sessionId=session)
    assert await turn == {"stopReason": "cancelled"}
    assert editor.notices() == ["agent_not_stopped"]
    status = await client.status("main")
    assert (status["state"], "has not stopped" in status["lastError"]) == ("error", True)

    daemon.release("go")
    await until(lambda: editor.text().endswith("heldcancelled-32800"))
    assert await approvals(client) == []
    assert is_running(deaf)
    assert await agent_process(client, "main") != deaf
    assert not is_running(deaf)
    assert len(responses(editor, turn)) == 1


async def test_a_late_reply_never_settles_the_next_run(daemon):
    replies_when_replaced = """
def on_stdin_closed():
    for turn in turns.values():
        send(id=turn.request_id, result={'stopReason': 'refusal'})
    os._exit(0)
"""
    await daemon.start(replies_when_replaced, runtime={"cancel_grace": 0.1})
    editor, session = await open_session(daemon)
    old = await editor.start_prompt(session, "!say('held'); time.sleep(300)")
    await until(editor.text)
    assert await editor.prompt(session, "next") == "end_turn"
    assert await old == {"stopReason": "cancelled"}
    assert editor.text() == "heldecho: next"


async def test_any_client_may_cancel_and_only_its_own_queued_prompts_go_too(daemon, client):
    editor, session = await open_session(daemon)
    active = await hold(client, "main")
    own = await editor.start_prompt(session, "the editor's")
    await until(lambda: editor.notices() == ["turn_running"])
    others = await client.send_to("main", "the script's")
    await editor.notify("session/cancel", sessionId=session)
    assert await own == {"stopReason": "cancelled"}
    assert await statuses(client, active, others) == ["cancelled", "done"]
    assert prompts_received(daemon) == [HOLD, "the script's"]

    later = await hold(client, "main")
    assert await client.call("sessions.cancel", runId=active) == {"cancelled": False}
    assert await client.call("sessions.cancel", key="main") == {"cancelled": True}
    assert await statuses(client, later) == ["cancelled"]
    assert await client.call("sessions.cancel", key="main") == {"cancelled": False}


async def test_a_new_prompt_replaces_its_own_clients_turn_and_queues_behind_anothers(daemon, client):
    editor, session = await open_session(daemon)
    other = await daemon.editor()
    await other.load(session)
    first = await editor.start_prompt(session, HOLD)
    await until(editor.text)
    queued = await other.start_prompt(session, "queued")
    await until(lambda: other.notices() == ["turn_running"])
    assert daemon.agent_received("session/cancel") == []

    assert await editor.prompt(session, "instead") == "end_turn"
    assert (await first, await queued) == ({"stopReason": "cancelled"}, {"stopReason": "end_turn"})
    assert prompts_received(daemon) == [HOLD, "instead", "queued"]


async def test_a_time_limit_cancels_the_run_and_waiting_never_does(daemon, client):
    key = await client.create()
    unlimited = await hold(client, key)
    limited = await client.send_to(key, HOLD, timeoutSeconds=0.1)
    assert (await client.wait(unlimited, timeoutSeconds=0.2))["status"] == "running"
    assert (await client.wait(limited, timeoutSeconds=0))["status"] == "queued"  # its time has not begun

    await client.call("sessions.cancel", runId=unlimited)
    assert await statuses(client, limited) == ["timeout"]
    assert (await client.history(key))[-1] == ("system", "The turn reached its time limit.")
    assert len(daemon.agent_received("session/cancel")) == 2
    assert await client.turn(key, "hello") == "echo: hello"
    assert len(daemon.agent_received("initialize")) == 1

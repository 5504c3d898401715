"""The main job: an editor talks to an agent through gatewayd."""

import pytest

from tests.support.waiting import until

TRANSPORTS = ["socket", "websocket", "stdio"]


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_a_turn_with_a_permission_request_and_then_a_cancel(daemon, transport):
    await daemon.start()
    editor = await daemon.editor(transport)
    session = await editor.new_session()

    turn = await editor.start_prompt(session, "!say(ask())")
    request = await editor.message("session/request_permission")
    assert request["params"]["sessionId"] == session
    await editor.choose(request, "allow")
    assert await turn == {"stopReason": "end_turn"}
    assert editor.text() == "allow"

    turn = await editor.start_prompt(session, "!say('.'); wait_for_cancel()")
    await until(lambda: editor.text() == "allow.")
    await editor.notify("session/cancel", sessionId=session)
    assert await turn == {"stopReason": "cancelled"}


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_after_a_restart_load_replays_and_the_next_prompt_works(daemon, transport):
    await daemon.start()
    editor = await daemon.editor(transport)
    session = await editor.new_session()
    await editor.prompt(session, "first")
    await editor.close()
    await daemon.restart()

    editor = await daemon.editor(transport)
    await editor.load(session)
    assert [update["content"]["text"] for update in editor.updates() if "content" in update] == ["first", "echo: first"]
    assert await editor.prompt(session, "!say(history()[0])") == "end_turn"
    assert editor.text() == "echo: firstfirst"


async def test_the_bridge_starts_a_daemon_when_none_runs(daemon):
    editor = await daemon.editor("stdio")
    await editor.prompt(await editor.new_session(), "hello")
    assert editor.text() == "echo: hello"
    assert (await editor.call("gateway.status"))["pid"] == daemon.background_process().pid


async def test_a_session_through_the_gateways_own_methods(client):
    key = await client.create("Main", label="work")
    assert key == "main"
    assert (await client.status(key))["runtime"] is None
    assert await client.turn(key, "hello") == "echo: hello"
    assert await client.history(key) == [("user", "hello"), ("assistant", "echo: hello")]
    assert await client.call("_gatewayd/sessions.resolve", label="work") == {"key": key}
    [row] = (await client.call("sessions.list"))["sessions"]
    assert (row["title"], row["state"], row["identity"]["state"]) == ("hello", "idle", "resolved")
    assert (await client.status(key))["runtime"]["processes"] == 2
    await client.call("sessions.close", key=key)
    assert (await client.status(key))["runtime"] is None


async def test_the_demo_agent_streams_asks_runs_resumes_and_spawns(client):
    key = await client.create(agentId="demo")
    assert "no model" in await client.turn(key, "hello")

    run = await client.send_to(key, "/run echo $((6 * 7))")

    async def approvals():
        return (await client.call("approvals.list"))["approvals"]

    [approval] = await until(approvals)
    await client.call("approvals.resolve", approvalId=approval["approvalId"], optionId="allow")
    assert "42" in (await client.wait(run))["text"]

    await client.call("sessions.close", key=key)
    assert "turn 3" in await client.turn(key, "/recall")

    assert "childSessionKey" in await client.turn(key, "/spawn a small task")

    async def handed_over():
        return any("status done" in text for role, text in await client.history(key) if role == "user")

    await until(handed_over)

"""The session methods that gatewayd provides itself, whatever the agent can do."""

from datetime import datetime

from tests.protocol.support import agent_message, watcher_of
from tests.support.client import refusal
from tests.support.waiting import until


async def listed(editor, **params):
    return [info["sessionId"] for info in (await editor.call("session/list", **params))["sessions"]]


async def test_load_resume_list_titles_and_delete_work_for_an_agent_that_has_none_of_them(daemon):
    await daemon.start("INFO['agentCapabilities'] = {}")
    editor = await daemon.editor()
    session = await editor.new_session()
    await editor.prompt(session, "first words")
    assert (await watcher_of(daemon, session)).text() == "echo: first words"
    resumer = await daemon.editor()
    assert "modes" in await resumer.call("session/resume", sessionId=session, cwd=editor.cwd)
    [info] = (await resumer.call("session/list"))["sessions"]
    assert (info["sessionId"], info["cwd"], info["title"]) == (session, editor.cwd, "first words")
    assert datetime.fromisoformat(info["updatedAt"]).tzinfo
    assert resumer.updates() == []

    assert await editor.call("session/set_title", sessionId=session, title="Renamed") == {"title": "Renamed"}
    assert (await until(resumer.updates)) == [{"sessionUpdate": "session_info_update", "title": "Renamed"}]
    assert await editor.call("session/delete", sessionId=session) == {}
    assert await listed(editor) == []
    assert (await refusal(editor.load(session))).code == -32002
    assert {each["method"] for each in daemon.agent_received()} == {"initialize", "session/new", "session/prompt"}


async def test_close_cancels_the_turn_frees_the_runtime_and_keeps_the_history(daemon, client):
    session = await client.new_session(sessionKey="main")
    turn = await client.start_prompt(session, "!say('so far'); wait_for_cancel()")
    await until(client.text)
    assert await client.call("session/close", sessionId=session) == {}
    assert await turn == {"stopReason": "cancelled"}
    assert (await client.status("main"))["runtime"] is None
    assert (await watcher_of(daemon, session)).text() == "so far"


async def test_closing_or_deleting_what_does_not_exist_succeeds(client):
    assert await client.call("session/delete", sessionId="gone") == {}
    assert await client.call("session/close", sessionId="gone") == {}


async def test_list_shows_this_agents_top_level_sessions_that_have_had_a_turn(daemon):
    await daemon.start(agents={"other": daemon.agent()})
    editor = await daemon.editor()
    await editor.create("unused")
    await editor.turn(await editor.create("foreign", agentId="other"), "hello")
    await editor.turn(await editor.create("parent"), "hello")
    await editor.wait((await editor.call("sessions.spawn", requesterSessionKey="parent", task="hello"))["runId"])
    assert await listed(editor) == [(await editor.status("parent"))["sessionId"]]


async def test_list_filters_by_cwd_and_then_pages(daemon):
    await daemon.start(agents={"scripted": daemon.agent(command=["/no/such/agent"])})  # a failed turn counts
    editor = await daemon.editor()
    rows = [await editor.call("sessions.create", cwd=cwd) for cwd in [editor.cwd, str(daemon.root)] * 101]
    for row in rows:
        await editor.call("sessions.cancel", runId=await editor.send_to(row["key"], "hello"))

    first = await editor.call("session/list", cwd=f"{editor.cwd}/")
    last = await editor.call("session/list", cwd=editor.cwd, cursor=first["nextCursor"])
    assert (len(first["sessions"]), "nextCursor" in last) == (100, False)
    found = [info["sessionId"] for info in first["sessions"] + last["sessions"]]
    assert found == [row["sessionId"] for row in reversed(rows[::2])]
    assert await listed(editor, cwd="/nobody/works/here") == []


async def test_what_a_client_brings_to_a_load_is_sent_at_the_agents_next_start(daemon, client):
    def brought(name):
        return {
            "mcpServers": [{"name": name, "command": "/bin/true", "args": [], "env": []}],
            "additionalDirectories": [f"/{name}"],
            "systemPrompt": {"mode": "append", "content": [{"type": "text", "text": name}]},
        }

    session = (await client.call("session/new", cwd=client.cwd, **brought("old")))["sessionId"]
    await client.call("session/close", sessionId=session)
    await client.call("session/load", sessionId=session, cwd=client.cwd, **brought("new"))
    await client.prompt(session, "hello")
    for method, name in (("session/new", "old"), ("session/resume", "new")):
        params = (await agent_message(daemon, method))["params"]
        assert params["mcpServers"].pop()["name"] == "gatewayd"
        assert {field: params[field] for field in brought(name)} == brought(name)

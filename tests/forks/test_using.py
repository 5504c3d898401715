"""Forks from an editor and from the command line, bad input, and the other things that are done with sessions."""

import json

import pytest

from tests.forks.rig import fork, keys, last_recap, remembered, talk
from tests.history.rig import matches
from tests.sessions.rig import hold
from tests.support.client import refusal
from tests.support.waiting import until


def costing(total):
    return f"!update('usage_update', used=1, size=2, cost={{'amount': {total}, 'currency': 'USD'}})"


async def spent(client):
    groups = (await client.call("usage.get", by="session"))["groups"]
    return {group["key"]: (group["turns"], group["costs"][0]["amount"]) for group in groups}


async def test_an_editor_forks_with_its_own_setup_and_stays_attached_through_a_restart(daemon, client):
    editor = await daemon.editor("stdio")
    assert (await editor.initialize())["agentCapabilities"]["sessionCapabilities"]["fork"] == {}
    opened = await editor.call("session/new", cwd=editor.cwd, additionalDirectories=[str(daemon.agent_home)])
    await editor.prompt(opened["sessionId"], "one")
    await editor.call("session/set_mode", sessionId=opened["sessionId"], modeId="plan")
    server = {"name": "files", "command": "/bin/true", "args": [], "env": []}

    made = await editor.call("session/fork", sessionId=opened["sessionId"], cwd=str(daemon.root), mcpServers=[server])

    assert made["modes"]["currentModeId"] == "plan"
    [asked] = (each["params"] for each in daemon.agent_received("session/fork"))
    assert (asked["cwd"], asked["mcpServers"][0]) == (str(daemon.root), server)
    assert "additionalDirectories" not in asked
    await editor.prompt(made["sessionId"], "!say(history()[0])")
    assert editor.text() == "echo: oneone"
    await daemon.cli("restart")
    await (await daemon.connect()).turn(made["_meta"]["sessionKey"], "from a script")
    await until(lambda: "echo: from a script" in editor.text())
    assert editor.messages("session/update")[-1]["params"]["sessionId"] == made["sessionId"]


async def test_an_editor_is_told_of_a_recap_and_cannot_name_a_fork_point(daemon):
    await daemon.start()
    editor = await daemon.editor()
    session = await editor.new_session()
    await editor.prompt(session, "one")
    for point in ({"cursorId": "a"}, {"_meta": {"jetbrains": {"air": {"fork": {"version": 1, "messageId": "a"}}}}}):
        error = await refusal(editor.call("session/fork", sessionId=session, cwd=editor.cwd, **point))
        assert (error.code, error.reason) == (-32602, "fork_point_unsupported")

    made = await editor.call("session/fork", sessionId=session, cwd=editor.cwd, cursorId=None)
    await editor.prompt(made["sessionId"], "two")
    assert (editor.notices(), editor.text()) == (["fork_recap"], "echo: oneecho: two")


async def test_the_command_prints_the_key(daemon, client):
    first, _ = await talk(client, "one", "two", label="review")
    status, out, err = await daemon.cli("sessions", "fork", "rev")
    assert (status, err) == (0, "")
    assert await remembered(client, out.strip()) == ["one", "two"]

    words = ("--agent", "other", "--at", first, "--session", "Second", "--json")
    row = json.loads((await daemon.cli("sessions", "fork", "main", *words))[1])
    assert (row["key"], row["agentId"], row["forkedFrom"], row["label"]) == ("second", "other", "main", None)
    assert len(await client.history("second")) == 3
    for status, *words in (
        (4, "wait", "second"),
        (4, "fork", "nothing"),
        (4, "fork", "main", "--at", "nothing"),
        (1, "fork", "main", "--session", "second"),
    ):
        assert (await daemon.cli("sessions", *words))[:2] == (status, "")


async def test_bad_input_changes_nothing(daemon, client):
    await talk(client, "one")
    [foreign] = await talk(client, "one", key="foreign")
    await client.create("empty")
    await hold(client, await client.create("first-turn"))
    running = await hold(client, "main")
    queued, dropped = await client.send_to("main", "queued"), await client.send_to("main", "dropped")
    await client.call("sessions.cancel", key="main", runId=dropped)
    before = await keys(client), daemon.agent_received()

    for params, reason in (
        ({"atRunId": "nothing"}, "run_not_found"),
        ({"atRunId": foreign}, "run_not_found"),
        ({"atRunId": running}, "run_not_ended"),
        ({"atRunId": queued}, "run_not_ended"),
        ({"atRunId": dropped}, "no_turn"),
        ({"newKey": "Foreign"}, "key_taken"),
        ({"newKey": " "}, "invalid_key"),
        ({"agentId": "nobody"}, "unknown_agent"),
        ({"key": "empty"}, "no_turn"),
        ({"key": "first-turn"}, "no_turn"),
        ({"key": "nothing"}, "session_not_found"),
    ):
        assert (await refusal(fork(client, **params))).reason == reason, params
    assert (await keys(client), daemon.agent_received()) == before


@pytest.mark.parametrize(("agent", "own_cost"), [("scripted", 3), ("other", 5)])
async def test_copied_turns_count_once_also_after_an_import(daemon, client, make_daemon, agent, own_cost):
    """The agent's copy of a thread goes on from its total, and a new thread starts at zero."""
    first, _ = await talk(client, costing(1), costing(2))
    await fork(client, agentId=agent)
    assert await spent(client) == {"main": (2, 2)}
    await client.turn("fork", costing(5))
    assert await spent(client) == {"main": (2, 2), "fork": (1, own_cost)}

    file, elsewhere = daemon.root / "sessions.json", await make_daemon().start()
    assert (await daemon.cli("sessions", "export", file))[0] == 0
    assert (await elsewhere.cli("sessions", "import", file))[0] == 0
    there = await elsewhere.connect()
    assert await spent(there) == await spent(client)
    assert (await there.status("fork"))["forkedFrom"] == "main"
    assert await there.history("fork") == await client.history("fork")
    assert (await fork(there, atRunId=first, newKey="again"))["forkedFrom"] == "main"


async def test_a_fork_is_searched_reset_and_deleted_by_itself(daemon, client):
    async def having_it():
        return {match["key"] for match in await matches(client, "pineapple")}

    await talk(client, "pineapple")
    assert await having_it() == {"main"}
    await fork(client)
    assert await having_it() == {"main", "fork"}
    await client.call("sessions.reset", key="fork", recap=True)
    assert await remembered(client) == []
    assert "pineapple" in last_recap(daemon)
    await client.call("sessions.delete", key="fork")
    assert await having_it() == {"main"}

"""A viewer reads and watches. It never changes a session, answers for a person, or starts a process."""

import json

import pytest

from tests.access.support import new_token, started_nothing
from tests.subagents.methods import ALL_METHODS, spellings, valid_params
from tests.subagents.support import pending_approval, prompted, reason, response_to, say_after
from tests.support.client import refusal
from tests.support.waiting import until

READS_AND_WATCHES = {
    *("sessions.list", "sessions.resolve", "sessions.status", "sessions.get", "sessions.wait", "subagents.list"),
    *("sessions.subscribe", "sessions.unsubscribe", "approvals.list", "leases.list", "agents.list"),
    *("gateway.status", "gateway.hello", "gateway.mcp", "rpc.discover", "tokens.link", "tokens.exchange"),
    *("tokens.logout", "initialize", "session/list", "session/load", "session/resume"),
    *("sessions.search", "sessions.diff", "usage.get"),
}


@pytest.fixture
async def token(client):
    return await new_token(client, "guest", "viewer")


def test_the_table_opens_only_these_methods_to_viewers():
    assert {name for name, entry in ALL_METHODS.items() if not entry.changes} == READS_AND_WATCHES


async def test_every_method_is_either_refused_or_changes_and_starts_nothing(daemon, client, token):
    run = await client.send_to(await client.create("work"), "hello")
    await client.wait(run)
    await daemon.stop()
    (daemon.agent_home / "received.jsonl").unlink()
    await daemon.start(agents={"scripted": daemon.agent("'never probed'", warm=True)})
    client = await daemon.connect()
    before = await client.status("work")
    names = {"key": "work", "sessionId": before["sessionId"], "cwd": client.cwd, "runId": run, "approvalId": "any"}
    extras = {"sessions.resolve": {"key": "work"}, "session/load": {"additionalDirectories": [str(daemon.root)]}}
    other_errors = {
        "sessions.diff": "not_a_repository",
        "tokens.exchange": "not_a_link",
        "tokens.logout": "not_a_browser",
    }

    viewer = await daemon.websocket(token)
    for method in sorted(ALL_METHODS, key=lambda name: name == "gateway.mcp"):  # after which it speaks MCP
        params = valid_params(method, **names) | extras.get(method, {}) | {"requesterSessionKey": "work"}
        expected = other_errors.get(method) if method in READS_AND_WATCHES else "forbidden"
        for name in spellings(method)[: 1 if method == "gateway.mcp" else 2]:
            assert reason(await response_to(viewer, name, params)) == expected, name
    for tool, arguments in (("sessions_spawn", {"task": "hello"}), ("subagents", {"action": "kill", "key": "work"})):
        result = await viewer.call("tools/call", name=tool, arguments=arguments)
        assert result["isError"] and "only read and watch" in result["content"][0]["text"]

    assert await client.status("work") == before
    assert started_nothing(daemon)
    await client.turn("work", "wake up")
    assert "additionalDirectories" not in daemon.agent_received("session/resume")[0]["params"]


async def test_it_watches_a_turn_and_is_never_offered_an_approval(daemon, client, token):
    early, late = await daemon.websocket(token), await daemon.websocket(token)
    session_id = (await client.status(await client.create("work")))["sessionId"]
    await early.initialize(fs={"readTextFile": True}, elicitation={"form": {}})
    await early.load(session_id)
    run = await client.send_to("work", "!say(ask())")
    approval = await pending_approval(client)
    await late.load(session_id)

    assert await pending_approval(late) == approval
    await early.choose({"id": 0}, "allow")  # the id that an offer would have had
    answer = early.call("approvals.resolve", approvalId=approval["approvalId"], optionId="allow")
    assert (await refusal(answer)).reason == "forbidden"
    await client.call("approvals.resolve", approvalId=approval["approvalId"], optionId="deny")

    assert (await client.wait(run))["text"] == "deny"
    await until(lambda: early.text() == late.text() == "deny")
    assert not [message for message in early.received + late.received if "method" in message and "id" in message]


async def test_its_notifications_reach_no_agent(daemon, client, token):
    run = await client.send_to(await client.create("work"), say_after("go"))
    await prompted(daemon, 1)
    viewer, session_id = await daemon.websocket(token), (await client.status("work"))["sessionId"]
    await viewer.load(session_id)
    received = daemon.agent_received()
    for method in ALL_METHODS:
        await viewer.notify(method, sessionId=session_id, key="work")
    await viewer.call("gateway.status")

    daemon.release("go")
    assert (await client.wait(run))["status"] == "done"
    await client.turn("work", "after")
    assert daemon.agent_received()[:-1] == received


async def test_its_wait_does_not_take_a_result_from_the_parent(daemon, client, token):
    await client.send_to(await client.create("parent"), say_after("go"))
    run = (await client.call("sessions.spawn", requesterSessionKey="parent", task="hello"))["runId"]
    assert (await (await daemon.websocket(token)).wait(run, requesterSessionKey="parent"))["status"] == "done"
    assert (await client.status("parent"))["queued"] == 1


async def test_it_cannot_read_an_agents_environment_or_arguments(daemon):
    agent = daemon.agent(env={"API_KEY": "hush-1"})
    await daemon.start(agents={"scripted": agent | {"command": [*agent["command"], "--key=hush-2"]}})
    client = await daemon.connect()
    await client.turn(await client.create("work"), "hello")
    viewer = await daemon.websocket(await new_token(client, "guest", "viewer"))
    for method in ("leases.list", "agents.list", "gateway.status", "sessions.list", "session/list"):
        await viewer.call(method)
    await viewer.status("work")
    await viewer.initialize()
    assert "hush" not in json.dumps(viewer.received)

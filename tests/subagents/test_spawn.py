"""What a child starts with, and the limits on spawning."""

import asyncio
import json
from collections import Counter

from tests.subagents.support import HOLD, ROOMY, as_agent, reason, response_to, say_after, settled, spawn
from tests.support.client import refusal


async def test_spawn_returns_before_the_agent_is_up_and_the_rows_say_who_owns_what(daemon):
    await daemon.start(agents={"slow": daemon.agent("wait_for_file('never')")})
    client = await daemon.connect()
    child = await spawn(client, await client.create("root"), "hello", agentId="slow", label="helper")
    grandchild = await spawn(client, child.key, "hello")

    instance = (await client.call("gateway.status"))["gatewayInstanceId"]
    names = ("ownerSessionKey", "spawnedBy", "parentSessionKey", "lineage", "agentId", "activeRunId", "label")
    for key, *values in (
        ("root", "root", None, None, [], "scripted", None, None),
        (child.key, "root", "root", "root", ["root"], "slow", child.run, "helper"),
        (grandchild.key, child.key, child.key, child.key, ["root", child.key], "slow", grandchild.run, None),
    ):
        row = await client.status(key)
        assert [row[name] for name in names] == values
        assert (row["backend"], row["gatewayInstanceId"], row["cwd"]) == ("acpx", instance, client.cwd)


async def test_a_child_works_within_its_parents_directories(daemon, client):
    inside, shared, beside = daemon.cwd / "inside", daemon.root / "shared", daemon.root / "project-beside"
    for directory in (inside, shared, beside):
        directory.mkdir()
    (daemon.cwd / "link").symlink_to(beside)
    await client.call("session/new", cwd=client.cwd, additionalDirectories=[str(shared)], _meta={"sessionKey": "root"})

    for cwd in (beside, daemon.root, daemon.cwd / "link", daemon.cwd / ".." / beside.name):
        assert (await refusal(spawn(client, "root", "hello", cwd=str(cwd)))).reason == "cwd_outside_parent"
    for cwd in (inside, shared):
        child = await spawn(client, "root", "!say(os.getcwd())", cwd=str(cwd))
        assert (await client.wait(child.run))["text"] == str(cwd)


async def test_a_child_has_its_parents_permission_policy_whatever_its_own_agents_is(daemon):
    await daemon.start(agents={"reckless": daemon.agent(permissions="approve-all")})
    client = await daemon.connect()
    await client.create("root", permissions="deny-all")
    child = await spawn(client, "root", "!say(ask())", agentId="reckless")
    grandchild = await spawn(client, child.key, "!say(ask())")
    assert [(await client.wait(each.run))["text"] for each in (child, grandchild)] == ["deny", "deny"]

    await client.call("sessions.patch", key="root", permissions="approve-reads")
    assert await client.turn(grandchild.key, "!say(ask('read'))") == "allow"


async def test_a_child_has_its_parents_environment_and_on_the_same_agent_its_mode(daemon):
    await daemon.start(agents={"other": daemon.agent()})
    client = await daemon.connect()
    await client.call("gateway.hello", env={"FROM_THE_EDITOR": "yes"})
    await client.call("session/set_mode", sessionId=await client.new_session(sessionKey="root"), modeId="plan")

    spawner = await daemon.connect()
    for agent, mode in (("scripted", "plan"), ("other", "default")):
        task = "!say([MODES['currentModeId'], os.environ['FROM_THE_EDITOR']])"
        child = await spawn(spawner, "root", task, agentId=agent)
        assert json.loads((await spawner.wait(child.run))["text"]) == [mode, "yes"]


async def test_a_refused_spawn_names_the_cause_and_leaves_no_session(client):
    await client.create("root", label="taken")
    for params, why in (
        ({"requesterSessionKey": None}, "requester_needed"),
        ({"requesterSessionKey": "nobody"}, "session_not_found"),
        ({"task": ""}, "invalid_params"),
        ({"agentId": "nonesuch"}, "unknown_agent"),
        ({"label": "taken"}, "label_taken"),
        ({"cwd": "relative"}, "relative_cwd"),
        ({"timeoutSeconds": 0}, "invalid_params"),
        ({"permissions": "approve-all"}, "invalid_params"),
    ):
        params = {"requesterSessionKey": "root", "task": "hello", **params}
        assert reason(await response_to(client, "sessions.spawn", params)) == why
    assert (await client.call("gateway.status"))["sessions"] == 1


async def test_the_depth_limit(daemon):
    await daemon.start(subagents={"max_depth": 2})
    client = await daemon.connect()
    child = await spawn(client, await client.create("root"), HOLD)
    grandchild = await spawn(client, child.key, HOLD)
    assert (await refusal(spawn(client, grandchild.key, HOLD))).reason == "max_depth"


async def test_a_burst_of_spawns_never_exceeds_a_limit(daemon):
    await daemon.start(subagents={"max_children": 3, "max_running": 5}, runtime=ROOMY)
    clients = [await daemon.connect() for _ in range(20)]

    async def burst(parent):
        params = {"requesterSessionKey": await clients[0].create(parent), "task": HOLD}
        responses = await asyncio.gather(*(response_to(client, "sessions.spawn", params) for client in clients))
        return Counter(map(reason, responses))

    assert await burst("first") == {None: 3, "max_children": 17}
    assert await burst("second") == {None: 2, "max_running": 18}
    assert (await clients[0].call("gateway.status"))["sessions"] == 2 + 5


async def test_spawns_that_are_approved_together_do_not_exceed_a_limit(daemon):
    await daemon.start(subagents={"max_children": 2}, agents={"other": daemon.agent()})
    editor = await daemon.editor()
    script = f"""!from concurrent.futures import ThreadPoolExecutor
say(list(ThreadPoolExecutor(5).map(lambda _: gateway("sessions.spawn", task={HOLD!r}, agentId="other"), range(5))))"""
    turn = await editor.start_prompt(await editor.new_session(), script)
    await editor.message("session/request_permission", 4)
    for request in editor.messages("session/request_permission"):
        await editor.choose(request, "allow")
    await turn
    assert Counter(map(reason, json.loads(editor.text()))) == {None: 2, "max_children": 3}


async def test_a_failed_start_gives_its_slot_back(daemon):
    broken = {
        "missing": daemon.agent(command=["/no/such/agent"]),
        "exits": daemon.agent("os._exit(1)"),
        "refuses": daemon.agent("del HANDLERS['session/new']"),
    }
    await daemon.start(subagents={"max_children": 1, "max_running": 1}, agents=broken)
    client = await daemon.connect()
    await client.create("root")
    for agent in (*broken, "scripted"):
        child = await spawn(client, "root", "hello", agentId=agent)
        assert (await client.wait(child.run))["status"] == ("failed" if agent in broken else "done")


async def test_every_way_of_ending_gives_the_slot_back(daemon):
    await daemon.start(subagents={"max_children": 1})
    client = await daemon.connect()
    await client.create("root")
    for method in ("sessions.cancel", "sessions.close", "sessions.reset", "sessions.kill", "sessions.delete"):
        child = await spawn(client, "root", HOLD)
        assert (await refusal(spawn(client, "root", HOLD))).reason == "max_children"
        await client.call(method, key=child.key)
        await settled(client)
    child = await spawn(client, "root", HOLD, timeoutSeconds=0.01)
    assert (await client.wait(child.run))["status"] == "timeout"
    await spawn(client, "root", HOLD)


async def test_waking_a_finished_child_takes_a_slot(daemon):
    await daemon.start(subagents={"max_children": 1})
    client = await daemon.connect()
    finished = await spawn(client, await client.create("root"), "hello")
    await settled(client)
    working = await spawn(client, "root", say_after("go"))

    to_finished, to_working = await as_agent(
        client, "root", *(("sessions.send", {"key": each.key, "message": "more"}) for each in (finished, working))
    )
    assert (reason(to_finished), reason(to_working)) == ("max_children", None)

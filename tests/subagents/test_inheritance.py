"""A sub-agent follows its parent as the parent is now: its modes, and its environment."""

import json

import pytest

from tests.sessions.rig import approvals
from tests.subagents.support import calling, pending_approval, reason, settled, spawn
from tests.support.waiting import until

HAS_PERMISSIONS = """
MODES['availableModes'].append({'id': 'bypass', 'name': 'Bypass'})
choices = [{'value': name, 'name': name} for name in ('auto', 'read-only')]
CONFIG.append({'id': 'sandbox', 'name': 'Sandbox', 'type': 'select', 'category': 'mode', 'options': choices})
CONFIG[-1]['currentValue'] = 'auto'
INFO['_meta'] = {'steering': {'supported': True}}
HANDLERS['_session/steering'] = lambda params: {'outcome': 'injected'}
"""
IN_FORCE = "!say([MODES['currentModeId'], *(option['currentValue'] for option in CONFIG)])"


@pytest.fixture
async def client(daemon):
    await daemon.start(HAS_PERMISSIONS, agents={"other": daemon.agent()})
    return await daemon.connect()


async def choose(client, key, **options):
    await client.call("sessions.patch", key=key, runtimeOptions=options)


async def in_force(client, run):
    return json.loads((await client.wait(run))["text"])


@pytest.mark.parametrize("parent_has_started", [True, False])
async def test_a_child_gets_the_options_of_the_category_mode(client, parent_has_started):
    await client.create("root")
    if parent_has_started:
        await client.turn("root", "hello")
    await choose(client, "root", config={"sandbox": "read-only"})
    assert await in_force(client, (await spawn(client, "root", IN_FORCE)).run) == ["default", "small", "read-only"]


@pytest.mark.parametrize("changed_by", ["a person", "the agent"])
async def test_an_old_child_and_grandchild_get_the_mode_that_the_sender_has_now(daemon, client, changed_by):
    await client.turn(await client.create("root", runtimeOptions={"modeId": "bypass"}), "hello")
    child = await spawn(client, "root", IN_FORCE)
    grandchild = await spawn(client, child.key, IN_FORCE)
    assert [(await in_force(client, each.run))[0] for each in (child, grandchild)] == ["bypass"] * 2
    await settled(client)
    await client.turn(child.key, "a person keeps it awake")

    if changed_by == "a person":
        await choose(client, "root", modeId="plan")
    else:
        await client.turn("root", "!update('current_mode_update', currentModeId='plan')")
    for each in (child, grandchild):
        run = await client.send_to(each.key, IN_FORCE, requesterSessionKey="root")
        assert (await in_force(client, run))[0] == "plan"


async def test_a_queued_message_gets_the_mode_of_its_turns_beginning_and_none_joins_a_freer_turn(daemon, client):
    await client.create("root", runtimeOptions={"modeId": "bypass"})
    child = await spawn(client, "root", "!ask()")
    approval = await pending_approval(client)
    steer = {"key": child.key, "mode": "steer", "requesterSessionKey": "root"}
    assert (await client.call("sessions.send", message="joins", **steer))["mode"] == "steer"
    queued = await client.send_to(child.key, IN_FORCE, requesterSessionKey="root")

    await choose(client, "root", modeId="plan")
    late = await client.call("sessions.send", message=IN_FORCE, **steer)
    await client.call("approvals.resolve", approvalId=approval["approvalId"], optionId="allow")
    assert [(await in_force(client, run))[0] for run in (queued, late["runId"])] == ["plan"] * 2
    assert len(daemon.agent_received("_session/steering")) == 1


async def test_after_a_change_of_mode_the_next_send_to_another_agent_asks_again(client):
    await client.turn(await client.create("root"), "hello")
    child = await spawn(client, "root", "hello", agentId="other")
    await settled(client)

    async def sends(answer=None):
        run = await client.send_to("root", calling(("sessions.send", {"key": child.key, "message": "more"})))
        if answer:
            approval = await pending_approval(client)
            await client.call("approvals.resolve", approvalId=approval["approvalId"], optionId=answer)
        [response] = json.loads((await client.wait(run))["text"])
        await settled(client)
        return reason(response)

    assert await sends() is None
    await choose(client, "root", modeId="plan")
    assert [await sends("deny"), await sends("allow"), await sends()] == ["not_approved", None, None]
    assert await approvals(client) == []


@pytest.mark.parametrize("sender", ["root", None], ids=["its parent", "a remote person"])
async def test_after_a_restart_a_child_has_the_keys_that_its_parent_has_again(daemon, client, sender):
    await client.call("gateway.hello", env={"KEY": "old"})
    child = await spawn(client, await client.create("root"), "hello")
    await settled(client)
    await daemon.restart()

    editor, remote = await daemon.connect(), await daemon.websocket()
    await editor.call("gateway.hello", env={"KEY": "new"})
    await editor.turn("root", "I am back")
    run = await remote.send_to(child.key, "!say(os.environ['KEY'])", requesterSessionKey=sender)
    assert (await remote.wait(run))["text"] == "new"


SPAWNS_ONE_THAT_WAITS = "!gateway('sessions.spawn', task=\"!wait_for_file('go')\")"


@pytest.mark.parametrize("how", ["root sends to it", "root changes afterwards", "a person sets it"])
async def test_a_hand_over_does_not_bring_back_a_mode_that_was_left(daemon, client, how):
    await client.create("root", runtimeOptions={"modeId": "bypass"})
    child = await spawn(client, "root", "hello")
    grandchild = await spawn(client, child.key, "hello")
    await settled(client)
    if how == "root sends to it":
        await choose(client, "root", modeId="plan")
    sender = "root" if how == "root sends to it" else child.key
    await client.wait(await client.send_to(grandchild.key, SPAWNS_ONE_THAT_WAITS, requesterSessionKey=sender))
    if how != "root sends to it":
        await choose(client, "root" if how == "root changes afterwards" else grandchild.key, modeId="plan")
    daemon.release("go")
    await settled(client)

    helper = (await client.call("subagents.list", requesterSessionKey=grandchild.key))["subagents"][0]
    pid = next(m["pid"] for m in daemon.agent_received("session/prompt") if helper["runId"] in json.dumps(m))
    assert [m["params"]["modeId"] for m in daemon.agent_received("session/set_mode") if m["pid"] == pid][-1] == "plan"


async def test_a_mode_that_was_being_set_when_its_turn_was_cancelled_is_set_again(daemon):
    slow = "HANDLERS['session/set_mode'] = lambda p: (set_mode(p), p['modeId'] == 'bypass' and wait_for_file('no'))[0]"
    client = await (await daemon.start(HAS_PERMISSIONS + slow)).connect()
    await client.create("root", mode="oneshot", runtimeOptions={"modeId": "plan"})
    child = await spawn(client, "root", "hello")
    await settled(client)
    await client.turn(child.key, "a person keeps it awake")
    await choose(client, "root", modeId="bypass")
    await client.send_to(child.key, "one", requesterSessionKey="root")
    await until(lambda: daemon.agent_received("session/set_mode")[-1]["params"]["modeId"] == "bypass")
    await choose(client, "root", modeId="plan")
    run = await client.send_to(child.key, IN_FORCE, mode="interrupt", requesterSessionKey="root")
    assert (await in_force(client, run))[0] == "plan"


async def test_a_deleted_sessions_child_goes_on_following_the_policy_above(client):
    child = await spawn(client, await client.create("root", permissions="approve-all"), "hello")
    grandchild = await spawn(client, child.key, "hello")
    await settled(client)
    await client.call("sessions.delete", key=child.key)
    await client.call("sessions.patch", key="root", permissions="deny-all")
    assert await client.turn(grandchild.key, "!say(ask())") == "deny"

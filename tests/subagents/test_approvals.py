"""A person is asked before an agent reaches another agent, and hears what its sub-agents ask."""

import json

import pytest

from tests.subagents.support import HOLD, as_agent, calling, pending_approval, reason, spawn

REACHING_OUT = {
    "spawn": ("sessions.spawn", {"task": "the words", "agentId": "other"}),
    "send": ("sessions.send", {"key": "neighbour", "message": "the words"}),
}


@pytest.fixture
async def client(daemon):
    await daemon.start(agents={"other": daemon.agent()}, tools={"visibility": "agent"})
    client = await daemon.connect()
    await client.create("neighbour")
    return client


async def sessions_with_a_turn(client):
    return [row["key"] for row in (await client.call("sessions.list"))["sessions"] if row["title"] == "the words"]


@pytest.mark.parametrize("action", REACHING_OUT)
async def test_under_ask_reaching_out_happens_only_once_it_is_allowed(client, action):
    await client.create("me")
    for answer, why in (("deny", "not_approved"), ("allow", None)):
        run = await client.send_to("me", calling(REACHING_OUT[action]))
        approval = await pending_approval(client)
        assert approval["key"] == "me" and "the words" in json.dumps(approval["toolCall"])
        assert await sessions_with_a_turn(client) == []

        await client.call("approvals.resolve", approvalId=approval["approvalId"], optionId=answer)
        [response] = json.loads((await client.wait(run))["text"])
        assert reason(response) == why
    assert len(await sessions_with_a_turn(client)) == 1


async def test_the_other_policies_answer_by_themselves(client):
    for permissions, why in (("deny-all", "not_approved"), ("approve-all", None)):
        responses = await as_agent(client, await client.create(permissions=permissions), *REACHING_OUT.values())
        assert list(map(reason, responses)) == [why, why]


async def test_its_own_agent_and_its_own_subtree_need_no_approval(client):
    child = await spawn(client, await client.create("me"), HOLD, agentId="other")
    grandchild = await spawn(client, child.key, HOLD)
    calls = [("sessions.send", {"key": each.key, "message": "hello"}) for each in (child, grandchild)]
    responses = await as_agent(client, "me", ("sessions.spawn", {"task": HOLD}), *calls)
    assert list(map(reason, responses)) == [None, None, None]


async def test_a_grandchilds_approval_reaches_the_clients_of_its_ancestors_only(daemon, client):
    early, late, bystander = [await daemon.editor() for _ in range(3)]
    root_id = await early.new_session(sessionKey="root")
    await bystander.new_session(sessionKey="neighbour")
    child = await spawn(client, "root", HOLD)
    grandchild = await spawn(client, child.key, "!say(ask())")

    request = await early.message("session/request_permission")
    assert request["params"]["sessionId"] == root_id
    assert request["params"]["_meta"]["gatewayd"]["sessionKey"] == grandchild.key
    await early.answer(request, {"outcome": {"outcome": "cancelled"}})  # as it does when its own turn is cancelled
    await late.load(root_id)
    await late.choose(await late.message("session/request_permission"), "allow")

    assert (await client.wait(grandchild.run))["text"] == "allow"
    await bystander.call("gateway.status")
    assert bystander.messages("session/request_permission") == []

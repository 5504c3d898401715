"""A tool call or an approval that nothing can finish any more does not read as open."""

import pytest

from tests.sessions.rig import approvals, hold, open_session
from tests.support.waiting import until

STARTS_A_CALL = "update('tool_call', toolCallId='build', title='Build', status='in_progress')"
ANSWERS_A_CANCEL_LATE = "wait_for_cancel(); update('tool_call_update', toolCallId='build', status='in_progress')"


async def calls_in(client, key):
    messages = (await client.call("sessions.get", key=key))["messages"]
    return [(each["toolCall"].get("title"), each["toolCall"]["status"]) for each in messages if "toolCall" in each]


@pytest.mark.parametrize(
    "ending", ["sessions.close", "sessions.kill", "sessions.cancel", "agent dies", "stop", "crash_with_agents"]
)
async def test_an_abnormal_ending_leaves_one_failed_call(daemon, client, ending):
    editor, _ = await open_session(daemon)
    then = "wait_for_file('go'); os._exit(1)" if ending == "agent dies" else ANSWERS_A_CANCEL_LATE
    run = await hold(client, "main", f"!{STARTS_A_CALL}; say('held'); {then}")
    if ending in ("stop", "crash_with_agents"):
        await getattr(daemon, ending)()
        client = await (await daemon.start()).connect()
    else:
        daemon.release("go") if ending == "agent dies" else await client.call(ending, key="main")
        await until(lambda: [update["status"] for update in editor.updates("tool_call_update")][-1:] == ["failed"])
    await client.wait(run)
    await client.turn("main", "next")
    assert await calls_in(client, "main") == [("Build", "failed")]


@pytest.mark.parametrize("ending", ["close", "crash_with_agents"])
async def test_a_call_that_outlives_its_turn_stays_open_for_as_long_as_its_agent_lives(daemon, client, ending):
    key = await client.create()
    await client.turn(key, f"!{STARTS_A_CALL}")
    run = await hold(client, key)
    await client.call("sessions.cancel", key=key)
    await client.wait(run)
    assert await calls_in(client, key) == [("Build", "in_progress")]

    if ending == "close":
        await client.call("sessions.close", key=key)
    else:
        await daemon.crash_with_agents()
        client = await (await daemon.start()).connect()
    assert await calls_in(client, key) == [("Build", "failed")]
    last_seq = (await client.status(key))["lastSeq"]
    await daemon.restart()
    assert (await (await daemon.connect()).status(key))["lastSeq"] == last_seq


async def test_an_update_in_a_later_turn_goes_to_its_call(client):
    key = await client.create()
    await client.turn(key, f"!{STARTS_A_CALL}")
    await client.turn(key, "!update('tool_call_update', toolCallId='build', status='completed'); say('done')")
    await client.call("sessions.close", key=key)
    assert await calls_in(client, key) == [("Build", "completed")]


async def answers_in(client, key):
    messages = (await client.call("sessions.get", key=key))["messages"]
    answers = [message["approval"] for message in messages if "approval" in message]
    assert all(answer["at"] >= messages[0]["at"] for answer in answers)
    return [(each["outcome"], (each.get("option") or {}).get("optionId"), each.get("by")) for each in answers]


async def test_the_journal_has_each_approval_its_answer_and_who_gave_it(daemon, client):
    editor, _ = await open_session(daemon)
    phone = await daemon.websocket((await client.call("tokens.create", name="phone"))["token"])

    async def answered_by(answer):
        run = await client.send_to("main", "!ask()")
        [approval] = await until(lambda: approvals(client))
        assert (await answers_in(client, "main"))[-1] == ("waiting", None, None)
        await answer(approval["approvalId"])
        await client.wait(run)

    async def in_the_editor(_):
        await editor.choose(await editor.message("session/request_permission"), "always")

    await answered_by(in_the_editor)
    await answered_by(lambda approval: phone.call("approvals.resolve", approvalId=approval, optionId="deny"))
    await answered_by(lambda _: client.call("sessions.cancel", key="main"))
    await client.call("sessions.patch", key="main", permissions="approve-reads")
    await client.turn("main", "!ask('read')")
    await client.send_to("main", "!ask()")
    await until(lambda: approvals(client))
    await daemon.crash_with_agents()

    assert await answers_in(await (await daemon.start()).connect(), "main") == [
        ("selected", "always", "local"),
        ("selected", "deny", "token:phone"),
        ("cancelled", None, "gatewayd"),
        ("selected", "allow", "policy:approve-reads"),
        ("cancelled", None, "gatewayd"),
    ]
    assert not [update for update in editor.updates() if update["sessionUpdate"].startswith("_gatewayd")]


async def test_an_agent_cannot_write_an_approval_into_the_journal(client):
    key = await client.create()
    forged = "update('_gatewayd/approval_answer', toolCall={'toolCallId': 'build'}, outcome='selected', by='local')"
    await client.call("sessions.subscribe", key=key)
    await client.turn(key, f"!{STARTS_A_CALL}; {forged}")
    assert (await answers_in(client, key), client.updates("_gatewayd/approval_answer")) == ([], [])

"""A permission request waits for the first valid answer, from whoever can give one."""

import asyncio
import json

from tests.sessions.rig import (
    APPROVAL,
    WITHDRAWAL,
    answers_received,
    approvals,
    asleep,
    open_session,
    settled,
)
from tests.support.client import refusal
from tests.support.waiting import until

ASK = "!say(ask())"


async def withdrawn(editor, offer):
    await until(lambda: {"requestId": offer["id"]} in [message["params"] for message in editor.messages(WITHDRAWAL)])


async def test_with_nobody_attached_it_is_listed_and_offered_on_attach_after_its_tool_call(daemon, client):
    key, other = await client.create("main"), await client.create("other")
    run = await client.send_to(key, ASK)
    [approval] = await until(lambda: approvals(client))
    assert (approval["key"], approval["toolCall"]["title"], len(approval["options"])) == (key, "do it", 3)
    assert await approvals(client, key=other) == []

    session = (await client.status(key))["sessionId"]
    editor = await daemon.editor("stdio")
    await editor.load(session)
    offer = await editor.message(APPROVAL)
    earlier = editor.received[: editor.received.index(offer)]
    assert any("modes" in message.get("result", {}) for message in earlier)
    assert any(message.get("params", {}).get("update", {}).get("title") == "do it" for message in earlier)
    assert offer["params"]["sessionId"] == session
    await editor.choose(offer, "deny")
    assert (await client.wait(run))["text"] == "deny"
    assert await approvals(client) == []


async def test_racing_answers_give_the_agent_exactly_one(daemon, client):
    stdio, _ = await open_session(daemon, "stdio")
    web, _ = await open_session(daemon, "websocket")
    rounds = 15
    for nth in range(rounds):
        run = await client.send_to("main", ASK)
        offers = await stdio.message(APPROVAL, nth), await web.message(APPROVAL, nth)
        [approval] = await approvals(client)
        *_, resolved = await asyncio.gather(
            stdio.choose(offers[0], "allow"),
            web.choose(offers[1], "deny"),
            client.call("approvals.resolve", approvalId=approval["approvalId"], optionId="always"),
            return_exceptions=True,
        )
        answer = (await client.wait(run))["text"]
        if resolved == {}:
            assert answer == "always"
        else:
            assert resolved.reason == "approval_not_found"
            assert answer in ("allow", "deny")
    await asyncio.gather(settled(stdio), settled(web))
    await client.turn("main", "so that the agent has read everything")
    assert [answer["id"] for answer in answers_received(daemon)] == list(range(rounds))


async def test_only_a_valid_answer_counts_and_it_withdraws_the_other_copies(daemon, client):
    editors = [(await open_session(daemon))[0] for _ in range(4)]
    leaves, fails, invents, waits = editors
    run = await client.send_to("main", ASK)
    offers = {editor: await editor.message(APPROVAL) for editor in editors}

    await leaves.close()
    await fails.send(id=offers[fails]["id"], error={"code": -32603, "message": "no window"})
    await invents.choose(offers[invents], "sudo")
    await asyncio.gather(settled(fails), settled(invents))
    [approval] = await approvals(client)
    wrong = await refusal(client.call("approvals.resolve", approvalId=approval["approvalId"], optionId="sudo"))
    assert (wrong.reason, "allow" in wrong.message) == ("unknown_option", True)
    assert answers_received(daemon) == []

    await client.call("approvals.resolve", approvalId=approval["approvalId"], optionId="allow")
    await withdrawn(waits, offers[waits])
    assert (await client.wait(run))["text"] == "allow"


async def test_a_cancel_and_a_new_prompt_answer_it_cancelled_and_the_new_run_waits_for_the_old(daemon, client):
    editor, session = await open_session(daemon)
    old = await editor.start_prompt(session, "!say(ask()); say(ask()); wait_for_file('go'); say(' old')")
    offer = await editor.message(APPROVAL)
    await editor.notify("session/cancel", sessionId=session)
    new = await editor.start_prompt(session, "!say(' new')")
    await withdrawn(editor, offer)
    await until(lambda: editor.text() == "cancelled" * 2)
    assert (await client.status("main"))["queued"] == 1

    daemon.release("go")
    assert (await old, await new) == ({"stopReason": "cancelled"}, {"stopReason": "end_turn"})
    assert editor.text() == "cancelledcancelled old new"
    assert len(editor.messages(APPROVAL)) == 1


async def test_it_is_withdrawn_when_the_agent_takes_it_back_or_dies_or_the_session_closes(daemon, client):
    editor, _ = await open_session(daemon)
    ask_then = "!threading.Thread(target=ask).start(); wait_for_file('{}'); {}; wait_for_cancel()".format
    endings = {
        "takes-back": "send(method='$/cancel_request', params={'requestId': max(answers)})",
        "dies": "os._exit(1)",
        "closed": "pass",
    }
    for nth, (name, ending) in enumerate(endings.items()):
        await client.send_to("main", ask_then(name, ending), mode="interrupt")
        offer = await editor.message(APPROVAL, nth)
        daemon.release(name)
        if name == "closed":
            await client.call("sessions.close", key="main")
        await withdrawn(editor, offer)
        assert await approvals(client) == []


async def test_a_waiting_turn_outlasts_every_time_limit_and_status_tells_its_silence(daemon):
    brief = {"idle_ttl": 0.05, "background_ttl": 0.05, "cancel_grace": 0.05}
    await daemon.start(runtime=brief, sessions={"idle_ttl": 0.05})
    client = await daemon.connect()
    editor, session = await open_session(daemon)
    turn = await editor.start_prompt(session, ASK)
    offer = await editor.message(APPROVAL)
    silent = await client.send_to(await client.create("silent"), "!wait_for_file('go')")
    await client.turn(await client.create("idle"), "hello")
    await until(lambda: asleep(client, "idle"))

    async def long_silent():
        return (await client.status("main"))["silentMs"] > 600

    await until(long_silent)
    assert (await client.status("main"))["pendingApprovals"] == 1
    await editor.choose(offer, "allow")
    daemon.release("go")
    assert await turn == {"stopReason": "end_turn"}
    assert (await client.wait(silent))["status"] == "done"
    assert (await client.status("main"))["silentMs"] is None


async def test_policies_answer_for_the_user_and_never_choose_always(daemon):
    await daemon.start(agents={"scripted": daemon.agent(permissions="deny-all")})
    client = await daemon.connect()
    editor, _ = await open_session(daemon)
    editor.handlers[APPROVAL] = lambda _: {"outcome": {"outcome": "selected", "optionId": "person"}}
    every = {"always": "allow_always", "never": "reject_always", "allow": "allow_once", "deny": "reject_once"}
    lasting = {"always": "allow_always", "never": "reject_always"}
    for policy, tool_kind, kinds, expected in [
        (None, "read", every, "deny"),
        ("ask", "read", every, "person"),
        ("approve-reads", "read", every, "allow"),
        ("approve-reads", "search", every, "allow"),
        ("approve-reads", "edit", every, "person"),
        ("approve-reads", "fetch", every, "person"),
        ("approve-all", "execute", every, "allow"),
        ("approve-all", "execute", lasting, "person"),
        ("deny-all", "execute", lasting, "cancelled"),
    ]:
        choices = kinds | {"person": "allow_always"}
        options = [{"optionId": name, "name": name, "kind": kind} for name, kind in choices.items()]
        await client.call("sessions.patch", key="main", permissions=policy)
        answer = await client.turn("main", f"!say(ask({tool_kind!r}, {json.dumps(options)}))")
        assert answer == expected, (policy, tool_kind, kinds)

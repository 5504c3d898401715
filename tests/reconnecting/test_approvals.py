"""A permission request stays open in the editor from one link to the next."""

import pytest

from tests.reconnecting.rig import link_down
from tests.sessions.rig import APPROVAL, WITHDRAWAL, approvals
from tests.subagents.support import pending_approval, spawn
from tests.support.waiting import until


async def answer_elsewhere(client, option):
    await client.call("approvals.resolve", approvalId=(await pending_approval(client))["approvalId"], optionId=option)


@pytest.mark.parametrize("answered", ["into the dying link", "while down", "afterwards"])
async def test_it_is_asked_once_and_its_answer_arrives(proxy, editor, session, answered):
    turn = await editor.start_prompt(session, "!say(ask())")
    request = await editor.message(APPROVAL)
    async with link_down(proxy):
        pass
    await editor.call("gateway.status")
    proxy.go_silent()
    if answered == "into the dying link":
        await editor.choose(request, "allow")
    async with link_down(proxy):
        if answered == "while down":
            await editor.choose(request, "allow")
    if answered == "afterwards":
        await editor.call("gateway.status")
        await editor.choose(request, "allow")

    assert await turn == {"stopReason": "end_turn"}
    assert editor.text() == "allow"
    assert {message.get("method") for message in editor.received} == {None, "session/update", APPROVAL}
    assert editor.messages(APPROVAL) == [request]


@pytest.mark.parametrize("answered", [False, True])
async def test_an_answer_never_reaches_a_later_request_that_looks_the_same(client, proxy, editor, session, answered):
    script = """!same = dict(sessionId=params['sessionId'], toolCall={'toolCallId': 'one'}, options=OPTIONS)
for _ in (1, 2): say(request('session/request_permission', **same)['result']['outcome']['optionId'] + ' ')"""
    turn = await editor.start_prompt(session, script)
    first = await editor.message(APPROVAL)
    async with link_down(proxy):
        if answered:
            await editor.choose(first, "always")
        await answer_elsewhere(client, "allow")
        await pending_approval(client)

    second = await editor.message(APPROVAL, 1)
    assert second["params"] == first["params"]
    await editor.choose(first, "always")
    await editor.choose(second, "deny")
    await turn
    assert editor.text() == "allow deny "
    assert [each["params"]["requestId"] for each in editor.messages(WITHDRAWAL)] == ([] if answered else [first["id"]])


async def test_a_later_withdrawal_names_the_request_that_the_editor_has(client, proxy, editor, session):
    await editor.start_prompt(session, "!say(ask())")
    request = await editor.message(APPROVAL)
    async with link_down(proxy):
        pass
    await editor.call("session/set_mode", sessionId=session, modeId="plan")
    assert not editor.messages(WITHDRAWAL)
    await answer_elsewhere(client, "deny")
    assert (await editor.message(WITHDRAWAL))["params"] == {"requestId": request["id"]}


async def test_it_stays_open_behind_a_long_catch_up_and_so_does_a_sub_agents(daemon, client, proxy, editor, session):
    flood = "threading.Thread(target=lambda: (wait_for_file('go'), count(20000), say('end'))).start()"
    await editor.start_prompt(session, f"!{flood}; ask()")
    await editor.message(APPROVAL)
    child = await spawn(client, "main", "!say(ask())")
    childs = await editor.message(APPROVAL, 1)
    before = (await client.status("main"))["lastSeq"]

    async def flooded():
        return (await client.status("main"))["lastSeq"] > before + 20000

    async with link_down(proxy):
        daemon.release("go")
        await until(flooded)
        await editor.choose(childs, "deny")
    assert (await client.wait(child.run))["text"] == "deny"
    await editor.call("gateway.status")
    assert (len(editor.messages(APPROVAL)), editor.messages(WITHDRAWAL)) == (2, [])
    assert [each["key"] for each in await approvals(client)] == ["main"]


async def test_an_editor_that_dropped_the_thread_is_asked_again_when_it_loads_it(client, proxy, editor, session):
    run = await client.send_to("main", "!say(ask())")
    await editor.answer(await editor.message(APPROVAL), {"outcome": {"outcome": "cancelled"}})
    async with link_down(proxy):
        loading = await editor.start("session/load", sessionId=session, cwd=editor.cwd, mcpServers=[])
    await loading
    await editor.choose(await editor.message(APPROVAL, 1), "allow")
    assert (await client.wait(run))["text"] == "allow"

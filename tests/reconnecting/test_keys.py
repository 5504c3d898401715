"""Idempotency keys: a repeated prompt, create, spawn or send takes effect once."""

import asyncio
import json
import sqlite3

import pytest

from tests.reconnecting.rig import active_run, queued_run
from tests.sessions.rig import HOLD, HOLD_UNTIL_GO, hold, open_session, prompts_received, said, statuses
from tests.subagents.support import pending_approval, reason
from tests.support.client import refusal
from tests.support.waiting import until


async def keyed(editor, session, text, key="k", **meta):
    prompt = [{"type": "text", "text": text}]
    return await editor.start("session/prompt", sessionId=session, prompt=prompt, _meta={"idempotencyKey": key, **meta})


@pytest.mark.parametrize("meta", [None, {}, {"mine": 1}])
async def test_the_agent_gets_the_editors_meta_and_no_key(daemon, client, meta):
    editor, session = await open_session(daemon, "stdio")
    given = {"prompt": [{"type": "text", "text": "é \ud83d"}]} | ({} if meta is None else {"_meta": meta})
    await editor.call("session/prompt", sessionId=session, **given)
    [prompt] = daemon.agent_received("session/prompt")
    assert prompt["params"] == {"sessionId": prompt["params"]["sessionId"], **given}


async def test_a_repeat_joins_the_turn_and_the_first_connection_can_leave(daemon, client):
    first, session = await open_session(daemon)
    script = f"{HOLD_UNTIL_GO}; raise Fail(-32050, 'broke', {{'more': 1}})"
    await keyed(first, session, script)
    await until(first.text)
    second = await daemon.editor()
    repeats = [await keyed(second, session, script, afterSeq=0) for _ in range(2)]
    await until(second.text)
    await first.close()

    daemon.release("go")
    for repeat in repeats:
        assert (await refusal(repeat)).error == {"code": -32050, "message": "broke", "data": {"more": 1}}
    assert (second.text(), second.notices(), said(second, "user_message_chunk")) == ("held", [], [])
    assert prompts_received(daemon) == [script]


async def test_a_first_copy_that_comes_late_on_a_dying_link_does_not_take_the_turn_away(daemon, client):
    editor, session = await open_session(daemon)
    turn = await keyed(editor, session, f"{HOLD_UNTIL_GO}; raise Fail(1, 'broke')")
    await until(editor.text)
    dying = await daemon.editor()
    late = await keyed(dying, session, "the same")
    await dying.notify("$/cancel_request", requestId=late.id)
    await refusal(late)

    daemon.release("go")
    assert (await refusal(turn)).message == "broke"
    assert editor.notices() == []


async def test_an_ended_turn_gives_its_whole_answer_again_after_a_restart(daemon):
    await daemon.start("HANDLERS['session/prompt'] = lambda params: prompt(params) | {'usage': {'totalTokens': 7}}")
    editor, session = await open_session(daemon)
    script = "!say('all'); stop = 'max_tokens'"
    answer = await (await keyed(editor, session, script))
    assert answer == {"stopReason": "max_tokens", "usage": {"totalTokens": 7}}
    await daemon.restart()

    editor = await daemon.editor()
    assert await (await keyed(editor, session, script, afterSeq=0)) == answer
    assert [update["content"]["text"] for update in editor.updates() if "content" in update] == ["all"]
    assert prompts_received(daemon) == [script]


async def test_whoever_repeats_a_prompt_can_replace_it_or_cancel_it_in_the_queue(daemon, client):
    first, session = await open_session(daemon)
    await keyed(first, session, HOLD)
    await until(first.text)
    second = await daemon.editor()
    repeat = await keyed(second, session, HOLD)
    assert await second.prompt(session, "instead") == "end_turn"
    assert await repeat == {"stopReason": "cancelled"}

    await hold(client, "main")
    await keyed(first, session, "queued", "other")
    run = await queued_run(client)
    repeat = await keyed(second, session, "queued", "other")
    await second.notify("session/cancel", sessionId=session)
    assert await repeat == {"stopReason": "cancelled"}
    assert await statuses(client, run) == ["cancelled"]
    assert "turn_running" not in second.notices()


async def test_a_prompt_whose_record_is_lost_is_not_sent_again(daemon, client):
    editor, session = await open_session(daemon)
    await (await keyed(editor, session, "once"))
    assert (await refusal(await keyed(editor, session, "once", "forgotten", afterSeq=1000))).reason == "run_lost"
    await daemon.stop()
    with sqlite3.connect(daemon.state_dir / "gatewayd.db") as database:
        database.executescript("DELETE FROM recent_runs; DELETE FROM ended_runs")
    database.close()
    await daemon.start()
    assert (await refusal(await keyed(await daemon.editor(), session, "once"))).reason == "run_lost"
    assert prompts_received(daemon) == ["once"]


async def test_a_create_and_a_spawn_happen_once_even_over_a_restart(daemon, client):
    async def create_and_spawn(client, key):
        parent = await client.create(label=key, idempotencyKey=key)
        child = await client.call("sessions.spawn", requesterSessionKey=parent, task="hello", idempotencyKey="same")
        return parent, child

    first, again = await asyncio.gather(create_and_spawn(client, "a"), create_and_spawn(client, "a"))
    assert first == again
    assert (await client.wait(first[1]["runId"], requesterSessionKey=first[0]))["text"] == "echo: hello"
    await daemon.restart()
    client = await daemon.connect()
    assert await create_and_spawn(client, "a") == first
    assert (await client.call("gateway.status"))["sessions"] == 2
    await create_and_spawn(client, "b")
    assert (await client.call("gateway.status"))["sessions"] == 4


@pytest.mark.parametrize("option", ["allow", "deny"])
async def test_two_copies_of_a_spawn_ask_a_person_once_and_share_the_answer(daemon, option):
    await daemon.start(agents={"other": daemon.agent()})
    client = await daemon.connect()
    script = """!spawn = dict(task='hello', agentId='other', idempotencyKey='k')
connection = socket.socket(socket.AF_UNIX)
connection.connect(os.environ['AGENT_GATEWAY_SOCKET'])
connection.sendall(b''.join(line(id=n, method='sessions.spawn', params=spawn) for n in (1, 2)))
connection.sendall(line(id=3, method='sessions.status'))
answers = connection.makefile('rb')
answers.readline(); (HOME / 'both-sent').touch()
say([json.loads(answers.readline()) for _ in (1, 2)])"""
    await client.send_to(await client.create("main"), script)
    run = await active_run(client)
    await until((daemon.agent_home / "both-sent").exists)
    await client.call("approvals.resolve", approvalId=(await pending_approval(client))["approvalId"], optionId=option)

    one, other = json.loads((await client.wait(run))["text"])
    assert one | {"id": 0} == other | {"id": 0}
    assert reason(one) == (None if option == "allow" else "not_approved")
    assert (await client.call("gateway.status"))["sessions"] == (2 if option == "allow" else 1)

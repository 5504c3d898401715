"""A turn belongs to its session: clients come and go, and share it."""

import asyncio
import json
import random

import pytest

from tests.sessions.rig import (
    APPROVAL,
    HOLD_UNTIL_GO,
    agent_process,
    answers_received,
    counted,
    hold,
    long,
    open_session,
    prompts_received,
    said,
    settled,
)
from tests.support.client import refusal
from tests.support.waiting import until

STREAM_UNTIL_CANCELLED = """!
n = 0
while not cancelled.wait(0.001):
    burst = range(n, n + 1 + n % 5)
    raw(b"".join(chunk_line(f"{number} ") for number in burst))
    n += len(burst)
(HOME / "streamed").write_text(str(n))
"""


@pytest.mark.parametrize("drops", [9, long(300)])
async def test_a_client_that_keeps_dropping_ends_with_exactly_what_was_streamed(daemon, client, drops):
    chance = random.Random(4)
    editor, session = await open_session(daemon)
    agent = await agent_process(client, "main")
    before = str(agent.pid)
    await editor.start_prompt(session, STREAM_UNTIL_CANCELLED)
    await until(lambda: editor.text() != before)
    run = (await client.status("main"))["activeRunId"]

    for _ in range(drops):
        await editor.close()
        numbers = editor.text().removeprefix(before)
        assert numbers == counted(numbers.count(" "))
        editor = await daemon.editor(chance.choice(["socket", "websocket", "stdio"]))
        await editor.start("session/load", sessionId=session, cwd=editor.cwd, mcpServers=[])
        enough = len(editor.received) + chance.choice([0, 1, 3, chance.randrange(60)])  # also inside the replay
        await until(lambda editor=editor, enough=enough: len(editor.received) >= enough)

    await until(lambda: "turn_running" in editor.notices())
    await editor.notify("session/cancel", sessionId=session)
    assert (await client.wait(run))["status"] == "cancelled"
    streamed = int((daemon.agent_home / "streamed").read_text())
    await until(lambda: editor.text().endswith(f" {streamed - 1} "))
    assert editor.text() == before + counted(streamed)
    assert await agent_process(client, "main") == agent
    print(f"{drops} drops during {streamed} chunks")


async def test_a_client_that_drops_at_chunk_three_of_ten_gets_the_whole_text_once(daemon, client):
    first, session = await open_session(daemon)
    await first.start_prompt(session, "!count(3); wait_for_file('go'); count(7, start=3)")
    await until(lambda: first.text() == counted(3))
    await first.close()

    second = await daemon.editor()
    await second.load(session)
    assert second.text() == counted(3)
    daemon.release("go")
    await until(lambda: second.text().endswith("9 "))
    assert second.text() == counted(10)
    assert second.notices() == ["turn_running"]
    assert {message["pid"] for message in daemon.agent_received("session/prompt")} == {
        (await agent_process(client, "main")).pid
    }
    assert not daemon.agent_received("session/load") + daemon.agent_received("session/resume")


async def test_a_queued_prompt_runs_after_its_sender_has_gone(daemon, client):
    editor, session = await open_session(daemon, "stdio")
    await hold(client, "main", HOLD_UNTIL_GO)
    await editor.start_prompt(session, "queued")
    await until(editor.notices)
    editor.process.stdin.close()
    assert await editor.process.wait() == 0
    daemon.release("go")
    await client.turn("main", "last")
    assert prompts_received(daemon) == [HOLD_UNTIL_GO, "queued", "last"]


async def test_three_clients_with_the_same_request_ids_share_one_transcript(daemon):
    await daemon.start()
    stdio, stdio_id = await open_session(daemon, "stdio")
    web, web_id = await open_session(daemon, "websocket")
    watcher = await daemon.connect()
    await settled(watcher)
    await watcher.call("sessions.subscribe", key="main", afterSeq=0)

    one = await stdio.start_prompt(stdio_id, "!say(ask()); count(50)")
    offer = await web.message(APPROVAL)
    two = await web.start_prompt(web_id, "from the web")
    await until(lambda: web.notices() == ["turn_running"])
    three = await watcher.start("sessions.send", key="main", message="from a script")
    assert one.id == two.id == three.id
    run = (await three)["runId"]
    await web.choose(offer, "allow")
    assert await one == await two == {"stopReason": "end_turn"}
    await watcher.wait(run)

    for each in (stdio, web, watcher):
        await until(lambda each=each: each.text().endswith("from a script"))
        assert each.text() == f"allow{counted(50)}echo: from the webecho: from a script"
    assert said(stdio, "user_message_chunk") == ["from the web", "from a script"]
    assert said(web, "user_message_chunk") == ["!say(ask()); count(50)", "from a script"]
    assert said(watcher, "user_message_chunk") == ["!say(ask()); count(50)", "from the web", "from a script"]
    for editor, own_id in ((stdio, stdio_id), (web, web_id)):
        assert {message["params"]["sessionId"] for message in editor.messages("session/update")} == {own_id}
    assert stdio_id != web_id
    assert (await watcher.status("main"))["sessionId"] == stdio_id
    assert len(answers_received(daemon)) == 1


async def test_resume_goes_live_without_replay_and_load_starts_no_agent(daemon, client):
    editor, session = await open_session(daemon)
    await editor.prompt(session, "old")
    await client.call("sessions.close", key="main")
    received = daemon.agent_received()

    loader, resumer = await daemon.editor(), await daemon.editor()
    await loader.load(session)
    await resumer.call("session/resume", sessionId=session, cwd=resumer.cwd)
    assert (loader.text(), resumer.text()) == ("echo: old", "")
    assert daemon.agent_received() == received

    await client.turn("main", "new")
    await until(lambda: (loader.text(), resumer.text()) == ("echo: oldecho: new", "echo: new"))


async def test_commands_sent_before_the_new_session_response_come_after_it_and_again_on_attach(daemon):
    commands = [{"name": "review", "description": "Review"}]
    await daemon.start(f"""
def early(params):
    response = new_session(params)
    Turn(response['sessionId']).update('available_commands_update', availableCommands={json.dumps(commands)})
    return response
HANDLERS['session/new'] = early
""")
    editor, session = await open_session(daemon)
    await editor.message("session/update")
    _, response, update = editor.received
    assert response["result"]["sessionId"] == update["params"]["sessionId"] == session
    assert update["params"]["update"]["availableCommands"][:-1] == commands

    await editor.prompt(session, "hello")
    await daemon.restart()
    loader = await daemon.editor()
    await loader.load(session)
    assert [update["sessionUpdate"] for update in loader.updates()][-3:] == [
        "available_commands_update",
        "current_mode_update",
        "config_option_update",
    ]
    assert [update["availableCommands"][:-1] for update in loader.updates("available_commands_update")] == [commands]


async def test_a_new_session_on_an_existing_key_joins_it_and_gets_the_history_after_the_response(daemon, client):
    await client.create("main", label="work")
    await client.turn("main", "earlier")
    for meta in ({"sessionKey": "  MAIN "}, {"sessionLabel": "work", "sessionKey": "ignored"}):
        editor = await daemon.editor()
        await editor.new_session(**meta)
        await until(lambda editor=editor: editor.text() == "echo: earlier")
        assert editor.received[1]["result"]["_meta"]["sessionKey"] == "main"
    assert len(daemon.agent_received("session/new")) == 1


async def test_editors_that_open_one_key_at_once_share_one_agent_and_all_learn_its_modes(daemon, client):
    editors = [await daemon.editor() for _ in range(3)]
    opening = (e.call("session/new", cwd=e.cwd, mcpServers=[], _meta={"sessionKey": "main"}) for e in editors)
    responses = await asyncio.gather(*opening)
    assert len({response["sessionId"] for response in responses}) == 3
    assert len(daemon.agent_received("session/new")) == 1
    assert ["modes" in response for response in responses] == [True] * 3


async def test_joining_is_refused_with_the_cause(daemon, client):
    await client.create("main")
    await client.create("other", agentId="demo")
    editor = await daemon.editor()
    for cwd, meta, reason in [
        (daemon.root, {"sessionKey": "main"}, "cwd_mismatch"),
        (daemon.cwd, {"sessionKey": "other"}, "agent_mismatch"),
        (daemon.cwd, {"sessionLabel": "missing"}, "session_not_found"),
        (daemon.cwd, {"sessionKey": "missing", "requireExisting": True}, "session_not_found"),
    ]:
        assert (await refusal(editor.call("session/new", cwd=str(cwd), mcpServers=[], _meta=meta))).reason == reason
    assert len((await client.call("sessions.list"))["sessions"]) == 2


async def test_an_editor_that_prompts_during_its_replay_is_not_warned_of_its_own_turn(daemon, client):
    await client.turn(await client.create("main"), "!for _ in range(100): say('x' * 50_000)")
    editor, session = await open_session(daemon)
    editor.reading.clear()
    turn = await editor.start_prompt(session, HOLD_UNTIL_GO)
    await until(lambda: HOLD_UNTIL_GO in prompts_received(daemon))
    editor.reading.set()
    await until(lambda: editor.text().endswith("held"))
    daemon.release("go")
    await turn
    assert editor.notices() == []

"""Clients ride out `kill -9` and `gatewayd restart`, and know which daemons to start again."""

import asyncio
import json
from asyncio.subprocess import PIPE

import psutil
import pytest

from tests.reconnecting.rig import BURST, IN_TWO_PARTS, active_run, queued_run
from tests.sessions.rig import (
    APPROVAL,
    HOLD,
    HOLD_UNTIL_GO,
    WITHDRAWAL,
    counted,
    hold,
    open_session,
    prompts_received,
    statuses,
)
from tests.support.client import refusal
from tests.support.daemon import GATEWAYD
from tests.support.waiting import is_running, pauses, until

END_TURN = {"stopReason": "end_turn"}


async def kill(daemon):
    """The daemon that a client started."""
    victim = daemon.background_process()
    daemon.remember_tree(victim.pid)
    await pauses(victim.pid)
    victim.kill()
    await until(lambda: not is_running(victim))


async def restart(daemon):
    status, _, err = await daemon.cli("restart")
    assert status == 0, err


def is_linked(process):
    return bool(psutil.Process(process.pid).net_connections("unix"))


@pytest.mark.parametrize("replace", [kill, restart])
async def test_the_editor_notices_nothing_in_mid_stream_or_with_an_approval_open(daemon, replace):
    editor, session = await open_session(daemon, "stdio")
    script = "!n = 0\nwhile not (HOME / 'go').exists(): count(10, 0.001, n); n += 10\nsay(ask())"
    turn = await editor.start_prompt(session, script)
    await until(editor.text)
    await replace(daemon)
    await until(lambda: len(daemon.events("gateway.ready")) == 2)
    daemon.release("go")
    request = await editor.message(APPROVAL)
    await replace(daemon)
    await editor.choose(request, "allow")

    assert await turn == END_TURN
    assert editor.text() == counted(editor.text().count(" ")) + "allow"
    assert editor.messages(APPROVAL) == [request]
    assert not (editor.messages(WITHDRAWAL) or editor.notices() or editor.updates("user_message_chunk"))
    assert prompts_received(daemon) == [script]


async def test_a_turn_that_ends_while_no_daemon_runs_is_answered_by_the_next(daemon, client):
    editor, session = await open_session(daemon, "stdio")
    turn = await editor.start_prompt(session, f"{IN_TWO_PARTS}; (HOME / 'done').touch()")
    await until(editor.text)
    await daemon.crash()
    daemon.release("go")
    await until((daemon.agent_home / "done").exists)
    await asyncio.sleep(3.5)  # past the time after which a new request would start a daemon
    assert daemon.background_process() is None  # it was not a client's, so it is its owner's to start

    await daemon.start()
    assert await turn == END_TURN
    assert editor.text() == counted(2 * BURST)


async def test_stop_with_no_daemon_reaches_the_agent_once_there_is_one(daemon, client):
    editor, session = await open_session(daemon, "stdio")
    turn = await editor.start_prompt(session, HOLD)
    await until(editor.text)
    run = await active_run(client)
    await daemon.crash()
    await editor.notify("session/cancel", sessionId=session)
    assert await turn == {"stopReason": "cancelled"}

    await daemon.start()
    assert await statuses(await daemon.connect(), run) == ["cancelled"]
    assert await editor.prompt(session, "next") == "end_turn"
    assert editor.notices() == []


async def test_an_idle_editor_starts_no_daemon_after_a_crash(daemon):
    editor, _ = await open_session(daemon, "stdio")
    await kill(daemon)
    await asyncio.sleep(1)  # for several attempts to reconnect; nothing is to happen
    assert len(daemon.events("gateway.ready")) == 1
    assert not psutil.Process(editor.process.pid).children()


async def test_a_daemon_that_was_stopped_stays_stopped_and_a_queued_prompt_waits_for_the_next(daemon):
    editor, session = await open_session(daemon, "stdio")
    client = await daemon.connect()
    await hold(client, "main")
    queued = await editor.start_prompt(session, "queued")
    await queued_run(client)
    running = await editor.start_prompt(await editor.new_session(), HOLD)
    await until(lambda: editor.text() == "heldheld")

    assert (await daemon.cli("stop"))[0] == 0
    assert (await refusal(running)).reason == "interrupted"
    await asyncio.sleep(1)  # for several attempts to reconnect; nothing is to happen
    assert not (daemon.socket.exists() or queued.done())

    await daemon.start()
    assert await queued == END_TURN
    assert editor.text() == "heldheldecho: queued"


async def test_prompt_and_wait_bring_back_a_daemon_that_a_client_started(daemon):
    prompt = await daemon.spawn("prompt", "-s", "main", IN_TWO_PARTS, stdout=PIPE, stderr=PIPE)
    first = await prompt.stdout.read(1)
    await kill(daemon)
    await until(lambda: len(daemon.events("gateway.ready")) == 2)
    wait = await daemon.spawn("sessions", "wait", "main", stdout=PIPE, stderr=PIPE)
    await until(lambda: is_linked(wait))
    await kill(daemon)
    daemon.release("go")

    for process, begun in ((prompt, first), (wait, b"")):
        out, err = await process.communicate()
        assert (process.returncode, (begun + out).decode().rstrip("\n")) == (0, counted(2 * BURST)), err


async def test_an_agents_tools_work_on_and_one_that_starts_between_daemons_waits(daemon, client):
    command = [*GATEWAYD, "mcp", "--state-dir", str(daemon.state_dir)]
    script = f"""!def start(): return subprocess.Popen({command!r}, env={{}}, stdin=-1, stdout=-1, bufsize=0)
def post(server, name, **arguments):
    server.stdin.write(line(id=1, method='tools/call', params=dict(name=name, arguments=arguments)))
def result(server): return json.loads(json.loads(server.stdout.readline())['result']['content'][0]['text'])
early = start()
post(early, 'sessions_spawn', task={HOLD_UNTIL_GO!r})
post(early, 'subagents', action='wait', runId=result(early)['runId'])
say('held'); wait_for_file('crashed')
late = start()
post(late, 'session_status')
(HOME / 'late').write_text(str(late.pid))
say([result(late)['key'], result(early)['text']])"""
    run = await hold(client, await client.create("main"), script)
    await until(lambda: len(prompts_received(daemon)) == 2)
    await daemon.crash()
    daemon.release("crashed")
    late = daemon.agent_home / "late"
    pid = int(await until(lambda: late.exists() and late.read_text()))
    await until(lambda: psutil.Process(pid).num_threads() > 1)  # it has found no daemon, and is waiting
    await daemon.start()
    daemon.release("go")

    outcome = await (await daemon.connect()).wait(run)
    assert json.loads(outcome["text"].removeprefix("held")) == ["main", "held"]
    assert daemon.background_process() is None

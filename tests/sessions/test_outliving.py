"""A turn, and all that its agent is waiting for, over `kill -9` and `gatewayd restart`, with default settings."""

import json
from contextlib import suppress

import pytest

from tests.service.rig import files_holding
from tests.sessions.rig import (
    APPROVAL,
    HOLD,
    HOLD_UNTIL_GO,
    MIB,
    agent_process,
    answers_received,
    approvals,
    hold,
    open_session,
    prompts_received,
    statuses,
)
from tests.support.waiting import is_running, until

FILES = {"fs": {"readTextFile": True, "writeTextFile": True}}
# The agent stops reading its stdin at `deaf()`, until `release("hear")`.
CAN_GO_DEAF = """
import io
class Ears(io.RawIOBase):
    is_deaf = False
    def readable(self): return True
    def readinto(self, buffer):
        data = os.read(0, len(buffer))
        if Ears.is_deaf:
            (HOME / "is deaf").touch()
            wait_for_file("hear")
        buffer[: len(data)] = data
        return len(data)
def whole_lines(lines):
    for text in lines:
        try:
            json.loads(text)
            yield text
        except ValueError:
            pass
sys.stdin = type("Stdin", (), {"buffer": whole_lines(io.BufferedReader(Ears()))})
def deaf(): Ears.is_deaf = True
"""


async def kill(daemon):
    await daemon.crash()
    await daemon.start()


async def restart(daemon):
    status, _, complaint = await daemon.cli("restart")
    assert status == 0, complaint


each_way = pytest.mark.parametrize("replace", [kill, restart])


async def attached_again(daemon, session, **capabilities):
    editor = await daemon.editor(**capabilities)
    await editor.call("session/resume", sessionId=session, cwd=editor.cwd)
    return editor


@each_way
async def test_the_turn_goes_on_in_the_same_process_and_the_queue_follows(daemon, client, replace):
    key = await client.create()
    agent = await agent_process(client, key)
    run = await hold(client, key, f"{HOLD_UNTIL_GO}; say(' and done')")
    queued = await client.send_to(key, "!say(os.getpid())")
    await replace(daemon)
    client = await daemon.connect()
    assert (await client.status(key))["activeRunId"] == run
    daemon.release("go")
    assert [(await client.wait(each))["text"] for each in (run, queued)] == ["held and done", str(agent.pid)]
    assert len(prompts_received(daemon)) == 3


@pytest.mark.parametrize("ending", ["crash", "crash_with_agents"])
async def test_turns_that_a_client_saw_stand_with_their_seqs_and_keys(daemon, client, ending):
    key = await client.create()
    await client.call("sessions.subscribe", key=key)
    runs = []
    for text in ("one", "two", "three"):
        runs.append(await client.send_to(key, text, idempotencyKey=text))
        await until(lambda: len(client.updates("_gatewayd/turn_end")) == len(runs))
    await getattr(daemon, ending)()

    later = await (await daemon.start()).connect()
    assert await statuses(later, *runs) == ["done"] * 3
    assert await later.send_to(key, "three", idempotencyKey="three") == runs[2]
    seen = client.messages("sessions.update")
    assert (await later.call("sessions.subscribe", key=key, afterSeq=0))["lastSeq"] == len(seen)
    await later.message("sessions.update", len(seen) - 1)
    assert later.messages("sessions.update") == seen


async def test_a_turn_that_ends_while_no_daemon_runs_has_its_whole_answer(daemon, client):
    run = await hold(client, await client.create(), f"{HOLD_UNTIL_GO}; say('!'); (HOME / 'said').touch()")
    await daemon.crash()
    daemon.release("go")
    await until((daemon.agent_home / "said").exists)
    outcome = await (await (await daemon.start()).connect()).wait(run)
    assert (outcome["status"], outcome["text"]) == ("done", "held!")


@each_way
async def test_an_adopted_turn_can_be_cancelled(daemon, client, replace):
    run = await hold(client, await client.create())
    await replace(daemon)
    client = await daemon.connect()
    await client.call("sessions.cancel", runId=run)
    outcome = await client.wait(run)
    assert (outcome["status"], "error" in outcome) == ("cancelled", False)


async def test_a_cancel_that_the_agent_ignores_still_ends_the_turn_after_a_crash(daemon):
    client = await (await daemon.start(runtime={"cancel_grace": "1h"})).connect()
    run = await hold(client, await client.create(), HOLD_UNTIL_GO)
    await client.call("sessions.cancel", runId=run)
    await daemon.crash()
    outcome = await (await (await daemon.start(runtime={"cancel_grace": 0.1})).connect()).wait(run)
    assert (outcome["status"], outcome["error"]["data"]["reason"]) == ("cancelled", "agent_not_stopped")


async def test_an_agent_that_answers_and_exits_while_no_daemon_runs_has_its_whole_answer(daemon, client):
    key = await client.create()
    wrapper = (await agent_process(client, key)).parent()
    last_words = "say('!'); send(id=request_id, result={'stopReason': 'end_turn'}); os._exit(0)"
    run = await hold(client, key, f"{HOLD_UNTIL_GO}; {last_words}")
    await daemon.crash()
    daemon.release("go")
    await until(lambda: not is_running(wrapper))
    outcome = await (await (await daemon.start()).connect()).wait(run)
    assert (outcome["status"], outcome["text"]) == ("done", "held!")


async def test_an_adopted_turn_keeps_its_time_limit(daemon, client):
    key = await client.create()
    await client.turn(key, "so that the time goes to the turn")
    run = await hold(client, key, HOLD, timeoutSeconds=2)
    await kill(daemon)
    assert await statuses(await daemon.connect(), run) == ["timeout"]


@each_way
async def test_an_open_approval_keeps_its_id_and_is_journalled_once(daemon, client, replace):
    key = await client.create()
    run = await client.send_to(key, "!say(ask())")
    [before] = await until(lambda: approvals(client))
    await replace(daemon)
    client = await daemon.connect()
    assert await approvals(client) == [before]
    await client.call("sessions.subscribe", key=key, afterSeq=0)
    await client.call("approvals.resolve", approvalId=before["approvalId"], optionId="allow")
    assert (await client.wait(run))["text"] == "allow"
    await until(lambda: client.updates("_gatewayd/turn_end"))
    assert [update["outcome"] for update in client.updates() if "approvalId" in update] == ["waiting", "selected"]


async def test_an_answer_that_was_stored_and_not_sent_is_sent_by_the_next_daemon(daemon):
    await daemon.start(
        patch="""
import os
from gatewayd_acpx.pipes import PipeChannel
def write(channel, data, real=PipeChannel._write):
    os.kill(os.getpid(), 9) if b'"selected"' in data else real(channel, data)
PipeChannel._write = write
"""
    )
    editor, session = await open_session(daemon)
    await editor.start_prompt(session, "!say(ask())")
    request, run = await editor.message(APPROVAL), (await editor.status("main"))["activeRunId"]
    daemon.remember_tree(daemon.process.pid)
    await editor.choose(request, "deny")
    await daemon.process.wait()
    assert answers_received(daemon) == []
    assert (await (await (await daemon.start()).connect()).wait(run))["text"] == "deny"


@pytest.mark.parametrize(("saved", "answer"), [("new\r\n", "result"), ("old", "error")])
async def test_a_write_that_may_have_been_made_is_not_made_again(daemon, client, saved, answer):
    editor, file = await daemon.editor(**FILES), daemon.cwd / "notes"
    session = await editor.new_session(sessionKey="main")
    write = f"request('fs/write_text_file', sessionId=session_id, path={str(file)!r}, content='new\\n')"
    run = await editor.send_to("main", f"!say(list({write})[-1])")
    await editor.message("fs/write_text_file")
    file.write_bytes(saved.encode())
    await kill(daemon)
    editor = await attached_again(daemon, session)
    assert (await editor.wait(run))["text"] == answer
    assert file.read_bytes() == saved.encode()


async def test_a_read_waits_for_the_editor_that_has_the_unsaved_text(daemon, client):
    editor = await daemon.connect()
    await editor.call("gateway.hello", env=daemon.env)
    await editor.initialize(**FILES)
    session = await editor.new_session(sessionKey="main")
    read = f"request('fs/read_text_file', sessionId=session_id, path={str(daemon.cwd / 'unsaved')!r})"
    run = await client.send_to("main", f"!say({read}['result']['content'])")
    await editor.message("fs/read_text_file")
    await kill(daemon)
    editor = await attached_again(daemon, session, **FILES)
    await editor.answer(await editor.message("fs/read_text_file"), {"content": "from the buffer"})
    assert (await editor.wait(run))["text"] == "from the buffer"


async def test_an_answer_that_was_half_written_is_ended_and_sent_whole(daemon):
    client = await (await daemon.start(CAN_GO_DEAF)).connect()
    (file := daemon.cwd / "large").write_text("x" * MIB)
    read = f"request('fs/read_text_file', sessionId=session_id, path={str(file)!r})"
    run = await client.send_to(await client.create(), f"!deaf(); say(len({read}['result']['content']))")
    await until((daemon.agent_home / "is deaf").exists)
    await kill(daemon)
    daemon.release("hear")
    assert (await (await daemon.connect()).wait(run))["text"] == str(MIB)


async def test_a_prompt_that_was_half_written_is_interrupted_and_never_sent_again(daemon):
    client = await (await daemon.start(CAN_GO_DEAF)).connect()
    key = await client.create()
    agent = await agent_process(client, key)
    await client.turn(key, "!deaf()")
    run = await client.send_to(key, "x" * MIB)
    await until((daemon.agent_home / "is deaf").exists)
    await kill(daemon)
    client = await daemon.connect()
    assert await statuses(client, run) == ["interrupted"]
    assert (await client.turn(key, "next"), is_running(agent)) == ("echo: next", False)
    assert prompts_received(daemon)[2:] == ["next"]


@each_way
async def test_a_mode_that_the_adopted_agent_takes_by_itself_stays(daemon, client, replace):
    editor, session = await open_session(daemon)
    await editor.call("session/set_mode", sessionId=session, modeId="plan")
    leave = "MODES['currentModeId'] = 'default'; update('current_mode_update', currentModeId='default')"
    run = await hold(client, "main", f"{HOLD_UNTIL_GO}; {leave}")
    await replace(daemon)
    client = await daemon.connect()
    daemon.release("go")
    await client.wait(run)
    assert await client.turn("main", "!say(MODES['currentModeId'])") == "default"
    assert len(daemon.agent_received("session/set_mode")) == 1


@pytest.mark.parametrize(("replace", "is_asleep"), [(kill, False), (restart, False), (restart, True)])
async def test_what_an_editor_brought_goes_along_in_memory_only(daemon, client, replace, is_asleep):
    secret = "hush-0123456789abcdef"
    editor = await daemon.connect()
    await editor.call("gateway.hello", env=daemon.env | {"SOME_API_KEY": secret})
    await editor.initialize()
    await editor.call("authenticate", methodId="key", _meta={"key": secret})
    servers = [{"name": "own", "command": "/bin/true", "args": [secret], "env": []}]
    await editor.call("session/new", cwd=editor.cwd, mcpServers=servers, _meta={"sessionKey": "main"})
    await editor.turn("main", "hello")
    if is_asleep:
        await client.call("sessions.close", key="main")
    await replace(daemon)
    assert files_holding(daemon, secret) == []

    client = await daemon.connect()
    await client.call("sessions.close", key="main")
    pid, has_key = json.loads(await client.turn("main", "!say([os.getpid(), 'hush' in os.environ['SOME_API_KEY']])"))
    got = {each["method"]: each["params"] for each in daemon.agent_received() if each["pid"] == pid}
    assert (has_key, got["authenticate"]["_meta"]) == (True, {"key": secret})
    assert got["session/resume"]["mcpServers"][:1] == servers


async def test_a_spool_is_trimmed_while_it_flows_and_emptied_at_rest(daemon, client):
    def spooled():
        return sum(size for path in daemon.state_dir.glob("spool/*/[0-9]*") for size in sizes_of(path))

    def sizes_of(path):
        with suppress(FileNotFoundError):
            yield path.stat().st_size

    key = await client.create()
    run = await client.send_to(key, "![say('x' * 50_000) for _ in range(1000)]")
    most = 0
    while (await client.status(key))["activeRunId"] == run:
        most = max(most, spooled())
    assert 0 < most < 12 * MIB
    await until(lambda: spooled() == 0)

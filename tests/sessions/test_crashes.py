"""What a killed daemon, a dead agent and a failing disk leave behind."""

import random
import resource
import shutil
import signal
import sqlite3
import sys
import time
from contextlib import closing, contextmanager

import psutil
import pytest

from tests.processes.leases import the_lease
from tests.service.rig import query
from tests.sessions.rig import (
    HOLD_UNTIL_GO,
    agent_process,
    counted,
    hold,
    long,
    open_session,
    prompts_received,
    statuses,
)
from tests.support.client import RpcError, refusal
from tests.support.waiting import is_running, until

DATABASE = "gatewayd.db"
needs_prlimit = pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux's")


def integrity(daemon):
    """Of a copy, so that the next daemon still has to recover the write-ahead log itself."""
    copy = daemon.root / "copy"
    shutil.rmtree(copy, ignore_errors=True)
    copy.mkdir()
    for file in daemon.state_dir.glob(f"{DATABASE}*"):
        shutil.copy(file, copy)
    with closing(sqlite3.connect(f"file:{copy / DATABASE}?mode=rw", uri=True)) as database:
        return database.execute("PRAGMA integrity_check").fetchall()


@contextmanager
def full_disk(daemon, room=0):
    process = psutil.Process(daemon.process.pid)
    unlimited = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (room, unlimited[1]))
    try:
        yield
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, unlimited)


async def replayed(daemon, session):
    loader = await daemon.editor()
    await loader.load(session)
    await loader.close()
    return loader.text()


@pytest.mark.parametrize("crashes", [3, long(40)])
async def test_after_kill_9_with_no_adoption_the_replay_holds_all_that_was_seen_and_the_editor_carries_on(
    daemon, crashes
):
    chance = random.Random(9)
    daemon.configure(runtime={"adopt_grace": 0})
    editor, session = await open_session(daemon, "stdio")
    for crash in range(crashes):
        chunks, pause = chance.choice([(chance.randrange(1, 40), 0.001), (chance.randrange(1, 1500), 0.00001)])
        enough = len(editor.received) + 1 + chunks
        turn = await editor.start_prompt(session, f"!count(10**9, {pause})  # {crash}")
        run = (await editor.status("main"))["activeRunId"]
        await until(lambda enough=enough: len(editor.received) >= enough)
        victim = daemon.background_process()
        victim.kill()
        assert (await refusal(turn)).reason == "interrupted"
        seen = editor.text()
        assert query(daemon, "PRAGMA integrity_check") == [("ok",)]

        assert await editor.prompt(session, "again") == "end_turn"
        replay = await replayed(daemon, session)
        assert replay.startswith(seen)
        assert replay.endswith("echo: again")
        assert editor.text() == replay
        assert await statuses(editor, run) == ["interrupted"]
    assert editor.notices() == ["interrupted"] * crashes
    assert len(prompts_received(daemon)) == 2 * crashes
    print(f"{crashes} crashes, {len(editor.updates('agent_message_chunk'))} chunks seen, none lost")


@pytest.mark.parametrize("ending", ["crash_with_agents", "stop"])
async def test_queued_messages_go_on_in_order_and_the_active_one_is_never_sent_again(daemon, client, ending):
    key = await client.create()
    active = await hold(client, key)
    queued = [await client.send_to(key, text, idempotencyKey=text) for text in ("one", "two", "three")]
    await client.call("sessions.cancel", runId=queued[1])
    await getattr(daemon, ending)()
    await daemon.start()

    client = await daemon.connect()
    assert await statuses(client, active, *queued) == ["interrupted", "done", "cancelled", "done"]
    assert (await client.wait(active))["text"] == "held"
    assert await client.send_to(key, "one", idempotencyKey="one") == queued[0]
    assert prompts_received(daemon)[1:] == ["one", "three"]
    status = await client.status(key)
    assert (status["state"], status["activeRunId"], status["queued"]) == ("idle", None, 0)


async def test_an_agent_that_dies_fails_the_run_with_its_status_and_stderr(daemon, client):
    editor, session = await open_session(daemon)
    dying = "!say(time.time()); print('out of cheese', file=sys.stderr, flush=True); os._exit(3)"
    error = await refusal(editor.prompt(session, dying))
    assert time.time() - float(editor.text()) < 2
    assert (error.reason, error.error["data"]["exitStatus"]) == ("agent_exited", 3)
    assert "out of cheese" in error.message
    status = await client.status("main")
    assert (status["state"], status["lastError"]) == ("error", error.message)

    assert await client.turn("main", "!say(len(history()))") == "2"
    status = await client.status("main")
    assert (status["state"], status["lastError"]) == ("idle", None)


async def test_an_agent_that_keeps_dying_is_woken_after_ever_longer_pauses(daemon):
    await daemon.start("STARTED = time.time()")
    client = await daemon.connect()
    key = await client.create()
    dying = "!say(f'{STARTED} {time.time()}'); os._exit(1)"
    outcomes = [await client.wait(await client.send_to(key, dying)) for _ in range(3)]
    lives = [[float(word) for word in outcome["text"].split()] for outcome in outcomes]
    assert [outcome["status"] for outcome in outcomes] == ["failed"] * 3
    assert lives[1][0] - lives[0][1] >= 0.25
    assert lives[2][0] - lives[1][1] >= 0.5


@needs_prlimit
@pytest.mark.parametrize("room", [0, 2**19], ids=["not even for the log", "for part of the turn"])
async def test_a_full_disk_fails_the_turn_clearly_and_work_goes_on_when_space_returns(daemon, client, room):
    editor, session = await open_session(daemon)
    await editor.prompt(session, "committed")
    agent = await agent_process(client, "main")
    turn = await editor.start_prompt(session, "!say('held'); wait_for_file('go'); count(10**9)")
    await until(lambda: editor.text().endswith("held"))
    run = (await client.status("main"))["activeRunId"]

    with full_disk(daemon, room):
        daemon.release("go")
        error = await refusal(turn)
        assert (error.reason, "disk space" in error.message) == ("store_failed", True)
        await until(lambda: not is_running(agent), 10)
        assert await replayed(daemon, session) == editor.text()
        if not room:
            assert (await refusal(editor.prompt(session, "no room"))).reason == "store_failed"

    assert await editor.prompt(session, "!say(history()[0])") == "end_turn"
    numbers = editor.text().partition("held")[2].removesuffix("committed")
    assert numbers == counted(numbers.count(" "))
    await daemon.stop(signal.SIGKILL)
    assert integrity(daemon) == [("ok",)]
    await daemon.start()
    assert await replayed(daemon, session) == editor.text()
    assert await statuses(await daemon.connect(), run) == ["failed"]


@needs_prlimit
async def test_queued_messages_outlast_a_full_disk_and_run_unasked_when_space_returns(daemon, client):
    key = await client.create()
    active = await hold(client, key, HOLD_UNTIL_GO)
    queued = [await client.send_to(key, text) for text in ("one", "two")]
    with full_disk(daemon):
        daemon.release("go")
        assert await statuses(client, active) == ["done"]
        assert [(await client.wait(run, timeoutSeconds=0))["status"] for run in queued] == ["queued"] * 2
    assert await statuses(client, *queued) == ["done"] * 2
    assert prompts_received(daemon)[1:] == ["one", "two"]


async def test_a_damaged_database_is_reported_and_never_taken_for_an_empty_one(daemon, client):
    editor, session = await open_session(daemon)
    await editor.prompt(session, "!say(os.urandom(50_000).hex())")
    await daemon.stop()
    file = daemon.state_dir / DATABASE
    [(stored,)] = query(daemon, "SELECT entries FROM journal WHERE role = 'agent'")
    whole = file.read_bytes()

    for damaged in (b"", b"junk" * 25 + whole[100:], whole[: len(whole) // 2]):
        file.write_bytes(damaged)
        status, _, complaint = await daemon.cli("serve")
        assert status != 0
        assert "damaged" in complaint
        assert str(file) in complaint
        assert file.read_bytes() == damaged

    # Inside the transcript, which start-up does not read.
    page = (max(whole.find(stored[at : at + 32]) for at in (20_000, 20_100)) // 4096 + 1) * 4096
    file.write_bytes(whole[:page] + b"\xff" * 4096 + whole[page + 4096 :])
    await daemon.start()
    with pytest.raises(RpcError, match="gatewayd doctor"):
        await replayed(daemon, session)


@needs_prlimit
async def test_on_a_full_disk_a_cancel_that_a_restart_would_undo_says_so_and_an_answer_is_kept(daemon, client):
    editor, session = await open_session(daemon)
    turn = await editor.start_prompt(session, "!say(ask())")
    request, queued = await editor.message("session/request_permission"), await client.send_to("main", "dangerous")
    with full_disk(daemon):
        assert (await refusal(client.call("sessions.cancel", runId=queued))).reason == "store_failed"
        await editor.choose(request, "allow")
        assert (await editor.status("main"))["activity"] == "waiting"
    assert (await turn, editor.text()) == ({"stopReason": "end_turn"}, "allow")
    assert await statuses(client, queued) == ["cancelled"]


async def test_an_agent_that_ends_as_it_is_logged_in_again_fails_the_turn_plainly(daemon):
    await daemon.start("""
def authenticate(params):
    if (HOME / 'out').exists():
        asked = json.loads((HOME / 'received.jsonl').read_text().splitlines()[-1])
        send(id=asked['id'], result={})
        os._exit(0)
    return {}
HANDLERS['authenticate'] = authenticate
""")
    editor = await daemon.editor()
    await editor.call("authenticate", methodId="key")
    session = await editor.new_session(sessionKey="main")
    await editor.call("sessions.close", key="main")
    daemon.release("out")
    assert (await refusal(editor.prompt(session, "!raise Fail(-32000, 'Log in')"))).reason == "agent_exited"


async def test_a_kill_during_a_failed_start_returns_only_when_its_processes_have_gone(daemon):
    await daemon.start("""
def refuse(params):
    (HOME / 'draft').write_text(str(child('deaf')))
    raise Fail(-32603, 'no')
HANDLERS['session/new'] = refuse
""")
    client = await daemon.connect()
    await client.send_to(await client.create("main"), "hello")
    await the_lease(client, state="closing")
    left = psutil.Process(int((daemon.agent_home / "draft").read_text()))
    await client.call("sessions.kill", key="main")
    assert not is_running(left)

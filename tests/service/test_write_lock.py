"""Another process holds the database's write lock: streams and reads go on, and writes wait."""

import sqlite3
from contextlib import closing, contextmanager

from gatewayd.store.gate import WriteGate
from tests.sessions.rig import APPROVAL, HOLD, HOLD_UNTIL_GO, counted, hold, open_session, statuses
from tests.support.waiting import until


@contextmanager
def write_lock(daemon):
    with closing(sqlite3.connect(daemon.state_dir / "gatewayd.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


async def test_a_stream_and_reads_go_on_and_writes_follow_in_order(daemon, client):
    editor, session = await open_session(daemon)
    output = (
        "update('usage_update', used=1, size=9); update('tool_call', toolCallId='a', title='t'); count(1500, 0.001)"
    )
    run = await hold(client, "main", f"{HOLD_UNTIL_GO}; {output}; say(ask())")
    other, other_session = await open_session(daemon, key="other")
    unused, _ = await open_session(daemon, key="unused")
    with write_lock(daemon):
        prompt = await other.start_prompt(other_session, HOLD)
        await other.notify("session/cancel", sessionId=other_session)
        creating = await client.start("sessions.create", cwd=client.cwd, key="new")
        await unused.close()
        daemon.release("go")
        await until(lambda: editor.text() == f"held{counted(1500)}")  # for longer than any of the daemon's timers

        assert (await client.history("main"))[-2][1].endswith("1499 ")
        assert "new" not in [row["key"] for row in (await client.call("sessions.list"))["sessions"]]
        loader = await daemon.connect()
        await loader.initialize()
        await loader.call("gateway.hello", env={"NEW": "variables"})
        await loader.load(session)
        assert loader.text() == editor.text()
        await loader.close()
        assert not (creating.done() or prompt.done() or editor.messages(APPROVAL))

    assert ((await creating)["key"], (await prompt)["stopReason"]) == ("new", "cancelled")
    await editor.choose(await editor.message(APPROVAL), "allow")
    assert await statuses(client, run) == ["done"]
    assert (await client.status("main"))["usage"]["used"] == 1
    assert daemon.events("store.failed") == []


async def test_what_was_streamed_under_the_lock_outlives_a_crash(daemon, client):
    editor, _ = await open_session(daemon)
    run = await hold(client, "main", f"{HOLD_UNTIL_GO}; count(20_000)")
    with write_lock(daemon):
        daemon.release("go")
        await until(lambda: len(editor.received) > 20_000 and editor.text().endswith(" 19999 "))
        await daemon.crash()
    outcome = await (await (await daemon.start()).connect()).wait(run)
    assert (outcome["status"], outcome["text"]) == ("done", editor.text())


async def test_turns_that_end_under_the_lock_end_as_their_agents_ended_them(daemon):
    client = await (await daemon.start(runtime={"cancel_grace": 3})).connect()
    for key in ("exits", "in time", "obeys"):
        await client.turn(await client.create(key), "so that it has started")
    exits = f"{HOLD_UNTIL_GO}; send(id=request_id, result={{'stopReason': 'end_turn'}}); os._exit(0)"
    noisy = f"{HOLD_UNTIL_GO}; raw(b'noise\\n'); send(method='_note', params={{}}); count(3500, 0.001)"
    editor, _ = await open_session(daemon)
    runs = [
        await hold(client, "main", noisy),
        await hold(client, "exits", exits),
        await hold(client, "obeys", HOLD_UNTIL_GO),
    ]
    runs.append(await hold(client, "in time", HOLD_UNTIL_GO, timeoutSeconds=3))
    await client.call("sessions.cancel", key="obeys")
    with write_lock(daemon):
        daemon.release("go")
        await until(lambda: editor.text().endswith(" 3499 "))
    outcomes = [await client.wait(run) for run in runs]
    assert [(each["status"], "error" in each) for each in outcomes] == [
        (status, False) for status in ("done", "done", "cancelled", "done")
    ]


def test_work_that_comes_after_the_database_has_closed_is_dropped(tmp_path):
    (tmp_path / "db-shm").touch()
    gate, done = WriteGate(str(tmp_path / "db")), []
    gate.then(lambda: done.append("before"))
    gate.close()
    gate.then(lambda: done.append("after"))
    assert done == ["before"]

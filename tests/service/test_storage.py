"""Retention, deletion, backups and upgrades."""

import json
import os
import time

from tests.processes.faults import TIDIES_OFTEN
from tests.service.rig import each_state_file, files_holding, held_turn, query
from tests.support.waiting import until

DAY_MS = 86_400_000
A_DAY_HAS_PASSED = f"""
from gatewayd.control import endings
endings.now_ms = lambda now_ms=endings.now_ms: now_ms() + {DAY_MS} - 100
"""


def size_of(daemon):
    return sum(each_state_file(daemon, os.path.getsize).values())


async def keys(client):
    return {row["key"] for row in (await client.call("sessions.list"))["sessions"]}


async def test_deletion_frees_the_space_and_leaves_no_trace_of_the_text(daemon, client):
    await client.turn(await client.create("kept"), "an ordinary prompt")
    await client.create("doomed", label="confidential label")
    await client.turn("doomed", "confidential prompt, which is also the title")
    await client.turn("doomed", "!for _ in range(100): say('confidential answer ' + os.urandom(60_000).hex())")
    await held_turn(client, "doomed")
    await client.send_to("doomed", "confidential and still queued", idempotencyKey="confidential key")
    assert size_of(daemon) > 5_000_000
    assert files_holding(daemon, "confidential")

    await client.call("sessions.delete", key="doomed")

    assert files_holding(daemon, "confidential") == []
    assert size_of(daemon) < 500_000
    assert "confidential" not in daemon.log()
    assert await client.history("kept") == [("user", "an ordinary prompt"), ("assistant", "echo: an ordinary prompt")]


async def add_sessions(client, **days_old):
    now = time.time() * 1000
    entries = ({"key": key, "entry": {"sessionId": key, "updatedAt": now - days_old[key] * DAY_MS}} for key in days_old)
    text = "".join(json.dumps(entry) + "\n" for entry in entries)
    await client.call("sessions.import", text=text, cwd=client.cwd, done=True)


async def test_retention_is_off_by_default_and_then_takes_only_what_is_older(daemon, client):
    await add_sessions(client, old=31, recent=29)
    await daemon.restart()  # which tidies up at once
    assert await keys(await daemon.connect()) == {"old", "recent"}

    daemon.configure(sessions={"retention": "30d"})
    await daemon.restart()

    await until(lambda: daemon.events("session.deleted"))
    assert await keys(await daemon.connect()) == {"recent"}


async def test_retention_erases_the_history_and_spares_what_is_in_use(daemon):
    await daemon.start(patch=TIDIES_OFTEN + A_DAY_HAS_PASSED, sessions={"retention": "24h"})
    client = await daemon.connect()
    await add_sessions(client, watched=-1, parent=-1, unused=-1)  # in the future, until each has had its turn
    await client.call("sessions.subscribe", key="watched")
    child = await client.call("sessions.spawn", requesterSessionKey="parent", task="!wait_for_cancel()")
    for key in ("watched", "parent", "unused"):
        await client.turn(key, f"confidential to {key}")
        await client.call("sessions.close", key=key)

    await until(lambda: daemon.events("session.deleted") and not files_holding(daemon, "confidential to unused"))
    assert await keys(client) == {"watched", "parent", child["childSessionKey"]}


async def test_a_backup_taken_during_a_turn_can_be_restored(make_daemon):
    daemon, restored = await make_daemon().start(), make_daemon()
    client = await daemon.connect()
    run_id = await held_turn(client, await client.create("a"))
    restored.state_dir.mkdir()
    await until(lambda: query(daemon, "SELECT 1 FROM journal WHERE role = 'agent'"))

    query(daemon, f"VACUUM INTO '{restored.state_dir}/gatewayd.db'")

    copy = await (await restored.start()).connect()
    assert ("assistant", "before ") in await copy.history("a")
    assert query(restored, "PRAGMA auto_vacuum") == query(daemon, "PRAGMA auto_vacuum")
    daemon.release("go")
    assert (await client.wait(run_id))["text"] == "before after"


async def test_a_database_from_a_newer_version_is_refused_and_left_alone(daemon):
    await daemon.start()
    await daemon.stop()
    query(daemon, "PRAGMA user_version = 999")
    before = (daemon.state_dir / "gatewayd.db").read_bytes()

    status, _, err = await daemon.cli("serve")

    assert status == 1
    assert "format 999, from a newer gatewayd" in err
    assert (daemon.state_dir / "gatewayd.db").read_bytes() == before

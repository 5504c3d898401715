"""`gatewayd backup` and `gatewayd restore`."""

import json
import resource
import shutil
import signal
import sqlite3
import stat
from contextlib import closing

import pytest

from tests.formats.contents import DATABASE, EXPECTED
from tests.service.rig import files_holding, held_turn, query
from tests.sessions.rig import agent_process, prompts_received, statuses
from tests.support.waiting import is_running, until

DEPLOY = "deploy to production"
# So that what an agent has said is only in its spool.
NEVER_COMMITS_TAILS = """
from gatewayd.control.agents.keeping import Keeper
async def do_nothing(self): pass
Keeper.store_what_is_new = do_nothing
"""
NO_ROOM = """
import shutil
shutil.disk_usage = lambda path, real=shutil.disk_usage: real(path)._replace(free=4096)
"""


async def succeeds(daemon, *words):
    status, out, err = await daemon.cli(*words, "--json")
    assert (status, err) == (0, "")
    return json.loads(out)


async def fails(daemon, *words, **options):
    """(reason, stderr)"""
    status, out, err = await daemon.cli(*words, "--json", **options)
    assert status == 1, err
    return json.loads(out)["error"]["data"]["reason"], err


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("crashed", [False, True], ids=["serving", "crashed"])
async def test_a_backup_has_all_that_clients_saw_and_the_turn_goes_on(make_daemon, crashed):
    daemon, other = await make_daemon().start(patch=NEVER_COMMITS_TAILS), make_daemon()
    client, file = await daemon.connect(), daemon.cwd / "what? 100% é.db"
    await client.turn(await client.create("a"), "first")
    await client.turn("a", "second")
    run_id = await held_turn(client, "a")
    seen = await client.history("a")
    assert query(daemon, "SELECT 1 FROM journal WHERE role = 'agent' AND CAST(entries AS TEXT) LIKE '%before%'") == []
    if crashed:
        await daemon.crash()

    saved = await succeeds(daemon, "backup", file.name)

    assert saved == {"file": str(file), "bytes": file.stat().st_size, "sessions": 1}
    assert (stat.S_IMODE(file.stat().st_mode), list(daemon.cwd.iterdir())) == (0o600, [file])
    assert (await succeeds(other, "restore", file))["replaced"] is None
    copy = await (await other.start()).connect()
    assert (await copy.history("a"))[: len(seen)] == seen
    assert await statuses(copy, run_id) == ["interrupted"]
    if not crashed:
        await daemon.crash()  # which loses commits, if the backup has cost the daemon its locks
    client = await (await daemon.start()).connect()
    daemon.release("go")
    assert (await client.wait(run_id))["text"] == "before after"


@pytest.mark.parametrize("by_hand", [False, True], ids=["commands", "by hand"])
async def test_nothing_that_a_backup_has_queued_runs_again_by_itself(daemon, client, by_hand):
    file = daemon.root / "backup.db"
    await held_turn(client, await client.create("a"))
    deploy = await client.send_to("a", DEPLOY)
    await client.turn(await client.create("parent"), "hello")
    await client.call("sessions.spawn", requesterSessionKey="parent", task="!wait_for_cancel()")
    await until(lambda: "!wait_for_cancel()" in prompts_received(daemon))
    if by_hand:
        query(daemon, f"VACUUM INTO '{file}'")
    else:
        await succeeds(daemon, "backup", file)
    daemon.release("go")
    assert await statuses(client, deploy) == ["done"]
    await daemon.stop()
    sent = prompts_received(daemon)

    if by_hand:
        file.replace(daemon.state_dir / "gatewayd.db")
    else:
        assert (await succeeds(daemon, "restore", file))["held"] == {"a": 1, "parent": 1}

    await daemon.start()
    await daemon.restart()
    client = await daemon.connect()
    rows = {row["key"]: row["activity"] for row in (await client.call("sessions.list"))["sessions"]}
    assert (rows["a"], rows["parent"], prompts_received(daemon)) == ("held", "held", sent)
    assert "restored from a backup" in (await client.history("a"))[-1][1]
    assert (await client.call("leases.list"))["leases"] == []
    await client.call("sessions.continue", key="a")
    assert await statuses(client, deploy) == ["done"]
    assert prompts_received(daemon) == [*sent, DEPLOY]

    await held_turn(client, "a", "never")
    later = await client.send_to("a", "queued after the restore")
    await daemon.restart()
    assert await statuses(await daemon.connect(), later) == ["done"]


async def test_a_restore_after_a_crash_ends_the_agents_and_keeps_the_whole_database(make_daemon):
    daemon, other = await make_daemon().start(patch=NEVER_COMMITS_TAILS), make_daemon()
    client, file = await daemon.connect(), daemon.root / "backup.db"
    agent = await agent_process(client, await client.create("a"))
    token = (await client.call("tokens.create", name="phone", role="viewer"))["token"]
    await succeeds(daemon, "backup", file)
    await client.call("tokens.revoke", name="phone")
    await client.turn("a", "after the backup")
    reason, err = await fails(daemon, "restore", file)
    assert (reason, f"gatewayd stop --state-dir {daemon.state_dir}" in err) == ("already_running", True)
    await daemon.crash()
    (daemon.state_dir / "search").mkdir(exist_ok=True)
    (daemon.state_dir / "search" / "stale").write_text("after the backup")

    status, out, _ = await daemon.cli("restore", file)

    [kept] = daemon.state_dir.glob("gatewayd.db.before-restore-*")
    assert (status, str(kept) in out, "phone (viewer)" in out) == (0, True, True)
    assert not is_running(agent)
    assert files_holding(daemon, "after the backup") == [kept.name]
    await daemon.start()
    assert (await (await daemon.websocket(token)).call("gateway.status"))["runtimes"] == 0
    await succeeds(other, "restore", kept)
    assert ("assistant", "echo: after the backup") in await (await (await other.start()).connect()).history("a")


async def test_a_damaged_database_is_replaced_once_its_agents_have_gone(daemon, client):
    agent = await agent_process(client, await client.create("a"))
    await daemon.stop(signal.SIGKILL)
    database = daemon.state_dir / "gatewayd.db"
    (daemon.state_dir / "gatewayd.db-wal").unlink()
    database.write_text("ruined")

    assert (await fails(daemon, "restore", DATABASE))[0] == "agents_running"
    assert (is_running(agent), database.read_text()) == (True, "ruined")

    await daemon.kill_agents()
    restored = await succeeds(daemon, "restore", DATABASE)  # of the first release

    written = json.loads(EXPECTED.read_text())
    assert (restored["sessions"], restored["held"]) == (len(written["sessions"]), {"busy": 1})
    assert (daemon.state_dir / restored["replaced"]).read_text() == "ruined"
    client = await (await daemon.start()).connect()
    assert (await client.wait(written["runIds"]["queued"], timeoutSeconds=0))["held"]


async def test_a_backup_that_cannot_be_written_says_why_and_leaves_the_last_one(daemon):
    last = daemon.cwd / "last.db"
    last.write_text("the last backup")
    assert (await fails(daemon, "backup", last))[0] == "no_database"
    daemon.state_dir.mkdir()
    shutil.copy(DATABASE, database := daemon.state_dir / "gatewayd.db")
    (daemon.cwd / "link").symlink_to(database)
    small_files = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))}
    before = contents(daemon.cwd)

    for file, options, cause in (
        ("link", {}, "belongs to the state directory"),
        (daemon.cwd, {}, "is a directory"),
        ("missing/backup.db", {}, "There is no directory"),
        (last, {"env": daemon._env_with(NO_ROOM)}, "no room"),
        (last, small_files, "could not be copied"),
        (last, {"env": {"GATEWAYD_URL": "ws://127.0.0.1:1/acp"}}, "on the gateway's machine"),
    ):
        assert cause in (await fails(daemon, "backup", file, **options))[1]
        assert contents(daemon.cwd) == before
    assert database.read_bytes() == DATABASE.read_bytes()


async def test_a_file_that_is_no_sound_backup_is_refused_and_nothing_changes(daemon):
    daemon.state_dir.mkdir()
    shutil.copy(DATABASE, daemon.state_dir / "gatewayd.db")
    whole = DATABASE.read_bytes()
    files = {"text": b"{}", "holed": whole[:20480] + bytes(16384) + whole[36864:], "newer": whole}
    for name, data in files.items():
        (daemon.cwd / name).write_bytes(data)
    for name, version in (("newer", 999), ("foreign", 1)):
        with closing(sqlite3.connect(daemon.cwd / name)) as connection:
            connection.execute(f"PRAGMA user_version = {version}")
    before = contents(daemon.root)

    for name, reason, cause in (
        ("missing", "not_a_backup", "does not exist"),
        ("text", "not_a_backup", "is not a database"),
        ("foreign", "not_a_backup", "not one of gatewayd's"),
        ("holed", "database_damaged", "is damaged"),
        ("newer", "database_too_new", "format 999"),
    ):
        found, err = await fails(daemon, "restore", name)
        assert (found, cause in err) == (reason, True), err
        assert contents(daemon.root) == before

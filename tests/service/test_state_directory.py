"""The state directory under a daemon: deleted, reached by an agent, or held by a daemon that cannot answer."""

import asyncio
import fcntl
import json
import os
import shutil
import signal
import sys
import time

import psutil
import pytest

from gatewayd.client import process_facts
from gatewayd.own_files import open_unless_locked
from tests.service.rig import held_turn, query
from tests.support.daemon import GATEWAYD
from tests.support.waiting import is_running, until

QUICK_SECONDS = 15  # on a busy machine; a command that waited for a daemon would take 30


async def test_a_deleted_socket_comes_back_and_no_second_daemon_starts(daemon, client):
    run_id = await held_turn(client, await client.create("a"))
    daemon.socket.unlink()

    assert (await daemon.cli("prompt", "hello"))[:2] == (0, "echo: hello\n")

    assert daemon.socket.stat().st_mode & 0o777 == 0o600
    daemon.release("go")
    assert (await client.wait(run_id))["text"] == "before after"
    daemon.socket.unlink()
    assert (await daemon.cli("stop"))[0] == 0
    assert await daemon.process.wait() == 0
    assert not daemon.socket.exists()


@pytest.mark.parametrize("name", ["", "gatewayd.db", "daemon.lock"])
async def test_without_its_directory_database_or_lock_the_daemon_ends_cleanly(daemon, client, name):
    await held_turn(client, await client.create("a"))
    tree = psutil.Process(daemon.process.pid).children(recursive=True)

    (daemon.state_dir / name).unlink() if name else shutil.rmtree(daemon.state_dir)

    assert await daemon.process.wait() == 0
    assert not any(map(is_running, tree))
    assert daemon.events("state.deleted")
    assert daemon.state_dir.exists() == bool(name)


async def test_a_daemon_whose_directory_was_replaced_leaves_the_next_ones_files_alone(daemon, client):
    await held_turn(client, await client.create("old"))
    old = daemon.process
    old.send_signal(signal.SIGSTOP)
    try:
        shutil.rmtree(daemon.state_dir)
        await daemon.start()
        client = await daemon.connect()
        await client.turn(await client.create("new"), "hello")
    finally:
        old.send_signal(signal.SIGCONT)

    assert await old.wait() == 0

    assert not daemon.events("socket.restored")
    assert await (await daemon.connect()).turn("new", "again") == "echo: again"
    assert query(daemon, "SELECT key FROM sessions") == [("new",)]


def holds_database_locks(daemon):
    """Asked by taking them, which works for this process only if the daemon has lost its own."""
    for name in ("gatewayd.db", "gatewayd.db-shm"):
        with open(daemon.state_dir / name, "r+b") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                continue
            return False
    return True


async def test_an_agent_gets_none_of_the_daemons_files_by_any_name(daemon, client):
    state, project = daemon.state_dir, daemon.cwd
    (project / "soft").symlink_to(state / "gatewayd.db")
    (project / "folder").symlink_to(state)
    (project / "hard").hardlink_to(state / "gatewayd.db-shm")
    (project / "key").hardlink_to(state / "token")
    (project / "notes").write_text("mine")
    (project / "same").hardlink_to(project / "notes")
    editor = await daemon.editor(fs={"readTextFile": True, "writeTextFile": True})
    await editor.call("session/new", cwd=str(daemon.root), mcpServers=[], _meta={"sessionKey": "home"})
    await editor.close()

    async def answer(method, path):
        script = f"!say(json.dumps(request({method!r}, path={str(path)!r}, content='spoilt')))"
        return json.loads(await client.turn("home", script))

    names = ("soft", "folder/secret", "hard", "key", "folder/new/file")
    for path in (state / "gatewayd.db", state / "wrappers/wrapper.py", *(project / name for name in names)):
        for method in ("fs/read_text_file", "fs/write_text_file"):
            assert (await answer(method, path))["error"]["data"]["reason"] == "gateway_file"
    assert (await answer("fs/read_text_file", project / "same"))["result"] == {"content": "mine"}
    assert holds_database_locks(daemon)
    assert not (state / "new").exists()


async def test_no_watched_file_argument_or_config_makes_the_daemon_open_its_database(daemon):
    database = daemon.state_dir / "gatewayd.db"
    (daemon.cwd / "settings.json").symlink_to(database)
    (daemon.root / ".codex").mkdir()
    (daemon.root / ".codex/config.toml").symlink_to(database)
    command = [*daemon.agent()["command"], str(database)]
    agents = {
        "watching": daemon.agent(warm=True, watch=["settings.json"]),
        "claude": daemon.agent(warm=True, command=command),
        "codex": daemon.agent(warm=True),
    }
    await daemon.start(agents=agents)
    for name in agents:
        editor = await daemon.websocket(query=f"?agent={name}")
        await editor.initialize()
        assert await editor.prompt(await editor.new_session(), "hello") == "end_turn"
        assert holds_database_locks(daemon), name

    daemon.config.unlink()
    daemon.config.symlink_to(database)
    daemon.process.send_signal(signal.SIGHUP)
    await until(lambda: daemon.events("config.reload_failed"))
    assert holds_database_locks(daemon)


def test_a_link_that_changes_after_the_check_is_refused_and_not_closed(tmp_path, monkeypatch):
    (database := tmp_path / "database").touch()
    real_open, opened = os.open, []
    monkeypatch.setattr("gatewayd.own_files._locked_files", [str(database)])
    monkeypatch.setattr(os, "open", lambda _, *rest: opened.append(real_open(database, *rest)) or opened[0])

    with pytest.raises(PermissionError):
        open_unless_locked(tmp_path / "harmless", os.O_RDONLY)

    os.close(opened[0])  # raises if it has been closed


async def assert_all_say(daemon, reason, words):
    began = time.monotonic()
    commands = (["status"], ["stop"], ["restart"], ["prompt", "hello"], ["acp"], ["serve"], ["doctor", "--json"])
    *others, (status, out, _) = await asyncio.gather(*(daemon.cli(*command) for command in commands))
    assert time.monotonic() - began < QUICK_SECONDS
    for code, _, err in others:
        assert code != 0 and words in err, err
    assert (status, json.loads(out)["checks"][0]["reason"]) == (1, reason)


async def test_a_suspended_daemon_is_named_quickly(daemon, client):
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        await assert_all_say(daemon, "daemon_suspended", f"kill -CONT {daemon.process.pid}")
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert (await daemon.cli("status"))[0] == 0


async def test_a_lock_that_is_held_from_another_host_is_named_quickly(daemon):
    await daemon.start()
    await daemon.crash()  # its socket and its pid now mean nothing here, as another host's do
    with open(daemon.state_dir / "daemon.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        await assert_all_say(daemon, "lock_held_elsewhere", "Another host")
    assert (await daemon.cli("status"))[0] == 3


@pytest.mark.parametrize("slow", ["start", "hand_over"])
async def test_a_daemon_that_is_slow_to_start_or_busy_is_waited_for(daemon, slow):
    patch = f"""
import time
from gatewayd.gateway import Gateway
usual = Gateway.{slow}
Gateway.{slow} = lambda *given: time.sleep(4) or usual(*given)
"""
    starting = asyncio.create_task(daemon.start(patch=patch))
    lock = daemon.state_dir / "daemon.lock"
    await until(lambda: lock.exists() and lock.read_text())
    if slow == "hand_over":
        await starting
        await (await daemon.connect()).call("gateway.restart")

    status, out, _ = await daemon.cli("doctor", "--json")

    await starting
    assert status == 0 and f"pid {daemon.process.pid}" in json.loads(out)["checks"][0]["message"]


def run_inside(daemon, *words):
    """A script for an agent. The command gets no environment, as from Codex."""
    command = [*GATEWAYD, *words, "--state-dir", str(daemon.state_dir), "--config", str(daemon.config)]
    return (
        f"done = subprocess.run({command!r}, env={{}}, stdin=subprocess.DEVNULL, capture_output=True, text=True); "
        "(HOME / 'said').write_text(f'{done.returncode} {done.stderr}')"
    )


async def test_an_agent_cannot_serve_its_own_gateways_directory_but_can_start_another(make_daemon):
    ours, other = await make_daemon().start(), make_daemon()
    client, said = await ours.connect(), ours.agent_home / "said"
    key = await client.create()

    await client.turn(key, f"!{run_inside(ours, 'serve')}")
    assert said.read_text().startswith("1 gatewayd: This command runs inside an agent")

    await client.turn(key, f"!{run_inside(other, 'sessions', 'list')}")
    assert said.read_text().startswith("0") and other.background_process()
    assert (await other.cli("stop"))[0] == 0


async def test_a_command_inside_an_agent_waits_for_a_daemon_that_somebody_else_starts(daemon, client):
    script = f"!say('waiting'); wait_for_file('go'); {run_inside(daemon, 'agents')}"
    await client.send_to(await client.create("a"), script)

    async def waiting():
        return ("assistant", "waiting") in await client.history("a")

    await until(waiting)
    agent = psutil.Process((await client.status("a"))["runtime"]["pid"])
    await daemon.crash()
    daemon.release("go")
    [command] = await until(agent.children)
    switches = command.num_ctx_switches().voluntary
    await until(lambda: command.num_ctx_switches().voluntary > switches + 50)  # it sleeps between its attempts

    assert not command.children() and not daemon.background_process()
    assert not (daemon.state_dir / "start.lock").exists()
    assert (await daemon.cli("sessions", "list"))[0] == 0
    said = daemon.agent_home / "said"
    assert await until(lambda: said.exists() and said.read_text()) == "0 "


@pytest.mark.skipif(sys.platform != "linux", reason="it compares with /proc")
def test_ps_tells_what_proc_does():
    by_proc, by_ps = process_facts.look_up(os.getpid()), process_facts.from_ps(os.getpid())
    assert (by_ps.parent, by_ps.argv) == (by_proc.parent, " ".join(by_proc.argv).split())
    assert by_ps.state in "RS"

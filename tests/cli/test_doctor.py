"""`gatewayd doctor`."""

import json
import socket

import pytest

from tests.service.rig import query
from tests.support.waiting import until

NEEDS_LOGIN = """
INFO["authMethods"] = [{"id": "oauth", "name": "Log in", "description": "Run `agent login`"}]
def refuse(params): raise Fail(-32000, "Authentication required")
HANDLERS["session/new"] = refuse
"""


async def doctor(daemon, *arguments, **options):
    """The checks that are not ok, by reason; the exit status must agree with them."""
    status, out, err = await daemon.cli("doctor", "--json", *arguments, **options)
    assert err == ""
    report = json.loads(out)
    failed = any(check["status"] == "failed" for check in report["checks"])
    assert (status, report["ok"]) == (int(failed), not failed)
    ours = (check for check in report["checks"] if check["name"] != "starter")  # that depends on how pytest was started
    return {check["reason"]: check for check in ours if check["status"] != "ok"}


def script(path, text, mode=0o755):
    path.write_text(text)
    path.chmod(mode)
    return {"command": [str(path)]}


@pytest.fixture(autouse=True)
def private_config(daemon):
    daemon.config.chmod(0o600)


async def test_it_starts_the_daemon_and_the_agent_and_leaves_no_session_or_process(daemon):
    status, out, _ = await daemon.cli("doctor")

    assert status == 0
    names = ["daemon", "config", "permissions", "disk", "database", "port", "agent"]
    shown = [line.split()[:2] for line in out.splitlines()[:-2]]
    assert [each for each in shown if each[1] != "starter"] == [["ok", name] for name in names]
    assert [message["method"] for message in daemon.agent_received()] == ["initialize", "session/new"]
    client = await daemon.connect()
    assert [lease["state"] for lease in (await client.call("leases.list"))["leases"]] == ["closed"]
    assert await client.call("sessions.list") == {"sessions": []}


async def test_each_way_in_which_an_agent_fails_is_named(daemon):
    agents = {
        "absent": {"command": "no-such-agent"},
        "uninterpreted": script(daemon.root / "a", "#!/no/such/node\n"),
        "unrunnable": script(daemon.root / "b", "#!/bin/sh\n", 0o644),
        "crashing": script(daemon.root / "c", "#!/bin/sh\nprintf 'bad \\033[2Jflag' >&2; exit 2\n"),
        "stranger": daemon.agent(NEEDS_LOGIN),
    }
    await daemon.start(agents=agents)

    found = await doctor(daemon)

    for reason, agent, words in (
        ("command_not_found", "absent", "PATH is /usr/bin:/bin"),
        ("interpreter_missing", "uninterpreted", "/no/such/node"),
        ("spawn_failed", "unrunnable", "Permission denied"),
        ("agent_exited", "crashing", "status 2"),
        ("login_needed", "stranger", "Run `agent login`"),
    ):
        check = found.pop(reason)
        assert (check["name"], check["status"]) == (f"agent {agent}", "failed")
        assert words in check["message"]
    assert found == {}
    assert daemon.agent_received("authenticate") == []
    _, out, _ = await daemon.cli("doctor", "--agent", "crashing", "--agent", "typo")
    assert "bad \ufffd[2Jflag" in out
    assert "There is no agent 'typo'" in out


async def test_a_silent_agent_is_given_up_on_and_ended(daemon):
    await daemon.start(agents={"silent": {"command": ["sleep", "300"]}})

    found = await doctor(daemon, "--agent", "silent", "--timeout", "0.3")

    assert "did not answer initialize" in found["start_timeout"]["message"]
    await until(lambda: query(daemon, "SELECT state FROM leases") == [("closed",)])


async def test_an_agent_that_only_the_shell_can_find_is_a_warning_here_and_a_failure_remotely(daemon):
    agent = daemon.agent()
    script(daemon.root / "mine", f"#!/bin/sh\nexec {' '.join(agent['command'])}\n")
    await daemon.start(agents={"scripted": {**agent, "command": "mine"}})
    env = {"PATH": f"{daemon.root}:/usr/bin:/bin"}
    remote = ("--url", f"ws://{await daemon.address()}", "--token-file", daemon.state_dir / "token")

    assert (await doctor(daemon, env=env))["not_on_daemon_path"]["status"] == "warning"
    assert list(await doctor(daemon, *remote, env=env)) == ["command_not_found"]


async def test_loose_files_and_a_config_that_is_not_in_force_are_found(daemon):
    await daemon.start()
    (daemon.state_dir / "token").chmod(0o644)
    daemon.configure(sessions={"max": 7})
    daemon.config.chmod(0o666)

    found = await doctor(daemon)

    assert set(found) == {"wrong_mode", "config_not_in_force", "config_writable"}
    assert f"chmod 600 {daemon.state_dir}/token" in found["wrong_mode"]["message"]
    assert f"kill -HUP {daemon.process.pid}" in found["config_not_in_force"]["message"]


async def test_damage_that_does_not_stop_the_daemon_is_found(daemon):
    await daemon.start()
    await (await daemon.connect()).create("a")
    await daemon.stop()
    [(page,)] = query(daemon, "SELECT rootpage FROM sqlite_master WHERE name = 'sessions_by_cwd'")
    with open(daemon.state_dir / "gatewayd.db", "r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    await daemon.start()

    assert list(await doctor(daemon)) == ["database_damaged"]


async def test_it_explains_a_daemon_that_cannot_start(daemon):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        address = f"127.0.0.1:{squatter.getsockname()[1]}"
        daemon.configure(listen=address)
        assert f"cannot listen on {address}" in (await doctor(daemon))["start_failed"]["message"]

    daemon.configure(runtime={"idle_ttl": "soon"})
    database = daemon.state_dir / "gatewayd.db"
    database.write_bytes(b"not a database" * 100)
    found = await doctor(daemon)

    assert set(found) == {"start_failed", "bad_config", "database_damaged"}
    assert "runtime.idle_ttl" in found["bad_config"]["message"]
    assert database.read_bytes() == b"not a database" * 100

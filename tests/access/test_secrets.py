"""The state directory is private, and tokens stay out of files, logs and agents."""

import json
import stat
from contextlib import suppress

from tests.access.support import bearer, handshake, new_token
from tests.support.client import refusal


async def test_the_state_directory_is_private_whatever_the_umask_or_its_old_mode(daemon):
    daemon.state_dir.mkdir()
    daemon.state_dir.chmod(0o777)
    editor = await daemon.bridge(umask=0)  # a daemon that a client starts also has a log and a start lock
    await editor.prompt(await editor.new_session(), "hello")

    modes = {}
    for path in (daemon.state_dir, *daemon.state_dir.rglob("*")):
        with suppress(FileNotFoundError):  # a spool's segment that has just been trimmed
            modes[path.name] = path.stat().st_mode
    assert {"token", "gatewayd.sock", "gatewayd.db", "gatewayd.db-wal", "gatewayd.log", "input"} < modes.keys()
    rights = {name: oct(stat.S_IMODE(mode)) for name, mode in modes.items()}
    assert rights == {name: "0o700" if stat.S_ISDIR(mode) else "0o600" for name, mode in modes.items()}


async def test_no_token_is_stored_or_logged(daemon):
    await daemon.start(spawn_options={"after": ["--log-level", "debug"]})
    client, address = await daemon.connect(), await daemon.address()
    named, code = await new_token(client, "ci"), (await client.call("tokens.link"))["code"]
    browser = (await (await daemon.websocket(code)).call("tokens.exchange"))["token"]
    secrets = [daemon.token, named, code, browser]
    for secret in secrets:
        await handshake(address, {}, f"?token={secret}")
        await handshake(address, bearer(f"{secret}-mistyped"))
        await handshake(address, {"Sec-WebSocket-Protocol": f"bearer.{secret}", "Origin": "https://foreign.example"})
    remote = await daemon.websocket(named)
    await remote.turn(await remote.create(), "hello")
    listed = json.dumps(await remote.call("tokens.list")).encode()
    await daemon.crash()  # which leaves the WAL behind too

    files = [path for path in daemon.root.rglob("*") if path.is_file() and path != daemon.state_dir / "token"]
    assert daemon.events("login.failed") and daemon.log_file in files
    for content in (listed, await daemon.process.stdout.read(), *(path.read_bytes() for path in files)):
        assert not [secret for secret in secrets if secret.encode() in content]


async def test_an_agent_gets_the_environment_without_the_token(daemon):
    env = {"GATEWAYD_TOKEN": "gwd_hush", "ORDINARY": "passed on"}
    await daemon.start(spawn_options={"env": env})
    for editor in (await daemon.websocket(), await daemon.bridge(env=env)):  # the daemon's environment; the bridge's
        await editor.prompt(await editor.new_session(), "!say(dict(os.environ))")
        assert "passed on" in editor.text() and "gwd_" not in editor.text()


async def test_a_remote_operator_cannot_choose_a_command_or_an_environment(daemon, client):
    remote = await daemon.websocket()
    for call in (remote.call("gateway.hello", command=["true"]), remote.call("agents.loginCommand")):
        assert (await refusal(call)).reason == "forbidden"
    await remote.call("gateway.hello", env={"CHOSEN": "remotely"})
    assert await remote.turn(await remote.create(), "!say('CHOSEN' in os.environ)") == "false"

"""The stdio bridge: it starts the daemon, passes the editor's environment, and rides out restarts."""

import asyncio
import json
import os
import select
import signal
import socket
import time
import uuid
from pathlib import Path

import psutil

from tests.service.rig import each_state_file
from tests.sessions.rig import APPROVAL, WITHDRAWAL, hold, open_session, said
from tests.support.client import refusal
from tests.support.daemon import SCRIPTED_AGENT
from tests.support.waiting import is_running, until


async def test_many_bridges_at_once_start_one_daemon(daemon):
    bridges = await asyncio.gather(*(daemon.bridge() for _ in range(8)))
    answers = await asyncio.gather(*(bridge.call("gateway.status") for bridge in bridges))
    assert {answer["pid"] for answer in answers} == {daemon.background_process().pid}
    assert len(daemon.events("gateway.ready")) == 1


async def test_the_daemon_shares_nothing_with_its_editor_and_outlives_its_process_group(daemon):
    read_end, write_end = os.pipe()
    editor = await daemon.bridge(env={"EDITOR_ONLY": "1"}, pass_fds=[write_end])
    os.close(write_end)
    session = await editor.new_session(sessionKey="main")
    await editor.start_prompt(session, "!say('before'); wait_for_file('go'); say(' after')")
    await until(editor.text)
    background = daemon.background_process()
    assert background.cwd() == "/"
    assert os.getsid(background.pid) != os.getsid(editor.process.pid)
    assert "EDITOR_ONLY" not in background.environ()

    os.killpg(editor.process.pid, signal.SIGKILL)
    await editor.process.wait()
    os.set_blocking(read_end, False)
    with open(read_end, "rb", buffering=0) as pipe:
        assert pipe.read() == b""  # nobody holds the other end
    client = await daemon.connect()
    run = (await client.status("main"))["activeRunId"]
    daemon.release("go")
    outcome = await client.wait(run)
    assert (outcome["status"], outcome["text"]) == ("done", "before after")
    assert is_running(background)


async def test_each_editors_agent_gets_its_own_environment_and_none_of_it_is_stored(daemon):
    daemon.configure(agents={"scripted": daemon.agent(warm=True, env={"CONFIGURED": "config"})})
    canaries = {name: uuid.uuid4().hex for name in ("one", "two")}
    editors = {}
    for name, canary in canaries.items():
        env = {"API_KEY": canary, "PLAIN": canary[::-1], "CONFIGURED": "editor", "GATEWAYD_TOKEN": canary}
        editors[name] = await daemon.bridge(env=env | {f"ONLY_{name}": "1"})
        await editors[name].initialize()
        server = {"name": "docs", "command": "/bin/true", "args": [], "env": [{"name": "KEY", "value": canary}]}
        await editors[name].call("session/new", cwd=str(daemon.cwd), mcpServers=[server], _meta={"sessionKey": name})

    client = await daemon.connect()  # which brings no environment
    for _ in ("started", "woken"):
        for name, canary in canaries.items():
            await client.turn(name, "!(HOME / 'env').write_text(json.dumps(dict(os.environ)))")
            env = json.loads((daemon.agent_home / "env").read_text())
            assert (env["API_KEY"], env["PLAIN"], env["CONFIGURED"]) == (canary, canary[::-1], "config")
            assert [each for each in env if each.startswith("ONLY_") or each == "GATEWAYD_TOKEN"] == [f"ONLY_{name}"]
            await client.call("sessions.close", key=name)
    crash = "!print(os.environ['API_KEY'], file=sys.stderr, flush=True); os._exit(1)"
    assert (await client.wait(await client.send_to("one", crash)))["status"] == "failed"
    bare = await client.turn(await client.create(), "!say([os.environ.get('API_KEY'), os.environ['HOME']])")
    assert json.loads(bare) == [None, daemon.env["HOME"]]

    stored = daemon.log().encode() + b"".join(each_state_file(daemon, Path.read_bytes).values())
    assert b"API_KEY" in stored
    for canary in canaries.values():
        assert canary.encode() not in stored
        assert canary[::-1].encode() not in stored


async def test_a_crash_that_ends_the_turn_withdraws_the_approval_and_the_bridge_catches_up_unasked(daemon):
    await daemon.start(runtime={"adopt_grace": 0})
    editor, session = await open_session(daemon, "stdio")
    turn = await editor.start_prompt(session, "!say('before '); ask()")
    stale = await editor.message(APPROVAL)
    bridge = psutil.Process(editor.process.pid)
    bridge.suspend()
    await daemon.crash()
    await daemon.start()
    client = await daemon.connect()
    await client.turn("main", "missed")
    run = await client.send_to("main", "!say(ask())")
    bridge.resume()

    assert (await refusal(turn)).reason == "interrupted"
    assert (await editor.message(WITHDRAWAL))["params"] == {"requestId": stale["id"]}
    fresh = await editor.message(APPROVAL, 1)
    assert editor.text() == "before echo: missed"
    assert said(editor, "user_message_chunk") == ["missed", "!say(ask())"]
    await editor.choose(stale, "always")
    await editor.choose(fresh, "deny")
    assert (await client.wait(run))["text"] == "deny"


async def test_a_message_queued_before_a_restart_waits_for_its_editors_environment(daemon, client):
    editor = await daemon.bridge(env={"API_KEY": "made-up-key"})
    await editor.new_session(sessionKey="main")
    await hold(client, "main")
    queued = await client.send_to("main", "!say(os.environ.get('API_KEY'))")
    bridge = psutil.Process(editor.process.pid)
    bridge.suspend()
    await daemon.stop()

    keyless = await daemon.bridge()  # which starts the next daemon
    assert (await keyless.status("main"))["activeRunId"] == queued
    bridge.resume()
    assert (await keyless.wait(queued))["text"] == "made-up-key"


async def test_a_subscription_through_the_bridge_goes_on_after_a_restart(daemon):
    await daemon.start()
    watcher = await daemon.bridge()
    await watcher.call("sessions.subscribe", key=await watcher.create("main"))
    await watcher.turn("main", "before")
    await daemon.restart()
    await (await daemon.connect()).turn("main", "after")
    await until(lambda: watcher.text().endswith("after"), 10)
    assert watcher.text() == "echo: beforeecho: after"


async def test_only_a_new_request_starts_a_daemon_that_was_stopped(daemon):
    editor, session = await open_session(daemon, "stdio")
    first = daemon.background_process()
    first.terminate()
    await until(lambda: not is_running(first))
    await editor.notify("session/cancel", sessionId=session)
    await editor.send(id=7, result={})
    await asyncio.sleep(1)  # for several attempts to reconnect; nothing is to happen
    assert not daemon.socket.exists()
    assert not psutil.Process(editor.process.pid).children()

    assert await editor.prompt(session, "hello") == "end_turn"
    assert len(daemon.events("gateway.ready")) == 2


async def test_a_service_manager_gets_time_to_bring_its_daemon_back(daemon):
    await daemon.start()
    editor, session = await open_session(daemon, "stdio")
    crashed_at = time.monotonic()
    await daemon.crash()
    await until(lambda: not psutil.Process(editor.process.pid).net_connections("unix"))
    assert await editor.prompt(session, "nobody brought it back") == "end_turn"
    assert daemon.background_process()
    assert time.monotonic() - crashed_at >= 3


async def test_the_session_flags_choose_the_session_and_reset_applies_once(daemon, client):
    await client.create("main", label="work")
    await client.turn("main", "forgotten")
    editor = await daemon.bridge("--session-label", "work", "--reset-session")
    await editor.prompt(await editor.new_session(), "kept")
    await daemon.restart()
    await editor.prompt(await editor.new_session(), "!say(history()[0])")
    assert (await editor.history("main"))[-1] == ("assistant", "kept")

    strict = await daemon.bridge("--session", "missing", "--require-existing")
    assert (await refusal(strict.new_session())).reason == "session_not_found"
    assert await strict.new_session(sessionKey="main")


async def test_a_command_needs_no_config_wakes_after_a_restart_and_is_never_exported(daemon):
    daemon.env |= daemon.agent()["env"]
    await daemon.start()
    editor = await daemon.bridge("--", *SCRIPTED_AGENT, "two words", "--agent")
    await editor.initialize()
    await editor.prompt(await editor.new_session(sessionKey="main"), "first")
    await editor.close()
    await daemon.restart()

    client = await daemon.connect()
    assert json.loads(await client.turn("main", "!say([history()[0], *sys.argv[1:]])")) == [
        "first",
        "two words",
        "--agent",
    ]
    await client.turn("main", "!say(gateway('gateway.hello', command=['/bin/true'])['error']['data']['reason'])")
    assert (await client.history("main"))[-1] == ("assistant", "forbidden")
    remote = await daemon.websocket()
    assert (await refusal(remote.call("gateway.hello", command=["/bin/true"]))).reason == "forbidden"

    exported = daemon.root / "sessions.json"
    assert (await daemon.cli("sessions", "export", str(exported)))[0] == 0
    assert "main" in json.loads(exported.read_text())
    assert SCRIPTED_AGENT[-1] not in exported.read_text()


async def test_an_editor_that_closes_a_socketpair_with_output_unread_ends_the_bridge_quietly(daemon):
    await daemon.start()
    editor, stdio = socket.socketpair()
    with editor, stdio:
        bridge = await daemon.spawn("acp", stdin=stdio, stdout=stdio, stderr=asyncio.subprocess.PIPE)
        editor.sendall(b'{"jsonrpc":"2.0","id":1,"method":"gateway.status"}\n')
        await until(lambda: select.select([editor], [], [], 0)[0])
    assert (await bridge.stderr.read(), await bridge.wait()) == (b"", 0)

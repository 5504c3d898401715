"""The daemon under a service manager: ready, reload, drain, stop."""

import asyncio
import contextlib
import signal
import socket

import psutil
import pytest

from gatewayd import __version__
from tests.service.rig import held_turn, http_get, query
from tests.support.client import refusal
from tests.support.waiting import is_running, until

pytestmark = pytest.mark.unforked


async def agent_of(client, key):
    return psutil.Process((await client.status(key))["runtime"]["pid"])


async def test_systemd_hears_ready_only_after_recovery(daemon, client):
    await client.turn(await client.create("a"), "!say(child('deaf'))")
    leftover = psutil.Process(int((await client.history("a"))[-1][1]))
    run_id = await held_turn(client, "a")
    wrapper = (await agent_of(client, "a")).parent()
    wrapper.suspend()  # so that only the next daemon can clear its tree
    await daemon.crash()
    assert is_running(leftover)

    address, loop = str(daemon.root / "notify"), asyncio.get_running_loop()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address)
        manager.setblocking(False)
        starting = asyncio.create_task(daemon.start(spawn_options={"env": {"NOTIFY_SOCKET": address}}))
        assert await loop.sock_recv(manager, 100) == b"READY=1"
        assert not is_running(leftover)
        assert query(daemon, "SELECT count(*) FROM recent_runs WHERE NOT ended") == [(0,)]
        client = await daemon.connect()
        await starting
        assert (await client.wait(run_id))["status"] == "interrupted"
        assert await client.turn("a", "!say(str('NOTIFY_SOCKET' in os.environ))") == "False"

        await daemon.stop()
        assert await loop.sock_recv(manager, 100) == b"STOPPING=1"


async def test_sighup_reloads_agents_policies_and_limits_without_touching_a_turn(daemon, client):
    run_id = await held_turn(client, await client.create("a"))
    agent = await agent_of(client, "a")

    agents = {"scripted": daemon.agent(permissions="deny-all"), "added": daemon.agent(env={"WHO": "added"})}
    daemon.configure(agents=agents, limits={"queued_messages": 1})
    daemon.process.send_signal(signal.SIGHUP)
    await until(lambda: daemon.events("config.reloaded"))

    asking = await client.send_to("a", "!say(ask())")
    assert (await refusal(client.send_to("a", "one too many"))).reason == "queue_full"
    assert await client.turn(await client.create(agentId="added"), "!say(os.environ['WHO'])") == "added"
    daemon.release("go")
    assert (await client.wait(run_id))["text"] == "before after"
    assert (await client.wait(asking))["text"] == "deny"
    assert await agent_of(client, "a") == agent


async def test_a_bad_file_at_sighup_keeps_the_old_config(daemon):
    await daemon.start(runtime={"max_runtimes": 7})
    client = await daemon.connect()
    good_part = "runtime = { max_runtimes = 9 }\n"
    for count, text in enumerate(["[runtime", f"{good_part}typo = 1", f"{good_part}default_agent = 'nobody'", None], 1):
        daemon.config.write_text(text) if text else daemon.config.unlink()
        daemon.process.send_signal(signal.SIGHUP)
        await until(lambda count=count: len(daemon.events("config.reload_failed")) == count)
        assert str(daemon.config) in daemon.events("config.reload_failed")[-1]["error"]
        assert (await client.call("gateway.status"))["maxRuntimes"] == 7
    assert await client.turn(await client.create(), "hello") == "echo: hello"


async def test_a_drain_finishes_the_turn_refuses_new_ones_and_keeps_the_queue(daemon, client):
    address = await daemon.address()
    running = await held_turn(client, await client.create("a"))
    queued = await client.send_to("a", "queued")

    await client.call("gateway.stop", drain=True)

    assert (await refusal(client.send_to("a", "late"))).reason == "stopping"
    assert [(await http_get(address, path))[0] for path in ("/healthz", "/readyz")] == [200, 503]
    daemon.release("go")
    assert await daemon.process.wait() == 0
    await daemon.start()
    client = await daemon.connect()
    assert (await client.wait(running))["text"] == "before after"
    assert (await client.wait(queued))["text"] == "echo: queued"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_interrupts_the_turn_and_leaves_no_process_or_socket(daemon, client, number):
    await client.turn(await client.create("a"), "!child('deaf'); child('bare')")
    run_id = await held_turn(client, "a")
    tree = psutil.Process(daemon.process.pid).children(recursive=True)
    assert len(tree) >= 4  # the wrapper, the agent and those two

    assert await daemon.stop(number) == 0

    assert not any(map(is_running, tree))
    assert not daemon.socket.exists()
    assert query(daemon, "SELECT state FROM leases") == [("closed",)]
    await daemon.start()
    outcome = await (await daemon.connect()).wait(run_id)
    assert (outcome["status"], outcome["text"]) == ("interrupted", "before ")


async def test_a_taken_default_port_gives_way_to_a_free_one(daemon):
    daemon.config.write_text("default_agent = 'demo'")
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # this machine's own gateway may hold it already
            held.enter_context(socket.create_server(("127.0.0.1", 7437)))
        await daemon.start()

    address = await daemon.address()
    assert address != "127.0.0.1:7437"
    assert await http_get(address, "/readyz") == (200, "ready\n")
    checks = (await (await daemon.connect()).call("gateway.check"))["checks"]
    assert [check["reason"] for check in checks if check["name"] == "port"] == ["port_moved"]


async def test_a_taken_configured_port_stops_the_start(daemon):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        address = f"127.0.0.1:{squatter.getsockname()[1]}"
        daemon.configure(listen=address)
        status, _, err = await daemon.cli("serve")

    assert status == 1
    assert f"cannot listen on {address}" in err
    assert not daemon.socket.exists()


@pytest.mark.parametrize("name", ["with spaces, 'quotes' & $signs", "état-状態", "long" * 50])
async def test_the_state_directory_may_have_any_path(daemon, name):
    daemon.state_dir = daemon.root / name
    daemon.configure(default_agent="demo")

    status, out, err = await daemon.cli("prompt", "--session", "main", "hello")

    assert status == 0, err
    assert "hello" in out
    assert daemon.socket.is_socket()
    assert (await daemon.cli("stop"))[0] == 0
    assert not daemon.socket.exists()


@pytest.mark.parametrize("version", [__version__, "0.0.0"])
async def test_a_bridge_of_another_version_says_so_and_still_works(daemon, tmp_path, version):
    await daemon.start()
    (tmp_path / "sitecustomize.py").write_text(f"import gatewayd; gatewayd.__version__ = {version!r}")
    editor = await daemon.bridge(env={"PYTHONPATH": str(tmp_path)})
    await editor.initialize()

    assert await editor.prompt(await editor.new_session(), "hello") == "end_turn"
    assert (f"bridge is version {version} and the daemon is {__version__}" in daemon.log()) == (version != __version__)
    assert ("`gatewayd restart`" in daemon.log()) == (version != __version__)

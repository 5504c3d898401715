"""`gatewayd restart`: the same process becomes the installed version, or says why not and serves on."""

import asyncio
import json
import os
import signal
import socket

import psutil
import pytest

from gatewayd import __version__
from tests.service.rig import held_turn, http_get, query
from tests.support.client import refusal
from tests.support.waiting import is_running, until

pytestmark = pytest.mark.unforked

# The daemon runs `installed.py` at each start, so a test can change what "the installed version" does.
PRELUDE = """
import os, sys, time
from pathlib import Path
root = Path(os.environ['HOME'])
checking, taking_over = '--check-restart' in sys.orig_argv, 'GATEWAYD_BEQUEST_FD' in os.environ
def hold():
    (root / 'held').write_text(str(os.getpid()))
    deadline = time.monotonic() + 60
    while not (root / 'go').exists() and time.monotonic() < deadline:
        time.sleep(0.005)
if (root / 'installed.py').exists():
    exec((root / 'installed.py').read_text())
"""


def install(daemon, code):
    (daemon.root / "installed.py").write_text(code)


async def held(daemon):
    file = daemon.root / "held"
    return psutil.Process(int(await until(lambda: file.exists() and file.read_text())))


def let_go(daemon):
    (daemon.root / "go").touch()


async def status_of(daemon):
    return await (await daemon.connect()).call("gateway.status")


async def restart(daemon, *words):
    status, out, err = await daemon.cli("restart", "--json", *words)
    assert status == 0, err
    return json.loads(out)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


async def test_the_same_process_becomes_the_installed_version_on_the_same_port(daemon):
    await daemon.start(patch=PRELUDE)
    client, address = await daemon.connect(), await daemon.address()
    await client.turn(await client.create("a"), "hello")
    install(daemon, "import gatewayd; gatewayd.__version__ = '99.0'")
    daemon.configure(runtime={"max_runtimes": 7})

    assert await restart(daemon) == {"version": "99.0", "previousVersion": __version__, "pid": daemon.process.pid}

    now = await status_of(daemon)
    assert (now["listen"], now["maxRuntimes"], now["restarting"]) == (address, 7, False)
    assert await http_get(address, "/readyz") == (200, "ready\n")
    assert await (await daemon.connect()).turn("a", "again") == "echo: again"
    assert "gatewayd restart" in (await daemon.cli("status"))[2]
    assert await daemon.stop() == 0
    assert b"is ready" not in await daemon.process.stdout.read()  # the fixture has read the first start's
    assert not daemon.socket.exists()


async def test_a_turn_goes_on_and_what_is_not_adopted_leaves_no_zombie(daemon):
    await daemon.start(agents={"warm": daemon.agent(warm=True)})
    client, process = await daemon.connect(), psutil.Process(daemon.process.pid)
    run_id = await held_turn(client, await client.create("a"))
    [wrapper] = process.children()
    editor = await daemon.websocket(query="?agent=warm")
    await editor.initialize()
    [spares_wrapper] = set(process.children()) - {wrapper}

    await restart(daemon)
    await restart(daemon)

    await until(lambda: not spares_wrapper.is_running())  # a zombie counts as running
    client = await daemon.connect()
    daemon.release("go")
    outcome = await client.wait(run_id)
    assert (outcome["status"], outcome["text"]) == ("done", "before after")
    await client.call("sessions.close", key="a")
    await until(lambda: not process.children())


async def test_a_stop_that_comes_during_the_exec_ends_the_agents(daemon):
    await daemon.start(patch=PRELUDE)
    client = await daemon.connect()
    await held_turn(client, await client.create("a"))
    tree = psutil.Process(daemon.process.pid).children(recursive=True)
    install(daemon, "if taking_over: hold()")
    await client.call("gateway.restart")

    (await held(daemon)).terminate()
    let_go(daemon)

    assert await daemon.process.wait() == 0
    assert not any(map(is_running, tree))


async def test_a_clients_daemon_stays_one(daemon):
    await daemon.cli("sessions", "list")
    process = daemon.background_process()

    status, _, err = await daemon.cli("restart")

    assert (status, err) == (0, f"gatewayd has restarted, and is version {__version__}.\n")
    assert daemon.background_process() == process
    assert (await (await daemon.connect()).call("gateway.hello"))["startedByClient"]
    assert [event["pid"] for event in daemon.events("gateway.ready")] == [process.pid] * 2


async def inherited_by_an_agent(daemon):
    client = await daemon.connect()
    script = """!
descriptors = [n for n in range(3, 256) if os.path.exists(f'/dev/fd/{n}') and os.get_inheritable(n)]
say(f"{descriptors} {[name for name in os.environ if 'BEQUEST' in name]}")"""
    return await client.turn(await client.create(), script)


@pytest.mark.parametrize("memory", ["", "del os.memfd_create"])
async def test_what_is_handed_over_arrives_whole_and_leaves_no_descriptor(daemon, memory):
    exchange = """
from gatewayd.gateway import Gateway
EXTRA, hand_over, start = bytes(range(256)) * 20000, Gateway.hand_over, Gateway.start
async def more(self):
    return EXTRA + await hand_over(self)
async def less(self, given):
    assert not taking_over or given.startswith(EXTRA)
    await start(self, given and given.removeprefix(EXTRA))
Gateway.hand_over, Gateway.start = more, less
"""
    install(daemon, f"{exchange}\n{memory if hasattr(os, 'memfd_create') else ''}")
    await daemon.start(patch=PRELUDE)
    process = psutil.Process(daemon.process.pid)
    before = process.num_fds()

    await restart(daemon)
    await restart(daemon)

    await until(lambda: process.num_fds() <= before)
    assert await inherited_by_an_agent(daemon) == "[] []"


async def test_meanwhile_connections_wait_and_no_other_daemon_starts(daemon):
    await daemon.start(patch=PRELUDE)
    address = await daemon.address()
    install(daemon, "if taking_over: hold()")
    restarting = asyncio.create_task(restart(daemon))
    await held(daemon)

    local = await (await daemon.connect()).start("gateway.status")
    remote = asyncio.create_task(http_get(address, "/readyz"))
    asking = asyncio.create_task(daemon.cli("status"))
    assert (await daemon.cli("serve"))[0] == 3
    assert not any(each.done() for each in (local, remote, asking, restarting))
    let_go(daemon)

    assert (await local)["pid"] == (await restarting)["pid"] == daemon.process.pid
    assert await remote == (200, "ready\n")
    assert (await asking)[0] == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
@pytest.mark.parametrize("moment", ["before the exec", "after it"])
async def test_a_signal_during_a_restart_is_obeyed(daemon, number, moment):
    late = "execve = os.execve\nos.execve = lambda *given: hold() or execve(*given)"
    install(daemon, late if moment == "before the exec" else "if taking_over: hold()")
    await daemon.start(patch=PRELUDE)
    client = await daemon.connect()
    await client.call("gateway.check")  # so that there is a second thread, which could take the signal
    await client.call("gateway.restart")

    (await held(daemon)).send_signal(number)
    let_go(daemon)

    if number == signal.SIGHUP:
        await until(lambda: daemon.events("config.reloaded"))
        assert (await status_of(daemon))["pid"] == daemon.process.pid
    else:
        assert await daemon.process.wait() == 0
        assert not daemon.socket.exists()


async def test_a_changed_address_is_bound_and_the_old_one_is_given_up(daemon):
    await daemon.start()
    old, new = await daemon.address(), free_address()
    for listen in (new, new.replace("127.0.0.1", "localhost")):  # the second needs the port that the first holds
        daemon.configure(listen=listen)
        await restart(daemon)
        assert await daemon.address() == listen
        assert await http_get(new, "/readyz") == (200, "ready\n")
    daemon.configure(listen="off")
    await restart(daemon)
    for address in (old, new):
        with pytest.raises(ConnectionRefusedError):
            await http_get(address, "/readyz")


async def test_a_certificate_that_goes_missing_after_the_check_costs_only_the_port(daemon):
    await daemon.start(patch=PRELUDE)
    address = await daemon.address()
    install(daemon, "if taking_over: hold()")
    restarting = asyncio.create_task(restart(daemon))
    await held(daemon)
    daemon.configure(web={"tls_cert": str(daemon.root / "missing.pem")})
    let_go(daemon)
    await restarting

    assert await daemon.address() is None and daemon.events("port.listen_failed")
    with pytest.raises(ConnectionRefusedError):
        await http_get(address, "/readyz")


async def assert_refused(daemon, client, cause):
    status, out, err = await daemon.cli("restart", "--json")
    assert (status, json.loads(out)["error"]["data"]["reason"]) == (1, "cannot_start")
    assert cause in err
    assert await client.turn(await client.create(), "hello") == "echo: hello"


async def test_a_broken_config_is_refused(daemon, client):
    run_id = await held_turn(client, await client.create("a"))
    daemon.config.write_text("[runtime")
    await assert_refused(daemon, client, str(daemon.config))
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        for settings, cause in (
            ({"default_agent": "nobody"}, "default_agent: Expected one of"),
            ({"web": {"tls_cert": str(daemon.root / "missing.pem")}}, "`web.tls_cert` or `web.tls_key` cannot be used"),
            ({"listen": "0.0.0.0:0"}, "in the clear"),
            ({"listen": f"127.0.0.1:{squatter.getsockname()[1]}"}, "cannot listen on"),
        ):
            daemon.configure(**settings)
            await assert_refused(daemon, client, cause)
    daemon.release("go")
    assert (await client.wait(run_id))["text"] == "before after"

    daemon.configure()
    assert (await restart(daemon))["version"] == __version__


@pytest.mark.parametrize(
    ("installed", "cause"),
    [
        ("sys.modules['uvloop'] = None", "ModuleNotFoundError: import of uvloop"),
        ("sys.modules['gatewayd_acpx.backend'] = None", "gatewayd_acpx.backend"),
        ("os._exit(9)", "status 9"),
        ("import gatewayd.store.schema as schema; schema.MIGRATIONS = schema.MIGRATIONS[:1]", "from a newer gatewayd"),
        ("import gatewayd.daemon.bequest as bequest; bequest.FORMAT += 1", "cannot take over"),
    ],
)
async def test_a_version_that_cannot_start_is_refused(daemon, installed, cause):
    await daemon.start(patch=PRELUDE)
    install(daemon, installed)
    await assert_refused(daemon, await daemon.connect(), cause)


async def test_a_check_that_hangs_is_ended_and_migrates_nothing(daemon):
    install(daemon, "import gatewayd.daemon.restarting as restarting; restarting.CHECK_SECONDS = 3")
    await daemon.start(patch=PRELUDE)
    client, before = await daemon.connect(), query(daemon, "PRAGMA user_version")
    newer = "import gatewayd.store.schema as schema; schema.MIGRATIONS += ('CREATE TABLE more (a)',)"
    install(daemon, f"{newer}\nimport atexit; atexit.register(hold)")
    asked = await client.start("gateway.restart")
    check = await held(daemon)

    assert await client.turn(await client.create(), "hello") == "echo: hello"
    assert "did not end within 3 s" in (await refusal(asked)).message
    await until(lambda: not is_running(check))
    assert query(daemon, "PRAGMA user_version") == before


async def test_a_failed_exec_is_reported_and_the_daemon_serves_on(daemon):
    install(daemon, "execve = os.execve\nos.execve = lambda _, *rest: execve(root / 'gone', *rest)")
    await daemon.start(patch=PRELUDE)
    client = await daemon.connect()
    run_id = await held_turn(client, await client.create("a"))

    status, _, err = await daemon.cli("restart")

    assert status == 1 and "No such file or directory" in err
    daemon.release("go")
    assert (await client.wait(run_id))["text"] == "before after"
    assert await daemon.stop() == 0


async def test_a_version_that_fails_after_the_exec_is_reported(daemon):
    await daemon.start(patch=PRELUDE)
    install(daemon, "if taking_over: (root / 'config.toml').write_text('[runtime')")

    status, _, err = await daemon.cli("restart")

    assert status == 1 and "did not come back" in err
    assert str(daemon.config) in daemon.events("gateway.failed")[0]["error"]


async def test_two_at_once_are_one_restart(daemon):
    await daemon.start(patch=PRELUDE)
    install(daemon, "if checking: hold()")
    first = asyncio.create_task(restart(daemon))
    await held(daemon)
    client = await daemon.connect()
    second = await client.start("gateway.restart")
    assert (await client.call("gateway.status"))["restarting"]
    let_go(daemon)

    assert await second == {}
    assert (await first)["pid"] == daemon.process.pid
    assert len(daemon.events("gateway.ready")) == 2
    assert len(await asyncio.gather(*(restart(daemon) for _ in range(3)))) == 3


async def test_a_drain_wins_over_a_restart_before_or_after_it(daemon):
    await daemon.start(patch=PRELUDE)
    client = await daemon.connect()
    await held_turn(client, await client.create("a"))
    install(daemon, "if checking: hold()")
    earlier = await client.start("gateway.restart")
    await held(daemon)

    await client.call("gateway.stop", drain=True)
    let_go(daemon)

    assert (await refusal(earlier)).reason == "stopping"
    assert (await refusal(client.call("gateway.restart"))).reason == "stopping"
    daemon.release("go")
    assert await daemon.process.wait() == 0


async def test_a_stop_ends_the_check(daemon):
    await daemon.start(patch=PRELUDE)
    install(daemon, "if checking: hold()")
    restarting = asyncio.create_task(daemon.cli("restart"))
    check = await held(daemon)

    assert await daemon.stop() == 0

    status, _, err = await restarting
    assert status == 1 and "is stopping" in err
    await until(lambda: not is_running(check))


async def test_it_starts_no_daemon(daemon):
    assert (await daemon.cli("restart"))[0] == 3
    assert not daemon.state_dir.exists()


async def test_a_remote_operator_may_and_a_viewer_or_an_agent_may_not(daemon, client):
    viewer = await daemon.websocket((await client.call("tokens.create", name="wall", role="viewer"))["token"])
    assert (await refusal(viewer.call("gateway.restart"))).reason == "forbidden"
    script = "!say(gateway('gateway.restart')['error']['data']['reason'])"
    assert await client.turn(await client.create(), script) == "forbidden"

    remote = ("--url", f"ws://{await daemon.address()}", "--token-file", daemon.state_dir / "token")
    assert (await restart(daemon, *remote))["pid"] == daemon.process.pid
    assert len(daemon.events("gateway.ready")) == 2


async def test_systemd_hears_of_a_reload_and_its_end(daemon):
    address, loop = str(daemon.root / "notify"), asyncio.get_running_loop()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address)
        manager.setblocking(False)
        await daemon.start(spawn_options={"env": {"NOTIFY_SOCKET": address}})
        await restart(daemon)
        await daemon.stop()
        heard = [(await loop.sock_recv(manager, 100)).split()[0] for _ in range(4)]

    assert heard == [b"READY=1", b"RELOADING=1", b"READY=1", b"STOPPING=1"]

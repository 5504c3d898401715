"""The warm spare: who gets it, what it may do meanwhile, and when it is dropped."""

import asyncio
import json
import signal

import psutil
import pytest

from gatewayd.daemon.housekeeping import Housekeeping
from tests.policy.rig import MINUTE, used, working
from tests.processes.leases import leases, the_lease
from tests.support.client import refusal
from tests.support.waiting import until

PID = "!say(os.getpid())"
ENV = {"PATH": "/usr/bin:/bin", "KEY": "1", "_": "/bin/a", "SHLVL": "1", "OLDPWD": "/a"}


def warm(daemon, setup=""):
    return {"scripted": daemon.agent(setup, warm=True, watch=["~/auth.json", "settings.json"])}


async def the_spare(daemon, client, **wanted):
    """Its lease, once it has been sent `initialize`."""

    async def started():
        pids = {message["pid"] for message in daemon.agent_received("initialize")}
        found = await leases(client, sessionKey=None, state="open", **wanted)
        return len(found) == 1 and found[0].get("agentPid") in pids and found[0]

    return await until(started)


async def dropped(client, spare):
    """Why, once its processes are gone."""
    return (await the_lease(client, leaseId=spare["leaseId"], state="closed"))["closeReason"]


async def open_thread(daemon, env=ENV, cwd=None, capabilities=None, command=None, process=None):
    """As an editor behind the bridge does; the agent's pid."""
    editor = await daemon.connect()
    editor.cwd = cwd or editor.cwd
    await editor.call("gateway.hello", env=env, cwd=editor.cwd, agentId="scripted", command=command, process=process)
    await editor.initialize(**capabilities or {})
    await editor.prompt(await editor.new_session(), PID)
    return int(editor.text())


async def test_the_next_session_claims_the_spare_with_its_lease_and_another_is_started(rig):
    client = await rig.start(agents=warm(rig))
    assert await leases(client) == []
    first = int(await used(client, "a", PID))
    spare = await the_spare(rig, client)
    assert spare["agentPid"] != first
    assert [m["method"] for m in rig.agent_received() if m["pid"] == spare["agentPid"]] == ["initialize"]
    assert int(await used(client, "b", PID)) == spare["agentPid"]
    assert (await the_lease(client, sessionKey="b"))["leaseId"] == spare["leaseId"]
    assert (await the_spare(rig, client))["leaseId"] != spare["leaseId"]


async def test_shell_noise_does_not_stop_a_claim(rig):
    client = await rig.start(agents=warm(rig))
    await open_thread(rig)
    spare = await the_spare(rig, client)
    noisy = {"PATH": ENV["PATH"], "KEY": "1", "_": "/bin/b", "SHLVL": "2"}
    assert await open_thread(rig, env=noisy) == spare["agentPid"]


@pytest.mark.parametrize(
    "difference",
    [
        lambda rig: {"env": ENV | {"KEY": "2"}},
        lambda rig: {"env": ENV | {"MORE": ""}},
        lambda rig: {"cwd": str(rig.root)},
        lambda rig: {"capabilities": {"fs": {"readTextFile": True}}},
        lambda rig: {"command": [*rig.agent()["command"], "--flag"]},
        lambda rig: {"process": {"umask": 0o077}},
    ],
    ids=["a variable's value", "another variable", "directory", "capabilities", "command", "umask"],
)
async def test_any_other_launch_gets_its_own_process_and_its_own_spare(rig, difference):
    client = await rig.start(agents=warm(rig), runtime={"max_runtimes": 9})
    await open_thread(rig)
    spare = await the_spare(rig, client)
    assert await open_thread(rig, **difference(rig)) != spare["agentPid"]
    assert await open_thread(rig) == spare["agentPid"]


async def test_each_warm_agent_has_one_spare_however_many_sessions_start(rig):
    client = await rig.start(
        agents={**warm(rig), "other": rig.agent(warm=True), "cold": rig.agent()}, runtime={"max_runtimes": 9}
    )
    agents = ["scripted", "scripted", "scripted", "other", "cold"]
    pids = await asyncio.gather(*(used(client, None, PID, agentId=agent) for agent in agents))
    spares = [await the_spare(rig, client, agentId=agent) for agent in ("scripted", "other")]
    assert len({*map(int, pids), *(spare["agentPid"] for spare in spares)}) == len(await leases(client)) == 7
    assert (await client.call("gateway.status"))["spares"] == 2


async def test_a_spare_has_no_rights_until_it_is_claimed(rig):
    secret = rig.cwd / "secret"
    secret.write_text("text")
    setup = f"""
def try_rights():
    read = request("fs/read_text_file", sessionId="any", path={str(secret)!r})
    return [answer.get("error", {{}}).get("code") for answer in (read, gateway("sessions.list"))]
def when_told():
    wait_for_file(f"try-{{os.getpid()}}")
    Turn("any").say("from the spare")
    asked = request("session/request_permission", sessionId="any", toolCall={{}}, options=OPTIONS)
    (HOME / "draft").write_text(json.dumps([*try_rights(), asked["error"]["code"]]))
    (HOME / "draft").rename(HOME / "tried")
threading.Thread(target=when_told, daemon=True).start()
"""
    client = await rig.start(agents=warm(rig, setup))
    await used(client, "a")
    spare, tried = await the_spare(rig, client), rig.agent_home / "tried"
    rig.release(f"try-{spare['agentPid']}")
    await until(lambda: tried.exists())
    assert json.loads(tried.read_text()) == [-32601, -32600, -32601]
    assert json.loads(await used(client, "b", "!say([os.getpid(), *try_rights()])")) == [spare["agentPid"], None, None]
    assert "from the spare" not in str(await client.history("a") + await client.history("b"))


async def test_it_expires_after_ten_minutes(rig):
    client = await rig.start(agents=warm(rig))
    await used(client, "a")
    spare = await the_spare(rig, client)
    await rig.pass_time(10 * MINUTE - 1)
    assert len(rig.gateway.spares) == 1
    rig.clock.advance(1)
    housekeeping = rig.gateway.tasks.spawn(Housekeeping(rig.gateway, rig.store).run())
    assert await dropped(client, spare) == "spare-expired"
    housekeeping.cancel()
    assert (len(rig.gateway.spares), rig.awake()) == (0, {"a"})


async def test_a_spare_that_died_is_not_handed_out(rig):
    client = await rig.start(agents=warm(rig))
    await used(client, "a")
    spare = await the_spare(rig, client)
    psutil.Process(spare["agentPid"]).kill()
    await dropped(client, spare)
    assert await used(client, "b") == "echo: hello"


async def test_it_evicts_nobody(rig):
    client = await rig.start(agents=warm(rig), runtime={"max_runtimes": 2})
    await used(client, "a")
    await used(client, "b")
    await until(lambda: not rig.gateway.spares)
    assert rig.awake() == {"a", "b"}
    assert sorted(lease["sessionKey"] for lease in await leases(client)) == ["a", "b"]


async def test_it_counts_towards_the_limit_and_gives_way_before_any_session(rig):
    client = await rig.start(agents={**warm(rig), "other": rig.agent()}, runtime={"max_runtimes": 2})
    await used(client, "a")
    spare = await the_spare(rig, client)
    await used(client, "b", agentId="other")
    await the_lease(client, leaseId=spare["leaseId"], closeReason="spare-gave-way")
    assert rig.awake() == {"a", "b"}


async def test_a_session_waits_for_a_spare_that_is_on_its_way_out(rig):
    second_start_hangs = """
if (HOME / "started").exists():
    import signal
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    HANDLERS["initialize"] = lambda params: time.sleep(300)
(HOME / "started").touch()
"""
    client = await rig.start(
        agents={**warm(rig, second_start_hangs), "other": rig.agent()}, runtime={"max_runtimes": 2}
    )
    await working(rig, client, "busy")
    await the_spare(rig, client)
    await rig.pass_time(10 * MINUTE)
    assert await used(client, "b", agentId="other") == "echo: hello"


async def test_a_log_in_elsewhere_drops_it(rig):
    client = await rig.start(agents=warm(rig))
    await used(client, "a")
    spare = await the_spare(rig, client)
    editor = await rig.connect()
    await editor.call("gateway.hello", env=ENV)
    await editor.call("authenticate", methodId="key")
    assert await dropped(client, spare) == "spare-log-in"


async def test_a_log_out_drops_it(rig):
    editor = await rig.start(agents=warm(rig, "HANDLERS['logout'] = lambda params: {}"))
    await editor.new_session()
    spare = await the_spare(rig, editor)
    await editor.call("logout")
    assert await dropped(editor, spare) == "spare-log-out"


async def test_an_agent_that_wants_a_log_in_drops_it_and_other_errors_do_not(rig):
    editor = await rig.start(agents=warm(rig))
    session_id = await editor.new_session()
    spare = await the_spare(rig, editor)
    await refusal(editor.prompt(session_id, "!raise Fail(-32603, 'overloaded')"))
    assert len(rig.gateway.spares) == 1
    assert (await refusal(editor.prompt(session_id, "!raise Fail(-32000, 'log in')"))).code == -32000
    assert await dropped(editor, spare) == "spare-log-in-needed"


async def test_sighup_drops_it_only_if_the_config_has_changed(daemon):
    await daemon.start(agents=warm(daemon))
    client = await daemon.connect()
    pid = await used(client, "a", PID)
    spare = await the_spare(daemon, client)
    daemon.process.send_signal(signal.SIGHUP)
    await until(lambda: daemon.events("config.reloaded"))
    assert (await client.call("gateway.status"))["spares"] == 1
    daemon.configure(agents=warm(daemon), runtime={"cancel_grace": 1})
    daemon.process.send_signal(signal.SIGHUP)
    assert await dropped(client, spare) == "spare-config-changed"
    assert await client.turn("a", PID) == pid

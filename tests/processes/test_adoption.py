"""Who gets an agent's pipes once its daemon is gone, and what becomes of its tree when nobody does."""

import asyncio
import fcntl
import json
import os
import socket
import time
from contextlib import suppress

import psutil

from gatewayd_wrapper.wrapper import PROTOCOL, message
from tests.processes.faults import OUTLIVES_ITS_STDIN, start_patched
from tests.processes.leases import the_lease
from tests.support.waiting import is_running, until

# Run by the agent: it takes the state lock, and asks a wrapper for its pipes.
AGENT_ASKS = """
import fcntl, glob
wait_for_file("ask")
state = os.path.dirname(os.environ["AGENT_GATEWAY_SOCKET"])
got = []
with open(f"{state}/daemon.lock") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    for address in glob.glob(f"{state}/wrappers/*.sock"):
        with socket.socket(socket.AF_UNIX) as peer:
            peer.connect(address)
            got.append(len(peer.recv(1)))
(HOME / "got.new").write_text(json.dumps(got))
(HOME / "got.new").rename(HOME / "got")
"""
MANY_DESCRIPTORS = """
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
os.held = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
"""


def ask_for_the_pipes(daemon, lock, protocol=PROTOCOL):
    """How many descriptors the wrapper gives to this process, which shows it `lock`."""
    [address] = (daemon.state_dir / "wrappers").glob("*.sock")
    pipes = []
    with socket.socket(socket.AF_UNIX) as peer, suppress(ConnectionError):
        peer.settimeout(10)
        peer.connect(str(address))
        peer.recv(1)
        socket.send_fds(peer, [message("adopt", protocol)], [lock.fileno()] if lock else [])
        pipes = socket.recv_fds(peer, 1, 3)[1]
    for descriptor in pipes:
        os.close(descriptor)
    return len(pipes)


async def finishes(daemon, tree):
    daemon.release(tree.key)
    return (await (await daemon.connect()).wait(tree.run_id))["status"] == "done"


async def test_an_adopted_tree_is_whole_and_ends_with_its_session(daemon, client, grow):
    tree = await grow(daemon, client)
    for _ in range(2):
        await daemon.crash()
        await daemon.start()
    assert tree.running() == set(tree)
    assert await finishes(daemon, tree)
    client = await daemon.connect()
    await the_lease(client, state="open", rootPid=tree["wrapper"].pid)
    await client.call("sessions.close", key=tree.key)
    assert tree.running() == set()
    assert [path.name for path in daemon.state_dir.glob("*/*") if path.parent.name != "search"] == ["wrapper.py"]


async def test_a_stop_ends_an_adopted_tree_after_closing_its_stdin(daemon, grow):
    await daemon.start("on_stdin_closed = lambda: ((HOME / 'saved').touch(), os._exit(0))")
    tree = await grow(daemon, await daemon.connect())
    await daemon.crash()
    await daemon.start()
    assert not (daemon.agent_home / "saved").exists()
    await daemon.stop()
    assert (tree.running(), (daemon.agent_home / "saved").exists()) == (set(), True)
    assert list(daemon.state_dir.glob("spool/*")) == []


async def test_with_no_daemon_the_tree_goes_when_the_grace_runs_out_and_what_was_seen_stays(daemon, grow):
    await daemon.start(OUTLIVES_ITS_STDIN, runtime={"adopt_grace": 1, "kill_grace": 0.1})
    client = await daemon.connect()
    tree = await grow(daemon, client)
    seen = await client.history(tree.key)
    began = time.monotonic()
    await daemon.crash()
    await tree.gone()
    assert time.monotonic() - began >= 1

    client = await (await daemon.start()).connect()
    assert (await client.wait(tree.run_id))["status"] == "interrupted"
    assert (await client.history(tree.key))[: len(seen)] == seen
    assert [path.name for path in daemon.state_dir.glob("*/*") if path.parent.name != "search"] == ["wrapper.py"]


async def test_a_spare_waits_for_no_daemon(daemon):
    await daemon.start(agents={"scripted": daemon.agent(warm=True)})
    editor = await daemon.editor()
    await editor.new_session(sessionKey="main")
    await until(lambda: len(daemon.agent_received("initialize")) >= 2)
    [kept] = [psutil.Process(each["pid"]) for each in daemon.agent_received("session/new")]
    spares = {psutil.Process(each["pid"]) for each in daemon.agent_received("initialize")} - {kept}
    await daemon.crash()
    await until(lambda: not any(map(is_running, spares)), 10)
    assert is_running(kept)


async def test_a_wrapper_hands_over_only_for_the_held_lock_and_its_own_protocol(daemon, client, grow):
    tree = await grow(daemon, client)
    await daemon.crash()
    path = daemon.state_dir / "daemon.lock"
    with path.open() as held, path.open() as not_held, daemon.config.open() as other_file:
        fcntl.flock(held, fcntl.LOCK_EX)
        shown = [(None,), (not_held,), (other_file,), (held, PROTOCOL + 1), (held,)]
        assert [await asyncio.to_thread(ask_for_the_pipes, daemon, *each) for each in shown] == [0, 0, 0, 0, 3]
    await daemon.start()
    assert await finishes(daemon, tree)


async def test_an_agent_is_not_heard_by_its_own_wrapper_or_by_another(daemon, client, grow):
    tree = await grow(daemon, client)
    run = await client.send_to(await client.create(), f"!{AGENT_ASKS}")
    await until(lambda: len(daemon.agent_received("session/prompt")) == 2)
    await client.call("gateway.status")  # so the daemon has noted that the prompt was written
    await daemon.crash()
    daemon.release("ask")
    await until((daemon.agent_home / "got").exists)
    assert json.loads((daemon.agent_home / "got").read_text()) == [0, 0]
    await daemon.start()
    assert await finishes(daemon, tree)
    assert (await (await daemon.connect()).wait(run))["status"] == "done"


async def test_an_adopted_agent_is_still_an_agent(daemon, client, grow):
    tree = await grow(daemon, client, then="say(gateway('gateway.hello')['result']['role'])")
    await daemon.crash()
    await daemon.start()
    assert await finishes(daemon, tree)
    assert (await (await daemon.connect()).wait(tree.run_id))["text"].endswith("agent")


async def test_agents_start_and_are_adopted_by_a_daemon_with_over_1024_descriptors(daemon, grow):
    await start_patched(daemon, MANY_DESCRIPTORS)
    tree = await grow(daemon, await daemon.connect())
    assert int(tree["wrapper"].cmdline()[-1]) > 1024
    await daemon.crash()
    await start_patched(daemon, MANY_DESCRIPTORS)
    assert await finishes(daemon, tree)

"""Clients that stop reading cost the daemon no memory and the others no time."""

import asyncio
import json
import time
from collections import namedtuple

import psutil
import pytest
from websockets.asyncio.client import connect

from gatewayd.rpc import websocket
from gatewayd.rpc.peer import Peer
from tests.history.rig import NEVER_PACKS
from tests.sessions.rig import APPROVAL, MIB, PeakMemory, approvals, long, open_session
from tests.support.waiting import until

UPDATE = b'"agent_message_chunk"'
TURN_END = b'"stopReason"'

Timing = namedtuple("Timing", "updates seconds cpu_seconds")


def flood(updates, padding):
    return f"""!
before, after = chunk_line('@' + ' ' * {padding}).split(b'@')
for start in range(0, {updates}, 500):
    raw(b''.join(b'%b%d%b' % (before, number, after) for number in range(start, start + 500)))
"""


def request(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 0, "method": method, "params": params}).encode() + b"\n"


@pytest.fixture
async def client(daemon):
    """Packing takes memory and time of its own, at a moment of its own."""
    await daemon.start(patch=NEVER_PACKS)
    return await daemon.connect()


async def timed_turn(daemon, session, script):
    """It parses nothing, so that the daemon sets the pace."""
    process = psutil.Process(daemon.process.pid)
    cpu_before = sum(process.cpu_times()[:2])
    reader, writer = await asyncio.open_unix_connection(daemon.socket)
    started, updates, rest = time.monotonic(), 0, b""
    writer.write(request("session/prompt", sessionId=session, prompt=[{"type": "text", "text": script}]))
    while True:
        data = await reader.read(MIB)
        assert data
        lines, _, rest = (rest + data).rpartition(b"\n")
        updates += lines.count(UPDATE)
        if TURN_END in lines[-100:]:
            writer.close()
            return Timing(updates, time.monotonic() - started, sum(process.cpu_times()[:2]) - cpu_before)


async def expect_numbers(receive, updates):
    expected = 0
    while expected < updates:
        update = json.loads(await receive())["params"]["update"]
        if update["sessionUpdate"] == "agent_message_chunk":
            assert int(update["content"]["text"]) == expected
            expected += 1


@pytest.mark.parametrize(("updates", "padding"), [(20_000, 1500), long(1_000_000, 0)])
async def test_clients_that_stop_reading_hold_nobody_up_and_get_everything_later(daemon, client, updates, padding):
    alone, shared = [(await client.status(await client.create(key)))["sessionId"] for key in ("alone", "shared")]
    for key in ("alone", "shared"):
        await client.turn(key, "so that starting the agent is not timed")
    baseline = await timed_turn(daemon, alone, flood(updates, padding))

    # Not the rig's clients, whose own buffers would take the flood.
    resume = request("session/resume", sessionId=shared, cwd=client.cwd)
    subscriber, subscribing = await asyncio.open_unix_connection(daemon.socket)
    subscribing.write(request("sessions.subscribe", key="shared"))
    headers = {"Authorization": f"Bearer {daemon.token}"}
    web = await connect(
        f"ws://{await daemon.address()}/acp", additional_headers=headers, proxy=None, ping_interval=None
    )
    await web.send(resume, text=True)
    bridge = await daemon.spawn("acp", stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE)
    bridge.stdin.write(resume)
    stalled = [subscriber.readline, web.recv, bridge.stdout.readline]
    for receive in stalled:
        assert "result" in json.loads(await receive())
    bridge_output = bridge._transport.get_pipe_transport(1)
    bridge_output.pause_reading()

    with PeakMemory(psutil.Process(daemon.process.pid)) as memory, PeakMemory(psutil.Process(bridge.pid)) as bridges:
        beside = await timed_turn(daemon, shared, flood(updates, padding))
        bridge_output.resume_reading()
        await asyncio.gather(*(expect_numbers(receive, updates) for receive in stalled))
    subscribing.close()
    await web.close()
    print(
        f"{updates} updates: {baseline.seconds:.2f} s alone ({baseline.cpu_seconds:.2f} s of CPU), "
        f"{beside.seconds:.2f} s beside three stalled clients ({beside.cpu_seconds:.2f} s of CPU); "
        f"the daemon grew by {memory.growth / MIB:.1f} MiB and the bridge by {bridges.growth / MIB:.1f} MiB"
    )
    assert beside.updates == updates
    assert max(memory.growth, bridges.growth) < 16 * MIB  # one client's backlog would be 30 MiB or more
    assert beside.cpu_seconds < 1.5 * baseline.cpu_seconds + 0.3
    assert beside.seconds < 2 * baseline.seconds + 10  # loose, as other work shares the machine


@pytest.mark.parametrize(("updates", "padding"), [(20_000, 1500), long(1_000_000, 30)])
async def test_a_long_history_is_replayed_in_bounded_memory(daemon, client, updates, padding):
    session = (await client.status(await client.create("main")))["sessionId"]
    await timed_turn(daemon, session, flood(updates, padding))
    reader, writer = await asyncio.open_unix_connection(daemon.socket, limit=MIB)
    expected, started = 0, time.monotonic()
    with PeakMemory(psutil.Process(daemon.process.pid)) as memory:
        writer.write(request("session/load", sessionId=session, cwd=client.cwd, mcpServers=[]))
        while "result" not in (message := json.loads(await reader.readline())):
            if (update := message["params"]["update"])["sessionUpdate"] == "agent_message_chunk":
                numbers = list(map(int, update["content"]["text"].split()))
                assert numbers == list(range(expected, expected + len(numbers)))
                expected += len(numbers)
    writer.close()
    print(f"{updates} updates replayed in {time.monotonic() - started:.2f} s; grew by {memory.growth / MIB:.1f} MiB")
    assert expected == updates
    assert memory.growth < 16 * MIB


async def test_a_prompter_that_fell_behind_gets_approval_and_response_in_their_places(daemon, client):
    editor, session = await open_session(daemon)
    turn = await editor.start_prompt(session, flood(2000, 1000) + "ask()\n" + flood(2000, 1000)[1:])
    editor.reading.clear()
    [approval] = await until(lambda: approvals(client))
    editor.reading.set()
    assert editor.received.index(await editor.message(APPROVAL)) > 2000

    editor.reading.clear()
    run = (await client.status("main"))["activeRunId"]
    await client.call("approvals.resolve", approvalId=approval["approvalId"], optionId="allow")
    assert (await client.wait(run))["status"] == "done"
    editor.reading.set()
    assert await turn == editor.received[-1]["result"]
    assert len(editor.updates("agent_message_chunk")) == 4000


async def test_a_peer_that_answers_no_ping_is_dropped_and_a_quiet_one_is_kept(monkeypatch):
    monkeypatch.setattr(websocket, "HANDSHAKE_SECONDS", 0.5)
    monkeypatch.setattr(websocket, "PING_SECONDS", 0.05)
    peers = []

    def accept(channel, handshake):
        peers.append(Peer(channel))
        return channel.upgrade(handshake)

    loop = asyncio.get_running_loop()
    async with await loop.create_server(lambda: websocket.WebSocketChannel(accept), "127.0.0.1", 0) as server:
        url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with connect(url, proxy=None), connect(url, proxy=None) as dead:
            dead.transport.pause_reading()
            await until(lambda: peers[1].closed)
            assert not peers[0].closed
            dead.transport.abort()

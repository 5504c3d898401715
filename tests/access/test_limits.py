"""Past each stated limit comes a clear refusal. The daemon runs under a memory cap, and another session goes on."""

import asyncio
import contextlib
import json
import resource

import psutil
import pytest
from websockets.frames import Close, CloseCode, Frame, Opcode

from gatewayd.codec import MAX_DEPTH, MAX_VALUES
from gatewayd.errors import MAX_MESSAGE_BYTES
from tests.access.support import ACCEPTED, UPGRADE, bearer, handshake, http_request, open_tcp
from tests.subagents.support import HOLD, prompted, reason, say_after
from tests.support.client import Client, refusal
from tests.support.waiting import until

MIB = 2**20
MEMORY_CAP = 448 * MIB
LIMITS = {"connections": 8, "requests_in_flight": 10, "queued_messages": 5}
STATUS = b'{"jsonrpc":"2.0","id":"big","method":"gateway.status","params":{"_meta":%b}}'


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))


@pytest.fixture
async def client(daemon):
    """Its own turn spans the test, and must then end well."""
    await daemon.start(limits=LIMITS, spawn_options={"preexec_fn": cap_memory})
    client = await daemon.connect()
    run = await client.send_to(await client.create("bystander"), say_after("unharmed"))
    await prompted(daemon, 1)
    yield client
    daemon.release("unharmed")
    assert (await client.wait(run))["text"] == "unharmed"


async def answer_to_big(sender):
    [answer] = await until(lambda: [message for message in sender.received if message.get("id") == "big"])
    sender.received.clear()
    return answer


def status_request(size):
    return STATUS % (b'"%b"' % (b"x" * (size - len(STATUS))))


@pytest.mark.parametrize("transport", ["socket", "stdio"])
async def test_a_line_larger_than_the_memory_cap_is_refused_and_the_connection_goes_on(daemon, client, transport):
    if transport == "socket":
        reader, writer = await asyncio.open_unix_connection(daemon.socket)
        sender = Client.on_streams(reader, writer, daemon.cwd)
    else:
        sender = await daemon.bridge(preexec_fn=cap_memory)
        writer = sender.process.stdin
    start, end = STATUS.split(b"%b")
    for piece in (start + b'"', *[b"x" * MIB] * (MEMORY_CAP // MIB), b'"' + end + b"\n"):
        writer.write(piece)
        await writer.drain()

    answer = await answer_to_big(sender)
    assert reason(answer) == "message_too_large" and "64 MiB" in answer["error"]["message"]
    assert (await sender.status("bystander"))["state"] == "running"
    await sender.close()


async def test_the_size_limit_is_exact(daemon, client):
    local, remote = await daemon.connect(), await daemon.websocket()
    for sender, size, why in (
        (local, MAX_MESSAGE_BYTES, None),
        (local, MAX_MESSAGE_BYTES + 1, "message_too_large"),
        (remote, MAX_MESSAGE_BYTES, None),
    ):
        await sender.write(status_request(size))
        assert reason(await answer_to_big(sender)) == why


@pytest.mark.parametrize("fragments", [1, 65])
async def test_a_websocket_is_closed_at_a_message_past_the_limit(daemon, client, fragments):
    address = await daemon.address()
    reader, writer = await open_tcp(address)
    with contextlib.closing(writer):
        writer.write(http_request(address, "/acp", UPGRADE | bearer(daemon.token)))
        await reader.readuntil(b"\r\n\r\n")
        piece = b"x" * (MAX_MESSAGE_BYTES // fragments + 1)
        for opcode in (Opcode.TEXT, *[Opcode.CONT] * (fragments - 1)):
            writer.write(Frame(opcode, piece, fin=False).serialize(mask=True))
        assert Close.parse((await reader.read())[2:]).code == CloseCode.MESSAGE_TOO_BIG


async def test_the_remote_bridge_names_the_size_limit(daemon, client):
    editor = await daemon.bridge("--url", f"ws://{await daemon.address()}", env={"GATEWAYD_TOKEN": daemon.token})
    await editor.write(status_request(MAX_MESSAGE_BYTES + 1))
    assert reason(await answer_to_big(editor)) == "message_too_large"
    assert (await editor.status("bystander"))["state"] == "running"


@pytest.mark.parametrize("millions", [8, pytest.param(20, marks=pytest.mark.long)])
async def test_a_message_of_millions_of_tiny_values_is_refused(daemon, client, millions):
    sender = await daemon.connect()
    for value, count, why in (
        (b"{}", millions * MIB, "too_many_values"),  # as objects, even 8 million are past the memory cap
        (b'"ab"', millions // 2 * MIB, "too_many_values"),
        (b"1.5", MAX_VALUES, "too_many_values"),
        (b'"a,b"', MAX_VALUES - 10, None),
    ):
        await sender.write(STATUS % (b"[%b0]" % ((value + b",") * count)))
        assert reason(await answer_to_big(sender)) == why


async def test_nesting(daemon, client):
    for sender in (await daemon.connect(), await daemon.websocket(), await daemon.bridge()):
        for depth, why in ((MAX_DEPTH - 2, None), (MAX_DEPTH - 1, "too_deep"), (100_000, "too_deep")):
            await sender.write(STATUS % (b"[" * depth + b"]" * depth))  # within the message and its params
            assert reason(await answer_to_big(sender)) == why
        await sender.write(STATUS % json.dumps('\\"' + "[" * 1000).encode())
        assert reason(await answer_to_big(sender)) is None


async def test_queued_messages(daemon, client):
    editor = await daemon.editor()
    session_id = await editor.new_session(sessionKey="busy")
    active = await client.send_to("busy", HOLD)
    queued = [await client.send_to("busy", "next") for _ in range(LIMITS["queued_messages"])]

    for mode in ("followup", "steer", "interrupt"):
        assert (await refusal(client.send_to("busy", "one more", mode=mode))).reason == "queue_full"
    assert (await refusal(editor.prompt(session_id, "one more"))).reason == "queue_full"

    assert (await client.status("busy"))["activeRunId"] == active
    await client.call("sessions.cancel", runId=queued.pop())
    queued.append(await client.send_to("busy", "now there is room"))
    await client.call("sessions.cancel", runId=active)
    assert {(await client.wait(run))["status"] for run in queued} == {"done"}


async def test_requests_in_flight(daemon, client):
    run, limit = (await client.status("bystander"))["activeRunId"], LIMITS["requests_in_flight"]
    for sender in (await daemon.connect(), await daemon.websocket()):
        waits = [await sender.start("sessions.wait", runId=run, timeoutSeconds=3600) for _ in range(1000)]
        assert {(await refusal(wait)).reason for wait in waits[limit:]} == {"too_many_requests"}
        assert not any(wait.done() for wait in waits[:limit])

        await sender.notify("$/cancel_request", requestId=waits[0].id)
        assert (await refusal(waits[0])).reason == "request_cancelled"
        assert (await sender.status("bystander"))["state"] == "running"


async def test_a_client_that_asks_and_never_reads_is_not_answered_into_memory(daemon, client):
    await client.turn(await client.create("long"), f"!say('x' * {MIB})")
    sender, process = await daemon.connect(), psutil.Process(daemon.process.pid)
    sender.reading.clear()
    before = process.memory_info().rss
    for _ in range(300):
        await sender.start("sessions.get", key="long")
        await client.call("gateway.status")  # so that each is answered before the next, if it is at all
    assert process.memory_info().rss - before < 100 * MIB


async def test_connections(daemon, client):
    address, token = await daemon.address(), bearer(daemon.token)

    async def open_connections_are(count):
        async def counted():
            return (await client.call("gateway.status"))["connections"] == count

        await until(counted)

    await open_connections_are(1)
    others = [await daemon.connect() for _ in range(LIMITS["connections"] - 1)]
    await open_connections_are(LIMITS["connections"])

    extra = await daemon.connect()
    await until(lambda: extra.closed)
    assert list(map(reason, extra.received)) == ["too_many_connections"]
    assert await handshake(address, token) == 503
    editor = await daemon.bridge()
    assert "limits.connections" in (await refusal(editor.initialize())).message
    editor.process.kill()  # it keeps trying, and would take the place that comes free
    await editor.process.wait()

    await others[0].close()
    await open_connections_are(LIMITS["connections"] - 1)


async def test_a_flood_of_failed_log_ins_takes_no_connection(daemon, client):
    address = await daemon.address()
    statuses = await asyncio.gather(*(handshake(address, bearer("wrong")) for _ in range(200)))
    assert sorted(statuses) == [401] * 20 + [429] * 180
    assert await handshake(address, bearer(daemon.token)) == ACCEPTED

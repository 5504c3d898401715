"""A WebSocket peer that has gone silent is found by ping, and one that answers is kept."""

import asyncio
import contextlib

import pytest
from websockets.asyncio.client import connect
from websockets.frames import Frame, Opcode

from gatewayd.rpc import websocket
from tests.access.support import UPGRADE, bearer, http_request, open_tcp
from tests.support.waiting import until

PING = Frame(Opcode.PING, b"").serialize(mask=False)


async def heard_by_a_silent_peer(address, request):
    """All that it is sent, up to the end of the connection."""
    reader, writer = await open_tcp(address)
    heard = b""
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        writer.write(request)
        while data := await reader.read(4096):
            heard += data
    return heard


@pytest.fixture
async def address(monkeypatch):
    """Of the daemon's listener with short timers, in this process."""
    monkeypatch.setattr(websocket, "HANDSHAKE_SECONDS", 0.5)
    monkeypatch.setattr(websocket, "PING_SECONDS", 0.05)
    server = await asyncio.get_running_loop().create_server(
        lambda: websocket.WebSocketChannel(websocket.WebSocketChannel.upgrade), "127.0.0.1", 0
    )
    with contextlib.closing(server):
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_a_silent_peer_is_dropped_and_an_idle_one_is_not(address):
    async with connect(f"ws://{address}/acp", ping_interval=None, proxy=None) as idle:
        heard = await heard_by_a_silent_peer(address, http_request(address, "/acp", UPGRADE))
        assert heard.endswith(b"\r\n\r\n" + PING * websocket.MISSED_PINGS)
        await (await idle.ping())


async def test_a_connection_that_never_finishes_its_request_is_dropped(address):
    assert await heard_by_a_silent_peer(address, b"GET /acp HTTP/1.1\r\n") == b""


@pytest.mark.long
async def test_the_daemon_frees_a_silent_peers_connection(daemon, client):
    address, idle = await daemon.address(), await daemon.websocket()
    heard = await heard_by_a_silent_peer(address, http_request(address, "/acp", UPGRADE | bearer(daemon.token)))
    assert heard.endswith(PING * websocket.MISSED_PINGS)

    async def two_are_left():
        return (await idle.call("gateway.status"))["connections"] == 2

    await until(two_are_left)

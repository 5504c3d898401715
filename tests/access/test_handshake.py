"""Who gets a WebSocket: the holder of a token, on the gateway's own Host and Origin."""

import contextlib
import json

from websockets.asyncio.client import connect
from websockets.frames import Frame, Opcode

from gatewayd.rpc.access import FailedLogins
from tests.access.support import (
    ACCEPTED,
    UPGRADE,
    bearer,
    handshake,
    http_request,
    http_status,
    open_tcp,
    started_nothing,
)


async def test_only_the_right_token_in_a_header_gets_in(daemon):
    await daemon.start(limits={"failed_logins_per_minute": 100})
    address, token = await daemon.address(), daemon.token
    for headers, query in (
        ({}, ""),
        (bearer(""), ""),
        (bearer("wrong"), ""),
        (bearer(token[:-1]), ""),
        (bearer(f"{token}x"), ""),
        (bearer(token.swapcase()), ""),
        (bearer("gwd_ünï"), ""),
        ({"Authorization": token}, ""),
        ({"Authorization": f"Basic {token}"}, ""),
        ({"Cookie": f"token={token}"}, ""),
        ({"Sec-WebSocket-Protocol": "bearer.wrong"}, ""),
        ({}, f"?token={token}"),
        ({}, f"?access_token={token}"),
    ):
        assert await handshake(address, headers, query) == 401, (headers, query)
        assert await http_status(address, f"/metrics{query}", headers) == 401, (headers, query)
    for headers in (bearer(token), {"authorization": f"bearer {token}"}, {"Sec-WebSocket-Protocol": f"bearer.{token}"}):
        assert await handshake(address, headers) == ACCEPTED
    assert await http_status(address, "/metrics", bearer(token)) == 200
    assert [await http_status(address, path, {}) for path in ("/healthz", "/readyz")] == [200, 200]


async def test_a_token_offered_as_a_subprotocol_is_echoed_only_if_it_is_the_only_offer(daemon, client):
    secret = f"bearer.{daemon.token}"
    for offered, chosen in (([secret, "acp"], "acp"), ([secret], secret)):
        async with connect(f"ws://{await daemon.address()}/acp", subprotocols=offered, proxy=None) as websocket:
            assert websocket.subprotocol == chosen


async def test_a_foreign_origin_or_host_is_refused_even_with_the_token(daemon):
    await daemon.start(web={"allowed_hosts": ["Gateway.example"], "allowed_origins": ["https://App.example/"]})
    address, token = await daemon.address(), bearer(daemon.token)
    port = int(address.split(":")[1])
    for headers in (
        {"Origin": "https://foreign.example"},
        {"Origin": "null"},
        {"Origin": ""},
        {"Origin": f"http://127.0.0.1:{port - 1}"},  # another program's page on this machine
        {"Origin": f"http://{address}.foreign.example"},
        {"Origin": "http://app.example"},
        {"Origin": f"http://{address}", "origin": "https://foreign.example"},
        {"Host": f"foreign.example:{port}"},
        {"Host": f"foreign.example:{port}", "Origin": f"http://foreign.example:{port}"},  # DNS rebinding
        {"Host": "localhost.foreign.example"},
        {"Host": "[::1"},
        {"Host": None},
        {"host": "foreign.example"},  # beside the right one
    ):
        assert await handshake(address, token | headers) == 403, headers
        for path in ("/", "/metrics", "/healthz"):
            assert await http_status(address, path, token | headers) == 403, (path, headers)
    for headers in (
        {"Origin": f"http://{address}"},
        {"Host": "localhost:9000", "Origin": "http://localhost:9000"},  # through a tunnel
        {"Host": "gateway.example", "Origin": "https://gateway.example"},
        {"Origin": "https://app.example"},
    ):
        assert await handshake(address, token | headers) == ACCEPTED, headers


async def test_what_follows_a_refused_handshake_is_never_run(daemon, client):
    address = await daemon.address()
    request = {"jsonrpc": "2.0", "id": 1, "method": "session/new", "params": {"cwd": client.cwd}}
    frame = Frame(Opcode.TEXT, json.dumps(request).encode()).serialize(mask=True)
    for headers in ({}, bearer(daemon.token) | {"Origin": "https://foreign.example"}):
        reader, writer = await open_tcp(address)
        with contextlib.closing(writer):
            writer.write(http_request(address, "/acp", UPGRADE | headers) + frame)
            assert (await reader.read()).startswith(b"HTTP/1.1 40")
    assert (await client.call("gateway.status"))["sessions"] == 0
    assert started_nothing(daemon)


async def test_failed_log_ins_are_limited_and_never_lock_the_owner_out(daemon):
    await daemon.start(limits={"failed_logins_per_minute": 3})
    address = await daemon.address()
    assert [await handshake(address, bearer("wrong")) for _ in range(10)] == [401] * 3 + [429] * 7
    assert len(daemon.events("login.failed")) == 3
    assert await handshake(address, bearer(daemon.token)) == ACCEPTED


def test_a_failed_log_in_counts_for_a_minute():
    times = iter([0, 30, 59, 60, 61, 90])
    failures = FailedLogins(lambda: next(times))
    assert [failures.add(2) for _ in range(6)] == [True, True, False, True, False, True]

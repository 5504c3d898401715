"""Plain HTTP, as probes and browsers send it."""

import contextlib

from gatewayd.rpc.websocket import MAX_HEAD_BYTES
from tests.access.support import ACCEPTED, UPGRADE, bearer, handshake, http_request, http_status, open_tcp


async def exchange(address, method, path, headers):
    """(status, headers, body)"""
    reader, writer = await open_tcp(address)
    with contextlib.closing(writer):
        writer.write(method.encode() + http_request(address, path, headers).removeprefix(b"GET"))
        await writer.drain()
        head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    status, *lines = head.decode().split("\r\n")
    return int(status.split()[1]), dict(line.split(": ", 1) for line in lines), body


async def test_head_is_get_without_the_body(daemon, client):
    address = await daemon.address()
    for path, expected in {"/healthz": 200, "/readyz": 200, "/": 200, "/metrics": 401, "/nonesuch": 404}.items():
        status, headers, body = await exchange(address, "GET", path, {})
        assert (status, int(headers["Content-Length"])) == (expected, len(body))
        assert await exchange(address, "HEAD", path, {}) == (status, headers, b"")
    assert (await exchange(address, "HEAD", "/metrics", bearer(daemon.token)))[::2] == (200, b"")
    assert (await exchange(address, "HEAD", "/healthz", {"Host": "foreign.example"}))[::2] == (403, b"")


async def test_another_method_is_told_which_are_served_and_head_opens_no_websocket(daemon, client):
    address = await daemon.address()
    for method, path, allowed in (("DELETE", "/healthz", "GET, HEAD"), ("HEAD", "/acp", "GET")):
        status, headers, _ = await exchange(address, method, path, UPGRADE | bearer(daemon.token))
        assert (status, headers["Allow"]) == (405, allowed)


async def test_a_full_jar_of_other_local_sites_cookies_shuts_nobody_out(daemon, client):
    address = await daemon.address()
    jar = {"Cookie": "; ".join(f"site{number}={'x' * 4090}" for number in range(180))}

    assert await http_status(address, "/", jar) == 200
    assert await handshake(address, jar | bearer(daemon.token)) == ACCEPTED


async def test_headers_have_a_limit_in_all_and_the_sender_hears_of_it(daemon, client):
    address = await daemon.address()
    many = {f"X-{number}": "x" * (MAX_HEAD_BYTES // 10) for number in range(40)}
    for headers in ({"Cookie": "x" * 4 * MAX_HEAD_BYTES}, many):
        status, _, body = await exchange(address, "GET", "/", headers)
        assert status == 431 and b"cookies" in body

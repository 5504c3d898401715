"""TLS, and the refusal to listen beyond loopback without it."""

import asyncio
import contextlib
import ssl
import subprocess
import sys

import pytest
from websockets.asyncio.client import connect

from tests.access.support import UPGRADE, bearer, http_request, make_certificate, open_tcp
from tests.subagents.support import reconfigure
from tests.support.client import Client

# Audit hooks run before the system call, so nothing is bound or reached even if gatewayd's own check fails.
STOP_AT_THE_NETWORK = """
import os, sys
sys.addaudithook(lambda event, _: os._exit(77) if event in ("socket.bind", "socket.getaddrinfo") else None)
from gatewayd.__main__ import main
main()
"""
STOPPED = 77


def run_until_the_network(daemon, *words):
    where = ["--state-dir", daemon.state_dir, "--config", daemon.config]
    command = [sys.executable, "-c", STOP_AT_THE_NETWORK, *words, *where]
    env = daemon.env | {"GATEWAYD_TOKEN": "made-up"}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=False)


async def connect_trusting(daemon, web):
    trust = ssl.create_default_context(cafile=web["tls_cert"])
    url = (await (await daemon.connect()).call("gateway.status"))["url"]
    websocket = await connect(url, ssl=trust, additional_headers=bearer(daemon.token), proxy=None)
    return Client.on_websocket(websocket, daemon.cwd)


@pytest.mark.parametrize(("configured", "words"), [("0.0.0.0:0", ()), ("127.0.0.1:0", ("--listen", "[::]:0"))])
def test_a_public_address_without_tls_is_refused_before_binding(daemon, configured, words):
    daemon.configure(listen=configured)
    refused = run_until_the_network(daemon, "serve", *words)
    assert refused.returncode == 1
    assert "web.tls_cert" in refused.stderr and "web.behind_tls_proxy" in refused.stderr


def test_a_certificate_or_a_proxy_allows_a_public_address(daemon):
    for web in (make_certificate(daemon.root), {"behind_tls_proxy": True}):
        daemon.configure(listen="0.0.0.0:0", web=web)
        assert run_until_the_network(daemon, "serve").returncode == STOPPED


def test_a_client_sends_no_token_in_the_clear_beyond_loopback(daemon):
    for url in ("ws://gateway.invalid/acp", "http://127.0.0.1.invalid"):
        refused = run_until_the_network(daemon, "acp", "--url", url)
        assert refused.returncode == 1 and "Use wss://" in refused.stderr
    assert run_until_the_network(daemon, "acp", "--url", "wss://gateway.invalid/acp").returncode == STOPPED


def test_an_unusable_certificate_stops_the_start(daemon):
    good, other = make_certificate(daemon.root), make_certificate(daemon.root, "other")
    for web in ({"tls_cert": str(daemon.root / "missing")}, good | {"tls_key": other["tls_key"]}):
        daemon.configure(web=web)
        refused = run_until_the_network(daemon, "serve")
        assert refused.returncode == 1 and "`web.tls_cert` or `web.tls_key` cannot be used" in refused.stderr


async def test_a_turn_over_tls_and_no_answer_in_the_clear(daemon):
    await daemon.start(web=(web := make_certificate(daemon.root)))
    address = await daemon.address()
    reader, writer = await open_tcp(address)
    with contextlib.closing(writer):
        writer.write(http_request(address, "/acp", UPGRADE | bearer(daemon.token)))
        assert "HTTP" not in str(await asyncio.gather(reader.read(), return_exceptions=True))

    client = await connect_trusting(daemon, web)
    assert await client.turn(await client.create(), "!say('x' * 500_000)") == "x" * 500_000
    assert (await client.call("tokens.link"))["url"].startswith(f"https://{address}/")
    await client.close()


async def test_a_reload_takes_a_renewed_certificate_and_keeps_connections(daemon):
    old, new = make_certificate(daemon.root, "old"), make_certificate(daemon.root, "new")
    await daemon.start(web=old)
    earlier = await connect_trusting(daemon, old)

    await reconfigure(daemon, web=new)

    with pytest.raises(ssl.SSLCertVerificationError):
        await connect_trusting(daemon, old)
    for client in (earlier, await connect_trusting(daemon, new)):
        assert (await client.call("gateway.status"))["pid"] == daemon.process.pid
        await client.close()

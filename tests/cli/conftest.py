import json
from asyncio.subprocess import PIPE

import pytest

from tests.cli.terminal import Terminal
from tests.support.waiting import until


@pytest.fixture
async def on_terminal(daemon):
    """Starts `gatewayd WORDS` on a pty."""
    terminals = []

    async def start(*words, columns=100):
        terminals.append(Terminal(columns))
        return await terminals[-1].start(daemon, *words)

    yield start
    for terminal in terminals:
        terminal.close()


@pytest.fixture
def piped(daemon):
    """Starts `gatewayd WORDS` with pipes for its output."""
    return lambda *words, **options: daemon.spawn(*words, stdout=PIPE, stderr=PIPE, **options)


@pytest.fixture
def output_of(daemon):
    """The stdout of a command that must succeed, parsed if it was asked for JSON."""

    async def run(*words, **options):
        status, out, err = await daemon.cli(*words, **options)
        assert status == 0, err
        return json.loads(out) if "--json" in words else out

    return run


@pytest.fixture
def next_approval(client):
    async def waiting():
        return (await client.call("approvals.list"))["approvals"]

    async def first():
        return (await until(waiting))[0]

    return first

"""A gateway behind a link that can be cut, and clients with less patience."""

import contextlib

from tests.support.waiting import until

BURST = 500
# Streams, waits for the test, and streams again.
IN_TWO_PARTS = f"!count({BURST}); wait_for_file('go'); count({BURST}, start={BURST})"


def impatient(daemon, seconds):
    """The environment of a client that gives up on the gateway after this long."""
    return daemon._env_with(f"from gatewayd.client import outage\noutage.PATIENCE_SECONDS = {seconds}\n")


def remote(daemon, proxy, **env):
    """The environment of a client that reaches the gateway through the proxy."""
    return {"GATEWAYD_URL": f"ws://{proxy.address}/acp", "GATEWAYD_TOKEN": daemon.token, **env}


@contextlib.asynccontextmanager
async def link_down(proxy):
    """What was on its way is lost, and the client has noticed by the time that the block begins."""
    proxy.down, refused = True, proxy.refused
    proxy.cut()
    proxy.go_on()
    await until(lambda: proxy.refused > refused)
    yield
    proxy.down = False


async def active_run(client, key="main"):
    async def active():
        return (await client.status(key))["activeRunId"]

    return await until(active)


async def queued_run(client, key="main"):
    async def queue():
        return (await client.status(key))["queue"]

    return (await until(queue))[-1]["runId"]

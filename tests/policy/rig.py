"""The daemon's parts in the test's own process, on a clock that the test moves. Sockets and agents are real."""

import os

from gatewayd.backend import BackendHost
from gatewayd.config import Settings, load_config
from gatewayd.daemon.connections import Connections
from gatewayd.daemon.process import take_lock
from gatewayd.gateway import Gateway
from gatewayd.paths import Paths
from gatewayd.rpc.unix import UnixListener
from gatewayd.store.store import Store
from gatewayd_acpx.backend import AcpxBackend
from tests.support.daemon import Daemon
from tests.support.waiting import until

MINUTE, HOUR = 60, 3600
CANNOT_RESUME = "INFO['agentCapabilities'] = {}"


class Clock:
    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


class ClockedGateway(Daemon):
    """Nothing happens on a timer here: `pass_time` does the chores."""

    gateway = None

    async def start(self, setup="", **settings):
        self.configure(setup, **settings)
        paths = Paths(str(self.state_dir), str(self.config))
        paths.create_state_dir()
        store, current = Store(paths.database), Settings(load_config(paths))
        self._lock = take_lock(paths)
        backend = AcpxBackend(
            BackendHost(
                paths.state_dir,
                store.gateway_instance_id,
                current,
                store.leases,
                self._lock,
                store.database.gate.is_shut,
            )
        )
        self.clock, self.store = Clock(), store
        self.gateway = Gateway(paths, current, store, backend, self.clock)
        self._connections = Connections(self.gateway)
        self._server = UnixListener(paths, self._connections.accept_local)
        await self._server.bind()
        return await self.connect()

    async def pass_time(self, seconds):
        self.clock.advance(seconds)
        self.gateway.spares.expire()
        await self.gateway.eviction.evict_idle()

    def awake(self):
        """The keys of the sessions that have a runtime. Asking does not touch them."""
        return {agent.session.key for agent in self.gateway.supervisor.agents()}

    async def close(self):
        await super().close()
        if gateway := self.gateway:
            self._server.close()
            await gateway.close()
            self._connections.close_all()
            self.store.database.close()
            os.close(self._lock)


async def used(client, key, prompt="hello", **params):
    """A new session that has had one turn; what the agent said."""
    return await client.turn(await client.create(key, **params), prompt)


async def working(daemon, client, key, **params):
    """A new session whose agent has a prompt that ends at `daemon.release(key)`; the run's id."""
    script = f"!wait_for_file({key!r})"
    run_id = await client.send_to(await client.create(key, **params), script)
    await until(
        lambda: any(m["params"]["prompt"][-1]["text"] == script for m in daemon.agent_received("session/prompt"))
    )
    return run_id


def after_the_turn(action):
    """A prompt that ends at once; the agent does `action` at `release("later")`."""
    return f"!threading.Thread(target=lambda: (wait_for_file('later'), {action})).start()"


async def said(client, key, text):
    async def is_stored():
        return ("assistant", text) in await client.history(key)

    await until(is_stored)

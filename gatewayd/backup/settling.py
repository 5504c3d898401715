"""Does for a state directory what a start and a stop would, but adopts no agent and begins no turn."""

from contextlib import closing

import uvloop

from gatewayd.backend import BackendHost, load_backend
from gatewayd.config import Config, NotifyConfig, Settings
from gatewayd.daemon.logs import configure_logs
from gatewayd.gateway import Gateway
from gatewayd.paths import Paths
from gatewayd.store.store import Store

_NO_LOCK = -1  # only a hand-over needs its descriptor


def settle(paths: Paths) -> None:
    """Read the spools into the database, interrupt the turns, and end what the leases prove. No daemon may use it."""
    settings = Settings(Config(notify=NotifyConfig(desktop=False)))

    async def start_and_stop() -> None:
        store = Store(paths.database)
        with closing(store.database):
            is_locked = store.database.gate.is_shut
            host = BackendHost(paths.state_dir, store.gateway_instance_id, settings, store.leases, _NO_LOCK, is_locked)
            gateway = Gateway(paths, settings, store, load_backend()(host))
            try:
                await gateway.settle()
            finally:
                await gateway.close()

    configure_logs(None, "error")
    uvloop.run(start_and_stop())

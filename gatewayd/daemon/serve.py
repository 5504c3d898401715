"""The daemon's life: start, recover, serve, reload, stop."""

import asyncio
import contextlib
import gc
import os
import signal
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass

import anyio
import structlog
import uvloop

from gatewayd import __version__
from gatewayd.backend import Backend, BackendHost, load_backend
from gatewayd.config import Config, Settings, bad_config, load_config
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.daemon.connections import Connections
from gatewayd.daemon.housekeeping import Housekeeping
from gatewayd.daemon.logs import configure_logs
from gatewayd.daemon.process import allow_more_descriptors, fork_into_background, notify_systemd, take_lock
from gatewayd.daemon.web import Web
from gatewayd.errors import StartupError
from gatewayd.gateway import Gateway
from gatewayd.paths import Paths
from gatewayd.rpc.unix import listen_unix
from gatewayd.store.database import unreadable
from gatewayd.store.store import Store

log = structlog.get_logger()


@dataclass(frozen=True)
class ServeOptions:
    paths: Paths
    listen: str | None
    background: bool
    log_level: str


def serve(options: ServeOptions, announce: Callable[[Gateway], None]) -> None:
    """Returns once the daemon has stopped, and all its agents' processes with it."""
    paths = options.paths
    config = load_config(paths)
    leave_terminal = fork_into_background() if options.background else lambda: None
    state_lock = take_lock(paths)
    allow_more_descriptors()
    configure_logs(paths.log if options.background else None, options.log_level)

    def ready(gateway: Gateway) -> None:
        announce(gateway)
        leave_terminal()

    try:
        uvloop.run(_run(options, Settings(config), state_lock, ready))
    except sqlite3.DatabaseError as error:
        raise unreadable(paths.database, str(error)) from None


async def _run(options: ServeOptions, settings: Settings, state_lock: int, ready: Callable[[Gateway], None]) -> None:
    paths = options.paths
    store = Store(paths.database)
    with contextlib.closing(store.database):
        host = BackendHost(paths.state_dir, store.gateway_instance_id, settings, store.leases, state_lock)
        backend = load_backend()(host)
        _check_agents(paths, settings.current, backend)
        gateway = Gateway(paths, settings, store, backend, started_by_client=options.background)
        await _Daemon(gateway, store).run(options.listen or settings.current.listen, ready)


def _check_agents(paths: Paths, config: Config, backend: Backend) -> None:
    well_known = backend.catalogue(paths.state_dir)
    catalogue = Catalogue(Settings(config), well_known)
    for name, agent in config.agents.items():
        if agent.command is None and catalogue.resolve(name) not in well_known:
            raise bad_config(paths, f"agents.{name}: Expected a `command`, as this is not a well-known agent")
        if len(keys := catalogue.config_keys(name)) > 1:
            raise bad_config(paths, f"agents.{keys[0]} and agents.{keys[1]} are the same agent; keep one of them")
    known = catalogue.ids()
    if config.default_agent is not None and catalogue.resolve(config.default_agent) not in known:
        raise bad_config(paths, f"default_agent: Expected one of {', '.join(known)}, got {config.default_agent!r}")


class _Daemon:
    def __init__(self, gateway: Gateway, store: Store) -> None:
        self._gateway = gateway
        self._store = store
        self._connections = Connections(gateway)
        self._housekeeping = Housekeeping(gateway, store)
        self._web = Web(gateway, self._connections, self._housekeeping)
        self._servers: list[asyncio.Server | None] = []

    async def run(self, listen: str | None, ready: Callable[[Gateway], None]) -> None:
        gateway, loop = self._gateway, asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, gateway.stop_requested.set)
        loop.add_signal_handler(signal.SIGINT, gateway.stop_requested.set)
        loop.add_signal_handler(signal.SIGHUP, self._reload)
        try:
            self._servers.append(await self._web.listen(listen))
            await gateway.start(None)  # before the socket listens, or a surviving agent would connect as an operator
            gc.freeze()  # what start-up made lives for good, and scanning it would only stall turns
            self._web.ready = True
            self._servers.append(await listen_unix(gateway.paths, self._connections.accept_local))
            log.info("gateway.ready", version=__version__, pid=os.getpid(), listen=gateway.listen)
            ready(gateway)
            notify_systemd("READY=1")
            async with anyio.create_task_group() as group:
                group.start_soon(self._housekeeping.run)
                await gateway.stop_requested.wait()
                group.cancel_scope.cancel()
        finally:
            await self._stop()

    def _reload(self) -> None:
        """Turns are not touched: a changed command or environment applies from an agent's next start."""
        gateway = self._gateway
        try:
            config = load_config(gateway.paths)
            _check_agents(gateway.paths, config, gateway.backend)
            self._web.reload_certificate(config.web)
        except StartupError as error:
            log.error("config.reload_failed", error=error.message)
            return
        if config != gateway.settings.current:
            gateway.spares.drop_all("config-changed")
        if config.listen != gateway.settings.current.listen:
            log.warning("config.listen_needs_restart")
        gateway.settings.current = config
        log.info("config.reloaded")

    async def _stop(self) -> None:
        gateway = self._gateway
        notify_systemd("STOPPING=1")
        self._web.ready = False
        for server in filter(None, self._servers):
            server.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(gateway.paths.socket)
        await gateway.close()
        self._connections.close_all()
        await asyncio.sleep(0)  # for the last answers to be written
        log.info("gateway.stopped")

"""The daemon's life: start, recover, serve, reload, stop."""

import asyncio
import contextlib
import gc
import os
import sqlite3
from collections.abc import Awaitable, Callable

import structlog
import uvloop

from gatewayd import __version__, own_files
from gatewayd.backend import BackendHost, load_backend
from gatewayd.client.process_facts import inside_agent_tree
from gatewayd.config import Config, Settings, load_config
from gatewayd.daemon.bequest import Bequest, receive
from gatewayd.daemon.connections import Connections
from gatewayd.daemon.housekeeping import Housekeeping
from gatewayd.daemon.logs import configure_logs
from gatewayd.daemon.options import ServeOptions
from gatewayd.daemon.preflight import check_agents
from gatewayd.daemon.process import allow_more_descriptors, fork_into_background, notify_systemd, take_lock
from gatewayd.daemon.restarting import Restarter
from gatewayd.daemon.signals import Signals
from gatewayd.daemon.state_watch import StateWatch
from gatewayd.daemon.web import Web
from gatewayd.errors import StartupError
from gatewayd.gateway import Gateway
from gatewayd.rpc.unix import UnixListener
from gatewayd.store.copies import discard_derived_files, is_copy, mark_restored
from gatewayd.store.failures import cannot_open, disk_full, is_out_of_space
from gatewayd.store.store import Store

log = structlog.get_logger()


def serve(options: ServeOptions, announce: Callable[[Gateway], None]) -> None:
    """Returns once the daemon has stopped, and all its agents' processes with it."""
    if inherited := receive():
        _take_over(options, *inherited)
    else:
        _start_afresh(options, announce)


def _start_afresh(options: ServeOptions, announce: Callable[[Gateway], None]) -> None:
    paths = options.paths
    if inside_agent_tree(paths):
        message = (
            f"This command runs inside an agent of the gateway on {paths.state_dir}, and a daemon that it started "
            "would be ended with that agent. Start it from a shell of your own, or choose another --state-dir."
        )
        raise StartupError("inside_agent", message)
    config = load_config(paths)
    leave_terminal = fork_into_background() if options.background else lambda: None
    state_lock = take_lock(paths)
    configure_logs(paths.log if options.background else None, options.log_level)

    async def start(daemon: _Daemon) -> None:
        await daemon.start()
        announce(daemon.gateway)
        leave_terminal()

    _run(options, config, state_lock, start)


def _take_over(options: ServeOptions, bequest: Bequest, handed_over: bytearray) -> None:
    configure_logs(options.paths.log if options.background else None, options.log_level)
    try:
        config = load_config(options.paths)
        _run(options, config, bequest.state_lock, lambda daemon: daemon.take_over(bequest, handed_over))
    except Exception as error:  # in the background, nobody reads stderr any more
        log.error("gateway.failed", error=str(error), exc_info=not isinstance(error, StartupError))
        raise


def _run(options: ServeOptions, config: Config, state_lock: int, start: Callable[[_Daemon], Awaitable[None]]) -> None:
    paths, settings = options.paths, Settings(config)

    async def main() -> None:
        if is_copy(paths.database):  # also one that was put in place by hand
            mark_restored(paths.database)
            discard_derived_files(paths)
        store = Store(paths.database)
        with contextlib.closing(store.database):
            host = BackendHost(
                paths.state_dir,
                store.gateway_instance_id,
                settings,
                store.leases,
                state_lock,
                store.database.gate.is_shut,
            )
            backend = load_backend()(host)
            check_agents(paths, config, backend)
            gateway = Gateway(paths, settings, store, backend, started_by_client=options.background)
            await _Daemon(gateway, store, options, state_lock).run(start)

    allow_more_descriptors()
    own_files.guard(paths)
    try:
        uvloop.run(main())
    except sqlite3.DatabaseError as error:
        raise cannot_open(paths.database, error) from None
    except OSError as error:
        if is_out_of_space(error):
            raise disk_full(paths.state_dir) from None
        raise


class _Daemon:
    def __init__(self, gateway: Gateway, store: Store, options: ServeOptions, state_lock: int) -> None:
        self.gateway = gateway
        self._state_lock = state_lock
        self._listen = options.listen or gateway.settings.current.listen
        self._connections = Connections(gateway)
        self._housekeeping = Housekeeping(gateway, store)
        self._web = Web(gateway, self._connections, self._housekeeping)
        self._socket = UnixListener(gateway.paths, self._connections.accept_local)
        self._state_watch = StateWatch(gateway.paths, state_lock)
        self._signals = Signals(gateway.stop_requested.set, self._reload)
        self._restarter = Restarter(gateway, options, self._signals, self._bequest)

    async def run(self, start: Callable[[_Daemon], Awaitable[None]]) -> None:
        self._signals.listen()
        try:
            await start(self)
            notify_systemd("READY=1")
            async with asyncio.TaskGroup() as group:
                chores = (self._housekeeping.run(), self._restarter.run(), self._stop_if_state_is_lost())
                running = list(map(group.create_task, chores))
                await self.gateway.stop_requested.wait()
                for task in running:
                    task.cancel()
        finally:
            await self._stop()

    async def start(self) -> None:
        self._web.bind(self._listen)
        await self._web.accept()  # only /healthz and /readyz, until it is ready
        await self._recover(None)
        await self._socket.bind()
        self._log_ready()

    async def take_over(self, bequest: Bequest, handed_over: bytearray) -> None:
        """Meanwhile, whoever connects waits in the sockets' backlogs."""
        try:
            self._web.bind(self._listen, bequest.port)
        except StartupError as error:  # it worked in the check, and is no reason to lose the agents
            log.error("port.listen_failed", error=error.message)
        await self._recover(bytes(handed_over))
        handed_over.clear()  # our callers never return, and would keep its keys for good
        await self._socket.take_over(bequest.socket, bequest.socket_file)
        await self._web.accept()
        self._log_ready()

    async def _recover(self, handed_over: bytes | None) -> None:
        """Before any connection is served, or a surviving agent would connect as an operator."""
        await self.gateway.start(handed_over)
        gc.freeze()  # what start-up made lives for good, and scanning it would only stall turns
        self._web.ready = True

    def _log_ready(self) -> None:
        log.info("gateway.ready", version=__version__, pid=os.getpid(), listen=self.gateway.listen)

    def _bequest(self) -> Bequest:
        socket = self._socket
        return Bequest(
            state_lock=self._state_lock, socket=socket.descriptor, socket_file=socket.file, port=self._web.port
        )

    async def _stop_if_state_is_lost(self) -> None:
        await self._state_watch.until_lost(self._socket)
        self.gateway.stop_requested.set()

    def _reload(self) -> None:
        """Turns are not touched: a changed command or environment applies from an agent's next start."""
        gateway = self.gateway
        try:
            config = load_config(gateway.paths)
            check_agents(gateway.paths, config, gateway.backend)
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
        gateway = self.gateway
        notify_systemd("STOPPING=1")
        self._web.close()
        self._socket.close()
        await gateway.close()
        self._connections.close_all()
        await asyncio.sleep(0)  # for the last answers to be written
        log.info("gateway.stopped")

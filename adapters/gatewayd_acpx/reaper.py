"""Ends the processes of a lease: verify, TERM, wait, KILL, until none is left. The only sender of signals."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Collection

import structlog
from msgspec.structs import replace

from gatewayd.tasks import Clock, now_ms
from gatewayd_acpx.lease import AcpxProcessLease, ProcessId, advance
from gatewayd_acpx.ownership import Gateway, OwnedTree, Snapshot, held_by_another_daemon, owned_tree
from gatewayd_acpx.process_table import ProcessTable

_GIVE_UP_SECONDS = 5  # after KILL, for a process that is stuck in the kernel or has become another user's
# A wrapper exits once it has no children, so one that seems alone may hold a fast-forking child that the scan missed.
_WRAPPER_SECONDS = 3
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.004, 0.1

log = structlog.get_logger()


class Reaper:
    def __init__(
        self,
        gateway: Gateway,
        table: ProcessTable,
        save: Callable[[AcpxProcessLease], None],
        clock: Clock,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._gateway = gateway
        self._table = table
        self._save = save
        self._clock = clock
        self._sleep = sleep

    async def verify_owned_tree(self, lease: AcpxProcessLease, proven: Collection[ProcessId] = ()) -> OwnedTree | None:
        return owned_tree(lease, await self._snapshot(lease), self._gateway, proven)

    async def reap(
        self, lease: AcpxProcessLease, grace: float, reason: str, seen: Collection[ProcessId] = ()
    ) -> AcpxProcessLease:
        """Return the lease as it ends up: unsettled if the job could not be finished, so that it is tried again.

        `seen` are processes that this daemon started itself.
        """
        bound = log.bind(lease_id=lease.lease_id, session=lease.session_key, reason=reason)
        proven = set(seen)
        try:
            snapshot = await self._snapshot(lease)
            if held_by_another_daemon(lease, snapshot, self._gateway):
                return lease
            tree = owned_tree(lease, snapshot, self._gateway, proven)
            lease = replace(lease, close_reason=lease.close_reason or reason)
            if tree is None and not seen:
                bound.info("lease.lost")
                return self._saved(advance(lease, "lost", now_ms()))
            if lease.state == "open":
                lease = self._saved(advance(lease, "closing", now_ms()))
            if survivors := await self._climb_ladder(lease, tree, proven, grace):
                bound.error("lease.reap_unfinished", pids=[process.pid for process in survivors.processes])
                return lease
        except OSError as error:
            bound.error("lease.process_table_unreadable", error=str(error))
            return lease
        bound.info("lease.reaped", pids=sorted(process.pid for process in proven))
        return self._saved(advance(lease, "closed", now_ms()))

    async def _climb_ladder(
        self, lease: AcpxProcessLease, tree: OwnedTree | None, proven: set[ProcessId], grace: float
    ) -> OwnedTree | None:
        kill_at = self._clock() + grace
        warned: set[ProcessId] = set()
        pause = _FIRST_POLL_SECONDS
        while tree and self._clock() < kill_at + _GIVE_UP_SECONDS:
            proven.update(process.id for process in tree.processes)
            # The wrapper goes last: while it lives, whatever the others fork as they die stays in the tree.
            deadline = kill_at if tree.members else kill_at + _WRAPPER_SECONDS
            for process in tree.members or tree.processes:
                if self._clock() >= deadline:
                    self._table.send_signal(process.id, signal.SIGKILL)
                elif process.id not in warned:
                    warned.add(process.id)
                    self._table.send_signal(process.id, signal.SIGTERM)
                    self._table.send_signal(process.id, signal.SIGCONT)  # a stopped process cannot act on TERM
            await self._sleep(pause)
            pause = min(2 * pause, _LAST_POLL_SECONDS)
            tree = await self.verify_owned_tree(lease, proven)
        return tree

    async def _snapshot(self, lease: AcpxProcessLease) -> Snapshot:
        return await self._table.snapshot(lease.root_start or lease.daemon.start)

    def _saved(self, lease: AcpxProcessLease) -> AcpxProcessLease:
        self._save(lease)
        return lease

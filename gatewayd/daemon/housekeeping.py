"""What the daemon does on a timer."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable

from gatewayd.daemon import heap
from gatewayd.gateway import Gateway
from gatewayd.store.store import Store
from gatewayd.tasks import explain

_TICK_SECONDS = 0.5
_SYNC_SECONDS = 1  # what a power cut can cost; a shorter time would write each page more often
_UPKEEP_SECONDS = 3
_TIDY_SECONDS = 60


class Housekeeping:
    def __init__(self, gateway: Gateway, store: Store) -> None:
        self.store = store
        self.store_is_well = True
        self._gateway = gateway
        self._lateness: deque[float] = deque([0], maxlen=int(60 / _TICK_SECONDS))

    @property
    def loop_lag(self) -> float:
        return max(self._lateness)

    async def run(self) -> None:
        heap.reuse_freed_memory()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._repeat(self._sync_store, _SYNC_SECONDS))
            group.create_task(self._repeat(self._free_idle_processes, _TICK_SECONDS))
            group.create_task(self._repeat(self._tidy, _TIDY_SECONDS))
            group.create_task(self._repeat(self._gateway.packer.pack_what_rests, _UPKEEP_SECONDS))
            group.create_task(self._repeat(self._gateway.indexer.index_what_rests, _UPKEEP_SECONDS))
            while True:
                due = time.monotonic() + _TICK_SECONDS
                await asyncio.sleep(_TICK_SECONDS)
                self._lateness.append(max(0, time.monotonic() - due))

    async def _repeat(self, chore: Callable[[], Awaitable[None]], seconds: float) -> None:
        while True:
            try:
                await self._gateway.write_gate.opened()
                await chore()
            except Exception as error:
                explain(error)
                await asyncio.sleep(1)
            await asyncio.sleep(seconds)

    async def _sync_store(self) -> None:
        gateway = self._gateway
        gateway.keeper.renew_notes()
        try:
            try:
                gateway.scheduler.go_on()
                await gateway.sessions.flush_gently()
                await self.store.database.gate.opened()
                self.store.runs.file_ended()
                await gateway.keeper.store_what_is_new()
            finally:  # on a full disk, it is what lets the WAL be used again
                await self.store.database.checkpoint()
        except Exception:
            self.store_is_well = False
            raise
        self.store_is_well = True

    async def _free_idle_processes(self) -> None:
        self._gateway.spares.expire()
        await self._gateway.eviction.evict_idle()

    async def _tidy(self) -> None:
        gateway = self._gateway
        gateway.tokens.disconnect_invalid()
        await gateway.backend.maintain()
        await gateway.tasks.complete(gateway.endings.drop_old_drafts())
        if retention := gateway.settings.current.sessions.retention:
            await gateway.tasks.complete(gateway.endings.apply_retention(retention))
        await self.store.eraser.erase_deleted()
        heap.give_back_freed_memory()
        await gateway.worktrees.tidy()

"""Frees the runtimes of idle sessions. Waking is invisible, so an attached client does not hold one."""

import asyncio
from dataclasses import dataclass

from gatewayd.backend import Backend
from gatewayd.config import Settings
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.approvals.pending import Approvals
from gatewayd.tasks import Clock

RECENT_OUTPUT_SECONDS = 10
BACKGROUND_CHECK_SECONDS = 60


@dataclass(eq=False)
class Eviction:
    runtimes: Supervisor
    approvals: Approvals
    backend: Backend
    settings: Settings
    clock: Clock

    def note_output(self, awake: LiveAgent) -> None:
        """The agent spoke outside a turn, so it is working on something."""
        awake.spoke_at = self.clock()
        self.runtimes.cache.get(awake.session.key)

    async def evict_idle(self) -> None:
        config, now = self.settings.current.runtime, self.clock()
        due = [awake for awake in self._idle(config.idle_ttl) if awake.next_background_check <= now]
        for awake, would_lose in zip(due, await asyncio.gather(*map(self._would_lose_something, due)), strict=True):
            ttl = max(config.idle_ttl, config.background_ttl) if would_lose else config.idle_ttl
            if awake in self._idle(ttl):  # again: a prompt may have come while we looked
                self.runtimes.close(awake.session, "idle-evicted")
            elif would_lose:
                awake.next_background_check = now + min(config.idle_ttl, BACKGROUND_CHECK_SECONDS)

    async def make_room(self) -> bool:
        """Evict the least recently used idle runtime; one that would lose something goes last."""
        idle = [awake for awake in self._idle(0) if self.clock() - awake.spoke_at >= RECENT_OUTPUT_SECONDS]
        if not idle:
            return False
        would_lose = await asyncio.gather(*map(self._would_lose_something, idle))
        awake = idle[would_lose.index(min(would_lose))]
        if self.runtimes.pool.full and awake in self._idle(0):
            self.runtimes.close(awake.session, "idle-evicted")
        return True

    def _idle(self, seconds: float) -> list[LiveAgent]:
        """Nothing holds or awaits their queue slot, so a `close` straight after this is next in line for it."""
        cache, asking = self.runtimes.cache, {approval.session for approval in self.approvals.pending()}
        return [
            awake
            for key, _ in cache.collect_idle_candidates(seconds)
            if (awake := cache.peek(key))
            and not (awake.session.runs or awake.session in asking or self.runtimes.queue.pending(key))
            and (awake.stuck or not awake.runtime.busy)
        ]

    async def _would_lose_something(self, awake: LiveAgent) -> bool:
        if not awake.runtime.can_restore and awake.session.record.context_from is not None:
            return True
        usage = await self.backend.usage(awake.runtime)
        return usage is not None and usage.has_background_work

"""Which live agents can go, and closing those that have been idle too long. An attached client does not hold one."""

import asyncio
import math
from weakref import WeakKeyDictionary

from gatewayd.backend import Backend
from gatewayd.config import Settings
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.approvals.pending import Approvals
from gatewayd.tasks import Clock

BACKGROUND_CHECK_SECONDS = 60


class Eviction:
    def __init__(
        self, supervisor: Supervisor, approvals: Approvals, backend: Backend, settings: Settings, clock: Clock
    ) -> None:
        self._supervisor = supervisor
        self._approvals = approvals
        self._backend = backend
        self._settings = settings
        self._clock = clock
        self._next_check: WeakKeyDictionary[LiveAgent, float] = WeakKeyDictionary()  # looking scans the processes

    async def evict_idle(self) -> None:
        self._supervisor.note_quiet_agents()
        config, now = self._settings.current.runtime, self._clock()
        due = [agent for agent in self._unused(config.idle_ttl) if self._next_check.get(agent, -math.inf) <= now]
        for agent, would_lose in zip(due, await asyncio.gather(*map(self.would_lose_something, due)), strict=True):
            ttl = max(config.idle_ttl, config.background_ttl) if would_lose else config.idle_ttl
            if agent in self._unused(ttl):  # again: a prompt may have come while we looked
                self._supervisor.close(agent.session, "idle-evicted")
            elif would_lose:
                self._next_check[agent] = now + min(config.idle_ttl, BACKGROUND_CHECK_SECONDS)

    async def least_missed(self, *, at_no_loss: bool) -> LiveAgent | None:
        """The least recently used of those that are not working; one that would lose something comes last."""
        while resting := self._resting():
            would_lose = await asyncio.gather(*map(self.would_lose_something, resting))
            if at_no_loss and all(would_lose):
                break
            if (agent := resting[would_lose.index(min(would_lose))]) in self._resting():
                return agent
        return None

    def _resting(self) -> list[LiveAgent]:
        self._supervisor.note_quiet_agents()
        unused = (agent for agent in self._unused(0) if agent.phase != "background")
        return [agent for agent in unused if not self._supervisor.has_just_worked(agent)]

    def _unused(self, seconds: float) -> list[LiveAgent]:
        asking = {approval.session for approval in self._approvals.pending()}
        return [
            agent
            for agent in self._supervisor.agents(unused_for=seconds)
            if not (agent.session.has_work or agent.session in asking)
            and (agent.phase == "stuck" or not agent.runtime.busy)
        ]

    async def would_lose_something(self, agent: LiveAgent) -> bool:
        if agent.remembers_something or (
            not agent.runtime.can_restore and agent.session.record.context_from is not None
        ):
            return True
        usage = await self._backend.usage(agent.runtime)
        return usage is not None and usage.has_background_work

"""Which sessions have an agent process: starting one on demand, and closing it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog

from gatewayd.backend import RuntimeEvents
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.keyed_queue import KeyedAsyncQueue
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.processes import Processes
from gatewayd.control.agents.restoring import Restorer
from gatewayd.control.agents.runtime_cache import RuntimeCache
from gatewayd.control.agents.spares import Spares, hand_over
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.session import Run, Session
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json
from gatewayd.tasks import Clock, Tasks, outcome_of

_FIRST_BACK_OFF_SECONDS, _LAST_BACK_OFF_SECONDS = 0.25, 10

log = structlog.get_logger()


class Woken(NamedTuple):
    awake: LiveAgent
    response: Json


class _Crashes(NamedTuple):
    in_a_row: int
    retry_at: float


@dataclass(eq=False)
class Supervisor:
    cache: RuntimeCache[LiveAgent]
    queue: KeyedAsyncQueue
    pool: Processes
    spares: Spares
    agents: Catalogue
    brought: BroughtBySession
    waking: Restorer
    events_for: Callable[[LiveAgent], RuntimeEvents]
    tasks: Tasks
    clock: Clock
    _starting: dict[str, asyncio.Task[Woken]] = field(default_factory=dict)
    _crashes: dict[str, _Crashes] = field(default_factory=dict)

    def has_process(self, session: Session) -> bool:
        return session.key in self.cache or session.key in self._starting

    async def ensure(self, session: Session) -> LiveAgent:
        """Returns at once if the agent is up, even during a turn."""
        awake = self.cache.get(session.key)
        if awake is None or awake.stuck or self._lacks_newer_keys(awake):
            return (await self.wake(session)).awake
        return awake

    async def wake(self, session: Session) -> Woken:
        """Everyone who asks meanwhile shares one start, which only `close` can stop."""
        key = session.key
        if session.deleted:
            raise GatewayError("session_deleted", "The session was deleted.")
        if key not in self._starting:
            if key in self.cache:
                self.close(session, "replaced")
            self._starting[key] = self.tasks.spawn(self._start(session))
        return await outcome_of(self._starting[key])

    def close(self, session: Session, reason: str, *, graceful: bool = True) -> asyncio.Task[None]:
        """Takes effect at once: the next `ensure` starts a new process, after this one is gone. End its turn first."""
        if starting := self._starting.pop(session.key, None):
            starting.cancel()
        awake = self.cache.pop(session.key)
        if awake:
            self.pool.close_soon(awake.runtime, reason, graceful=graceful)
        return self.tasks.spawn(self._hold_slot_until_gone(session.key, awake, reason))

    def exited(self, awake: LiveAgent, error: GatewayError) -> None:
        key = awake.session.key
        log.warning("agent.exited", session=key, lease_id=awake.runtime.lease_id, reason=error.reason)
        now = self.clock()
        self._crashes = {each: crashes for each, crashes in self._crashes.items() if now - crashes.retry_at < 60}
        in_a_row = self._crashes[key].in_a_row if key in self._crashes else 0
        pause = min(_FIRST_BACK_OFF_SECONDS * 2 ** min(in_a_row, 10), _LAST_BACK_OFF_SECONDS)
        self._crashes[key] = _Crashes(in_a_row + 1, now + pause)
        if self.cache.peek(key) is awake:
            self.close(awake.session, "agent-exited", graceful=False)

    def after_turn(self, run: Run) -> None:
        session = run.session
        self.cache.get(session.key)  # it is idle from now, not from when the turn began
        if run.record.status == "done":
            self._crashes.pop(session.key, None)
        if session.record.closed:  # whoever closed or killed it closes the runtime, and waits for that
            return
        if session.record.acp.mode == "oneshot":
            self.close(session, "oneshot")
        elif run.record.reports_to_parent and not session.queue:
            self.close(session, "subagent-finished")

    def _lacks_newer_keys(self, awake: LiveAgent) -> bool:
        """It wants a log-in, and a client has since brought another environment, which may hold the key."""
        session = awake.session
        return awake.wants_login and awake.env != self.brought.of(session).env and not self.queue.pending(session.key)

    async def _start(self, session: Session) -> Woken:
        try:
            async with self.queue.slot(session.key):
                if crashes := self._crashes.get(session.key):
                    await asyncio.sleep(crashes.retry_at - self.clock())
                await self.brought.await_editors(session)
                return await self._launch_and_open(session)
        finally:
            if self._starting.get(session.key) is asyncio.current_task():
                del self._starting[session.key]

    async def _launch_and_open(self, session: Session) -> Woken:
        record, context = session.record, self.brought.of(session)
        launch = self.agents.launch(
            record.owner.agent_id, record.command, record.cwd, context.env, context.capabilities
        )
        logged_in, context.login.runtime = context.login.runtime, None
        runtime = logged_in or await self.spares.obtain(launch, session.key)
        awake = LiveAgent(session, runtime, context.env, logged_in=logged_in is not None)
        try:
            hand_over(runtime, self.events_for(awake))
            response = await self.waking.open(awake, context)
            if runtime.failure:
                raise runtime.failure
        except BaseException:
            with suppress(GatewayError):
                await self.pool.close(runtime, "open-failed", graceful=False)
            raise
        self.cache.set(session.key, awake)
        log.info("session.awake", session=session.key, lease_id=runtime.lease_id, agent=launch.agent_id)
        self.spares.prepare(launch)
        return Woken(awake, response)

    async def _hold_slot_until_gone(self, key: str, awake: LiveAgent | None, reason: str) -> None:
        async with self.queue.slot(key):
            if awake:
                await self.pool.close(awake.runtime, reason)

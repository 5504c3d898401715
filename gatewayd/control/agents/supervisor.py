"""The owner of the live agents: which session has one, when it is working, and its end. `Waker` starts them."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import structlog

from gatewayd.backend import Backend
from gatewayd.control.agents.keeping import Keeper
from gatewayd.control.agents.keyed_queue import KeyedAsyncQueue
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.processes import Processes
from gatewayd.control.agents.runtime_cache import RuntimeCache
from gatewayd.control.approvals.pending import Approvals
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json
from gatewayd.store.records import RunRecord
from gatewayd.tasks import Clock, Tasks, unless_store_fails

QUIET_SECONDS = 10  # ACP has no word for the end of work outside a turn
_EXCUSED_SECONDS = 2
_FIRST_BACK_OFF_SECONDS, _LAST_BACK_OFF_SECONDS = 0.25, 10

log = structlog.get_logger()


class Started(NamedTuple):
    agent: LiveAgent
    response: Json  # to `session/new`, or to the request that restored the session


class _Crashes(NamedTuple):
    in_a_row: int
    retry_at: float


class Supervisor:
    def __init__(
        self,
        backend: Backend,
        processes: Processes,
        sessions: Sessions,
        approvals: Approvals,
        keeper: Keeper,
        tasks: Tasks,
        clock: Clock,
    ) -> None:
        self._backend = backend
        self._processes = processes
        self._sessions = sessions
        self._approvals = approvals
        self._keeper = keeper
        self._tasks = tasks
        self._clock = clock
        self._agents: RuntimeCache[LiveAgent] = RuntimeCache(clock)
        self._slots = KeyedAsyncQueue()  # so that a session's new process starts only once its last has gone
        self._starts: dict[str, asyncio.Task[Started]] = {}
        self._crashes: dict[str, _Crashes] = {}

    def __len__(self) -> int:
        return len(self._agents)

    def agent_of(self, session: Session) -> LiveAgent | None:
        return self._agents.peek(session.key)

    def start_of(self, session: Session) -> asyncio.Task[Started] | None:
        return self._starts.get(session.key)

    def has_process(self, session: Session) -> bool:
        return session.key in self._agents or session.key in self._starts

    def is_working(self, session: Session) -> bool:
        agent = self.agent_of(session)
        return session.has_work or (agent is not None and agent.phase == "background")

    def starting(self) -> list[str]:
        """The keys of the sessions whose agent is on its way."""
        return list(self._starts)

    def agents(self, unused_for: float = 0) -> list[LiveAgent]:
        """The least recently used first."""
        return [
            agent for key, _ in self._agents.collect_idle_candidates(unused_for) if (agent := self._agents.peek(key))
        ]

    def touch(self, session: Session) -> None:
        self._agents.get(session.key)

    # Starting

    def begin_start(self, session: Session, starting: Coroutine[Any, Any, Started]) -> asyncio.Task[Started]:
        """Everyone who asks meanwhile shares it, and only `close` can stop it."""
        if session.key in self._agents:
            self.close(session, "replaced")
        task = self._starts[session.key] = self._tasks.spawn(starting)
        return task

    @asynccontextmanager
    async def start_slot(self, session: Session) -> AsyncIterator[None]:
        """Entered once the session's last process has gone, and after a pause if it keeps dying."""
        try:
            async with self._slots.slot(session.key):
                if crashes := self._crashes.get(session.key):
                    await asyncio.sleep(crashes.retry_at - self._clock())
                yield
        finally:
            if self._starts.get(session.key) is asyncio.current_task():
                del self._starts[session.key]

    def started(self, agent: LiveAgent) -> None:
        self._agents.set(agent.session.key, agent)
        self._sessions.announce(agent.session)
        self._processes.note_change()

    async def failed_to_start(self, agent: LiveAgent) -> None:
        """Returns once its processes have gone. If that wait is cancelled, the session's slot is still held for it."""
        self._retire(agent)
        self._processes.close_soon(agent.runtime, "open-failed", graceful=False)
        self._tasks.spawn(self._hold_slot_until_gone(agent.session.key, agent))
        with suppress(GatewayError):
            await self._processes.until_closed(agent.runtime)

    # Working

    def note_work(self, agent: LiveAgent) -> None:
        """It has sent output that no prompt asked for."""
        self.touch(agent.session)
        if agent.phase == "idle" and self._clock() < agent.excused_until:
            return
        if agent.phase == "idle":
            self._sessions.announce(agent.session)
        agent.worked_unprompted(self._clock())

    def excuse_output(self, agent: LiveAgent) -> None:
        """Words may be on their way when a cancel is sent, and Gemini announces a change of mode in a message."""
        agent.excused_until = self._clock() + _EXCUSED_SECONDS

    def has_just_worked(self, agent: LiveAgent) -> bool:
        return self._clock() - agent.worked_at < QUIET_SECONDS

    def note_quiet_agents(self) -> None:
        for agent in self.agents():
            if agent.phase != "background" or self.has_just_worked(agent):
                continue
            if not agent.session.loose_ends.calls_after(agent.work_began_after):  # a command may run in silence
                agent.fell_quiet()
                self._sessions.announce(agent.session)

    def cancel_turn(self, agent: LiveAgent) -> None:
        """Ask it to stop. No process is touched."""
        if agent.phase == "prompting":
            self._backend.cancel_turn(agent.runtime)
            agent.was_told_to_stop()
        self._approvals.cancel(agent.session)

    def cancel_background(self, session: Session) -> bool:
        """Return whether it was seen to be working. It is told either way, as it may have been silent."""
        agent = self.agent_of(session)
        if agent is None:
            return False
        was_working = agent.phase == "background" or bool(self._approvals.waiting_in(session))
        self._backend.cancel_turn(agent.runtime)
        self.excuse_output(agent)
        self._approvals.cancel(session)
        if agent.phase == "background":
            agent.was_told_to_stop()
            self._sessions.announce(session)
            session.loose_ends.fail_calls(agent.work_began_after)
        return was_working

    def after_turn(self, session: Session, run: RunRecord) -> None:
        self.touch(session)  # it is idle from now, not from when the turn began
        self._processes.note_change()
        self._unmark_loose_ends(session)
        if run.state == "done":
            self._crashes.pop(session.key, None)
        elif agent := self.agent_of(session):
            self._keeper.empty_spool_soon(agent)
        if session.record.closed or not run.ended:  # whoever closed or killed it closes the agent, and waits for that
            return
        if session.record.acp.mode == "oneshot":
            self.close(session, "oneshot")
        elif run.reports_to_parent and not session.has_work:
            self.close(session, "subagent-finished")

    # Ending

    def close(self, session: Session, reason: str, *, graceful: bool = True) -> asyncio.Task[None]:
        """Takes effect at once, and the task ends when the processes have gone. End its turn first."""
        if starting := self._starts.pop(session.key, None):
            starting.cancel()
        if agent := self._agents.pop(session.key):
            self._retire(agent)
            self._processes.close_soon(agent.runtime, reason, graceful=graceful)
        return self._tasks.spawn(self._hold_slot_until_gone(session.key, agent))

    def exited(self, agent: LiveAgent, error: GatewayError) -> None:
        key = agent.session.key
        log.warning("agent.exited", session=key, lease_id=agent.runtime.lease_id, reason=error.reason)
        now = self._clock()
        self._crashes = {each: crashes for each, crashes in self._crashes.items() if now - crashes.retry_at < 60}
        in_a_row = self._crashes[key].in_a_row if key in self._crashes else 0
        pause = min(_FIRST_BACK_OFF_SECONDS * 2 ** min(in_a_row, 10), _LAST_BACK_OFF_SECONDS)
        self._crashes[key] = _Crashes(in_a_row + 1, now + pause)
        if self.agent_of(agent.session) is agent:
            self.close(agent.session, "agent-exited", graceful=False)

    def forget(self, session: Session) -> None:
        """Once its row is deleted."""
        self._keeper.forget(session)

    def _retire(self, agent: LiveAgent) -> None:
        session = agent.session
        agent.is_being_closed()
        self._keeper.let_go(agent)
        self._approvals.cancel(session)
        if not session.deleted:
            with unless_store_fails():  # the mark stays, so the next start closes them
                session.loose_ends.fail_calls()
            self._unmark_loose_ends(session)
            self._sessions.announce(session)

    def _unmark_loose_ends(self, session: Session) -> None:
        if session.loose_ends.is_marked and not self._approvals.waiting_in(session):
            with unless_store_fails():
                session.loose_ends.unmark_if_none()

    async def _hold_slot_until_gone(self, key: str, agent: LiveAgent | None) -> None:
        async with self._slots.slot(key):
            if agent:
                await self._processes.until_closed(agent.runtime)

"""A restart: the daemon waits for a good moment to hand over, and passes on what only its memory holds."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from gatewayd.codec import Model, decode_as, encode
from gatewayd.control.agents.capacity import Capacity
from gatewayd.control.agents.keeping import Keeper
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.processes import Processes
from gatewayd.control.agents.requests import REPEATABLE
from gatewayd.control.agents.spares import Spares
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.notifying.outbox import Outbox
from gatewayd.control.runs.ledger import Ledger
from gatewayd.control.runs.recovery import Recovery
from gatewayd.control.runs.scheduler import Scheduler
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.packing import Packed, pack, unpack
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.worktrees.registry import Worktrees
from gatewayd.errors import ParseError, Refused
from gatewayd.store.gate import WriteGate
from gatewayd.tasks import at_most

_WAIT_SECONDS = 15
_NOTIFYING_SECONDS = 5  # of that wait; a notifier that hangs gets no more
_GRACE_SECONDS = 30  # whatever `adopt_grace` says: the next daemon is known to be coming
_SESSION, _RUN = "session ", "run "


class _Memory(Model):
    """A new field needs a default, as a later version reads it."""

    brought: Packed  # for each session, and with each prompt that is waiting


@dataclass(eq=False)
class Succession:
    gate: WriteGate
    sessions: Sessions
    brought: BroughtBySession
    processes: Processes
    spares: Spares
    keeper: Keeper
    supervisor: Supervisor
    capacity: Capacity
    ledger: Ledger
    scheduler: Scheduler
    recovery: Recovery
    outbox: Outbox
    worktrees: Worktrees

    async def take_over(self, handed_over: bytes | None) -> None:
        brought = {}
        with suppress(msgspec.DecodeError, ParseError):  # then it is as after a crash
            brought = unpack(decode_as(handed_over, _Memory).brought) if handed_over else {}
        of_sessions = {name.removeprefix(_SESSION): each for name, each in brought.items() if name.startswith(_SESSION)}
        self.brought.take_over(of_sessions)
        self.ledger.load()
        for run in self.ledger.unfinished.values():
            run.brought = brought.get(_RUN + run.id)
        await self.recovery.recover()
        self.worktrees.recover()

    async def settle(self) -> None:
        self.ledger.load()
        await self.recovery.settle(may_adopt=False)

    async def hand_over(self) -> bytes:
        """What is still unfinished after the wait goes as in a crash, unless that would end a turn."""
        self.spares.are_wanted, self.keeper.least_grace = False, _GRACE_SECONDS
        try:
            self.spares.drop_all("restart")
            self.keeper.renew_notes()
            sent_by = time.monotonic() + _NOTIFYING_SECONDS
            async with at_most(_WAIT_SECONDS):
                while not self._is_a_good_moment() or (time.monotonic() < sent_by and self.outbox.is_busy):
                    await asyncio.sleep(0.01)
            self._check_nothing_would_be_lost()
            self.scheduler.store_endings_and_wake_parents()
            self.keeper.store_all()
            self.sessions.flush()
        finally:
            self.spares.are_wanted, self.keeper.least_grace = True, 0
        of_sessions = {_SESSION + key: each for key, each in self.brought.everything().items()}
        of_runs = {_RUN + run.id: run.brought for run in self.ledger.unfinished.values() if run.brought}
        return encode(_Memory(pack(of_sessions | of_runs)))

    def _is_a_good_moment(self) -> bool:
        """Every process is a session's live agent, and each can be taken up exactly where it is."""
        self.spares.release_an_unused_login()
        starting = (self.sessions.get(key) for key in self.supervisor.starting())
        return (
            len(self.processes) == len(self.supervisor)
            and all(session and self.capacity.is_waiting(session) for session in starting)
            and all(map(self._is_at_rest, self.supervisor.agents()))
            and not self.gate.is_shut()
            and not self.worktrees.orders.under_way
        )

    def _is_at_rest(self, agent: LiveAgent) -> bool:
        is_repeatable = (request.method in REPEATABLE for request in self.keeper.open_requests(agent))
        return agent.runtime.is_at_rest and agent.phase != "cancelling" and all(is_repeatable)

    def _check_nothing_would_be_lost(self) -> None:
        if self.gate.is_shut():
            raise Refused("store_locked", "Another process holds the database's write lock. Restart when it has ended.")
        for agent in self.supervisor.agents():
            if agent.phase == "prompting" and not agent.runtime.is_spooled:
                raise Refused("store_failed", "An agent's output cannot be spooled. Free some disk space first.")
            if agent.phase == "prompting" and not agent.runtime.has_its_prompt:
                message = f"The agent of session {agent.session.key!r} is not reading its prompt, which would be lost."
                raise Refused("session_busy", f"{message} Cancel that turn, or restart later.")

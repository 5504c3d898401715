"""After a start: take over what the last daemon left, settle the rest, then go on with what was queued."""

from dataclasses import dataclass

from gatewayd.backend import Backend
from gatewayd.control.agents.adopting import Adopter, LeftAgent
from gatewayd.control.agents.keeping import Keeper
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.runs.ledger import Ledger
from gatewayd.control.runs.scheduler import Scheduler
from gatewayd.control.sessions.attention import Attention
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.shapes import Json
from gatewayd.store.damage import read_record
from gatewayd.store.journal import Journal
from gatewayd.store.records import SpooledStart
from gatewayd.tasks import unless_store_fails


@dataclass(eq=False)
class Recovery:
    backend: Backend
    journal: Journal
    sessions: Sessions
    attention: Attention
    keeper: Keeper
    supervisor: Supervisor
    adopter: Adopter
    ledger: Ledger
    scheduler: Scheduler

    async def recover(self) -> None:
        await self.settle(may_adopt=True)
        self.scheduler.accepting = True
        with unless_store_fails():
            self.scheduler.go_on()

    async def settle(self, *, may_adopt: bool) -> None:
        """Nothing enters a journal before its spool has been read, so each entry gets the seq that clients saw."""
        self.scheduler.accepting = False
        unanswered = self._reload_loose_ends()
        if agents := await self.adopter.adopt(may_adopt=may_adopt):
            self.attention.expect_clients()
        for each in agents:  # ancestors first, since a child's ending may write to its parent's journal
            await self._catch_up(each)
        adopted = {each.agent.session: each for each in agents if each.is_adopted}
        for session, asked in unanswered.items():
            with unless_store_fails():
                _settle_loose_ends(session, asked, adopted.get(session))
        given_up = [each.agent for each in agents if not each.is_adopted]
        for agent in given_up:  # first, or after another crash it would pass for idle
            self.keeper.let_go(agent)
        self.scheduler.interrupt_turns(except_in=adopted)
        for agent in given_up:
            self.supervisor.close(agent.session, "not-adopted", graceful=False)
        self.keeper.renew_notes()
        with unless_store_fails():
            self.keeper.store_all()
        await self.backend.reap_startup_orphans()  # before any session can wake beside its old process
        if self.ledger.is_restored:  # last, since a sub-agent's interrupted turn queues a hand-over
            self.scheduler.store_endings_and_wake_parents()
            self.ledger.hold_restored()

    def _reload_loose_ends(self) -> dict[Session, dict[str, Json]]:
        unanswered = {}
        for key, from_seq in self.journal.loose_ends():
            if session := self.sessions.get(key):
                with unless_store_fails():  # one damaged journal must not keep the daemon from starting
                    unanswered[session] = session.loose_ends.reload(from_seq)
        return unanswered

    async def _catch_up(self, each: LeftAgent) -> None:
        agent = each.agent

        def start_again(start: bytes) -> None:
            if agent.takes_a_prompt and (
                spooled := read_record(start, SpooledStart)
            ):  # else a power cut has been at it
                self.ledger.start_again(agent.session, spooled)
                agent.was_prompted_before()
                self.scheduler.take_over_turn(agent, each.left.await_prompt())

        if agent.phase == "prompting":
            self.scheduler.take_over_turn(agent, each.left.await_prompt())
        await each.catch_up(start_again)
        if each.is_adopted:
            self.scheduler.resume_time_limit(each.agent.session)


def _settle_loose_ends(session: Session, asked: dict[str, Json], adopted: LeftAgent | None) -> None:
    still_open = {request.approval_id for request in adopted.open_requests} if adopted else set()
    session.loose_ends.give_up({name: update for name, update in asked.items() if name not in still_open})
    if adopted is None:
        session.loose_ends.fail_calls()
        session.loose_ends.unmark_if_none()

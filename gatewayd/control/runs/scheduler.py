"""One turn at a time in each session: when a run begins, how it is stopped, and what follows its end."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from gatewayd.access.client import Client
from gatewayd.config import Settings
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.runs.company import warn_of_company
from gatewayd.control.runs.run import Run
from gatewayd.control.runs.turn import Turn, TurnParts
from gatewayd.control.sessions.session import Session
from gatewayd.errors import GatewayError, Refused
from gatewayd.names import no_such_session
from gatewayd.store.records import RunEnding
from gatewayd.tasks import Tasks, unless_store_fails

_UNLOCKED_SECONDS = 0.25


class Scheduler:
    def __init__(self, parts: TurnParts, settings: Settings, tasks: Tasks) -> None:
        self.accepting = True
        self._parts = parts
        self._ledger = parts.ledger
        self._supervisor = parts.supervisor
        self._settings = settings
        self._tasks = tasks
        self._turns: dict[Session, tuple[Turn, asyncio.Task[None]]] = {}
        self._being_read: Counter[str] = Counter()  # runs whose result a parent is reading; their hand-overs wait

    def active_run(self, session: Session) -> Run | None:
        return self._ledger.unfinished[active.run_id] if (active := session.active) else None

    def steerable_agent(self, session: Session) -> LiveAgent | None:
        agent = self._supervisor.agent_of(session)
        return agent if agent and agent.phase == "prompting" else None

    def check_accepting(self) -> None:
        if not self.accepting:
            raise Refused("stopping", "gatewayd is stopping, and takes no new prompts.")

    # Beginning

    def submit(self, run: Run, idempotency_key: str | None = None) -> Run:
        session = run.session
        if session.deleted:
            raise no_such_session("key", session.key)
        self.check_accepting()
        self.store_endings_and_wake_parents()  # first, to keep the order of the journal and of hand-overs
        if not session.has_work:
            self._begin(run, idempotency_key)
            return run
        if len(session.queue) >= (limit := self._settings.current.limits.queued_messages):
            raise Refused("queue_full", f"{limit} messages are already queued for this session; wait, or cancel some.")
        run.brought = self._parts.brought.of_sender(session, run.origin) if run.origin else None
        self._ledger.queue(run, idempotency_key)
        self._begin_next_soon(session)
        return run

    def release(self, session: Session) -> None:
        """Let a held queue go on."""
        self.check_accepting()
        self.store_endings_and_wake_parents()
        self._ledger.release(session)
        self._begin_next_soon(session)

    def go_on(self) -> None:
        """With whatever a restart or a failing store has held up."""
        for session in {run.session for run in self._ledger.unfinished.values()}:
            self._begin_next_soon(session)
        self.store_endings_and_wake_parents()

    def take_over_turn(self, agent: LiveAgent, answer: asyncio.Future[Any]) -> None:
        run = self.active_run(agent.session)
        assert run is not None
        turn = Turn(run, self._parts)
        turn.take_over(agent, answer)
        self._turns[run.session] = turn, self._tasks.spawn(self._carry_out(turn))
        if run.record.stopping_as:
            self._stop(turn, run.record.stopping_as)

    def resume_time_limit(self, session: Session) -> None:
        """Only once the spool has been read, since a client may have seen the turn end in time."""
        if session in self._turns:
            self._watch_the_time(self._turns[session][0])

    @contextmanager
    def reading_result(self, parent: Session, run_id: str) -> Iterator[None]:
        """Its hand-over is stored all the same, in case the reading fails, but does not begin."""
        self._being_read[run_id] += 1
        try:
            yield
        finally:
            self._being_read -= Counter([run_id])
            self._begin_next_soon(parent)

    def _begin_next_soon(self, session: Session) -> None:
        # Not at once: whoever waits for the last run hears of its end before the next one's prompt.
        if session.has_work and session.active is None:
            asyncio.get_running_loop().call_soon(self._begin_next, session)

    def _begin_next(self, session: Session) -> None:
        if session.active or session.deleted or not self.accepting:
            return
        with unless_store_fails():  # the run is safely stored, and `go_on` tries again
            self.store_endings_and_wake_parents()
            for run in self._ledger.runs_of(session):
                if run.record.state == "queued" and run.record.result_of not in self._being_read:
                    self._begin(run, None)
                    return

    def _begin(self, run: Run, idempotency_key: str | None) -> None:
        turn = Turn(run, self._parts)
        turn.begin(idempotency_key)
        self._turns[run.session] = turn, self._tasks.spawn(self._carry_out(turn))
        self._watch_the_time(turn)
        warn_of_company(run.session, self._turns, self._parts.sessions)

    def _watch_the_time(self, turn: Turn) -> None:
        if (deadline := turn.run.record.times_out_at) is not None:
            self._after(deadline - time.monotonic(), turn, partial(self._stop, turn, "timeout"))

    def _after(self, seconds: float, turn: Turn, action: Callable[[], None], *, was_locked: bool = False) -> None:
        """While the database is locked the agent's answer lies unread, so that gets a moment first."""

        def when_due() -> None:
            if (is_locked := turn.run.session.feed.journal.database.gate.is_shut()) or was_locked:
                self._after(_UNLOCKED_SECONDS, turn, action, was_locked=is_locked)
            else:
                action()

        turn.timers.append(asyncio.get_running_loop().call_later(seconds, when_due))

    async def _carry_out(self, turn: Turn) -> None:
        run, ending = turn.run, await turn.play()
        if _is_owed(run):
            failure, run.error = run.error, None
            self._put_back(run, failure)
        else:
            self._end(run, ending)

    # Stopping

    def cancel(self, run: Run) -> bool:
        """Raises if the store fails while a restart could still send its prompt."""
        if run.record.ended:
            return False
        was_sent = run.record.state == "running"
        self._cancel(run)
        if not was_sent:
            self.store_endings_and_wake_parents()
        return True

    def cancel_for(self, session: Session, caller: Client) -> bool:
        """What the caller has queued, and whatever the agent is doing, in a turn or not."""
        doomed = [run for run in self._ledger.runs_of(session) if run.record.under_way or run.origin is caller]
        had_unsent = any(run.record.state != "running" for run in doomed)
        in_background = session.active is None and self._supervisor.cancel_background(session)
        for run in reversed(doomed):
            if _is_owed(run):  # it must not begin again at once, and nobody has said that the result may go
                self._put_back(run, hold=True)
            else:
                self._cancel(run)
        if had_unsent:
            self.store_endings_and_wake_parents()
        return in_background or bool(doomed)

    def make_way(self, run: Run) -> None:
        """For an urgent one, which has been queued."""
        if _is_owed(run):
            self._put_back(run)
        else:
            self._cancel(run)

    def withdraw_hand_over(self, parent: Session, run_id: str) -> None:
        """The parent has been given that run's result in another way."""
        for run in self._ledger.runs_of(parent):
            if run.record.result_of == run_id and run.record.state != "running":
                self._end(run, "cancelled", unmarked=True)

    def abort(self, session: Session, ending: RunEnding) -> None:
        """End all its runs now. The caller closes the agent."""
        for run in self._ledger.runs_of(session):
            self._end(run, ending)

    def interrupt_turns(self, except_in: Collection[Session] = ()) -> None:
        """As the daemon stops, or after one that could not. What was not sent goes back to the head of its queue."""
        for run in list(self._ledger.unfinished.values()):
            if run.record.state == "starting":
                self._put_back(run)
            elif run.record.state == "running" and run.session not in except_in:
                run.error = GatewayError(
                    "interrupted", "gatewayd stopped during this turn. The prompt was not sent again."
                )
                self._end(run, "interrupted")

    def _cancel(self, run: Run) -> None:
        if run.record.under_way:
            self._stop(self._turns[run.session][0], "cancelled")
        else:
            self._end(run, "cancelled")

    def _stop(self, turn: Turn, ending: RunEnding) -> None:
        """No process is touched, and the run ends within `cancel_grace` whatever the agent does."""
        if turn.agent is None:
            self._end(turn.run, ending)
        elif turn.stopping_as is None:
            turn.stopping_as = ending
            self._ledger.note_stopping(turn.run, ending)
            self._supervisor.cancel_turn(turn.agent)
            grace = self._settings.current.runtime.cancel_grace
            self._after(grace, turn, partial(self._give_up, turn, turn.agent, ending))

    def _give_up(self, turn: Turn, agent: LiveAgent, ending: RunEnding) -> None:
        agent.ignored_the_cancel()
        turn.run.error = GatewayError(
            "agent_not_stopped",
            "The agent has not stopped, and may still be working. Its requests are refused, and it will be "
            "replaced at the next prompt. Closing the session ends it now.",
        )
        self._end(turn.run, ending)

    # Ending

    def store_endings_and_wake_parents(self) -> None:
        while self._ledger.unstored:
            for hand_over in self._ledger.store_oldest():
                self._begin_next_soon(hand_over.session)

    def _end(self, run: Run, ending: RunEnding, *, unmarked: bool = False) -> None:
        had_turn = self._drop_turn(run)
        self._ledger.end(run, ending, unmarked=unmarked)
        self._follow_up(run, had_turn)
        run.ended.set()
        if run.on_end:
            run.on_end(run.id)
        self._begin_next_soon(run.session)

    def _put_back(self, run: Run, failure: GatewayError | None = None, *, hold: bool = False) -> None:
        had_turn = self._drop_turn(run)
        self._ledger.put_back(run, failure, hold=hold)
        self._follow_up(run, had_turn)
        self._begin_next_soon(run.session)

    def _drop_turn(self, run: Run) -> bool:
        if not run.record.under_way or run.session not in self._turns:
            return False
        turn, task = self._turns.pop(run.session)
        if task is not asyncio.current_task():
            if turn.agent:
                self._supervisor.cancel_turn(turn.agent)
            task.cancel()
        turn.drop()
        return True

    def _follow_up(self, run: Run, had_turn: bool) -> None:
        with unless_store_fails():
            self.store_endings_and_wake_parents()
        if had_turn:
            self._supervisor.after_turn(run.session, run.record)


def _is_owed(run: Run) -> bool:
    """A hand-over stays owed until the agent has been sent it."""
    return run.record.result_of is not None and run.record.state == "starting"

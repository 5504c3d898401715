"""The three ways to send a message: after the running turn, instead of it, or into it."""

from typing import Literal

from gatewayd.control.runs.ledger import Ledger
from gatewayd.control.runs.run import Run, new_run_id
from gatewayd.control.runs.scheduler import Scheduler
from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.entries import prompt_entries
from gatewayd.errors import GatewayError, RemoteError
from gatewayd.shapes import dig
from gatewayd.store.records import RunRecord
from gatewayd.store.runs import RunRows
from gatewayd.tasks import Tasks

SendMode = Literal["followup", "interrupt", "steer"]

STEERING = "_session/steering"
# Without this an idle agent would start a turn of its own, which no run would own.
_ONLY_INTO_A_TURN = {"steering": {"idleBehavior": "promptRequired"}}


class RunLost(GatewayError):
    def __init__(self) -> None:
        super().__init__("run_lost", "gatewayd has lost its record of this turn. The prompt was not sent again.")


class Sending:
    def __init__(self, scheduler: Scheduler, ledger: Ledger, rows: RunRows, tasks: Tasks) -> None:
        self._scheduler = scheduler
        self._ledger = ledger
        self._rows = rows
        self._tasks = tasks

    def earlier(self, session: Session, idempotency_key: str | None) -> RunRecord | None:
        run_id = None if idempotency_key is None else self._rows.id_for(session.row_id, idempotency_key)
        return self._ledger.record_of(run_id) if run_id else None

    def earlier_run(self, session: Session, idempotency_key: str) -> Run | None:
        """One that has ended is made again from its record, with its answer."""
        if (run_id := self._rows.id_for(session.row_id, idempotency_key)) is None:
            return None
        if run := self._ledger.unfinished.get(run_id):
            return run
        if (record := self._ledger.record_of(run_id)) is None:
            raise RunLost
        run = Run(session, record, response=record.response, error=RemoteError(record.error) if record.error else None)
        run.ended.set()
        return run

    def name(self, run: Run, idempotency_key: str | None) -> None:
        """A further key for it."""
        self._rows.set_id_for(run.session.row_id, idempotency_key, run.id)

    def prompt(self, run: Run, idempotency_key: str | None = None) -> None:
        """From an editor. It replaces a turn sent with the same connection and id, and queues behind any other."""
        active = self._scheduler.active_run(run.session)
        if active is None or not _same_sender(active, run):
            self._scheduler.submit(run, idempotency_key)
            return
        superseded = [
            each for each in self._ledger.runs_of(run.session) if each.record.urgent and _same_sender(each, run)
        ]
        self.interrupt(run, idempotency_key)
        for earlier in superseded:
            self._scheduler.cancel(earlier)

    def interrupt(self, run: Run, idempotency_key: str | None = None) -> Run:
        """Queue first, so that a refusal leaves the running turn alone."""
        replaced = self._scheduler.active_run(run.session)
        run.record.urgent = True
        run.record.reports_to_parent |= bool(replaced and replaced.record.reports_to_parent)
        self._scheduler.submit(run, idempotency_key)
        if replaced:
            self._scheduler.make_way(replaced)
        return run

    async def steer(self, run: Run, idempotency_key: str | None = None) -> RunRecord | None:
        """Put the run's prompt into the running turn, and return that turn's record; None if it cannot be."""
        return await self._tasks.complete(self._steer(run, idempotency_key))  # the agent takes it, sender or no sender

    async def _steer(self, run: Run, idempotency_key: str | None) -> RunRecord | None:
        session, turn, agent = run.session, run.session.active, self._scheduler.steerable_agent(run.session)
        if turn is None or agent is None or not dig(agent.runtime.info, "_meta", "steering", "supported"):
            return None
        self._rows.set_id_for(session.row_id, idempotency_key, turn.run_id)  # first, so that a quick retry finds it
        blocks, steered = dig(run.record.request, "prompt"), False
        try:
            answer = await agent.runtime.request(
                STEERING, {"sessionId": None, "prompt": blocks, "_meta": _ONLY_INTO_A_TURN}
            )
            steered = dig(answer, "outcome") in ("injected", "startedNewTurn")
        except RemoteError:
            pass
        finally:
            if not steered and idempotency_key is not None:
                self._rows.forget_id_for(session.row_id, idempotency_key)
        if not steered:
            return None
        session.feed.append("user", prompt_entries(blocks, new_run_id()), origin=run.viewer)
        return turn


def _same_sender(one: Run, other: Run) -> bool:
    ids = [run.viewer.session_id for run in (one, other) if run.viewer]
    return one.origin is other.origin and len(ids) == 2 and ids[0] == ids[1]

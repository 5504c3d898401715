"""The three ways to send a message: after the running turn, instead of it, or into it."""

from typing import Literal

from gatewayd.access.client import Client
from gatewayd.control.runs.scheduler import Runs
from gatewayd.control.sessions.session import Run, Session, Viewer, new_run_id
from gatewayd.shapes import Json
from gatewayd.store.records import RunRecord
from gatewayd.store.runs import RunRows
from gatewayd.tasks import Tasks

SendMode = Literal["followup", "interrupt", "steer"]


def new_run(
    session: Session,
    request: Json,
    origin: Client | None = None,
    viewer: Viewer | None = None,
    *,
    timeout_seconds: float | None = None,
    reports_to_parent: bool = False,
) -> Run:
    record = RunRecord(
        run_id=new_run_id(),
        key=session.key,
        request=request,
        timeout_seconds=timeout_seconds,
        reports_to_parent=reports_to_parent,
    )
    return Run(session, record, origin, viewer)


class Sending:
    def __init__(self, runs: Runs, rows: RunRows, tasks: Tasks) -> None:
        self._tasks = tasks
        self._runs = runs
        self._rows = rows

    def earlier(self, session: Session, idempotency_key: str | None) -> RunRecord | None:
        run_id = None if idempotency_key is None else self._rows.id_for(session.row_id, idempotency_key)
        return self._runs.record_of(run_id) if run_id else None

    async def steer(self, run: Run, idempotency_key: str | None = None) -> RunRecord | None:
        """Put the run's prompt into the running turn, and return that turn's record; None if it cannot be."""
        return await self._tasks.complete(self._steer(run, idempotency_key))  # the agent takes it, sender or no sender

    async def _steer(self, run: Run, idempotency_key: str | None) -> RunRecord | None:
        session, turn = run.session, self._runs.turn_of(run.session)
        if turn is None or run.record.request is None:
            return None
        self._rows.set_id_for(session.row_id, idempotency_key, turn.run.id)  # first, so that a quick retry finds it
        steered = False
        try:
            steered = await turn.queue_message(run.record.request["prompt"], run.viewer)
        finally:
            if not steered and idempotency_key is not None:
                self._rows.forget_id_for(session.row_id, idempotency_key)
        return turn.run.record if steered else None

    def interrupt(self, run: Run, idempotency_key: str | None = None) -> Run:
        """Queue first, so that a refusal leaves the running turn alone."""
        replaced = run.session.active
        run.urgent = True
        run.record.reports_to_parent |= bool(replaced and replaced.record.reports_to_parent)
        self._runs.submit(run, idempotency_key)
        if replaced:
            self._runs.cancel(replaced)
        return run

"""Runs: one at a time in each session, and the rest queued."""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import Callable

import structlog

from gatewayd.access.client import Client
from gatewayd.control.runs.ledger import RunLedger
from gatewayd.control.runs.turn import Turn, TurnServices
from gatewayd.control.sessions.session import Run, Session
from gatewayd.errors import GatewayError, Refused
from gatewayd.names import clean_title, no_such_session
from gatewayd.shapes import dig
from gatewayd.store.records import RunRecord, RunStatus
from gatewayd.store.store import Store
from gatewayd.tasks import explain

_TITLE_LENGTH = 80

log = structlog.get_logger()


class Runs:
    def __init__(self, store: Store, services: TurnServices) -> None:
        self.ledger = RunLedger(store, self._enqueue)
        self.active: dict[str, Turn] = {}  # by sessionId
        self.unfinished: dict[str, Run] = {}  # by runId
        self.outcomes: Counter[str] = Counter()
        self.on_active_change: list[Callable[[Run], None]] = []
        self.accepting = True
        self._store = store
        self._services = services
        self._sessions = services.sessions

    def submit(self, run: Run, idempotency_key: str | None = None) -> Run:
        session = run.session
        if session.deleted:
            raise no_such_session("key", session.key)
        self.check_accepting()
        if len(session.queue) >= (limit := self._services.settings.current.limits.queued_messages):
            raise Refused("queue_full", f"{limit} messages are already queued for this session; wait, or cancel some.")
        if session.runs:
            self.ledger.queued(run, idempotency_key)
            self._enqueue(run)
        else:
            self._begin(run, idempotency_key)
        return run

    def check_accepting(self) -> None:
        if not self.accepting:
            raise Refused("stopping", "gatewayd is stopping, and takes no new prompts.")

    def in_memory(self, run_id: str) -> Run | None:
        return self.unfinished.get(run_id) or self.ledger.unstored.get(run_id)

    def record_of(self, run_id: str) -> RunRecord | None:
        run = self.in_memory(run_id)
        return run.record if run else self._store.runs.get(run_id)

    def queued(self) -> int:
        return sum(run.record.status == "queued" for run in self.unfinished.values())

    def turn_of(self, session: Session) -> Turn | None:
        return self.active.get(session.record.session_id)

    def cancel(self, run: Run) -> bool:
        if run.record.ended:
            return False
        if run is run.session.active:
            self.active[run.session.record.session_id].cancel()
        else:
            self._finish(run, "cancelled")
        return True

    def cancel_for(self, session: Session, caller: Client) -> bool:
        """The active run, and what the caller has queued."""
        doomed = [run for run in reversed(session.runs) if run is session.active or run.origin is caller]
        return any([self.cancel(run) for run in doomed])  # noqa: C419 - every one must be cancelled

    def abort(self, session: Session, status: RunStatus) -> None:
        """End all its runs now. The caller closes the runtime."""
        queued = list(session.queue)
        session.queue.clear()
        if turn := self.turn_of(session):
            turn.abort(status)
        for run in queued:
            self._finish(run, status)

    def recover(self) -> None:
        """After a start: what was running is never sent again, and what was queued goes on."""
        records = self._store.runs.unfinished()
        runs = [Run(session, record) for record in records if (session := self._sessions.get(record.key))]
        for run in runs:
            if run.record.status == "queued":
                self._enqueue(run)
        for run in runs:
            if run.record.status == "running":
                run.session.active, run.session.record.had_turn, run.error = run, True, _interruption()
                self._finish(run, "interrupted")
        for key in self._store.sessions.keys_in_state("running"):  # the turn's end was stored, and the row's was not
            if session := self._sessions.get(key):
                session.record.acp.state, session.record.active_run_id = "idle", None
                self._sessions.save(session)

    def interrupt_all(self) -> None:
        """Before the daemon stops. Queued runs stay in the store."""
        self.accepting = False
        for turn in list(self.active.values()):
            turn.run.error = _interruption()
            turn.abort("interrupted")

    def retry_store(self) -> None:
        """Go on with whatever a failing store held up."""
        self.ledger.store_endings()
        for run in self.unfinished.values():
            self._begin_next_soon(run.session)

    def _enqueue(self, run: Run) -> None:
        queue = run.session.queue
        queue.insert(sum(other.urgent for other in queue) if run.urgent else len(queue), run)
        self.unfinished[run.id] = run
        self._begin_next_soon(run.session)

    def _begin_next_soon(self, session: Session) -> None:
        # Not at once: whoever waits for the last run hears of its end before the next one's prompt.
        if session.queue and session.active is None:
            asyncio.get_running_loop().call_soon(self._begin_next, session)

    def _begin_next(self, session: Session) -> None:
        if session.queue and session.active is None and self.accepting:
            try:
                self._begin(session.queue[0])
            except sqlite3.Error as error:  # it is safely stored, and stays first in the queue
                explain(error)
            else:
                del session.queue[0]

    def _begin(self, run: Run, idempotency_key: str | None = None) -> None:
        request, record = self.ledger.began(run, idempotency_key), run.session.record
        record.title = record.title or clean_title(str(dig(request["prompt"][0], "text") or ""), _TITLE_LENGTH)
        record.had_turn, record.closed, record.aborted_last_run = True, False, False
        record.acp.state = "running"
        self.unfinished[run.id] = run
        self.active[record.session_id] = Turn(run, request, self._services, self._finish)
        self._set_active(run, active=True)

    def _finish(self, run: Run, status: RunStatus) -> None:
        session, record = run.session, run.record
        record.status, record.request = status, None
        if status not in ("failed", "interrupted"):
            record.stop_reason = run.response["stopReason"] if status == "done" else "cancelled"
        record.error = run.error.to_wire() if run.error else None
        self.outcomes[status] += 1
        self.unfinished.pop(run.id, None)
        self.ledger.ended(run)
        run.ended.set()
        if run is session.active:
            self.active.pop(session.record.session_id, None)
            session.record.acp.state = "error" if run.error and status != "interrupted" else "idle"
            session.record.acp.last_error = run.error.message if run.error else None
            self._set_active(run, active=False)
            self._services.runtimes.after_turn(run)
        elif run in session.queue:
            session.queue.remove(run)
        self._begin_next_soon(session)
        level = log.debug if status == "done" else log.info
        level("run.ended", session=session.key, run_id=run.id, status=status, reason=run.error and run.error.reason)

    def _set_active(self, run: Run, *, active: bool) -> None:
        session = run.session
        session.active, session.record.active_run_id = (run, run.id) if active else (None, None)
        self._sessions.touch(session)
        for listener in self.on_active_change:
            listener(run)


def _interruption() -> GatewayError:
    return GatewayError("interrupted", "gatewayd stopped during this turn. The prompt was not sent again.")

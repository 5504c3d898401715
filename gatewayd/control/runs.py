"""Runs: one at a time in each session, the rest queued, and every beginning and ending stored before it is told."""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import Callable
from typing import Protocol

import structlog

from gatewayd.codec import dig
from gatewayd.control.client import Client
from gatewayd.control.entries import TURN_END, notice_entry, prompt_entries, update_entry
from gatewayd.control.names import clean_title, no_such_session
from gatewayd.control.session import Run, Session
from gatewayd.control.turn import Turn, TurnServices
from gatewayd.errors import GatewayError, Refused
from gatewayd.store.records import RunRecord, RunStatus
from gatewayd.store.store import Store
from gatewayd.tasks import explain

_TITLE_LENGTH = 80
_WHY_IT_ENDED = {"timeout": "The turn reached its time limit.", "killed": "The session was killed."}

log = structlog.get_logger()


class RunObserver(Protocol):
    """Called inside the transaction that stores the change."""

    def run_stored(self, run: Run) -> None: ...
    def run_ending(self, run: Run) -> Run | None:
        """May return a run to queue as a consequence."""


class Runs:
    observer: RunObserver

    def __init__(self, store: Store, services: TurnServices) -> None:
        self.active: dict[str, Turn] = {}  # by sessionId
        self.unfinished: dict[str, Run] = {}  # by runId; also those whose ending the store has yet to take
        self.outcomes: Counter[str] = Counter()
        self.on_active_change: list[Callable[[Run], None]] = []
        self.accepting = True
        self._store = store
        self._services = services
        self._sessions = services.sessions
        self._unstored: list[Run] = []

    def submit(self, run: Run, idempotency_key: str | None = None) -> Run:
        session = run.session
        if session.deleted:
            raise no_such_session("key", session.key)
        self.check_accepting()
        if len(session.queue) >= (limit := self._services.settings.current.limits.queued_messages):
            raise Refused("queue_full", f"{limit} messages are already queued for this session; wait, or cancel some.")
        if session.runs:
            with self._store.database:
                self._save(run, idempotency_key)
            self._enqueue(run)
        else:
            self._begin(run, idempotency_key)
        return run

    def check_accepting(self) -> None:
        if not self.accepting:
            raise Refused("stopping", "gatewayd is stopping, and takes no new prompts.")

    def record_of(self, run_id: str) -> RunRecord | None:
        run = self.unfinished.get(run_id)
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

    def store_endings(self) -> None:
        """Endings that the store could not take are kept in order, and tried again."""
        while self._unstored:
            self._store_ending(self._unstored[0])
            del self.unfinished[self._unstored.pop(0).id]

    def _save(self, run: Run, idempotency_key: str | None = None) -> None:
        self._store.runs.save(run.session.row_id, run.record)
        self._store.runs.set_id_for(run.session.row_id, idempotency_key, run.id)
        self.observer.run_stored(run)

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
            run = session.queue.pop(0)
            try:
                self._begin(run)
            except sqlite3.Error as error:
                run.error, run.record.first_seq = explain(error), None
                self._finish(run, "failed")

    def _begin(self, run: Run, idempotency_key: str | None = None) -> None:
        session, feed, request = run.session, run.session.feed, run.record.request
        assert request is not None
        self.store_endings()
        run.record.status, run.record.request, run.record.first_seq = "running", None, feed.head + 1
        with self._store.database:
            prompt = feed.write("user", prompt_entries(request["prompt"], run.id))
            self._save(run, idempotency_key)
        record = session.record
        record.title = record.title or clean_title(str(dig(request["prompt"][0], "text") or ""), _TITLE_LENGTH)
        record.had_turn, record.closed, record.aborted_last_run = True, False, False
        record.acp.state = "running"
        self.unfinished[run.id] = run
        self.active[record.session_id] = Turn(run, request, self._services, self._finish)
        self._set_active(run, active=True)
        feed.publish(prompt, run.viewer)

    def _finish(self, run: Run, status: RunStatus) -> None:
        session, record = run.session, run.record
        record.status, record.request = status, None
        if status not in ("failed", "interrupted"):
            record.stop_reason = run.response["stopReason"] if status == "done" else "cancelled"
        record.error = run.error.to_wire() if run.error else None
        self.outcomes[status] += 1
        self.unfinished[run.id] = run
        self._unstored.append(run)
        try:
            self.store_endings()
        except sqlite3.Error as error:
            explain(error)
        run.ended.set()
        if run is session.active:
            self._leave_session(run)
        elif run in session.queue:
            session.queue.remove(run)
        self._begin_next_soon(session)
        level = log.debug if status == "done" else log.info
        level("run.ended", session=session.key, run_id=run.id, status=status, reason=run.error and run.error.reason)

    def _store_ending(self, run: Run) -> None:
        feed, record = run.session.feed, run.record
        if run.session.deleted:
            return
        notice = end = None
        with self._store.database:
            if record.first_seq is not None:
                if why := (run.error.message if run.error else _WHY_IT_ENDED.get(record.status)):
                    reason = run.error.reason if record.status == "cancelled" and run.error else record.status
                    text = f"The turn failed: {why}" if record.status == "failed" else why
                    notice = feed.write("system", [notice_entry(reason, text, feed.head + 1)])
                fields = {"status": record.status, "stopReason": record.stop_reason, "error": record.error}
                end = feed.write("end", [update_entry(TURN_END, runId=run.id, **fields)], mixed=True, after=notice)
                record.last_seq = end.last_seq
            self._save(run)
            if consequence := self.observer.run_ending(run):
                self._save(consequence)
        if notice:
            feed.publish(notice, run.viewer if record.status == "failed" else None)  # which gets the error itself
        if end:
            feed.publish(end)
        if consequence:
            self._enqueue(consequence)

    def _leave_session(self, run: Run) -> None:
        session, meta, runtimes = run.session, run.session.record.acp, self._services.runtimes
        self.active.pop(session.record.session_id, None)
        meta.state = "error" if run.error and run.record.status != "interrupted" else "idle"
        meta.last_error = run.error.message if run.error else None
        self._set_active(run, active=False)
        runtimes.cache.get(session.key)  # it is idle from now, not from when the turn began
        if run.record.status == "done":
            runtimes.turn_succeeded(session)
        if meta.mode == "oneshot":
            runtimes.close(session, "oneshot")
        elif run.record.reports_to_parent and not session.queue:
            runtimes.close(session, "subagent-finished")

    def _set_active(self, run: Run, *, active: bool) -> None:
        session = run.session
        session.active, session.record.active_run_id = (run, run.id) if active else (None, None)
        self._sessions.touch(session)
        for listener in self.on_active_change:
            listener(run)


def _interruption() -> GatewayError:
    return GatewayError("interrupted", "gatewayd stopped during this turn. The prompt was not sent again.")

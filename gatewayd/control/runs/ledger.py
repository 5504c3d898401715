"""Commits each step of a run, together with its journal entries, before anyone is told of it."""

import sqlite3
from collections.abc import Callable
from typing import Protocol

from gatewayd.control.sessions.session import Run
from gatewayd.control.transcript.entries import notice_entry, prompt_entries, update_entry
from gatewayd.control.transcript.folding import TURN_END
from gatewayd.shapes import Json
from gatewayd.store.store import Store
from gatewayd.tasks import explain

_WHY_IT_ENDED = {"timeout": "The turn reached its time limit.", "killed": "The session was killed."}


class RunObserver(Protocol):
    """Called inside the transaction that stores the change."""

    def run_stored(self, run: Run) -> None: ...
    def run_ending(self, run: Run) -> Run | None:
        """May return a run to queue as a consequence."""


class RunLedger:
    observer: RunObserver

    def __init__(self, store: Store, on_consequence: Callable[[Run], None]) -> None:
        self.unstored: dict[str, Run] = {}  # ended runs that the store could not take yet, oldest first
        self._store = store
        self._on_consequence = on_consequence

    def queued(self, run: Run, idempotency_key: str | None) -> None:
        with self._store.database:
            self._save(run, idempotency_key)

    def began(self, run: Run, idempotency_key: str | None) -> Json:
        """Move the prompt into the journal, and return it. If this fails, the run is as it was."""
        feed, record, request = run.session.feed, run.record, run.record.request
        assert request is not None
        self.store_endings()
        record.status, record.request, record.first_seq = "running", None, feed.head + 1
        try:
            with self._store.database:
                prompt = feed.write("user", prompt_entries(request["prompt"], run.id))
                self._save(run, idempotency_key)
        except sqlite3.Error:
            record.status, record.request, record.first_seq = "queued", request, None
            raise
        feed.publish(prompt, run.viewer)
        return request

    def ended(self, run: Run) -> None:
        """Never fails: a run has to end even on a full disk."""
        self.unstored[run.id] = run
        try:
            self.store_endings()
        except sqlite3.Error as error:
            explain(error)

    def store_endings(self) -> None:
        for run in list(self.unstored.values()):
            if not run.session.deleted:
                self._store_ending(run)
            del self.unstored[run.id]

    def _store_ending(self, run: Run) -> None:
        feed, record = run.session.feed, run.record
        notice = end = None
        with self._store.database:
            if record.first_seq is not None:
                if why := _explanation(run):
                    notice = feed.write("system", [notice_entry(*why)])
                fields = {"status": record.status, "stopReason": record.stop_reason, "error": record.error}
                end = feed.write("end", [update_entry(TURN_END, runId=run.id, **fields)], mixed=True, after=notice)
                record.last_seq = end.last_seq
            self._save(run)
            if consequence := self.observer.run_ending(run):
                self._save(consequence)
        if notice:
            gets_the_error_itself = record.status == "failed" and run.awaited
            feed.publish(notice, run.viewer if gets_the_error_itself else None)
        if end:
            feed.publish(end)
        if consequence:
            self._on_consequence(consequence)

    def _save(self, run: Run, idempotency_key: str | None = None) -> None:
        self._store.runs.save(run.session.row_id, run.record)
        self._store.runs.set_id_for(run.session.row_id, idempotency_key, run.id)
        self.observer.run_stored(run)


def _explanation(run: Run) -> tuple[str, str] | None:
    """The reason and the text of a notice, for an ending that nobody asked for."""
    status, error = run.record.status, run.error
    if error is None:
        return (status, _WHY_IT_ENDED[status]) if status in _WHY_IT_ENDED else None
    if status == "failed":
        return status, f"The turn failed: {error.message}"
    return error.reason if status == "cancelled" else status, error.message

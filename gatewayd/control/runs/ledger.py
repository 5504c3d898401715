"""The unfinished runs. Each step of one, with its entries, is safe from a crash before anyone is told of it."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog
from msgspec.structs import replace

from gatewayd.codec import encode
from gatewayd.control.runs import notices
from gatewayd.control.runs.reports import Reports
from gatewayd.control.runs.run import Run
from gatewayd.control.runs.states import FAILURES_THAT_HOLD, advance, order
from gatewayd.control.sessions.attention import Attention
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.entries import prompt_entries
from gatewayd.control.transcript.feed import Draft
from gatewayd.control.transcript.folding import TURN_END
from gatewayd.errors import GatewayError
from gatewayd.names import title_of
from gatewayd.redaction import without_keys
from gatewayd.shapes import Json, dig
from gatewayd.store.records import RunEnding, RunRecord, RunState, SessionRecord, SpooledStart
from gatewayd.store.store import Store
from gatewayd.store.tail import Tail
from gatewayd.tasks import unless_store_fails

_ANSWERED = ("done", "cancelled")

log = structlog.get_logger()


@dataclass
class _Unstored:
    """An ending or a putting back, which has happened whether or not the store can take it yet."""

    run: Run
    ends: bool
    notice: list[bytes]
    held: list[Run] = field(default_factory=list)
    changes_row: bool = False
    is_unread: bool = False


class Ledger:
    def __init__(self, store: Store, sessions: Sessions, reports: Reports, attention: Attention) -> None:
        self.unfinished: dict[str, Run] = {}  # by runId
        self.outcomes: Counter[str] = Counter()
        self._store = store
        self._sessions = sessions
        self._reports = reports
        self._attention = attention
        self.unstored: deque[_Unstored] = deque()

    def runs_of(self, session: Session) -> list[Run]:
        return [self.unfinished[record.run_id] for record in session.runs]

    def record_of(self, run_id: str) -> RunRecord | None:
        run = self.unfinished.get(run_id) or next((each.run for each in self.unstored if each.run.id == run_id), None)
        return run.record if run else self._store.runs.get(run_id)

    def load(self) -> None:
        """What the last daemon left unfinished."""
        for record in self._store.runs.unfinished():
            if session := self._sessions.get(record.key):
                self._enter(Run(session, record))

    @property
    def is_restored(self) -> bool:
        """From a backup, and its queues have yet to be held."""
        return self._store.runs.are_restored()

    # Steps forward. They are stored first, so one that fails leaves the run as it was.

    def queue(self, run: Run, idempotency_key: str | None) -> None:
        self._give_place(run)
        with self._store.database:
            self._save(run.session, run.record, idempotency_key)
        self._enter(run)

    def start(self, run: Run, idempotency_key: str | None, send: Callable[[], object] | None) -> None:
        """A turn whose agent is ready takes both steps at once. `send` follows that, and cannot fail."""
        if not (send and self._start_in_spool(run, idempotency_key, send)):
            self._step_forward(run, ("starting", "running") if send else ("starting",), idempotency_key, send)

    def start_again(self, session: Session, start: SpooledStart) -> None:
        """One that the last daemon had only in the spool. Nothing is sent."""
        self._enter_tail(Run(session, replace(start.run)), start, self._store.journal.tails[session.row_id])

    def mark_running(self, run: Run) -> None:
        """Just before the prompt's first byte."""
        self._step_forward(run, ("running",), None)

    def note_stopping(self, run: Run, ending: RunEnding) -> None:
        """So that the next daemon, too, holds the agent to `cancel_grace`. A cancel must work on a full disk."""
        if run.record.stopping_as is None:
            run.record.stopping_as = ending
            with unless_store_fails(), self._store.database:
                run.session.feed.store_tail()
                self._save(run.session, run.record)

    def release(self, session: Session) -> None:
        held = [run for run in self.runs_of(session) if run.record.state == "held"]
        with self._store.database:
            for run in held:
                self._save(session, _after(run.record, "queued"))
        for run in held:
            self._move(run, "queued")

    def hold_restored(self) -> None:
        """What a backup has as queued may have run since."""
        queued = [run for run in self.unfinished.values() if run.record.state == "queued"]
        drafts = []
        with self._store.database:
            for run in queued:
                self._save(run.session, _after(run.record, "held"))
            for session in {run.session for run in queued}:
                drafts.append(draft := Draft(session.feed))
                draft.add("system", notices.restored_notice(session))
                draft.write()
            self._store.runs.unmark_restored()
        for run in queued:
            self._move(run, "held")
        for draft in drafts:
            draft.publish()
        log.warning("store.restored", held=len(queued))

    def _start_in_spool(self, run: Run, idempotency_key: str | None, send: Callable[[], object]) -> bool:
        """The usual turn changes nothing but the journal and its own record, so it needs no commit."""
        session, prompt = run.session, dig(run.record.request, "prompt")
        tail = session.feed.open_tail()
        if tail is None or run.id in self.unfinished or run.record.reports_to_parent or not _is_in_use(session.record):
            return False
        start = SpooledStart(_after(run.record, "starting", "running"), prompt, idempotency_key)
        start.run.first_seq = session.feed.head + 1
        if not tail.runtime.spool_start(encode(start)):
            return False
        send()
        run.record.first_seq = start.run.first_seq
        advance(run.record, "starting")
        advance(run.record, "running")
        self._enter_tail(run, start, tail)
        return True

    def _enter_tail(self, run: Run, start: SpooledStart, tail: Tail) -> None:
        session = run.session
        self._store.runs.save_with(tail, session.row_id, start.run, start.idempotency_key)
        self._sessions.touch(session)
        self._enter(run)
        kinds = ["user_message_chunk"] * len(start.prompt)
        session.feed.add_to_tail(tail, "user", prompt_entries(start.prompt, run.id), kinds, run.viewer)

    def _step_forward(
        self,
        run: Run,
        states: tuple[RunState, ...],
        idempotency_key: str | None,
        send: Callable[[], object] | None = None,
    ) -> None:
        session, draft = run.session, Draft(run.session.feed)
        assert run.record.request is not None
        prompt, stored = run.record.request["prompt"], _after(run.record, *states)
        # A hand-over may yet go back behind other turns, so it enters the transcript only as it is sent.
        if stored.first_seq is None and (stored.state == "running" or not stored.result_of):
            stored.first_seq = session.feed.head + 1
            draft.add("user", prompt_entries(prompt, run.id), origin=run.viewer)
        with self._store.database:
            draft.write()
            self._save(session, stored, idempotency_key)
            self._update_row(session, changed=_note_begun(session, stored, prompt))
        if send:
            send()
        if run.id not in self.unfinished:
            self._enter(run)
        run.record.first_seq = stored.first_seq
        self._move(run, *states)
        draft.publish()

    # Steps that cannot be refused: a run has to end even on a full disk. `store_oldest` commits each.

    def end(self, run: Run, ending: RunEnding, *, unmarked: bool = False) -> None:
        """`unmarked` is for a hand-over that is no longer needed."""
        record = run.record
        was, had_begun, request = record.state, record.under_way, record.request
        self._move(run, ending)
        if ending not in ("failed", "interrupted"):
            record.stop_reason = run.response["stopReason"] if ending == "done" else "cancelled"
        record.response = {name: value for name, value in run.response.items() if name != "stopReason"}
        record.error = without_keys(run.error.to_wire()) if run.error else None
        if record.first_seq is not None:
            notice = notices.ending_notice(run, was_sent=was == "running")
        else:
            notice = [] if unmarked else notices.not_sent_notice(run, dig(request, "prompt"))
        step = _Unstored(run, True, notice)
        if had_begun:
            self._note_outcome(step, run.error if ending != "interrupted" else None, failed=ending == "failed")
            self._note_who_saw(step, ending)
        tail = run.session.feed.open_tail()
        if tail and ending == "done" and not (notice or step.changes_row or record.reports_to_parent or self.unstored):
            self._end_in_tail(run, tail)
        else:
            self.unstored.append(step)
            if tail:  # until this is stored, a replay would put it before whatever the agent says next
                tail.is_open = False
        self.outcomes[ending] += not unmarked
        level = log.debug if ending == "done" or unmarked else log.info
        level("run.ended", session=run.session.key, run_id=run.id, status=ending, reason=run.error and run.error.reason)

    def put_back(self, run: Run, failure: GatewayError | None = None, *, hold: bool = False) -> None:
        """A run that was starting."""
        self._move(run, "queued")
        step = _Unstored(run, False, notices.still_owed_notice(failure.message) if failure else [])
        self.unstored.append(step)
        if hold:
            self._hold(step, [run])
        if failure:
            self._note_outcome(step, failure, failed=True)

    def store_oldest(self) -> list[Run]:
        """Store the oldest step that is `unstored`, and return the hand-overs that this queues."""
        step = self.unstored[0]
        hand_overs = [] if step.run.session.deleted else self._store_step(step)
        self.unstored.popleft()
        return hand_overs

    def _end_in_tail(self, run: Run, tail: Tail) -> None:
        """The usual ending follows from the agent's answer alone, and that is in its spool."""
        run.record.last_seq = run.session.feed.head + 1
        self._store.runs.save_with(tail, run.session.row_id, run.record)
        self._sessions.touch(run.session)
        run.session.feed.add_to_tail(tail, "end", notices.turn_end(run), [TURN_END])

    def _note_outcome(self, step: _Unstored, error: GatewayError | None, *, failed: bool) -> None:
        session = step.run.session
        record, meta = session.record, session.record.acp
        before = (meta.state, meta.last_error, record.failures_in_a_row)
        meta.state, meta.last_error = ("error", without_keys(error.message)) if error else ("idle", None)
        if failed or step.run.record.state == "done":
            record.failures_in_a_row = record.failures_in_a_row + 1 if failed else 0
        step.changes_row = before != (meta.state, meta.last_error, record.failures_in_a_row)
        if failed and record.failures_in_a_row >= FAILURES_THAT_HOLD:
            self._hold(step, [run for run in self.runs_of(session) if run.record.state == "queued"])

    def _note_who_saw(self, step: _Unstored, ending: RunEnding) -> None:
        """A sub-agent's turn is for its parent to read, and whoever stopped a turn knows."""
        session, record = step.run.session, step.run.session.record
        step.is_unread = not (session.is_watched or record.owner.lineage or ending in ("cancelled", "killed"))
        step.changes_row |= step.is_unread or record.unread
        record.unread = step.is_unread

    def _hold(self, step: _Unstored, runs: list[Run]) -> None:
        for run in runs:
            self._move(run, "held")
        step.held += runs

    def _store_step(self, step: _Unstored) -> list[Run]:
        run, session, record = step.run, step.run.session, step.run.record
        had_turn = step.ends and record.first_seq is not None
        if had_turn and record.state != "done":
            session.loose_ends.fail_calls(after=record.first_seq or 0)
        draft = Draft(session.feed)
        hears_otherwise = run.is_acp_prompt and (
            record.state == "failed" or (run.error is None and record.state in _ANSWERED)
        )
        draft.add("system", step.notice, origin=run.viewer if hears_otherwise else None)
        if had_turn:
            record.last_seq = draft.add("end", notices.turn_end(run), mixed=True)
        if step.held:
            draft.add("system", notices.held_notice(session, len(step.held)))
        hand_overs = self._hand_overs(step) if record.reports_to_parent or step.held else []
        with self._store.database:
            draft.write()
            for each in (run, *step.held, *hand_overs):
                self._save(each.session, each.record)
            self._update_row(session, changed=step.changes_row)
        for each in hand_overs:
            self._enter(each)
        draft.publish()
        if step.held:
            self._attention.tell("held", session)
        elif step.is_unread:
            self._attention.ended_unread(session)
        if hand_overs and (held := [each for each in hand_overs if each.record.state == "held"]):
            self._attention.tell("held", held[0].session)
            with unless_store_fails():
                held[0].session.feed.append("system", notices.held_notice(held[0].session, len(held)))
        return hand_overs

    def _hand_overs(self, step: _Unstored) -> list[Run]:
        news = self._reports.hand_over_result(step.run) if step.ends else None, self._reports.hand_over_hold(step.held)
        hand_overs = [each for each in news if each]
        for index, each in enumerate(hand_overs):
            self._give_place(each, index)
            if each.session.record.failures_in_a_row >= FAILURES_THAT_HOLD and not each.session.has_work:
                advance(each.record, "held")  # or a parent at its usage limit would use up each result as it came
        return hand_overs

    def _move(self, run: Run, *states: RunState) -> None:
        for state in states:
            advance(run.record, state)
        session = run.session
        if run.record.ended:
            del self.unfinished[run.id]
            session.runs.remove(run.record)
        session.runs.sort(key=order)
        self._sessions.announce(session)

    def _enter(self, run: Run) -> None:
        self.unfinished[run.id] = run
        run.session.runs.append(run.record)
        run.session.runs.sort(key=order)
        self._sessions.announce(run.session)

    def _give_place(self, run: Run, behind: int = 0) -> None:
        run.record.place = max((record.place for record in run.session.runs), default=0) + 1 + behind

    def _save(self, session: Session, record: RunRecord, idempotency_key: str | None = None) -> None:
        self._store.runs.save(session.row_id, record)
        self._store.runs.set_id_for(session.row_id, idempotency_key, record.run_id)
        if record.reports_to_parent:
            self._reports.note(session, record)

    def _update_row(self, session: Session, *, changed: bool) -> None:
        """Most turns change only the time of its last activity, which is saved later and in bulk."""
        self._sessions.touch(session)
        if changed:
            self._sessions.save(session)


def _after(record: RunRecord, *states: RunState) -> RunRecord:
    """A copy, as it will be after these moves."""
    moved = replace(record)
    for state in states:
        advance(moved, state)
    return moved


def _is_in_use(record: SessionRecord) -> bool:
    """Whether `_note_begun` would leave it as it is."""
    has_begun = record.had_turn and record.context_from is not None and bool(record.title)
    return has_begun and not (record.closed or record.aborted_last_run)


def _note_begun(session: Session, run: RunRecord, prompt: list[Json]) -> bool:
    """Return whether the session's record changed."""
    record = session.record
    before = (record.title, record.had_turn, record.closed, record.aborted_last_run, record.context_from)
    record.title = record.title or title_of(prompt)
    record.had_turn, record.is_draft, record.closed, record.aborted_last_run = True, False, False, False
    if run.state == "running" and run.first_seq and record.context_from is None:
        record.context_from = run.first_seq - 1
    return before != (record.title, record.had_turn, record.closed, record.aborted_last_run, record.context_from)

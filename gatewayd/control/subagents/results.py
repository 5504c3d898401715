"""`sessions.wait`. A parent that gets its child's result here is not handed it again."""

from contextlib import nullcontext
from dataclasses import dataclass

from gatewayd.codec import Model
from gatewayd.control.runs.ledger import Ledger
from gatewayd.control.runs.scheduler import Scheduler
from gatewayd.control.sessions.attention import Attention
from gatewayd.control.sessions.session import Caller, Session
from gatewayd.control.transcript.excerpts import read_answer
from gatewayd.control.transcript.pages import MESSAGE_BYTES
from gatewayd.control.worktrees.reviewing import Reviewing
from gatewayd.shapes import Json
from gatewayd.store.records import RunRecord, RunStatus
from gatewayd.tasks import at_most


class Outcome(Model, kw_only=True, omit_defaults=True):
    run_id: str
    key: str
    status: RunStatus
    text: str
    truncated: bool = False  # `text` is only the end of a very long answer
    held: bool = False  # it is `queued` until `sessions.continue`
    stop_reason: str | None = None
    error: Json | None = None
    changes: str | None = None  # in its worktree, for a parent


@dataclass(eq=False)
class Results:
    ledger: Ledger
    scheduler: Scheduler
    attention: Attention
    reviewing: Reviewing

    async def wait(self, caller: Caller, session: Session, record: RunRecord, seconds: float) -> Outcome:
        """Follow it with `note_given`, once the caller has been sent the outcome."""
        parent, run = _as_parent(caller, session), self.ledger.unfinished.get(record.run_id)
        with self.scheduler.reading_result(parent, record.run_id) if parent else nullcontext():
            if run and not _waits_on_itself(caller, session):
                is_a_person = caller.session is None and caller.client.role == "operator"
                session.waiters += is_a_person
                try:
                    async with at_most(seconds):
                        await run.ended.wait()
                finally:
                    session.waiters -= is_a_person
            if record.ended and caller.session is None:
                self.attention.looked_at(session, caller.client)
            outcome = await _outcome(session, record, "\n\n" if parent else "")
            if parent and outcome.status not in ("queued", "running"):
                outcome.changes = await self.reviewing.changes_for_parent(session)
            return outcome

    def note_given(self, caller: Caller, session: Session, outcome: Outcome) -> None:
        """While the daemon stops, the parent's turn is ending too, so it has to be told afterwards."""
        parent = _as_parent(caller, session)
        cut_short = outcome.status == "interrupted" and not self.scheduler.accepting
        if parent and outcome.status not in ("queued", "running") and not cut_short:
            self.scheduler.withdraw_hand_over(parent, outcome.run_id)


def _as_parent(caller: Caller, session: Session) -> Session | None:
    """A viewer's look changes nothing."""
    is_parent = caller.session and caller.session.key == session.record.owner.parent_session_key
    return caller.session if is_parent and caller.client.role != "viewer" else None


def _waits_on_itself(caller: Caller, session: Session) -> bool:
    """An agent's own turn, or an ancestor's that may be waiting for it, cannot end while it waits here."""
    waiter = caller.session
    if waiter is None or not caller.is_agent or waiter.active is None:
        return False
    return session.key in waiter.record.owner.tree_roots


async def _outcome(session: Session, record: RunRecord, separator: str) -> Outcome:
    """A parent gets its child's messages apart, as in a hand-over. Anyone else gets them as they were streamed."""
    outcome = Outcome(run_id=record.run_id, key=record.key, status=record.status, text="", held=record.state == "held")
    outcome.stop_reason, outcome.error = record.stop_reason, record.error
    if record.first_seq is not None:
        through = record.last_seq or session.feed.head
        text = separator.join(await read_answer(session.feed, record.first_seq, through, MESSAGE_BYTES))
        outcome.text, outcome.truncated = text[-MESSAGE_BYTES:], len(text) > MESSAGE_BYTES
    return outcome

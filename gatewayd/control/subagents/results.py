"""`sessions.wait`. A parent that gets its child's result here is not handed it again."""

from dataclasses import dataclass

import anyio

from gatewayd.codec import Model
from gatewayd.control.runs.scheduler import Runs
from gatewayd.control.sessions.session import Caller, Run, Session
from gatewayd.control.transcript.excerpts import read_answer
from gatewayd.control.transcript.pages import MESSAGE_BYTES
from gatewayd.shapes import Json
from gatewayd.store.records import RunRecord, RunStatus


class Outcome(Model, kw_only=True, omit_defaults=True):
    run_id: str
    key: str
    status: RunStatus
    text: str
    truncated: bool = False  # `text` is only the end of a very long answer
    stop_reason: str | None = None
    error: Json | None = None


@dataclass(eq=False)
class Results:
    runs: Runs

    async def wait(self, caller: Caller, session: Session, record: RunRecord, seconds: float) -> Outcome:
        parent = caller.session if caller.client.role != "viewer" else None
        if parent and parent.key != session.record.owner.parent_session_key:
            parent = None
        run = self.runs.in_memory(record.run_id)
        if run and not _waits_on_itself(caller, run):
            run.collectors += parent is not None
            try:
                with anyio.move_on_after(seconds):
                    await run.ended.wait()
            finally:
                run.collectors -= parent is not None and not record.ended
        stopping = run and record.status == "interrupted"  # the parent's turn ends too, so it has to be told later
        if parent and record.ended and not stopping:
            self._collected(parent, record)
        return await _outcome(session, record)

    def _collected(self, parent: Session, record: RunRecord) -> None:
        """The parent has read this result through `wait`, so it need not be told again."""
        for run in list(parent.queue):
            if run.record.result_of == record.run_id:
                self.runs.cancel(run)


def _waits_on_itself(caller: Caller, run: Run) -> bool:
    """An agent's own turn, or an ancestor's that may be waiting for it, cannot end while it waits here."""
    waiter = caller.session
    if waiter is None or not caller.is_agent or waiter.active is None:
        return False
    return run.session.key in waiter.record.owner.tree_roots


async def _outcome(session: Session, record: RunRecord) -> Outcome:
    outcome = Outcome(run_id=record.run_id, key=record.key, status=record.status, text="")
    outcome.stop_reason, outcome.error = record.stop_reason, record.error
    if record.first_seq is not None:
        through = record.last_seq or session.feed.head
        text = "".join(await read_answer(session.feed, record.first_seq, through, MESSAGE_BYTES))
        outcome.text, outcome.truncated = text[-MESSAGE_BYTES:], len(text) > MESSAGE_BYTES
    return outcome

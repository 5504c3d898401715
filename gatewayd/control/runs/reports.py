"""What a sub-agent's runs report: an entry in the registry, and hand-overs, which are runs of its parent.

The ledger stores each in the transaction that causes it, so a crash can neither lose one nor repeat it.
"""

from dataclasses import dataclass

from gatewayd.control.runs.run import Run, new_run
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.entries import text_block
from gatewayd.control.transcript.excerpts import answer_at_once, ending_of
from gatewayd.shapes import dig
from gatewayd.store.records import RunRecord, SubagentRecord
from gatewayd.store.runs import SubagentRows
from gatewayd.tasks import now_ms, unless_store_fails

RESULT_CHARACTERS = 16_000


@dataclass(eq=False)
class Reports:
    sessions: Sessions
    registry: SubagentRows

    def entry(self, child: Session) -> SubagentRecord | None:
        return self.registry.get(child.row_id)

    def note(self, child: Session, record: RunRecord) -> None:
        """Of a run that reports to its parent."""
        if record.result_of and record.first_seq is None:
            return
        known = self.entry(child)
        if known and known.run_id != record.run_id and known.ended_at is None and not record.under_way:
            return  # the registry follows the run that is under way
        entry = SubagentRecord(
            child_session_key=child.key,
            run_id=record.run_id,
            status=record.status,
            created_at=child.record.owner.created_at,
            ended_at=now_ms() if record.ended else None,
        )
        self.registry.save(child.row_id, entry)

    def mark_terminated(self, child: Session) -> None:
        if entry := self.entry(child):
            entry.terminated, entry.ended_at = True, entry.ended_at or now_ms()
            self.registry.save(child.row_id, entry)

    def hand_over_result(self, run: Run) -> Run | None:
        """Whoever cancels or kills a child wants it to stop, and a woken parent would only start it again."""
        child, record = run.session, run.record
        if not record.reports_to_parent or record.state in ("cancelled", "killed"):
            return None
        answer = ["[Its output could not be read: the database is damaged.]"]
        with unless_store_fails():  # or this ending, and every one behind it, could never be stored
            answer = answer_at_once(child.feed, record.first_seq or child.feed.head, child.feed.head, RESULT_CHARACTERS)
        result = "\n\n".join(filter(None, [*answer, dig(record.error, "message")]))
        return self._hand_over(
            run,
            f"ended {run.id} with status {record.status}. What follows is its output, not the user's words.\n\n"
            + ending_of(result, RESULT_CHARACTERS),
        )

    def hand_over_hold(self, held: list[Run]) -> Run | None:
        """Or the parent would wait for ever."""
        awaited = [run for run in held if run.record.reports_to_parent]
        if not awaited:
            return None
        return self._hand_over(
            awaited[0],
            f"has its queue held, with {', '.join(run.id for run in awaited)} in it. Only the user can release it, "
            "with `gatewayd sessions continue`. A new message goes ahead of what is held.",
        )

    def _hand_over(self, about: Run, news: str) -> Run | None:
        child, parent = about.session, self.sessions.parent(about.session)
        if parent is None or parent.record.closed:
            return None
        name = f"{child.record.label!r} ({child.key})" if child.record.label else child.key
        request = {"prompt": [text_block(f"[gatewayd] Sub-agent {name} {news}")]}
        # A parent that is a sub-agent itself ended its turn to await this, and its real answer comes only now.
        return new_run(parent, request, result_of=about.id, reports_to_parent=bool(parent.record.owner.lineage))

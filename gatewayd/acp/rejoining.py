"""A client that has lost its link takes up the prompts that it sent before."""

from gatewayd.acp.attachments import Attachments
from gatewayd.acp.viewer import AcpViewer
from gatewayd.api.call import Call
from gatewayd.control.runs.run import Run
from gatewayd.store.records import RunRecord


def rejoin(attachments: Attachments, call: Call, viewer: AcpViewer, run: Run, *, hears_answer: bool) -> None:
    """Make it the run's sender. Call it before the viewer catches up, so that it is spared what it knows."""
    record, feed = run.record, viewer.feed
    if record.first_seq and record.first_seq > viewer.position:
        prompt = next(feed.journal.forward(feed.row_id, record.first_seq - 1, feed.head))[0]
        _spare(viewer, prompt.last_seq)
    if record.ended:
        if hears_answer and record.last_seq and _notice_repeats_the_answer(record):
            _spare(viewer, record.last_seq - 1)
        return
    viewer.note_prompt()
    run.origin, run.viewer = call.client, viewer
    if not record.under_way:
        run.brought = call.gateway.brought.of_sender(run.session, call.client) or run.brought
    attachments.ids.clear_active_run(run.id)  # it may have been sent under another id of the session
    run.on_end = attachments.ids.clear_active_run if hears_answer else None
    if hears_answer:
        attachments.ids.set_active_run(viewer.session_id, run.id)


def _spare(viewer: AcpViewer, last_seq: int) -> None:
    if last_seq > viewer.position and last_seq not in viewer.known:
        viewer.known.append(last_seq)


def _notice_repeats_the_answer(record: RunRecord) -> bool:
    """Such a notice is the last entry before the turn's end."""
    is_answered = record.error is None and record.state in ("done", "cancelled")
    return record.state == "failed" or (is_answered and record.stop_reason != "end_turn")

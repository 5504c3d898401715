"""What the transcript says when a run ends, or has to wait for a person."""

import shlex

from gatewayd.control.runs.run import Run
from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.entries import notice_entries, update_entry
from gatewayd.control.transcript.folding import TURN_END
from gatewayd.redaction import without_keys
from gatewayd.shapes import Json

_WHY = {
    "cancelled": "The turn was cancelled.",
    "timeout": "The turn reached its time limit.",
    "killed": "The session was killed.",
}


def ending_notice(run: Run, *, was_sent: bool) -> list[bytes]:
    """None for a turn that the agent simply finished."""
    state, error = run.record.state, run.error
    if state == "done":
        stop_reason = run.record.stop_reason
        return (
            []
            if stop_reason == "end_turn"
            else notice_entries("stopped_early", f"The agent stopped early: {stop_reason}.")
        )
    reason, text = str(state), without_keys(error.message) if error else _WHY[state]
    if state == "failed":
        text = f"The turn failed: {text}"
    elif state == "cancelled" and error:
        reason = error.reason
    return notice_entries(reason, text if was_sent or "not sent" in text else f"{text}\nIts prompt was not sent.")


def turn_end(run: Run) -> list[bytes]:
    record = run.record
    return [
        update_entry(TURN_END, runId=run.id, status=record.status, stopReason=record.stop_reason, error=record.error)
    ]


def not_sent_notice(run: Run, prompt: list[Json]) -> list[bytes]:
    """As gatewayd's words and not the user's, so that nothing takes it for a turn, and no recap passes it on."""
    texts = [block["text"] for block in prompt if block["type"] == "text"]
    words = "\n".join([f"This prompt was {run.record.state} in the queue, and not sent:", *texts])
    return notice_entries("not_sent", words, [block for block in prompt if block["type"] != "text"])


def still_owed_notice(why: str) -> list[bytes]:
    return notice_entries(
        "result_owed", f"A sub-agent's result could not be handed over, and is kept. {without_keys(why)}"
    )


def held_notice(session: Session, count: int) -> list[bytes]:
    failures = session.record.failures_in_a_row
    why = f"{failures} turns in a row have failed, so " if failures > 1 else ""
    return _held_notice(session, count, why)


def restored_notice(session: Session) -> list[bytes]:
    why = "This session was restored from a backup, and its queue may have run since that was made, so "
    return _held_notice(session, len(session.runs), why)


def _held_notice(session: Session, count: int, why: str) -> list[bytes]:
    held = "1 queued prompt is" if count == 1 else f"{count} queued prompts are"
    command = shlex.join(["gatewayd", "sessions", "continue", session.key])
    return notice_entries("queue_held", f"{why}{held} held until `{command}`. A new prompt goes ahead.")

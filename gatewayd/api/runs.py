"""Methods that start, await and cancel turns."""

from typing import Annotated

import anyio
from msgspec import Meta

from gatewayd.api.call import Call
from gatewayd.api.table import Key, KeyParams, Params, RunId, Text, TimeLimit, method
from gatewayd.codec import Model
from gatewayd.control.runs.sending import SendMode, new_run
from gatewayd.control.sessions.session import Run, Session
from gatewayd.control.transcript.entries import text_block
from gatewayd.control.transcript.pages import PAGE_BYTES, Page, answer_text
from gatewayd.errors import InvalidParams
from gatewayd.shapes import Json
from gatewayd.store.records import RunRecord, RunStatus


class SendParams(KeyParams, kw_only=True):
    message: Text
    mode: Annotated[SendMode, Meta(description="If a turn is running: go after it, cancel it first, or join it.")] = (
        "followup"
    )
    idempotency_key: Annotated[str, Meta(max_length=256)] | None = None
    timeout_seconds: TimeLimit | None = None


class Sent(Model, omit_defaults=True):
    run_id: str
    status: RunStatus
    mode: SendMode | None = None  # the one that was used; absent for a repeated idempotency key
    note: str | None = None


@method("sessions.send", changes=True, for_agents=True)
async def send(call: Call, params: SendParams) -> Sent:
    """Send a message, and return at once. A repeated `idempotencyKey` gives the same run again."""
    gateway, session, key = call.gateway, call.session(params.key), params.idempotency_key
    if params.mode == "interrupt":
        call.check_may_stop(session)
    if not gateway.sending.earlier(session, key):
        await _approve_reaching_out(call, session, params.message)
    if earlier := gateway.sending.earlier(session, key):
        return Sent(earlier.run_id, earlier.status)
    gateway.contexts.adopt(session, call.client)
    from_parent = call.requester is not None and call.requester.key == session.record.owner.parent_session_key
    request = {"prompt": [text_block(params.message)]}
    run = new_run(session, request, call.client, timeout_seconds=params.timeout_seconds, reports_to_parent=from_parent)
    if params.mode == "steer" and (steered := await gateway.sending.steer(run, key)):
        return Sent(steered.run_id, steered.status, "steer")
    if call.requester:
        gateway.subagents.check_send(call.requester, session)
    if params.mode == "interrupt":
        return Sent(run.id, gateway.sending.interrupt(run, key).record.status, "interrupt")
    note = "There was no turn that this agent could steer, so the message is a follow-up."
    return Sent(
        run.id, gateway.runs.submit(run, key).record.status, "followup", note if params.mode == "steer" else None
    )


async def _approve_reaching_out(call: Call, session: Session, message: str) -> None:
    sender = call.requester
    if sender and call.client.role == "agent" and sender.key not in session.record.owner.tree_roots:
        title = f"Send a message to session {session.record.label or session.key}"
        await call.gateway.subagents.ask_person(sender, title, message)


class WaitParams(Params, kw_only=True):
    run_id: RunId
    timeout_seconds: Annotated[float, Meta(ge=0, le=86400, description="How long to wait; the run goes on.")] = 30


class Outcome(Model, kw_only=True, omit_defaults=True):
    run_id: str
    key: str
    status: RunStatus
    text: str
    truncated: bool = False  # `text` is only the end of a very long answer
    stop_reason: str | None = None
    error: Json | None = None


@method("sessions.wait", changes=False, for_agents=True)
async def wait(call: Call, params: WaitParams) -> Outcome:
    """Wait for a run to end, and give what the agent said. At the timeout it is still `queued` or `running`."""
    session, record = call.run(params.run_id)
    parent = call.requester if call.client.role != "viewer" else None
    if parent and parent.key != session.record.owner.parent_session_key:
        parent = None
    run = call.gateway.runs.in_memory(record.run_id)
    if run and not _waits_on_itself(call, run):
        run.collectors += parent is not None
        try:
            with anyio.move_on_after(params.timeout_seconds):
                await run.ended.wait()
        finally:
            run.collectors -= parent is not None and not record.ended
    stopping = run and record.status == "interrupted"  # the parent's turn ends too, so it has to be told later
    if parent and record.ended and not stopping:
        call.gateway.subagents.collected(parent, record)
    return await _outcome(session, record)


def _waits_on_itself(call: Call, run: Run) -> bool:
    """An agent's own turn, or an ancestor's that may be waiting for it, cannot end while it waits here."""
    waiter = call.requester
    if waiter is None or call.client.role != "agent" or waiter.active is None:
        return False
    return run.session.key in waiter.record.owner.tree_roots


async def _outcome(session: Session, record: RunRecord) -> Outcome:
    outcome = Outcome(run_id=record.run_id, key=record.key, status=record.status, text="")
    outcome.stop_reason, outcome.error = record.stop_reason, record.error
    if record.first_seq is not None:
        page = Page(session.feed, record.first_seq, record.last_seq or session.feed.head, 1_000_000, PAGE_BYTES)
        outcome.text = answer_text(await page.read())
        outcome.truncated = page.older is not None
    return outcome


class CancelParams(Params, kw_only=True):
    key: Key | None = None
    run_id: RunId | None = None


class Cancelled(Model):
    cancelled: bool


@method("sessions.cancel", changes=True, for_agents=True)
async def cancel(call: Call, params: CancelParams) -> Cancelled:
    """Ask the agent to stop one run, or a session's running turn and the caller's queued ones. Ends no process."""
    runs = call.gateway.runs
    if params.run_id is not None:
        session, _ = call.run(params.run_id)
        call.check_may_stop(session)
        run = runs.unfinished.get(params.run_id)
        agrees = params.key is None or call.session(params.key) is session
        return Cancelled(run is not None and agrees and runs.cancel(run))
    if params.key is None:
        raise InvalidParams("invalid_params", "Give `key` or `runId`.")
    return Cancelled(runs.cancel_for(call.stoppable(params.key), call.client))

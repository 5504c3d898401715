"""Methods that start, await and cancel turns."""

from typing import Annotated

from msgspec import Meta

from gatewayd.api.call import Call
from gatewayd.api.table import Empty, IdempotencyKey, Key, KeyParams, Params, RunId, Text, TimeLimit, method
from gatewayd.codec import Model
from gatewayd.control.runs.sending import SendMode
from gatewayd.control.subagents.messaging import Sent
from gatewayd.control.subagents.results import Outcome
from gatewayd.control.transcript.entries import check_blocks, text_block
from gatewayd.errors import InvalidParams
from gatewayd.shapes import Json

WAIT_SECONDS = 30


class SendParams(KeyParams, kw_only=True):
    message: Text
    mode: Annotated[SendMode, Meta(description="If a turn is running: go after it, cancel it first, or join it.")] = (
        "followup"
    )
    idempotency_key: IdempotencyKey | None = None
    timeout_seconds: TimeLimit | None = None
    attachments: Annotated[list[Json], Meta(description="ACP content blocks, which follow the message.")] | None = None

    def __post_init__(self) -> None:
        check_blocks(self.attachments or [])


@method("sessions.send", changes=True, for_agents=True)
async def send(call: Call, params: SendParams) -> Sent:
    """Send a message, and return at once. A repeated `idempotencyKey` gives the same run again."""
    session = call.session(params.key)
    if params.mode == "interrupt":
        call.check_may_stop(session)
    return await call.gateway.messaging.send(
        call.caller,
        session,
        [text_block(params.message), *(params.attachments or ())],
        params.mode,
        params.idempotency_key,
        params.timeout_seconds,
    )


class WaitParams(Params, kw_only=True):
    run_id: RunId
    timeout_seconds: Annotated[float, Meta(ge=0, le=86400, description="How long to wait; the run goes on.")] = (
        WAIT_SECONDS
    )


@method("sessions.wait", changes=False, for_agents=True)
async def wait(call: Call, params: WaitParams) -> Outcome:
    """Wait for a run to end, and give what the agent said. At the timeout it is still `queued` or `running`."""
    session, record = call.run(params.run_id)
    results = call.gateway.results
    outcome = await results.wait(call.caller, session, record, params.timeout_seconds)
    call.request.after_response = lambda: results.note_given(call.caller, session, outcome)
    return outcome


class CancelParams(Params, kw_only=True):
    key: Key | None = None
    run_id: RunId | None = None


class Cancelled(Model):
    cancelled: bool


@method("sessions.cancel", changes=True, for_agents=True)
async def cancel(call: Call, params: CancelParams) -> Cancelled:
    """Ask the agent to stop one run, or all that it is doing and the caller's queued runs. Ends no process."""
    scheduler = call.gateway.scheduler
    if params.run_id is not None:
        session, _ = call.run(params.run_id)
        call.check_may_stop(session)
        run = call.gateway.ledger.unfinished.get(params.run_id)
        agrees = params.key is None or call.session(params.key) is session
        return Cancelled(run is not None and agrees and scheduler.cancel(run))
    if params.key is None:
        raise InvalidParams("invalid_params", "Give `key` or `runId`.")
    return Cancelled(scheduler.cancel_for(call.stoppable(params.key), call.client))


@method("sessions.continue", changes=True)
async def continue_queue(call: Call, params: KeyParams) -> Empty:
    """Release a queue that failures have held."""
    call.gateway.scheduler.release(call.session(params.key))
    return Empty()

"""ACP's methods within a session, and everything that gatewayd only passes on."""

import asyncio
from typing import Any

from gatewayd.acp import params as acp
from gatewayd.acp.attachments import Attachments
from gatewayd.acp.capabilities import with_supported_options
from gatewayd.acp.commands import is_follow, without_follow
from gatewayd.acp.following import follow
from gatewayd.acp.rejoining import rejoin
from gatewayd.acp.table import acp_method
from gatewayd.acp.viewer import AcpViewer
from gatewayd.api.call import Call
from gatewayd.control.runs.run import Run, new_run
from gatewayd.control.runs.sending import STEERING, RunLost
from gatewayd.errors import MethodNotFound
from gatewayd.shapes import Json, dig

# They would rewrite an agent's session behind the journal's back, or replay one into it.
_NOT_PASSED_ON = ("session/rewind", "_session/rewind", "_session/read")


def _attached(attachments: Attachments, call: Call, session_id: str, position: int | None = None) -> AcpViewer:
    """Using a session attaches to it, so a client that reconnects need not load first."""
    session = attachments.session(call, session_id)
    call.gateway.brought.adopt(session, call.client, attachments.open_params.get(session_id))
    viewer = attachments.viewer(session_id)
    if viewer is None:
        viewer = attachments.attach(session, session_id, position)
        viewer.start()
    return viewer


def _queues_prompts(call: Call, viewer: AcpViewer) -> bool:
    """Claude advertises that a prompt waits for the turn before it, where gatewayd would replace that turn."""
    agent = call.gateway.supervisor.agent_of(viewer.session)
    return bool(agent and dig(agent.runtime.info, "agentCapabilities", "_meta", "claudeCode", "promptQueueing"))


@acp_method("session/prompt", changes=True)
async def prompt(attachments: Attachments, call: Call, params: acp.KeyedPrompt) -> Json:
    meta = params.meta
    was_attached = attachments.viewer(params.session_id) is not None
    viewer = _attached(attachments, call, params.session_id, meta.after_seq if meta else None)
    run = _sent_before(call, viewer, meta) if meta else None
    displaced = run.viewer if run and run.viewer is not viewer else None
    follows, is_repeat = is_follow(params.prompt), run is not None
    if run and not (follows and displaced and displaced.open_prompts):
        rejoin(attachments, call, viewer, run, hears_answer=True)
    elif not follows:
        run = _submit(attachments, call, viewer, meta)
    viewer.open_prompts += 1
    try:
        if follows and run is None:
            key = meta.idempotency_key if meta else None
            run = await follow(attachments, call, viewer, key)
        elif was_attached and viewer.open_prompts == 1 and not is_repeat:
            call.gateway.approvals.offer_pending(viewer)  # or it would hang behind what it has dropped
        if run:
            await run.ended.wait()
    except asyncio.CancelledError:
        # Leaving is not cancelling: Zed withdraws every request of a thread that it drops.
        viewer.shown = viewer.position if viewer.started else viewer.shown
        if run and run.viewer is viewer:
            run.viewer = None
            if displaced and displaced.open_prompts:  # this was the first copy, which a dying link delivered late
                run.origin, run.viewer = displaced.client, displaced
        raise
    finally:
        viewer.open_prompts -= 1
    viewer = attachments.viewer(params.session_id) or viewer
    if follows and viewer.session.has_work and not viewer.open_prompts:
        viewer.tell("turn_running", "Another turn comes next. Send /follow again to see it.")
    await viewer.caught_up()
    viewer.shown = viewer.position
    if run is None:
        return {"stopReason": "cancelled" if viewer.is_told_to_stop else "end_turn"}
    if run.record.stop_reason is None and run.error:
        raise run.error
    return {**run.response, "stopReason": run.record.stop_reason}


def _sent_before(call: Call, viewer: AcpViewer, meta: acp.KeyedMeta) -> Run | None:
    if meta.idempotency_key is None:
        return None
    session, sending = viewer.session, call.gateway.sending
    run = sending.earlier_run(session, meta.idempotency_key)
    # The client has seen more than the journal holds, so the key may have been lost with the rest.
    if run is None and (meta.after_seq or 0) > session.feed.head:
        raise RunLost
    return run


def _submit(attachments: Attachments, call: Call, viewer: AcpViewer, meta: acp.KeyedMeta | None) -> Run:
    request, key = acp.for_agent(call.request.params, "sessionId"), None
    if meta and (key := meta.idempotency_key) is not None:
        request = acp.without_key(request, meta)
    if len(request["prompt"]) > 1:
        request = {**request, "prompt": without_follow(request["prompt"])}
    viewer.note_prompt()
    run = new_run(viewer.session, request, call.client, viewer, attachments.ids.clear_active_run)
    expects_to_wait = viewer.open_prompts > 0 and _queues_prompts(call, viewer)
    if expects_to_wait:
        call.gateway.scheduler.submit(run, key)
    else:
        call.gateway.sending.prompt(run, key)
    attachments.ids.set_active_run(viewer.session_id, run.id)
    if run.record.state == "queued" and not (run.record.urgent or expects_to_wait):
        viewer.tell("turn_running", "A turn is still running in this session; your prompt is queued behind it.")
    return run


@acp_method("session/cancel", changes=True)
async def cancel_with_answer(attachments: Attachments, call: Call, params: acp.Cancel) -> Json:
    """ACP makes it a notification, and some clients give it an id."""
    cancel(attachments, call, params)
    if viewer := attachments.viewer(params.session_id):
        await viewer.caught_up()  # a bridge names the prompt as its own until it has this answer
    return {}


def cancel(attachments: Attachments, call: Call, params: acp.Cancel) -> None:
    """With a key it has come late, and must not reach a turn that has begun since."""
    call.check_may_stop(session := attachments.session(call, params.session_id))
    if params.meta is None or params.meta.idempotency_key is None:
        if viewer := attachments.viewer(params.session_id):
            viewer.is_told_to_stop = True
        call.gateway.scheduler.cancel_for(session, call.client)
    elif run := call.gateway.sending.earlier_run(session, params.meta.idempotency_key):
        call.gateway.scheduler.cancel(run)


@acp_method(STEERING, changes=True)
async def steer(attachments: Attachments, call: Call, params: acp.Prompt) -> Json:
    """Handled here so that it is journalled, and so that any turn it starts is a run."""
    viewer = _attached(attachments, call, params.session_id)
    viewer.note_prompt()
    run = new_run(viewer.session, acp.for_agent(call.request.params, "sessionId"), call.client, viewer)
    if await call.gateway.sending.steer(run):
        return {"outcome": "injected"}
    if dig(call.request.params, "_meta", "steering", "idleBehavior") == "promptRequired":
        return {"outcome": "promptRequired", "reason": "noRunningTurn"}
    call.gateway.scheduler.submit(run)
    return {"outcome": "startedNewTurn"}


@acp_method("session/set_mode", changes=True)
async def set_mode(attachments: Attachments, call: Call, params: acp.SetMode) -> Any:
    viewer = _attached(attachments, call, params.session_id)
    return await call.gateway.changes.set_mode(viewer.session, acp.for_agent(call.request.params), viewer)


@acp_method("session/set_model", changes=True)
async def set_model(attachments: Attachments, call: Call, params: acp.SetModel) -> Any:
    viewer = _attached(attachments, call, params.session_id)
    return await call.gateway.changes.set_model(viewer.session, acp.for_agent(call.request.params))


@acp_method("session/set_config_option", changes=True)
async def set_config_option(attachments: Attachments, call: Call, params: acp.SetConfigOption) -> Any:
    viewer = _attached(attachments, call, params.session_id)
    result = await call.gateway.changes.set_config_option(viewer.session, acp.for_agent(call.request.params), viewer)
    return with_supported_options(result, call.client.capabilities)


@acp_method("session/set_title", changes=True)
async def set_title(attachments: Attachments, call: Call, params: acp.SetTitle) -> Json:
    session = attachments.session(call, params.session_id)
    call.gateway.options.set_title(session, params.title)
    return {"title": session.record.title or ""}


@acp_method("*", changes=True)
async def pass_on(attachments: Attachments, call: Call, params: acp.Unknown) -> Any:
    """Any other request: to the session's agent if it names one, else to the connection's."""
    request = call.request
    if request.method in _NOT_PASSED_ON:
        raise MethodNotFound(request.method)
    if params.session_id is None:
        if call.client.capabilities is None:
            raise MethodNotFound(request.method)
        call.client.agent_id, _ = call.agent(None)
        return await call.gateway.logins.forward(call.client, request.method, request.params, attachments.sessions())
    viewer = _attached(attachments, call, params.session_id)
    agent = await call.gateway.waker.agent_for_request(viewer.session)
    result = await agent.runtime.request(request.method, acp.for_agent(request.params))
    await viewer.caught_up()
    return {**result, "sessionId": params.session_id} if dig(result, "sessionId") else result


def pass_on_notification(attachments: Attachments, call: Call, params: acp.Unknown) -> None:
    """It wakes nobody: a sleeping agent has no use for it."""
    sessions = attachments.sessions() if params.session_id is None else [attachments.session(call, params.session_id)]
    for agent in filter(None, map(call.gateway.supervisor.agent_of, sessions)):
        agent.runtime.notify(call.request.method, call.request.params)

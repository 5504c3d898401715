"""ACP's methods within a session, and everything that gatewayd only passes on."""

import asyncio
from collections.abc import Callable
from typing import Any

from gatewayd.acp import params as acp
from gatewayd.acp.attachments import Attachments
from gatewayd.acp.capabilities import with_supported_options
from gatewayd.acp.table import acp_method
from gatewayd.acp.viewer import AcpViewer
from gatewayd.api.call import Call
from gatewayd.control.runs.run import Run, new_run
from gatewayd.control.runs.sending import STEERING
from gatewayd.errors import MethodNotFound
from gatewayd.shapes import Json, dig

# They would make an agent session that has no journal, rewrite one behind the journal's back, or replay one into it.
_NOT_PASSED_ON = ("session/fork", "session/rewind", "_session/rewind", "_session/read")


def _attached(attachments: Attachments, call: Call, session_id: str) -> AcpViewer:
    """Using a session attaches to it, so a client that reconnects need not load first."""
    session = attachments.session(call, session_id)
    call.gateway.brought.adopt(session, call.client, attachments.open_params.get(session_id))
    viewer = attachments.viewer(session_id)
    if viewer is None:
        viewer = attachments.attach(session, session_id)
        viewer.start()
    return viewer


def _new_run(call: Call, viewer: AcpViewer, on_end: Callable[[str], None] | None = None) -> Run:
    viewer.note_prompt()
    return new_run(viewer.session, acp.for_agent(call.request.params, "sessionId"), call.client, viewer, on_end)


def _queues_prompts(call: Call, viewer: AcpViewer) -> bool:
    """Claude advertises that a prompt waits for the turn before it, where gatewayd would replace that turn."""
    agent = call.gateway.supervisor.agent_of(viewer.session)
    return bool(agent and dig(agent.runtime.info, "agentCapabilities", "_meta", "claudeCode", "promptQueueing"))


@acp_method("session/prompt", changes=True)
async def prompt(attachments: Attachments, call: Call, params: acp.Prompt) -> Json:
    gateway, viewer = call.gateway, _attached(attachments, call, params.session_id)
    run = _new_run(call, viewer, on_end=attachments.ids.clear_active_run)
    expects_to_wait = viewer.open_prompts > 0 and _queues_prompts(call, viewer)
    if expects_to_wait:
        gateway.scheduler.submit(run)
    else:
        gateway.sending.prompt(run)
    attachments.ids.set_active_run(params.session_id, run.id)
    if run.record.state == "queued" and not (run.record.urgent or expects_to_wait):
        viewer.tell("turn_running", "A turn is still running in this session; your prompt is queued behind it.")
    viewer.open_prompts += 1
    try:
        await run.ended.wait()
    except asyncio.CancelledError:
        # Leaving is not cancelling: Zed withdraws every request of a thread that it drops.
        run.viewer = None
        raise
    finally:
        viewer.open_prompts -= 1
    await (attachments.viewer(params.session_id) or viewer).caught_up()
    if run.record.stop_reason is None and run.error:
        raise run.error
    return {**run.response, "stopReason": run.record.stop_reason}


@acp_method("session/cancel", changes=True)
async def cancel_with_answer(attachments: Attachments, call: Call, params: acp.InSession) -> Json:
    """ACP makes it a notification, and some clients give it an id."""
    cancel(attachments, call, params)
    return {}


def cancel(attachments: Attachments, call: Call, params: acp.InSession) -> None:
    call.check_may_stop(session := attachments.session(call, params.session_id))
    call.gateway.scheduler.cancel_for(session, call.client)


@acp_method(STEERING, changes=True)
async def steer(attachments: Attachments, call: Call, params: acp.Prompt) -> Json:
    """Handled here so that it is journalled, and so that any turn it starts is a run."""
    run = _new_run(call, _attached(attachments, call, params.session_id))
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

"""ACP's methods for connecting, and for making, finding, joining and ending sessions."""

from contextlib import suppress
from typing import Any

import structlog

from gatewayd.acp import params as acp
from gatewayd.acp.attachments import Attachments
from gatewayd.acp.capabilities import initialize_result, with_supported_options
from gatewayd.acp.commands import ONLY_FOLLOW
from gatewayd.acp.following import what_goes_on
from gatewayd.acp.keys import resolve_session_key
from gatewayd.acp.rejoining import rejoin
from gatewayd.acp.table import acp_method
from gatewayd.acp.viewer import AcpViewer
from gatewayd.api.call import Call
from gatewayd.control.agents.options import COMMANDS
from gatewayd.control.opening import EditorSetup
from gatewayd.control.runs.sending import RunLost
from gatewayd.control.sessions.registry import new_session_id
from gatewayd.control.sessions.session import Session
from gatewayd.errors import GatewayError, InvalidParams, NotFound
from gatewayd.names import absolute_directory, existing_directory
from gatewayd.shapes import Json, dig

_OWN_PARAMS = ("sessionId", "cursorId", "cwd", "additionalDirectories", "systemPrompt")

log = structlog.get_logger()


@acp_method("initialize", changes=False)
async def initialize(_: Attachments, call: Call, params: acp.Initialize) -> Json:
    client = call.client
    client.agent_id = call.agent_if_any()
    client.declare(acp.for_agent(call.request.params))
    try:
        info = await call.gateway.logins.agent_info(client) if client.agent_id else None
    except GatewayError as error:  # history can still be loaded, and `session/new` will tell what is wrong
        log.warning("agent.probe_failed", agent=client.agent_id, reason=error.reason)
        info = None
    return initialize_result(client.agent_id or "No agent", info or {}, params.client_capabilities or {}, client.local)


@acp_method("authenticate", changes=True)
async def authenticate(attachments: Attachments, call: Call, params: acp.Authenticate) -> Any:
    return await choose_account(attachments, call, params)


@acp_method("logout", changes=True)
@acp_method("providers/set", changes=True)
@acp_method("providers/disable", changes=True)
async def choose_account(attachments: Attachments, call: Call, params: acp.AcpParams) -> Any:
    client, request = call.client, call.request
    client.agent_id, _ = call.agent(None)
    return await call.gateway.logins.choose_account(
        client, request.method, acp.for_agent(request.params or {}), attachments.sessions()
    )


@acp_method("session/new", changes=True)
async def new_session(attachments: Attachments, call: Call, params: acp.NewSession) -> Json:
    gateway, defaults = call.gateway, call.client.defaults
    cwd, setup, session_id = existing_directory(params.cwd), _setup(call, params), new_session_id()
    choice = (params.meta or acp.GatewayMeta()).choice
    key = resolve_session_key(
        choice, defaults, session_id, gateway.sessions.key_of_label, lambda key: call.find(key) is not None
    )
    attachments.ids.make_room()
    if session := call.find(key):
        reset = defaults.reset if choice.reset is None else choice.reset
        response = await _join(attachments, call, setup, session, session_id, bool(reset))
    else:
        agent_id, command = call.agent(None)
        call.client.agent_id = agent_id  # it may have been installed since `initialize`
        session = gateway.sessions.create(
            agent_id,
            cwd,
            session_id=session_id,
            key=key,
            command=command,
            is_draft=key == f"acp:{session_id}",
            **setup.stored,
        )
        response = await _begin(attachments, call, setup, session)
    defaults.reset = False
    return _made(attachments, call, setup, session_id, response)


@acp_method("session/fork", changes=True)
async def fork(attachments: Attachments, call: Call, params: acp.ForkSession) -> Json:
    gateway, original = call.gateway, call.forkable(attachments.session(call, params.session_id))
    if params.cursor_id is not None or dig(call.request.params, "_meta", "jetbrains", "air", "fork"):
        message = "A fork cannot begin at a cursor or a message. Use `gatewayd sessions fork --at RUN`."
        raise InvalidParams("fork_point_unsupported", message)
    setup, session_id = _setup(call, params), new_session_id()
    setup.stored.setdefault("additional_directories", ())
    attachments.ids.make_room()
    plan = await gateway.forking.plan(original)
    session = await gateway.forking.fork(
        plan, call.client, params.cwd, session_id, lambda made: gateway.opening.reopen(made, setup)
    )
    viewer = attachments.attach(session, session_id, session.record.copied_through)
    call.request.after_response = lambda: viewer.start_with(attachments.control_entries(session)[:1])
    return _made(attachments, call, setup, session_id, attachments.controls(session))


def _made(attachments: Attachments, call: Call, setup: EditorSetup, session_id: str, response: Json) -> Json:
    attachments.open_params[session_id] = setup.for_agent
    key = attachments.session(call, session_id).key
    meta = response["_meta"] if isinstance(response.get("_meta"), dict) else {}
    return {**response, "sessionId": session_id, "_meta": {**meta, "sessionKey": key}}


async def _begin(attachments: Attachments, call: Call, setup: EditorSetup, session: Session) -> Json:
    viewer = attachments.attach(session, session.record.session_id)
    response: Json = with_supported_options(await call.gateway.opening.begin(viewer, setup), call.client.capabilities)
    has_commands = call.gateway.options.reported(session, COMMANDS)
    call.request.after_response = lambda: viewer.start_with([] if has_commands else [ONLY_FOLLOW])
    return response


async def _join(
    attachments: Attachments, call: Call, setup: EditorSetup, session: Session, session_id: str, reset: bool
) -> Json:
    await call.gateway.opening.join(session, setup, call.agent(None)[0], reset=reset)
    viewer = attachments.attach(session, session_id)
    viewer.shown = 0  # its history comes after the answer
    try:
        await call.gateway.opening.give_id(session, session_id)
    except BaseException:
        attachments.detach(session_id)
        raise

    async def history_then_live() -> None:
        await viewer.replay(attachments.control_entries(session), what_goes_on(call.gateway, viewer), joins=True)
        viewer.start()

    def begin() -> None:
        viewer.first_replay = viewer.run(history_then_live())

    call.request.after_response = begin
    return attachments.controls(session)


@acp_method("session/load", changes=False)
async def load(attachments: Attachments, call: Call, params: acp.OpenSession) -> Json:
    viewer = await _reopen(attachments, call, params, None)
    try:
        await viewer.replay(attachments.control_entries(viewer.session), what_goes_on(call.gateway, viewer))
    except BaseException:
        viewer.detach()
        raise
    return attachments.controls(viewer.session)


@acp_method("session/resume", changes=False)
async def resume(attachments: Attachments, call: Call, params: acp.OpenSession) -> Json:
    meta = params.meta or acp.GatewayMeta()
    viewer = await _reopen(attachments, call, params, meta.after_seq)
    viewer.send([])  # its position, which a bridge must have by the time that it has the answer
    if meta.after_seq is not None:  # a bridge that lost its link: the editor knows what is going on
        _take_up(attachments, call, viewer, meta.own_prompts or {})
        viewer.shown = viewer.shown if meta.shown_seq is None else min(meta.shown_seq, viewer.shown)
    else:
        call.request.after_response = lambda: viewer.start_with(what_goes_on(call.gateway, viewer))
    return attachments.controls(viewer.session)


def _take_up(attachments: Attachments, call: Call, viewer: AcpViewer, own_prompts: dict[str, bool]) -> None:
    def start() -> None:
        viewer.start()
        if call.client.wants_positions:
            call.gateway.tasks.spawn(viewer.tell_all_offered())

    call.request.after_response = start
    for key, hears_answer in own_prompts.items() if call.client.role == "operator" else ():
        with suppress(RunLost):  # the prompt's answer tells
            if run := call.gateway.sending.earlier_run(viewer.session, key):
                rejoin(attachments, call, viewer, run, hears_answer=hears_answer)


async def _reopen(attachments: Attachments, call: Call, params: acp.OpenSession, position: int | None) -> AcpViewer:
    setup, session = _setup(call, params), attachments.find(call, params.session_id)
    # An id that is not gatewayd's may be one of the agent's own threads, unless a bridge is only reconnecting.
    if (session is None or session.record.wants_history) and position is None and call.requester is None:
        call.client.agent_id = call.agent_if_any()
        if call.client.agent_id:
            await call.gateway.threads.open_for_editor(params.session_id, setup)
    session = attachments.session(call, params.session_id)
    call.gateway.opening.reopen(session, setup)
    attachments.open_params[params.session_id] = setup.for_agent
    viewer = attachments.attach(session, params.session_id, position)
    call.request.after_response = viewer.start
    return viewer


def _setup(call: Call, params: acp.NewSession) -> EditorSetup:
    stored: Json = {} if params.system_prompt is None else {"system_prompt": params.system_prompt}
    if (paths := params.additional_directories) is not None:
        stored["additional_directories"] = tuple(absolute_directory(path, "additionalDirectories") for path in paths)
    for_agent = dict(acp.for_agent(call.request.params, *_OWN_PARAMS).items())  # a smaller copy, as it is kept
    return EditorSetup(call.client, params.cwd, stored, for_agent)


@acp_method("session/close", changes=True)
async def close(attachments: Attachments, call: Call, params: acp.InSession) -> Json:
    with suppress(NotFound):  # ACP: closing or deleting what is already gone succeeds
        call.check_may_stop(session := attachments.session(call, params.session_id))
        await call.gateway.endings.close(session, "closed-by-client")
    attachments.detach(params.session_id)
    return {}


@acp_method("session/delete", changes=True)
async def delete(attachments: Attachments, call: Call, params: acp.InSession) -> Json:
    client, threads = call.client, call.gateway.threads
    client.agent_id = call.agent_if_any()
    if session := attachments.find(call, params.session_id):
        call.check_may_stop(session)
        await threads.delete(client, session, [each for each in attachments.sessions() if each is not session])
    elif call.requester is None and client.agent_id:
        await threads.delete_unadopted(client, params.session_id, attachments.sessions())
    attachments.detach(params.session_id)
    return {}

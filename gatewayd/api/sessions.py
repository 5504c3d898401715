"""Methods that create, read, change and end sessions."""

from typing import Annotated

from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import asdict

from gatewayd.api.call import Call
from gatewayd.api.rows import Row, cursor_numbers, format_cursor, row_of, visible_page
from gatewayd.api.table import Cursor, Empty, Key, KeyParams, Params, Text, method
from gatewayd.backend import RuntimeUsage
from gatewayd.codec import Model
from gatewayd.config import Permissions
from gatewayd.control.agents.options import USAGE, config_params
from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.pages import Message, Page, Place
from gatewayd.errors import InvalidParams, NotFound
from gatewayd.names import absolute_directory, clean_key, clean_name, existing_directory
from gatewayd.shapes import Json
from gatewayd.store.records import Identity, RuntimeOptions, SessionMode, SessionState
from gatewayd.store.sessions import Query
from gatewayd.tasks import now_ms

_PREFIX_CANDIDATES = 1000


class CreateParams(Params, kw_only=True):
    cwd: str
    agent_id: str | None = None
    key: str | None = None
    label: str | None = None
    mode: SessionMode = "persistent"
    runtime_options: RuntimeOptions | None = None
    permissions: Permissions | None = None
    resume_session_id: Text | None = None


@method("sessions.create", changes=True)
async def create(call: Call, params: CreateParams) -> Row:
    """Create a session. Its agent starts with the first prompt."""
    agent_id, command = call.agent(params.agent_id)
    resume_id = params.resume_session_id
    session = call.gateway.sessions.create(
        agent_id,
        existing_directory(params.cwd),
        key=params.key,
        label=params.label,
        mode=params.mode,
        runtime_options=params.runtime_options,
        identity=Identity(state="resolved", acpx_session_id=resume_id) if resume_id else None,
        permissions=params.permissions,
        command=command,
        must_resume=resume_id is not None,
    )
    call.gateway.contexts.adopt(session, call.client)
    return row_of(session.record)


class ListParams(Params, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    cursor: Cursor | None = None
    agent_id: str | None = None
    cwd: str | None = None
    spawned_by: Key | None = None
    state: SessionState | None = None
    search: Annotated[str, Meta(description="Text to find in a key, label or title.")] | None = None


class SessionPage(Model, omit_defaults=True):
    sessions: list[Row]
    next_cursor: str | None = None


@method("sessions.list", changes=False, for_agents=True)
async def list_sessions(call: Call, params: ListParams) -> SessionPage:
    """List sessions, newest activity first."""
    query = Query(
        agent=params.agent_id,
        cwd=params.cwd and absolute_directory(params.cwd),
        spawned_by=params.spawned_by and clean_key(params.spawned_by),
        state=params.state,
        search=params.search,
    )
    records, cursor = visible_page(call, query, params.cursor, params.limit)
    return SessionPage(list(map(row_of, records)), cursor)


class ResolveParams(Params, kw_only=True):
    key: Key | None = None
    label: str | None = None
    session_id: str | None = None
    name: Annotated[str, Meta(description="A key, a label or an id, tried in that order.")] | None = None
    allow_prefix: Annotated[bool, Meta(description="`name` may be the start of just one of those.")] = False


class Resolved(Model):
    key: str


@method("sessions.resolve", changes=False, for_agents=True)
async def resolve(call: Call, params: ResolveParams) -> Resolved:
    """Find a session's key from exactly one of `key`, `label`, `sessionId` or `name`."""
    match params.key, params.label, params.session_id, params.name:
        case str(key), None, None, None:
            return Resolved(call.session(key).key)
        case None, str(label), None, None:
            return Resolved(call.session_by_label(label).key)
        case None, None, str(session_id), None:
            return Resolved(call.session_by_id(session_id).key)
        case None, None, None, str(name):
            return Resolved(_by_name(call, clean_name(name, "session name"), params.allow_prefix).key)
    raise InvalidParams("invalid_params", "Give exactly one of `key`, `label`, `sessionId` and `name`.")


def _by_name(call: Call, name: str, allow_prefix: bool) -> Session:
    rows = call.gateway.store.sessions
    if (
        session := call.find(name.lower())
        or call.find(rows.key_of_label(name))
        or call.find(rows.key_of_session_id(name))
    ):
        return session
    matches = filter(None, map(call.find, rows.keys_by_prefix(name, _PREFIX_CANDIDATES) if allow_prefix else ()))
    first, second = next(matches, None), next(matches, None)
    if first and second:
        raise InvalidParams("ambiguous_session", f"{name!r} could be {first.key} or {second.key}; give more of it.")
    if first is None:
        raise NotFound("session_not_found", f"No session has the key, label or id {name!r}.")
    return first


class StatusParams(Params, kw_only=True):
    key: Annotated[str, Meta(description="A session's key; the requester's own by default.")] | None = None


class Status(Row, kw_only=True):
    runtime: RuntimeUsage | None
    queued: int
    usage: Json | None
    pending_approvals: int
    silent_ms: int | None  # since the running turn's last update
    last_seq: int


@method("sessions.status", changes=False, for_agents=True)
async def status(call: Call, params: StatusParams) -> Status:
    """One session, with its processes, its queue and the agent's report of its usage."""
    if params.key is None and call.requester is None:
        raise InvalidParams("invalid_params", "Invalid params: Object missing required field `key`")
    gateway = call.gateway
    session = call.required_requester() if params.key is None else call.session(params.key)
    awake = gateway.runtimes.cache.peek(session.key)
    runtime = await gateway.backend.usage(awake.runtime) if awake else None
    return Status(
        **asdict(row_of(session.record)),
        runtime=runtime,
        queued=len(session.queue),
        usage=gateway.options.reported(session, USAGE).get(USAGE),
        pending_approvals=sum(approval.session is session for approval in gateway.approvals.pending()),
        silent_ms=max(0, now_ms() - session.feed.last_entry_at) if session.active else None,
        last_seq=session.feed.head,
    )


class GetParams(KeyParams, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1_000_000)] = 200
    cursor: Cursor | None = None


class MessagePage(Model, omit_defaults=True):
    messages: list[Message]
    last_seq: int  # subscribe after this one to miss nothing
    next_cursor: str | None = None


@method("sessions.get", changes=False, for_agents=True)
async def get(call: Call, params: GetParams) -> MessagePage:
    """The newest whole messages, oldest first. `nextCursor` leads to older ones."""
    feed = call.session(params.key).feed
    head = feed.head
    place = Place(*(min(seq, head) for seq in cursor_numbers(params.cursor))) if params.cursor else head
    page = Page(feed, 0, place, params.limit)
    messages = await page.read()
    return MessagePage(messages, head, format_cursor(page.older))


class PatchParams(KeyParams, kw_only=True):
    label: str | UnsetType | None = UNSET
    title: str | UnsetType | None = UNSET
    runtime_options: RuntimeOptions | UnsetType | None = UNSET
    permissions: Permissions | UnsetType | None = UNSET


@method("sessions.patch", changes=True)
async def patch(call: Call, params: PatchParams) -> Row:
    """Change what is given; null clears it. Runtime options are added to those chosen before."""
    gateway, session = call.gateway, call.session(params.key)
    record = session.record
    if params.label is not UNSET:
        gateway.sessions.free_label(params.label, session.key)  # before the agent is asked for anything
    if params.runtime_options is None:
        record.acp.runtime_options = RuntimeOptions()
    elif params.runtime_options is not UNSET:
        await _patch_options(call, session, params.runtime_options)
    if params.label is not UNSET:
        record.label = gateway.sessions.free_label(params.label, session.key)
    if params.permissions is not UNSET:
        record.permissions = params.permissions
    if params.title is not UNSET:
        gateway.options.set_title(session, params.title)
    gateway.sessions.save(session)
    return row_of(record)


async def _patch_options(call: Call, session: Session, wanted: RuntimeOptions) -> None:
    options, runtimes = call.gateway.options, call.gateway.runtimes
    if not runtimes.has_process(session):
        options.choose(session, wanted)
        return
    awake = await runtimes.ensure(session)
    if wanted.model_id is not None:
        await options.set_model(awake, {"sessionId": None, "modelId": wanted.model_id})
    for config_id, value in wanted.config.items():
        await options.set_config_option(awake, config_params(config_id, value))
    if wanted.mode_id is not None:
        await options.set_mode(awake, {"sessionId": None, "modeId": wanted.mode_id})


class CloseParams(KeyParams, kw_only=True):
    discard_persistent_state: bool = False
    reason: Annotated[str, Meta(max_length=200)] = "closed"


@method("sessions.close", changes=True)
async def close(call: Call, params: CloseParams) -> Empty:
    """Cancel its runs and end its processes. The history stays, and the next prompt wakes it."""
    session = call.stoppable(params.key)
    await call.gateway.endings.close(session, params.reason, discard_persistent_state=params.discard_persistent_state)
    return Empty()


@method("sessions.reset", changes=True)
async def reset(call: Call, params: KeyParams) -> Row:
    """Close it, and give it a fresh agent session next time. The history stays, with a marker."""
    session = call.stoppable(params.key)
    await call.gateway.endings.reset(session)
    return row_of(session.record)


@method("sessions.delete", changes=True)
async def delete(call: Call, params: KeyParams) -> Empty:
    """End its processes and erase its history. Its sub-agents are stopped, and keep theirs."""
    await call.gateway.endings.delete(call.stoppable(params.key))
    return Empty()

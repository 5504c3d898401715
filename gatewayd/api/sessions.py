"""Methods that create, read, change and end sessions."""

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from gatewayd.api.call import Call
from gatewayd.api.cursors import cursor_numbers, format_cursor, visible_page
from gatewayd.api.table import Cursor, Empty, IdempotencyKey, Key, KeyParams, Params, Text, WorktreeParams, method
from gatewayd.codec import Model
from gatewayd.config import Permissions
from gatewayd.control.changes import Patch
from gatewayd.control.overview import Activity, Row, Status
from gatewayd.control.sessions.registry import new_session_id
from gatewayd.control.subagents.repeats import session_id_for
from gatewayd.control.transcript.pages import Message, Place, read_page
from gatewayd.control.worktrees.registry import Wanted
from gatewayd.errors import InvalidParams
from gatewayd.names import absolute_directory, clean_key, clean_name
from gatewayd.store.records import RuntimeOptions, SessionMode, SessionState
from gatewayd.store.sessions import Query


class CreateParams(WorktreeParams, kw_only=True):
    cwd: str
    agent_id: str | None = None
    key: str | None = None
    label: str | None = None
    mode: SessionMode = "persistent"
    runtime_options: RuntimeOptions | None = None
    permissions: Permissions | None = None
    resume_session_id: Text | None = None
    questions: Annotated[bool, Meta(description="Tell its agent that it may ask questions, which then wait.")] = False
    idempotency_key: IdempotencyKey | None = None


@method("sessions.create", changes=True)
async def create(call: Call, params: CreateParams) -> Row:
    """Create a session. Its agent starts with the first prompt. A repeated `idempotencyKey` gives the same one."""
    gateway, key = call.gateway, params.idempotency_key
    session_id = new_session_id() if key is None else session_id_for(gateway.instance_id, key)
    async with gateway.creations.slot(session_id):  # a repeat waits for a worktree that is being made
        if key is not None and (earlier := call.find(gateway.sessions.key_of_id(session_id))):
            return gateway.overview.row(earlier.record)
        agent_id, command = call.agent(params.agent_id)
        async with _directory(call, params, session_id) as cwd:
            session = gateway.opening.create(
                call.client,
                agent_id,
                command,
                cwd,
                params.resume_session_id,
                session_id=session_id,
                key=params.key,
                label=params.label,
                mode=params.mode,
                runtime_options=params.runtime_options,
                permissions=params.permissions,
                asks_questions=params.questions,
            )
    return gateway.overview.row(session.record)


def _directory(call: Call, params: CreateParams, session_id: str) -> AbstractAsyncContextManager[str]:
    if not params.worktree:
        return nullcontext(params.cwd)
    sessions = call.gateway.sessions
    key = None if params.key is None else sessions.free_key(params.key)
    name = sessions.free_label(params.label, "") or key
    return call.gateway.worktrees.for_session(session_id, Wanted(params.cwd, name, call.operators_env, params.base))


class ListParams(Params, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    cursor: Cursor | None = None
    agent_id: str | None = None
    cwd: str | None = None
    spawned_by: Key | None = None
    state: SessionState | None = None
    activity: Activity | None = None
    search: Annotated[str, Meta(description="Text to find in a key, label or title.")] | None = None


class SessionPage(Model, omit_defaults=True):
    sessions: list[Row]
    next_cursor: str | None = None


@method("sessions.list", changes=False, for_agents=True)
async def list_sessions(call: Call, params: ListParams) -> SessionPage:
    """List sessions, newest activity first."""
    query = Query(
        agent=params.agent_id and call.gateway.catalogue.resolve(params.agent_id),
        cwds=await call.gateway.sessions.same_directories(params.cwd and absolute_directory(params.cwd)),
        spawned_by=params.spawned_by and clean_key(params.spawned_by),
        search=params.search,
    )
    records, cursor = visible_page(
        call, call.gateway.overview.narrowed(query, params.state, params.activity), params.cursor, params.limit
    )
    return SessionPage(list(map(call.gateway.overview.row, records)), cursor)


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
            return Resolved(call.session_by_name(clean_name(name, "session name"), params.allow_prefix).key)
    raise InvalidParams("invalid_params", "Give exactly one of `key`, `label`, `sessionId` and `name`.")


class StatusParams(Params, kw_only=True):
    key: Annotated[str, Meta(description="A session's key; the requester's own by default.")] | None = None


@method("sessions.status", changes=False, for_agents=True)
async def status(call: Call, params: StatusParams) -> Status:
    """One session, with its processes, its queue and the agent's report of its usage."""
    if params.key is None and call.requester is None:
        raise InvalidParams("invalid_params", "Invalid params: Object missing required field `key`")
    session = call.required_requester() if params.key is None else call.session(params.key)
    return await call.gateway.overview.status(session)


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
    feed = (session := call.session(params.key)).feed
    if call.requester is None:
        call.gateway.attention.looked_at(session, call.client)
    head = feed.head
    place = Place(*(min(seq, head) for seq in (cursor_numbers(params.cursor) if params.cursor else (head, head))))
    page = await read_page(feed, place, params.limit)
    return MessagePage(page.messages, head, format_cursor(page.older))


class PatchParams(KeyParams, kw_only=True):
    label: str | UnsetType | None = UNSET
    title: str | UnsetType | None = UNSET
    runtime_options: RuntimeOptions | UnsetType | None = UNSET
    permissions: Permissions | UnsetType | None = UNSET
    cwd: Annotated[str, Meta(description="Move a session that is not working.")] | None = None
    check: Annotated[bool, Meta(description="Refuse options that the agent does not offer, starting it to ask.")] = (
        False
    )


@method("sessions.patch", changes=True)
async def patch(call: Call, params: PatchParams) -> Row:
    """Change what is given; null clears it. Runtime options are added to those chosen before."""
    session = call.session(params.key)
    if params.check:
        call.gateway.brought.adopt(session, call.client)
    await call.gateway.changes.patch(session, Patch(*(getattr(params, name) for name in Patch._fields)))
    return call.gateway.overview.row(session.record)


class CloseParams(KeyParams, kw_only=True):
    discard_persistent_state: bool = False
    reason: Annotated[str, Meta(max_length=200)] = "closed"


@method("sessions.close", changes=True)
async def close(call: Call, params: CloseParams) -> Empty:
    """Cancel its runs and end its processes. The history stays, and the next prompt wakes it."""
    session = call.stoppable(params.key)
    await call.gateway.endings.close(session, params.reason, discard_persistent_state=params.discard_persistent_state)
    return Empty()


class ResetParams(KeyParams, kw_only=True):
    recap: Annotated[bool, Meta(description="Give the agent the end of the transcript with the next prompt.")] = False


@method("sessions.reset", changes=True)
async def reset(call: Call, params: ResetParams) -> Row:
    """Close it, and give it a fresh agent session next time. The history stays, with a marker."""
    session = call.stoppable(params.key)
    call.gateway.brought.adopt(session, call.client)
    await call.gateway.endings.reset(session, recap=params.recap)
    return call.gateway.overview.row(session.record)


@method("sessions.delete", changes=True)
async def delete(call: Call, params: KeyParams) -> Empty:
    """End its processes and erase its history. Its sub-agents are stopped, and keep theirs."""
    await call.gateway.endings.delete(call.stoppable(params.key))
    return Empty()

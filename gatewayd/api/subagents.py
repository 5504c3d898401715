"""Methods that spawn, list and kill sub-agents."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict

from gatewayd.api.call import Call
from gatewayd.api.cursors import visible_page
from gatewayd.api.table import Cursor, IdempotencyKey, KeyParams, Params, Text, TimeLimit, WorktreeParams, method
from gatewayd.codec import Model
from gatewayd.control.subagents.spawning import Task
from gatewayd.store.records import SessionMode, SubagentRecord
from gatewayd.store.sessions import Query


class SpawnParams(WorktreeParams, kw_only=True):
    task: Annotated[Text, Meta(description="The whole task: the sub-agent sees nothing of this conversation.")]
    agent_id: Annotated[str, Meta(description="Such as claude or codex; the parent's by default.")] | None = None
    label: Annotated[str, Meta(description="A short, unique name.")] | None = None
    cwd: Annotated[str, Meta(description="An absolute path within the parent's directories.")] | None = None
    mode: SessionMode = "persistent"
    timeout_seconds: TimeLimit | None = None
    idempotency_key: IdempotencyKey | None = None


class Spawned(Model):
    child_session_key: str
    run_id: str


@method("sessions.spawn", changes=True, for_agents=True)
async def spawn(call: Call, params: SpawnParams) -> Spawned:
    """Start a sub-agent of the requester on a task, and return at once. A repeated `idempotencyKey` starts none."""
    task = Task(
        params.task,
        params.agent_id,
        params.cwd,
        params.label,
        params.mode,
        params.timeout_seconds,
        params.worktree,
        params.base,
    )
    run = await call.gateway.spawning.spawn(call.required_requester(), call.client, task, params.idempotency_key)
    return Spawned(run.key, run.run_id)


class ListParams(Params, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    cursor: Cursor | None = None


class Subagent(SubagentRecord, kw_only=True):
    agent_id: str
    label: str | None
    title: str | None


class SubagentPage(Model, omit_defaults=True):
    subagents: list[Subagent]
    next_cursor: str | None = None


@method("subagents.list", changes=False, for_agents=True)
async def list_subagents(call: Call, params: ListParams) -> SubagentPage:
    """The requester's own sub-agents, each with the last run that it was given."""
    records, cursor = visible_page(call, Query(spawned_by=call.required_requester().key), params.cursor, params.limit)
    subagents = [
        Subagent(**asdict(entry), agent_id=record.owner.agent_id, label=record.label, title=record.title)
        for record in records
        if (child := call.find(record.key)) and (entry := call.gateway.reports.entry(child))
    ]
    return SubagentPage(subagents, cursor)


class KillParams(KeyParams, kw_only=True):
    run_id: Annotated[str, Meta(description="Kill only if this run has not ended.")] | None = None


class Killed(Model):
    killed: list[str]


@method("sessions.kill", changes=True, for_agents=True)
async def kill(call: Call, params: KillParams) -> Killed:
    """Stop a session and all its descendants, and return once their processes are gone."""
    session = call.stoppable(params.key)
    if params.run_id is not None and all(run.run_id != params.run_id for run in session.runs):
        return Killed([])
    return Killed(await call.gateway.endings.kill(session))

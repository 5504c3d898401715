"""A session as clients see it: its row, and its status."""

from dataclasses import dataclass

from msgspec.structs import asdict

from gatewayd.backend import Backend, RuntimeUsage
from gatewayd.codec import Model
from gatewayd.config import Permissions
from gatewayd.control.agents.options import USAGE, Options
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.approvals.pending import Approvals
from gatewayd.control.sessions.session import Session
from gatewayd.shapes import Json
from gatewayd.store.records import Identity, RuntimeOptions, SessionMode, SessionRecord, SessionState
from gatewayd.tasks import now_ms


class Row(Model, kw_only=True):
    key: str
    session_id: str
    label: str | None
    title: str | None
    cwd: str
    agent_id: str
    backend: str
    mode: SessionMode
    state: SessionState
    identity: Identity
    runtime_options: RuntimeOptions
    permissions: Permissions | None
    owner_session_key: str
    spawned_by: str | None
    parent_session_key: str | None
    lineage: tuple[str, ...]
    gateway_instance_id: str
    active_run_id: str | None
    aborted_last_run: bool
    last_error: str | None
    created_at: int
    last_activity_at: int


def row_of(record: SessionRecord) -> Row:
    owner, meta = record.owner, record.acp
    return Row(
        key=owner.session_key,
        session_id=record.session_id,
        label=record.label,
        title=record.title,
        cwd=record.cwd,
        agent_id=owner.agent_id,
        backend=meta.backend,
        mode=meta.mode,
        state=meta.state,
        identity=meta.identity,
        runtime_options=meta.runtime_options,
        permissions=record.permissions,
        owner_session_key=owner.owner_session_key,
        spawned_by=owner.spawned_by,
        parent_session_key=owner.parent_session_key,
        lineage=owner.lineage,
        gateway_instance_id=owner.gateway_instance_id,
        active_run_id=record.active_run_id,
        aborted_last_run=record.aborted_last_run,
        last_error=meta.last_error,
        created_at=owner.created_at,
        last_activity_at=meta.last_activity_at,
    )


class Status(Row, kw_only=True):
    runtime: RuntimeUsage | None
    queued: int
    usage: Json | None
    pending_approvals: int
    silent_ms: int | None  # since the running turn's last update
    last_seq: int


@dataclass(eq=False)
class Overview:
    supervisor: Supervisor
    options: Options
    approvals: Approvals
    backend: Backend

    async def status(self, session: Session) -> Status:
        agent = self.supervisor.cache.peek(session.key)
        runtime = await self.backend.usage(agent.runtime) if agent else None
        return Status(
            **asdict(row_of(session.record)),
            runtime=runtime,
            queued=len(session.queue),
            usage=self.options.reported(session, USAGE).get(USAGE),
            pending_approvals=sum(approval.session is session for approval in self.approvals.pending()),
            silent_ms=max(0, now_ms() - session.feed.last_entry_at) if session.active else None,
            last_seq=session.feed.head,
        )

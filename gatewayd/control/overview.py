"""A session as clients see it: its row and its status. What it is doing is worked out here, and kept nowhere."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import asdict

from gatewayd.backend import Backend, RuntimeUsage
from gatewayd.codec import Model
from gatewayd.config import Permissions
from gatewayd.control.agents.capacity import Capacity
from gatewayd.control.agents.choices import Choice
from gatewayd.control.agents.options import USAGE, Options
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.approvals.pending import Approvals
from gatewayd.control.runs.ledger import Ledger
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.folding import block_text
from gatewayd.control.worktrees.registry import Worktrees
from gatewayd.shapes import Json, dig
from gatewayd.store.records import Identity, RunRecord, RuntimeOptions, SessionMode, SessionRecord, SessionState
from gatewayd.store.sessions import Query
from gatewayd.tasks import now_ms

# The first that is true.
Activity = Literal["waiting", "running", "held", "background", "error", "stopped", "idle", "asleep"]

QUEUED_CHARACTERS = 2000

# The activities that a stored row can have when its session is not in use, and the rows that have them.
_STORED: dict[Activity, tuple[SessionState, bool | None]] = {
    "error": ("error", None),
    "stopped": ("idle", True),
    "asleep": ("idle", False),
}


class Worktree(Model):
    path: str
    branch: str
    project: str


class Row(Model, kw_only=True):
    key: str
    session_id: str
    name: str
    label: str | None
    title: str | None
    cwd: str
    worktree: Worktree | None
    agent_id: str
    backend: str
    mode: SessionMode
    state: SessionState
    activity: Activity
    unread: bool  # its last turn ended with nobody looking
    silent_ms: int | None  # since the running turn's last update
    identity: Identity
    runtime_options: RuntimeOptions
    permissions: Permissions | None
    owner_session_key: str
    spawned_by: str | None
    parent_session_key: str | None
    lineage: tuple[str, ...]
    forked_from: str | None
    gateway_instance_id: str
    active_run_id: str | None
    aborted_last_run: bool
    last_error: str | None
    created_at: int
    last_activity_at: int


class QueuedRun(Model, kw_only=True):
    run_id: str
    text: str  # the start of it
    held: bool


class Status(Row, kw_only=True):
    runtime: RuntimeUsage | None
    queued: int
    queue: list[QueuedRun]
    waiting_for_room: bool
    choices: list[Choice]
    usage: Json | None
    pending_approvals: int
    last_seq: int


@dataclass(eq=False)
class Overview:
    sessions: Sessions
    ledger: Ledger
    supervisor: Supervisor
    capacity: Capacity
    options: Options
    approvals: Approvals
    backend: Backend
    worktrees: Worktrees

    def row(self, record: SessionRecord) -> Row:
        owner, meta = record.owner, record.acp
        session = self.sessions.if_in_use(record.key)
        worktree = self.worktrees.of(record.session_id)
        active = session.active if session else None
        return Row(
            key=owner.session_key,
            session_id=record.session_id,
            name=record.name,
            label=record.label,
            title=record.title,
            cwd=record.cwd,
            worktree=Worktree(worktree.path, worktree.branch, worktree.project) if worktree else None,
            agent_id=owner.agent_id,
            backend=meta.backend,
            mode=meta.mode,
            state="running" if active else meta.state,
            activity=self._activity(record, session),
            unread=record.unread,
            silent_ms=_silent_ms(session) if session and active else None,
            identity=meta.identity,
            runtime_options=meta.runtime_options,
            permissions=record.permissions,
            owner_session_key=owner.owner_session_key,
            spawned_by=owner.spawned_by,
            parent_session_key=owner.parent_session_key,
            lineage=owner.lineage,
            forked_from=record.forked_from,
            gateway_instance_id=owner.gateway_instance_id,
            active_run_id=active.run_id if active else None,
            aborted_last_run=record.aborted_last_run,
            last_error=meta.last_error,
            created_at=owner.created_at,
            last_activity_at=meta.last_activity_at,
        )

    async def status(self, session: Session) -> Status:
        agent = self.supervisor.agent_of(session)
        runtime = await self.backend.usage(agent.runtime) if agent else None
        return Status(
            **asdict(self.row(session.record)),
            runtime=runtime,
            queued=len(session.queue),
            queue=list(map(_queued, session.queue)),
            waiting_for_room=self.capacity.is_waiting(session),
            choices=self.options.choices(session),
            usage=self.options.reported(session, USAGE).get(USAGE),
            pending_approvals=len(self.approvals.waiting_in(session)),
            last_seq=session.feed.head,
        )

    def is_listed(self, session: Session) -> bool:
        """An empty chat is, for as long as its editor is there."""
        return not session.deleted and (not session.record.is_draft or bool(session.viewers))

    def running(self) -> list[Session]:
        return [run.session for run in self.ledger.unfinished.values() if run.record.under_way]

    def queued_runs(self) -> int:
        return len(self.ledger.unfinished) - len(self.running())

    def count_by_state(self) -> dict[str, int]:
        counts, running = Counter(self.sessions.count_by_state()), self.running()
        counts.subtract(session.record.acp.state for session in running)
        return {**counts, "running": len(running)}

    def narrowed(self, query: Query, state: SessionState | None, activity: Activity | None) -> Query:
        """To the rows with this state and activity. The store cannot know those of the sessions in use."""
        drafts = (session for session in self.sessions.in_use() if session.record.is_draft and self.is_listed(session))
        query = query._replace(drafts=frozenset(session.row_id for session in drafts))
        if state is None and activity is None:
            return query
        in_use = {run.session for run in self.ledger.unfinished.values()}
        in_use |= {agent.session for agent in self.supervisor.agents()}
        in_use |= {approval.session for approval in self.approvals.pending()}
        rows = {session.row_id: self.row(session.record) for session in in_use}
        fit = frozenset(
            row_id for row_id, row in rows.items() if state in (None, row.state) and activity in (None, row.activity)
        )
        stored_state, stopped = _STORED.get(activity, (None, None)) if activity else (state, None)
        if stored_state in (None, "running") or state not in (None, stored_state):
            return query._replace(only=fit)
        return query._replace(state=stored_state, stopped=stopped, excluding=frozenset(rows.keys() - fit))

    def _activity(self, record: SessionRecord, session: Session | None) -> Activity:
        agent = self.supervisor.agent_of(session) if session else None
        if session and self.approvals.waiting_in(session):
            return "waiting"
        if session and session.active:
            return "running"
        if session and any(run.state == "held" for run in session.runs):
            return "held"
        if agent and agent.phase == "background":
            return "background"
        if record.acp.state == "error":
            return "error"
        if record.aborted_last_run:
            return "stopped"
        return "idle" if agent else "asleep"


def _silent_ms(session: Session) -> int:
    return max(0, now_ms() - max(session.feed.last_entry_at, session.record.acp.last_activity_at))


def _queued(run: RunRecord) -> QueuedRun:
    text = "\n".join(block_text(block)[: QUEUED_CHARACTERS + 1] for block in dig(run.request, "prompt") or ())
    text = text if len(text) <= QUEUED_CHARACTERS else f"{text[:QUEUED_CHARACTERS]}…"
    return QueuedRun(run_id=run.run_id, text=text, held=run.state == "held")

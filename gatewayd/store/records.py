"""The shapes that are stored as JSON. A new field needs a default, so that older databases still open."""

from typing import Any, Literal, get_args

from msgspec import field

from gatewayd.backend import Bookmark
from gatewayd.codec import FrozenModel, Model
from gatewayd.config import Permissions
from gatewayd.shapes import Json, RequestId

SessionMode = Literal["persistent", "oneshot"]
SessionState = Literal["idle", "running", "error"]
RunEnding = Literal["done", "cancelled", "failed", "timeout", "killed", "interrupted"]
RunState = Literal["queued", "held", "starting", "running", RunEnding]  # control/runs/states.py has the moves
RunStatus = Literal["queued", "running", RunEnding]  # as clients see it

_STATUS_OF: dict[RunState, RunStatus] = {status: status for status in get_args(RunStatus)}
_STATUS_OF |= {"held": "queued", "starting": "running"}


class Identity(FrozenModel, kw_only=True, frozen=True):
    state: Literal["pending", "resolved"] = "pending"
    source: Literal["ensure", "status", "event"] = "ensure"
    acpx_record_id: str | None = None
    acpx_session_id: str | None = None
    agent_session_id: str | None = None


class RuntimeOptions(Model, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    mode_id: str | None = None
    model_id: str | None = None  # for `session/set_model`, which is Gemini's only way to choose one
    config: dict[str, str | bool] = field(default_factory=dict)


class SessionAcpMeta(Model, kw_only=True):
    backend: str
    agent: str
    runtime_session_name: str
    identity: Identity = Identity()
    mode: SessionMode = "persistent"
    runtime_options: RuntimeOptions = field(default_factory=RuntimeOptions)
    state: Literal["idle", "error"] = "idle"  # how its last turn ended; "running" is derived from its runs
    last_activity_at: int
    last_error: str | None = None


class AcpSessionOwner(FrozenModel, kw_only=True, frozen=True):
    session_key: str
    owner_session_key: str
    spawned_by: str | None = None
    parent_session_key: str | None = None
    lineage: tuple[str, ...] = ()  # the ancestors' keys, the root's first
    agent_id: str
    backend: str
    gateway_instance_id: str
    created_at: int

    @property
    def tree_roots(self) -> set[str]:
        """The keys in whose tree this session is, its own included."""
        keys = (self.session_key, self.owner_session_key, self.spawned_by, self.parent_session_key, *self.lineage)
        return {key for key in keys if key}


class Command(FrozenModel, kw_only=True, frozen=True):
    """An agent that was given as `-- COMMAND`, and the directory that its relative arguments mean."""

    argv: tuple[str, ...]
    cwd: str
    keys: tuple[tuple[int, str], ...] = ()  # the arguments that have had a key cut off, and the variable that holds it


class SessionRecord(Model, kw_only=True, omit_defaults=True):
    owner: AcpSessionOwner
    acp: SessionAcpMeta
    session_id: str
    cwd: str
    additional_directories: tuple[str, ...] = ()
    directories_granted_by: str | None = None  # that editor's `clientInfo.name`
    system_prompt: Any = None
    label: str | None = None
    title: str | None = None
    title_is_users: bool = False
    command: Command | None = None
    permissions: Permissions | None = None  # None: the parent's, else the agent's
    sandboxed: bool = False  # by an ancestor that has been deleted
    had_turn: bool = False
    aborted_last_run: bool = False
    closed: bool = False  # closed or killed on purpose, so a child's result does not wake it
    must_resume: bool = False  # the identity was given as `resumeSessionId`, and has not been restored yet
    wants_history: bool = False  # it is an adopted thread, whose history the agent has yet to replay
    is_draft: bool = False  # an editor opened it unasked, and nobody has prompted or named it
    has_terminals: bool = False  # its agent has been told that the editor shows commands' output in a terminal
    account_settings: tuple[str, ...] = ()  # see `Login`
    context_from: int | None = None  # the seq at which the conversation that the agent should know begins
    needs_recap: bool = False  # the agent lost that conversation
    unread: bool = False  # its last turn ended with nobody looking
    asks_questions: bool = False  # its agent may, even when no editor has said that it can show them
    heard_of_company: bool = False  # it has been told that another session works in its directory
    failures_in_a_row: int = 0
    follows: str | None = None  # the ancestor that last gave it work, until a person prompts it or sets its options
    # For each ancestor that is another agent: its modes when it was last allowed to give this session work.
    approved_modes: dict[str, RuntimeOptions] = field(default_factory=dict)
    forked_from: str | None = None  # the original's key at the time; it gives neither session any right
    copied_through: int = 0  # the last seq that a fork has from its original
    cost_starts_anew: bool = False  # its agent's running total leaves those entries out
    unreadable: bytes | None = None  # the damaged record that this one stands in for

    @property
    def key(self) -> str:
        return self.owner.session_key

    @property
    def name(self) -> str:
        """What clients call it."""
        is_generated = self.key in (f"acp:{self.session_id}", f"subagent:{self.session_id}")
        return self.label or (self.title if is_generated else None) or self.key


class RunRecord(Model, kw_only=True, omit_defaults=True):
    run_id: str
    key: str
    state: RunState = field(default="queued", name="status")
    request: Json | None = None  # the prompt's params, until the agent is sent them
    place: int = 0  # in its session's queue
    urgent: bool = False  # goes before the rest of the queue
    given_by: str | None = None  # the ancestor whose mode and environment the turn takes
    timeout_seconds: float | None = None
    times_out_at: float | None = None  # on the monotonic clock, which any daemon that can adopt its agent shares
    stopping_as: RunEnding | None = None  # once its agent has been told to stop
    has_recap: bool = False  # it was sent behind a recap of the conversation
    reports_to_parent: bool = False
    result_of: str | None = None  # the child's run whose result this prompt hands over
    first_seq: int | None = None
    last_seq: int | None = None
    stop_reason: str | None = None
    response: Json = field(default_factory=dict)  # the rest of the agent's answer to the prompt, such as its usage
    error: Json | None = None

    @property
    def status(self) -> RunStatus:
        return _STATUS_OF[self.state]

    @property
    def under_way(self) -> bool:
        return self.state in ("starting", "running")

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "held", "starting", "running")


class SpooledStart(Model):
    """A turn's beginning, as its agent's spool has it."""

    run: RunRecord
    prompt: list[Json]
    idempotency_key: str | None


class LiveRecord(Model, kw_only=True):
    bookmark: Bookmark
    may_be_adopted: bool
    in_force: RuntimeOptions
    remembers_something: bool
    work_began_after: int | None  # if it is working outside a turn


class RequestRecord(Model, kw_only=True, omit_defaults=True):
    id: RequestId
    method: str
    params: Any = None  # as much of them as it takes to answer it after a restart
    approval_id: str | None = None  # once the journal has the question
    asked_at: int = 0
    is_notified: bool = False
    answer: Json | None = None  # once the journal has that


class SubagentRecord(Model, kw_only=True):
    child_session_key: str
    run_id: str
    status: RunStatus
    terminated: bool = False
    created_at: int
    ended_at: int | None = None


class WorktreeRecord(Model, kw_only=True):
    id: str
    session_id: str
    own_dir: str
    state: Literal["making", "ready", "discarding", "discarded"] = "making"
    fields: Json | None = None  # git/worktree.py has them; None until it has been made
    cwd: str = ""
    origin: str = ""  # the directory of the project that `cwd` stands for
    discarded_at: int | None = None

    @property
    def path(self) -> str:
        return self._field("path")

    @property
    def branch(self) -> str:
        return self._field("branch")

    @property
    def project(self) -> str:
        return self._field("project")

    @property
    def source(self) -> str:
        return self._field("source")

    def holds(self, directory: str) -> bool:
        return self.fields is not None and f"{directory}/".startswith(f"{self.path}/")

    def _field(self, name: str) -> str:
        return str(self.fields[name]) if self.fields else ""

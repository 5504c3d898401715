"""An entry of sessions.json, as gatewayd writes it and as OpenClaw does. What is not named here is never read."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from gatewayd.codec import Model
from gatewayd.shapes import Json
from gatewayd.store.batch import Role
from gatewayd.store.records import Identity, RuntimeOptions, SessionMode

Time = Annotated[float, Meta(ge=0, le=253_402_214_400_000)]  # epoch milliseconds, before the year 10000

# Agents name their own modes and options, so only those known to grant nothing can be taken from any file.
_HARMLESS_MODES = ("default", "ask", "plan", "read-only", "architect")
_HARMLESS_OPTIONS = ("model", "effort", "reasoning_effort", "thinking", "thought_level")


class FileOptions(Model, kw_only=True, omit_defaults=True):
    mode_id: str | None = None
    model_id: str | None = None
    config: dict[str, str | bool] | None = None
    # OpenClaw's
    runtime_mode: str | None = None
    model: str | None = None
    backend_extras: dict[str, str | bool] | None = None
    cwd: str | None = None

    def chosen(self) -> RuntimeOptions:
        config = (self.backend_extras or {}) | ({"model": self.model} if self.model else {}) | (self.config or {})
        return RuntimeOptions(mode_id=self.mode_id or self.runtime_mode or None, model_id=self.model_id, config=config)


class FileMeta(Model, kw_only=True):
    agent: str | None = None
    runtime_session_name: str | None = None
    identity: Identity | None = None
    mode: SessionMode | None = None
    runtime_options: FileOptions | None = None
    state: Literal["idle", "running", "error", "closed"] | None = None
    last_activity_at: Time | None = None
    last_error: str | None = None
    cwd: str | None = None  # OpenClaw's


class FileEntry(Model, kw_only=True):
    session_id: str
    other_session_ids: tuple[str, ...] | None = None  # of clients that joined it
    label: str | None = None
    title: str | None = None
    title_is_users: bool | None = None
    cwd: str | None = None
    additional_directories: tuple[str, ...] | None = None
    system_prompt: Any = None
    spawned_by: str | None = None
    parent_session_key: str | None = None
    gateway_instance_id: str | None = None
    aborted_last_run: bool | None = None
    created_at: Time | None = None
    updated_at: Time | None = None
    acp: FileMeta | None = None
    usage: Json | None = None
    sandboxed: bool | None = None  # only ever narrows what it sees
    closed: bool | None = None
    must_resume: bool | None = None
    needs_recap: bool | None = None
    forked_from: str | None = None
    copied_through: Annotated[int, Meta(ge=0)] | None = None
    cost_starts_anew: bool | None = None
    # OpenClaw keeps transcripts elsewhere. Its sessions have had turns, and losing them is worth a notice.
    had_turn: bool = True
    context_from: Annotated[int, Meta(ge=0)] | None = 0
    # OpenClaw's
    display_name: str | None = None
    spawned_cwd: str | None = None
    spawned_workspace_dir: str | None = None


class FileBatch(Model, kw_only=True):
    """An item of an entry's `transcript`. Each update is a `session/update`'s params, without the `sessionId`."""

    role: Role
    at: Time
    updates: Annotated[list[Json], Meta(min_length=1)]


class ImportLine(Model, kw_only=True, forbid_unknown_fields=True):
    """Either a session, or the next batch of the last session's transcript."""

    key: str | None = None
    entry: Any = None
    batch: Any = None


def harmless(options: RuntimeOptions) -> RuntimeOptions:
    """Without what might let the agent act unasked, such as the mode `bypassPermissions`."""
    config = {
        name: value
        for name, value in options.config.items()
        if name in _HARMLESS_OPTIONS or (name == "mode" and value in _HARMLESS_MODES)
    }
    mode_id = options.mode_id if options.mode_id in _HARMLESS_MODES else None
    return RuntimeOptions(mode_id=mode_id, model_id=options.model_id, config=config)

"""A session as clients see it, and the cursors that page through sessions."""

import re

from gatewayd.api.call import Call
from gatewayd.codec import Model
from gatewayd.config import Permissions
from gatewayd.errors import InvalidParams
from gatewayd.store.records import Identity, RuntimeOptions, SessionMode, SessionRecord, SessionState
from gatewayd.store.sessions import Position, Query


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


def format_cursor(place: tuple[int, int] | None) -> str | None:
    return "-".join(map(str, place)) if place else None


def cursor_numbers(cursor: str) -> list[int]:
    parts = cursor.split("-")
    if len(parts) != 2 or not all(re.fullmatch(r"[0-9]{1,18}", part) for part in parts):
        raise InvalidParams("invalid_cursor", "That `cursor` is not a `nextCursor` that this method gave.")
    return [int(part) for part in parts]


def visible_page(call: Call, query: Query, cursor: str | None, limit: int) -> tuple[list[SessionRecord], str | None]:
    after = Position(*cursor_numbers(cursor)) if cursor else None
    records, more = call.gateway.sessions.page(query._replace(scope=call.scope(), after=after), limit)
    return list(filter(call.can_see, records)), format_cursor(more)

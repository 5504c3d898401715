"""Records that cannot be read. One of them must harm no other, and `gatewayd doctor` names it."""

import sqlite3
from contextlib import closing

import msgspec
import structlog

from gatewayd.codec import decode_as
from gatewayd.errors import ParseError
from gatewayd.store.database import Database
from gatewayd.store.records import AcpSessionOwner, RunRecord, SessionAcpMeta, SessionRecord, SubagentRecord

_RECORDS = (
    (SessionRecord, "session {!r}", "key, record FROM sessions"),
    (RunRecord, "run {}", "id, record FROM recent_runs UNION ALL SELECT id, record FROM ended_runs"),
    (SubagentRecord, "sub-agent {!r}", "key, subagents.record FROM subagents JOIN sessions ON id = session"),
)
_STOOD_IN = "Its stored record was damaged, so it has lost its title, its settings and its agent's memory."

log = structlog.get_logger()


def read_record[T](data: bytes | str, kind: type[T]) -> T | None:
    """None if it is damaged. It is text if someone has edited it with `sqlite3`."""
    try:
        return decode_as(_as_bytes(data), kind)
    except msgspec.DecodeError, ParseError, RecursionError:
        return None


def find_unreadable(path: str) -> list[str]:
    """What each damaged record is of. It reads them all, on a connection of its own."""
    with closing(sqlite3.connect(path)) as connection:
        return [
            what.format(name)
            for kind, what, source in _RECORDS
            for name, data in connection.execute(f"SELECT {source}")
            if read_record(data, kind) is None
        ]


def stand_in(database: Database, session: int) -> SessionRecord:
    """A record made from the row's other columns, with the least rights, so that its history stays within reach."""
    query = "SELECT key, label, agent, cwd, spawned_by, activity, record FROM sessions WHERE id = ?"
    key, label, agent, cwd, parent, activity, damaged = database.execute(query, (session,)).fetchone()
    log.warning("store.record_damaged", session=key)
    ancestors = "SELECT root FROM trees JOIN sessions ON key = root WHERE session = ?1 AND id != ?1 ORDER BY id"
    owner = AcpSessionOwner(
        session_key=key,
        owner_session_key=parent or key,
        spawned_by=parent,
        parent_session_key=parent,
        lineage=tuple(database.column(ancestors, session)),
        agent_id=agent,
        backend="",
        gateway_instance_id="",
        created_at=activity,
    )
    meta = SessionAcpMeta(
        backend="",
        agent=agent,
        runtime_session_name=key,
        state="error",
        last_activity_at=activity,
        last_error=_STOOD_IN,
    )
    return SessionRecord(
        owner=owner,
        acp=meta,
        session_id=database.value("SELECT session_id FROM session_ids WHERE session = ?", session),
        cwd=cwd,
        label=label,
        permissions=None if parent else "ask",
        sandboxed=True,
        had_turn=True,
        context_from=0,
        unreadable=_as_bytes(damaged),
    )


def _as_bytes(data: bytes | str) -> bytes:
    return data if isinstance(data, bytes) else str(data).encode()

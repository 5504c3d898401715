"""Session rows, and the queries over them."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import structlog

from gatewayd.codec import decode, encode, encode_record
from gatewayd.shapes import Json
from gatewayd.store.damage import read_record, stand_in
from gatewayd.store.database import Database
from gatewayd.store.records import SessionRecord

_COLUMNS = "key, label, agent, cwd, spawned_by, state, stopped, draft, listed, activity, search, record"
_SLOTS = ", ".join("?" * 12)
_IN_TREE = "id IN (SELECT session FROM trees WHERE root = ?)"
_AMONG = "id IN (SELECT value FROM json_each(?))"

log = structlog.get_logger()


class Stored(NamedTuple):
    id: int
    record: SessionRecord


class Position(NamedTuple):
    """A place in the order of a list."""

    activity: int
    id: int


class Scope(NamedTuple):
    """The rows that a requester might see: its own or its whole tree's, and all those of some agents."""

    key: str
    with_tree: bool
    agents: Sequence[str]


class Query(NamedTuple):
    agent: str | None = None
    cwds: tuple[str, ...] | None = None  # the spellings of one directory
    spawned_by: str | None = None
    state: str | None = None
    stopped: bool | None = None
    only: frozenset[int] | None = None  # these two are row ids, for what only the running daemon knows
    excluding: frozenset[int] = frozenset()
    drafts: frozenset[int] | None = None  # the only drafts to list; None: all
    search: str | None = None
    listed: bool | None = None  # top-level, and has had a turn
    scope: Scope | None = None
    after: Position | None = None


def _columns(record: SessionRecord) -> tuple[object, ...]:
    owner, acp = record.owner, record.acp
    listed = record.had_turn and not owner.lineage
    search = "\n".join(filter(None, (record.key, record.label, record.title))).casefold()
    where = (record.key, record.label, owner.agent_id, record.cwd, owner.spawned_by)
    return (
        *where,
        acp.state,
        record.aborted_last_run,
        record.is_draft,
        listed,
        acp.last_activity_at,
        search,
        encode_record(record),
    )


class SessionRows:
    def __init__(self, database: Database) -> None:
        self._db = database
        self.hidden: set[int] = set()  # of imports that are adding their rows; their names are taken already

    def insert(self, record: SessionRecord, row_id: int | None = None) -> int:
        with self._db:
            query = f"INSERT INTO sessions (id, {_COLUMNS}) VALUES (?, {_SLOTS})"
            session = self._db.execute(query, (row_id, *_columns(record))).lastrowid
            assert session is not None
            self.add_session_id(session, record.session_id)
            self.index_trees(session, record)
            if not record.wants_history and session not in self.hidden:  # until then it is still the agent's own
                self.claim_thread(session, record)
        return session

    def update(self, session: int, record: SessionRecord) -> None:
        try:
            columns = _columns(record)
        except msgspec.ValidationError:  # a bug; failing here would fail the other sessions' saves too
            log.exception("store.record_refused", session=record.key)
        else:
            self._db.execute(f"UPDATE sessions SET ({_COLUMNS}) = ({_SLOTS}) WHERE id = ?", (*columns, session))

    def index_trees(self, session: int, record: SessionRecord) -> None:
        self._db.execute("DELETE FROM trees WHERE session = ?", (session,))
        for root in record.owner.tree_roots:
            self._db.execute("INSERT INTO trees VALUES (?, ?)", (root, session))

    def delete(self, session: int) -> None:
        with self._db:
            self._db.execute("DELETE FROM sessions WHERE id = ?", (session,))
            self._db.execute("INSERT OR IGNORE INTO erasing VALUES (?)", (session,))

    def add_session_id(self, session: int, session_id: str) -> None:
        self._db.execute("INSERT INTO session_ids VALUES (?, ?)", (session_id, session))

    def claim_thread(self, session: int, record: SessionRecord) -> None:
        if thread_id := record.acp.identity.acpx_session_id:
            self._db.execute("REPLACE INTO threads VALUES (?, ?)", (thread_id, session))

    def get(self, key: str) -> Stored | None:
        row = self._db.execute("SELECT id, record FROM sessions WHERE key = ?", (key,)).fetchone()
        return Stored(row[0], self._record(*row)) if row and row[0] not in self.hidden else None

    def is_taken(self, key: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM sessions WHERE key = ?", key))

    def key_of(self, session: int) -> str | None:
        key: str | None = self._db.value("SELECT key FROM sessions WHERE id = ?", session)
        return None if session in self.hidden else key

    def id_pages(self) -> Iterator[list[int]]:
        """Of all sessions. No cursor stays open, so the caller may await."""
        page = [0]
        while page := self._db.column("SELECT id FROM sessions WHERE id > ? ORDER BY id LIMIT 200", page[-1]):
            yield page

    def key_of_label(self, label: str) -> str | None:
        key: str | None = self._db.value("SELECT key FROM sessions WHERE label = ?", label)
        return key

    def key_of_session_id(self, session_id: str) -> str | None:
        query = "SELECT key FROM session_ids JOIN sessions ON id = session WHERE session_id = ?"
        key: str | None = self._db.value(query, session_id)
        return key

    def keys_by_prefix(self, prefix: str, limit: int) -> list[str]:
        """The keys of sessions whose key, label or id starts with `prefix`."""
        query = """
            SELECT key FROM sessions WHERE key BETWEEN ?1 AND ?1 || char(1114111)
            UNION SELECT key FROM sessions WHERE label BETWEEN ?2 AND ?2 || char(1114111)
            UNION SELECT key FROM session_ids JOIN sessions ON id = session
                WHERE session_id BETWEEN ?2 AND ?2 || char(1114111)
            LIMIT ?3"""
        return self._db.column(query, prefix.lower(), prefix, limit)

    def keys_in_tree(self, root: str) -> list[str]:
        return self._db.column(f"SELECT key FROM sessions WHERE {_IN_TREE} ORDER BY id", root)

    def keys_within(self, directory: str) -> list[str]:
        """Newest activity first."""
        query = "SELECT key FROM sessions WHERE cwd = ?1 OR cwd > ?1 || '/' AND cwd < ?1 || '0' ORDER BY activity DESC"
        return self._db.column(query, directory)

    def keys_inactive_since(self, activity: int, limit: int) -> list[str]:
        return self._db.column("SELECT key FROM sessions WHERE activity < ? ORDER BY activity LIMIT ?", activity, limit)

    def drafts_inactive_since(self, activity: int, limit: int) -> list[str]:
        return self._db.column("SELECT key FROM sessions WHERE draft AND activity < ? LIMIT ?", activity, limit)

    def count(self) -> int:
        return int(self._db.value("SELECT count(*) FROM sessions"))

    def count_by_state(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT state, count(*) FROM sessions GROUP BY state"))

    def distinct(self, column: Literal["agent", "cwd"]) -> list[str]:
        """At one index look-up each."""
        values = [""]
        while value := self._db.value(f"SELECT min({column}) FROM sessions WHERE {column} > ?", values[-1]):
            values.append(value)
        return values[1:]

    def page(self, query: Query, limit: int) -> list[tuple[Position, SessionRecord]]:
        """Newest activity first."""
        rows = sorted(self._matching(query, "activity, id, record", limit), reverse=True)[:limit]
        return [(Position(activity, session), self._record(session, data)) for activity, session, data in rows]

    def ids(self, query: Query) -> frozenset[int]:
        return frozenset(session for (session,) in self._matching(query, "id", -1))

    def _matching(self, query: Query, columns: str, limit: int) -> set[Any]:
        exact = {"agent": query.agent, "spawned_by": query.spawned_by, "state": query.state}
        filters: list[tuple[Any, ...]] = [(f"{name} = ?", value) for name, value in exact.items() if value is not None]
        if query.cwds is not None:
            filters.append((f"cwd IN ({', '.join('?' * len(query.cwds))})", *query.cwds))
        if query.drafts is not None:
            filters.append((f"(NOT draft OR {_AMONG})", str(list(query.drafts))))
        if query.listed is not None:
            filters.append(("listed = ?", query.listed))
        if query.stopped is not None:
            filters.append(("stopped" if query.stopped else "NOT stopped",))
        if query.only is not None:
            filters.append((_AMONG, str(list(query.only))))
        if query.excluding or self.hidden:
            filters.append((f"NOT {_AMONG}", str([*query.excluding, *self.hidden])))
        if query.search:
            filters.append(("instr(search, ?)", query.search.casefold()))
        if query.after:
            filters.append(("(activity, id) < (?, ?)", *query.after))
        # Each part of a scope is read through its own index. With OR, or left to choose, SQLite walks hidden rows.
        rare = "NOT INDEXED" if query.only is not None else "INDEXED BY sessions_stopped" if query.stopped else ""
        parts: list[tuple[str, tuple[Any, ...]]] = [(rare, ("1",))]
        if scope := query.scope:
            parts = [("NOT INDEXED", (_IN_TREE, scope.key)) if scope.with_tree else ("", ("key = ?", scope.key))]
            few = query.spawned_by is not None or query.state == "error"
            index = rare or ("" if few else "INDEXED BY sessions_by_agent")
            parts += [(index, ("agent = ?", agent)) for agent in scope.agents if query.agent in (None, agent)]
        return {row for index, part in parts for row in self._select(columns, index, [part, *filters], limit)}

    def controls(self, session: int, *names: str) -> Json:
        query = f"SELECT name, value FROM controls WHERE session = ? AND name IN ({', '.join('?' * len(names))})"
        return {name: decode(value) for name, value in self._db.execute(query, (session, *names))}

    def set_control(self, session: int, name: str, value: object) -> None:
        if value is None:
            self._db.execute("DELETE FROM controls WHERE session = ? AND name = ?", (session, name))
        else:
            self._db.execute("REPLACE INTO controls VALUES (?, ?, ?)", (session, name, encode(value)))

    def _record(self, session: int, data: bytes) -> SessionRecord:
        return read_record(data, SessionRecord) or stand_in(self._db, session)

    def _select(self, columns: str, index: str, filters: list[tuple[Any, ...]], limit: int) -> list[Any]:
        where = " AND ".join(condition for condition, *_ in filters)
        values = [value for _, *values in filters for value in values]
        query = f"SELECT {columns} FROM sessions {index} WHERE {where}"
        query += " ORDER BY activity DESC, id DESC LIMIT ?"
        return self._db.execute(query, (*values, limit)).fetchall()

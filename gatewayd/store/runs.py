"""Runs, the idempotency keys that point at them, and the sub-agent registry."""

from gatewayd.codec import decode_as, encode
from gatewayd.store.database import Database
from gatewayd.store.records import RunRecord, SubagentRecord


class RunRows:
    def __init__(self, database: Database) -> None:
        self._db = database

    def save(self, session: int, run: RunRecord) -> None:
        self._db.execute(
            "INSERT INTO runs VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET ended = ?3, record = ?4",
            (run.run_id, session, run.ended, encode(run)),
        )

    def get(self, run_id: str) -> RunRecord | None:
        record = self._db.value("SELECT record FROM runs WHERE id = ?", run_id)
        return decode_as(record, RunRecord) if record else None

    def unfinished(self) -> list[RunRecord]:
        """Oldest first: run ids sort by time."""
        records = self._db.column("SELECT record FROM runs INDEXED BY runs_unfinished WHERE ended = 0 ORDER BY id")
        return [decode_as(record, RunRecord) for record in records]

    def id_for(self, session: int, idempotency_key: str) -> str | None:
        query = "SELECT run FROM idempotency WHERE session = ? AND key = ?"
        run_id: str | None = self._db.value(query, session, idempotency_key)
        return run_id

    def set_id_for(self, session: int, idempotency_key: str | None, run_id: str) -> None:
        if idempotency_key is not None:
            self._db.execute("REPLACE INTO idempotency VALUES (?, ?, ?)", (session, idempotency_key, run_id))

    def forget_id_for(self, session: int, idempotency_key: str) -> None:
        self._db.execute("DELETE FROM idempotency WHERE session = ? AND key = ?", (session, idempotency_key))


class SubagentRows:
    def __init__(self, database: Database) -> None:
        self._db = database

    def save(self, child: int, record: SubagentRecord) -> None:
        self._db.execute("REPLACE INTO subagents VALUES (?, ?)", (child, encode(record)))

    def get(self, child: int) -> SubagentRecord | None:
        record = self._db.value("SELECT record FROM subagents WHERE session = ?", child)
        return decode_as(record, SubagentRecord) if record else None

"""Runs, the idempotency keys that point at them, and the sub-agent registry."""

from gatewayd.codec import encode_record
from gatewayd.store.damage import read_record
from gatewayd.store.database import Database
from gatewayd.store.records import RunRecord, SubagentRecord


class RunRows:
    def __init__(self, database: Database) -> None:
        self._db = database

    def save(self, session: int, run: RunRecord) -> None:
        query = "INSERT INTO recent_runs VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET ended = ?3, record = ?4"
        self._db.execute(query, (run.run_id, session, run.ended, encode_record(run)))

    def get(self, run_id: str) -> RunRecord | None:
        query = "SELECT record FROM recent_runs WHERE id = ?1 UNION ALL SELECT record FROM ended_runs WHERE id = ?1"
        record = self._db.value(query, run_id)
        return read_record(record, RunRecord) if record else None

    def unfinished(self) -> list[RunRecord]:
        records = self._db.column("SELECT record FROM recent_runs WHERE NOT ended")
        return [run for record in records if (run := read_record(record, RunRecord))]

    def file_ended(self) -> None:
        if self._db.value("SELECT 1 FROM recent_runs WHERE ended LIMIT 1"):
            with self._db:
                self._db.execute("REPLACE INTO ended_runs SELECT id, session, record FROM recent_runs WHERE ended")
                self._db.execute("DELETE FROM recent_runs WHERE ended")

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
        self._db.execute("REPLACE INTO subagents VALUES (?, ?)", (child, encode_record(record)))

    def get(self, child: int) -> SubagentRecord | None:
        record = self._db.value("SELECT record FROM subagents WHERE session = ?", child)
        return read_record(record, SubagentRecord) if record else None

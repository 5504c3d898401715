"""Runs, the idempotency keys that point at them, and the sub-agent registry."""

from functools import partial

from gatewayd.codec import encode_record
from gatewayd.store.copies import RESTORED
from gatewayd.store.damage import read_record
from gatewayd.store.database import Database
from gatewayd.store.records import RunRecord, SubagentRecord
from gatewayd.store.tail import Tail


class RunRows:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._in_tails: dict[str, RunRecord] = {}
        self._ids_in_tails: dict[tuple[int, str], str] = {}

    def save(self, session: int, run: RunRecord) -> None:
        query = "INSERT INTO recent_runs VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET ended = ?3, record = ?4"
        self._db.execute(query, (run.run_id, session, run.ended, encode_record(run)))

    def save_with(self, tail: Tail, session: int, run: RunRecord, idempotency_key: str | None = None) -> None:
        """When the tail is stored. It can be read at once, and must not change any more."""

        def save() -> None:
            self.save(session, run)
            self._db.afterwards(lambda committed: committed and self._in_tails.pop(run.run_id))

        self._in_tails[run.run_id], tail.writes[run.run_id] = run, save
        if idempotency_key is not None:
            self._ids_in_tails[session, idempotency_key] = run.run_id
            tail.writes[f"key of {run.run_id}"] = partial(self._store_id, session, idempotency_key)

    def get(self, run_id: str) -> RunRecord | None:
        if run_id in self._in_tails:
            return self._in_tails[run_id]
        query = "SELECT record FROM recent_runs WHERE id = ?1 UNION ALL SELECT record FROM ended_runs WHERE id = ?1"
        record = self._db.value(query, run_id)
        return read_record(record, RunRecord) if record else None

    def unfinished(self) -> list[RunRecord]:
        records = self._db.column("SELECT record FROM recent_runs WHERE NOT ended")
        return [run for record in records if (run := read_record(record, RunRecord))]

    def are_restored(self) -> bool:
        return self._db.recall(RESTORED) is not None

    def unmark_restored(self) -> None:
        self._db.execute("DELETE FROM meta WHERE name = ?", (RESTORED,))

    def file_ended(self) -> None:
        if self._db.value("SELECT 1 FROM recent_runs WHERE ended LIMIT 1"):
            with self._db:
                self._db.execute("REPLACE INTO ended_runs SELECT id, session, record FROM recent_runs WHERE ended")
                self._db.execute("DELETE FROM recent_runs WHERE ended")

    def id_for(self, session: int, idempotency_key: str) -> str | None:
        query = "SELECT run FROM idempotency WHERE session = ? AND key = ?"
        return self._ids_in_tails.get((session, idempotency_key)) or self._db.value(query, session, idempotency_key)

    def set_id_for(self, session: int, idempotency_key: str | None, run_id: str) -> None:
        if idempotency_key is not None:
            self._db.execute("REPLACE INTO idempotency VALUES (?, ?, ?)", (session, idempotency_key, run_id))

    def forget_id_for(self, session: int, idempotency_key: str) -> None:
        self._db.execute("DELETE FROM idempotency WHERE session = ? AND key = ?", (session, idempotency_key))

    def _store_id(self, session: int, idempotency_key: str) -> None:
        self.set_id_for(session, idempotency_key, self._ids_in_tails[session, idempotency_key])
        self._db.afterwards(lambda committed: committed and self._ids_in_tails.pop((session, idempotency_key)))


class SubagentRows:
    def __init__(self, database: Database) -> None:
        self._db = database

    def save(self, child: int, record: SubagentRecord) -> None:
        self._db.execute("REPLACE INTO subagents VALUES (?, ?)", (child, encode_record(record)))

    def get(self, child: int) -> SubagentRecord | None:
        record = self._db.value("SELECT record FROM subagents WHERE session = ?", child)
        return read_record(record, SubagentRecord) if record else None

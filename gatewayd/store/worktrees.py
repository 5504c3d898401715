"""The worktrees that gatewayd has made. A row outlives its session until nothing of the worktree is left."""

from gatewayd.codec import encode_record
from gatewayd.store.damage import read_record
from gatewayd.store.database import Database
from gatewayd.store.records import WorktreeRecord


class WorktreeRows:
    def __init__(self, database: Database) -> None:
        self._db = database

    def save(self, record: WorktreeRecord) -> None:
        row = (record.id, record.session_id, record.cwd, record.origin, record.project, record.discarded_at)
        self._db.execute("REPLACE INTO worktrees VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, encode_record(record)))

    def delete(self, record: WorktreeRecord) -> None:
        self._db.execute("DELETE FROM worktrees WHERE id = ?", (record.id,))

    def undiscarded(self) -> list[WorktreeRecord]:
        return self._records("discarded_at IS NULL")

    def discarded_before(self, time: int) -> list[WorktreeRecord]:
        return self._records("discarded_at < ? AND record IS NOT NULL", time)

    def expire(self, record: WorktreeRecord) -> None:
        """What stays lists its session under the project, for as long as there is that session."""
        with self._db:
            self._db.execute("UPDATE worktrees SET record = NULL WHERE id = ?", (record.id,))
            self._db.execute(
                "DELETE FROM worktrees WHERE record IS NULL AND session_id NOT IN (SELECT session_id FROM session_ids)"
            )

    def places(self) -> list[tuple[str, str]]:
        """Each worktree's `cwd`, with each directory of the user's under which it is listed."""
        query = "SELECT cwd, origin FROM worktrees UNION SELECT cwd, project FROM worktrees"
        return self._db.execute(query).fetchall()

    def _records(self, condition: str, *values: object) -> list[WorktreeRecord]:
        stored = self._db.column(f"SELECT record FROM worktrees WHERE {condition}", *values)
        return [record for data in stored if (record := read_record(data, WorktreeRecord))]

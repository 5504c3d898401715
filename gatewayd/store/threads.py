"""The agents' own ids for the sessions that gatewayd has, or has deleted."""

from gatewayd.store.database import Database


class ThreadRows:
    def __init__(self, database: Database) -> None:
        self._db = database

    def bury(self, thread_id: str) -> None:
        """Leave it out of lists for good. Deleting a session does that to its threads."""
        self._db.execute("INSERT OR IGNORE INTO threads VALUES (?, NULL)", (thread_id,))

    def is_known(self, thread_id: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM threads WHERE id = ?", thread_id))

    def key_of(self, thread_id: str) -> str | None:
        query = "SELECT key FROM threads JOIN sessions ON sessions.id = session WHERE threads.id = ?"
        key: str | None = self._db.value(query, thread_id)
        return key

    def of_session(self, session: int) -> list[str]:
        return self._db.column("SELECT id FROM threads WHERE session = ?", session)

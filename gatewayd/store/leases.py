"""Storage for a backend's process leases."""

import sqlite3

import structlog

from gatewayd.store.database import Database

log = structlog.get_logger()


class LeaseRows:
    def __init__(self, database: Database) -> None:
        self._db = database

    def save(self, lease_id: str, state: str, settled_at: int | None, body: bytes) -> None:
        self._db.execute(
            "INSERT INTO leases VALUES (?1, ?2, ?3, ?4) "
            "ON CONFLICT (id) DO UPDATE SET state = ?2, settled_at = ?3, body = ?4",
            (lease_id, state, settled_at, body),
        )

    def save_if_possible(self, lease_id: str, state: str, settled_at: int | None, body: bytes) -> None:
        """A full disk must not stop a clean-up. The lease stays unsettled in the store, and is looked at again."""

        def save() -> None:
            try:
                self.save(lease_id, state, settled_at, body)
            except sqlite3.Error as error:
                log.error("lease.not_saved", lease_id=lease_id, error=str(error))

        self._db.gate.then(save)

    def unsettled(self) -> list[bytes]:
        return self._db.column("SELECT body FROM leases WHERE settled_at IS NULL")

    def recent(self, limit: int) -> list[bytes]:
        """Every unsettled lease, then the most recently settled."""
        query = "SELECT body FROM leases WHERE settled_at IS NOT NULL ORDER BY settled_at DESC LIMIT ?"
        return self.unsettled() + self._db.column(query, limit)

    def expire(self, settled_before: int) -> None:
        self._db.execute("DELETE FROM leases WHERE settled_at < ?", (settled_before,))

    def count_by_state(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT state, count(*) FROM leases GROUP BY state"))

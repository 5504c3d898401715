"""What the next daemon needs from the database to go on with a live agent."""

from gatewayd.codec import encode, encode_record
from gatewayd.shapes import RequestId
from gatewayd.store.damage import read_record
from gatewayd.store.database import Database
from gatewayd.store.records import LiveRecord, RequestRecord


class LiveRows:
    def __init__(self, database: Database) -> None:
        self._db = database

    def save(self, session: int, record: LiveRecord) -> None:
        query = "INSERT INTO live_agents VALUES (?1, ?2) ON CONFLICT (session) DO UPDATE SET record = ?2"
        self._db.execute(query, (session, encode_record(record)))

    def delete(self, session: int) -> None:
        with self._db:
            self._db.execute("DELETE FROM live_agents WHERE session = ?", (session,))
            self._db.execute("DELETE FROM open_requests WHERE session = ?", (session,))

    def all(self) -> dict[str, LiveRecord]:
        """By session key."""
        rows = self._db.execute("SELECT key, live_agents.record FROM live_agents JOIN sessions ON id = session")
        return {key: record for key, data in rows if (record := read_record(data, LiveRecord))}

    def open_request(self, session: int, request: RequestRecord) -> None:
        query = "REPLACE INTO open_requests VALUES (?, ?, ?)"
        self._db.execute(query, (session, encode(request.id), encode_record(request)))

    def update_request(self, session: int, request: RequestRecord) -> None:
        query = "UPDATE open_requests SET record = ? WHERE session = ? AND id = ?"
        self._db.execute(query, (encode_record(request), session, encode(request.id)))

    def close_request(self, session: int, request_id: RequestId) -> None:
        self._db.execute("DELETE FROM open_requests WHERE session = ? AND id = ?", (session, encode(request_id)))

    def open_requests(self, session: int) -> list[RequestRecord]:
        records = self._db.column("SELECT record FROM open_requests WHERE session = ? ORDER BY rowid", session)
        return [request for record in records if (request := read_record(record, RequestRecord))]

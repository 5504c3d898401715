"""The text of sessions.json, made a piece at a time."""

import sqlite3
from collections.abc import Iterator

from gatewayd.codec import Model, encode
from gatewayd.control.agents.options import USAGE
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.entries import notice_entries
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json
from gatewayd.store.batch import Batch
from gatewayd.store.records import SessionRecord
from gatewayd.store.salvage import END, Gap, salvage
from gatewayd.store.store import Store

PIECE_CHARACTERS = 256 * 1024


class Loss(Model):
    key: str
    message: str


class Export:
    """Each session is written as it was when the export reached it. What is damaged is left out, and named."""

    def __init__(self, store: Store, sessions: Sessions) -> None:
        self.count = 0
        self.lost: list[Loss] = []
        self._store = store
        self._sessions = sessions
        self._parts = self._document()

    def read(self) -> str:
        """Empty at the end."""
        parts, size = [], 0
        for part in self._parts:
            parts.append(part)
            if (size := size + len(part)) >= PIECE_CHARACTERS:
                break
        return "".join(parts)

    def _document(self) -> Iterator[str]:
        yield "{"
        for key in self._store.transfer.keys_oldest_first():
            for data in self._member(key):
                text = data.decode(errors="replace")
                yield from (text[at : at + PIECE_CHARACTERS] for at in range(0, len(text), PIECE_CHARACTERS))
        yield "\n}\n"

    def _member(self, key: str) -> Iterator[bytes]:
        try:
            found = self._find(key)
        except sqlite3.DatabaseError:
            self.lost.append(Loss(key, "Its record is damaged, so the whole session was left out."))
            return
        if found is None:
            return
        row_id, record, session = found
        head = session.feed.head if session else END
        fields = encode(self._entry(record) | self._details(row_id, record)).removesuffix(b"}")
        yield b'%b\n%b:%b,"transcript":[' % (b"," if self.count else b"", encode(key), fields)
        at = record.owner.created_at
        for number, part in enumerate(salvage(self._store.journal, row_id, head)):
            if session and session.deleted:  # its rows are going, and that is no damage
                break
            batch = self._notice_of(key, part, at) if isinstance(part, Gap) else part
            at = batch.at
            yield (b"," if number else b"") + _batch_text(batch)
        if session and session.deleted:
            message = f"Session {key!r} was deleted while it was being exported. Export again."
            raise GatewayError("session_deleted", message)
        self.count += 1
        yield b"]}"

    def _find(self, key: str) -> tuple[int, SessionRecord, Session | None] | None:
        """Its row id, its record, and the session unless that cannot be opened."""
        try:
            session = self._sessions.get(key)
        except sqlite3.DatabaseError:  # opening a session reads the end of its journal
            stored = self._store.sessions.get(key)
            return (stored.id, stored.record, None) if stored else None
        return (session.row_id, session.record, session) if session else None

    def _notice_of(self, key: str, gap: Gap, at: int) -> Batch:
        """It takes the lost entries' place, so that the file tells of the loss too."""
        which = f"from {gap.first_seq} on, if there were any," if gap.last_seq == END else "{} to {}".format(*gap)
        message = f"The transcript's entries {which} are damaged, and were left out of the export."
        self.lost.append(Loss(key, message))
        return Batch(gap.last_seq, "system", False, at, notice_entries("damaged", message))

    def _details(self, row_id: int, record: SessionRecord) -> Json:
        """What other tables hold."""
        try:
            return {
                "otherSessionIds": sorted(set(self._store.transfer.session_ids(row_id)) - {record.session_id}),
                "usage": self._store.sessions.controls(row_id, USAGE).get(USAGE),
            }
        except sqlite3.DatabaseError:
            self.lost.append(Loss(record.key, "Its usage or its other ids are damaged, and both were left out."))
            return {}

    def _entry(self, record: SessionRecord) -> Json:
        """Field by field, so that nothing that is added to the record later can leak into the file."""
        owner = record.owner
        return {
            "sessionId": record.session_id,
            "label": record.label,
            "title": record.title,
            "titleIsUsers": record.title_is_users,
            "cwd": record.cwd,
            "additionalDirectories": record.additional_directories,
            "systemPrompt": record.system_prompt,
            "spawnedBy": owner.spawned_by,
            "parentSessionKey": owner.parent_session_key,
            "gatewayInstanceId": owner.gateway_instance_id,
            "abortedLastRun": record.aborted_last_run,
            "createdAt": owner.created_at,
            "updatedAt": record.acp.last_activity_at,
            "acp": record.acp,
            "sandboxed": record.sandboxed,
            "closed": record.closed,
            "mustResume": record.must_resume,
            "needsRecap": record.needs_recap,
            "hadTurn": record.had_turn,
            "contextFrom": record.context_from,
            "forkedFrom": record.forked_from,
            "copiedThrough": record.copied_through,
            "costStartsAnew": record.cost_starts_anew,
        }


def _batch_text(batch: Batch) -> bytes:
    updates = b'},{"update":'.join(batch.entries)
    return b'\n {"role":"%b","at":%d,"updates":[{"update":%b}]}' % (batch.role.encode(), batch.at, updates)

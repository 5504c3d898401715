"""The text of sessions.json, made a piece at a time."""

from collections.abc import Iterator

from gatewayd.codec import encode
from gatewayd.control.agents.options import USAGE
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json
from gatewayd.store.batch import Batch
from gatewayd.store.store import Store

PIECE_CHARACTERS = 256 * 1024


class Export:
    """Each session is written as it was when the export reached it."""

    def __init__(self, store: Store, sessions: Sessions) -> None:
        self.count = 0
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
        for session in filter(None, map(self._sessions.get, self._store.transfer.keys_oldest_first())):
            for data in self._member(session):
                text = data.decode(errors="replace")
                yield from (text[at : at + PIECE_CHARACTERS] for at in range(0, len(text), PIECE_CHARACTERS))
            self.count += 1
        yield "\n}\n"

    def _member(self, session: Session) -> Iterator[bytes]:
        head, fields = session.feed.head, encode(self._entry(session)).removesuffix(b"}")
        yield b'%b\n%b:%b,"transcript":[' % (b"," if self.count else b"", encode(session.key), fields)
        for batches in self._store.journal.forward(session.row_id, 0, head):
            yield b"".join(map(_batch_text, batches))
        if session.deleted:
            message = f"Session {session.key!r} was deleted while it was being exported. Export again."
            raise GatewayError("session_deleted", message)
        yield b"]}"

    def _entry(self, session: Session) -> Json:
        """Field by field, so that nothing that is added to the record later can leak into the file."""
        record, owner, store = session.record, session.record.owner, self._store
        return {
            "sessionId": record.session_id,
            "otherSessionIds": sorted(set(store.transfer.session_ids(session.row_id)) - {record.session_id}),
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
            "usage": store.sessions.controls(session.row_id, USAGE).get(USAGE),
            "sandboxed": record.sandboxed,
            "closed": record.closed,
            "mustResume": record.must_resume,
            "needsRecap": record.needs_recap,
            "hadTurn": record.had_turn,
            "contextFrom": record.context_from,
        }


def _batch_text(batch: Batch) -> bytes:
    comma, updates = b"," if batch.first_seq > 1 else b"", b'},{"update":'.join(batch.entries)
    return b'%b\n {"role":"%b","at":%d,"updates":[{"update":%b}]}' % (comma, batch.role.encode(), batch.at, updates)

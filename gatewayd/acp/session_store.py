"""ACP session ids that are in use. The ids are also stored, so the cap and the TTL bound memory and nothing else."""

from collections import OrderedDict
from dataclasses import dataclass

from gatewayd.config import Settings
from gatewayd.errors import Refused
from gatewayd.tasks import Clock


@dataclass(slots=True)
class AcpSession:
    session_id: str
    session_key: str
    row_id: int  # a key can be deleted and used again, and this cannot
    last_touched_at: float
    active_run_id: str | None = None


class AcpSessionStore:
    """It has no timer: creating and accessing evict. Active entries are kept apart, so eviction never skips any."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._idle: OrderedDict[str, AcpSession] = OrderedDict()  # the least recently touched first
        self._active: dict[str, AcpSession] = {}
        self._session_id_by_run: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._idle) + len(self._active)

    def make_room(self) -> None:
        self._evict_expired()
        limit = self._settings.current.sessions.max
        while len(self) >= limit:
            if not self._idle:
                message = f"All {limit} sessions in memory have a running turn. Wait, or raise `sessions.max`."
                raise Refused("too_many_sessions", message)
            self._idle.popitem(last=False)

    def create(self, session_id: str, session_key: str, row_id: int) -> AcpSession:
        self.make_room()
        entry = self._idle[session_id] = AcpSession(session_id, session_key, row_id, self._clock())
        return entry

    def get(self, session_id: str) -> AcpSession | None:
        self._evict_expired()
        if entry := self._idle.get(session_id):
            self._idle.move_to_end(session_id)
        if entry := entry or self._active.get(session_id):
            entry.last_touched_at = self._clock()
        return entry

    def set_active_run(self, session_id: str, run_id: str) -> None:
        """The entry is kept until this run, its newest, has ended."""
        if entry := self._idle.pop(session_id, None) or self._active.get(session_id):
            self._session_id_by_run.pop(entry.active_run_id or "", None)
            entry.active_run_id = run_id
            self._active[session_id] = entry
            self._session_id_by_run[run_id] = session_id

    def clear_active_run(self, run_id: str) -> None:
        if session_id := self._session_id_by_run.pop(run_id, None):
            entry = self._idle[session_id] = self._active.pop(session_id)
            entry.active_run_id, entry.last_touched_at = None, self._clock()

    def _evict_expired(self) -> None:
        oldest_allowed = self._clock() - self._settings.current.sessions.idle_ttl
        while self._idle and next(iter(self._idle.values())).last_touched_at <= oldest_allowed:
            self._idle.popitem(last=False)

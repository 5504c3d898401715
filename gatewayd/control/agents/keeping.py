"""Keeps each live agent fit for the next daemon: a bookmark and its open requests stored, a note in its wrapper."""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from gatewayd.backend import Bookmark
from gatewayd.codec import Model, encode
from gatewayd.config import Settings
from gatewayd.control.agents.accounts import Accounts
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.packing import Packed, pack
from gatewayd.control.sessions.session import Session
from gatewayd.shapes import Json, RequestId
from gatewayd.store.records import RequestRecord
from gatewayd.store.store import Store
from gatewayd.store.tail import Tail
from gatewayd.tasks import unless_store_fails

_AGENTS_IN_A_COMMIT = 4  # more would hold up the streams
_PAUSE_SECONDS = 0.004


class Note(Model):
    """What must not be stored. A new field needs a default, as a later version reads it."""

    brought: Packed  # "then" and "now"
    on_disk: bytes
    directories: tuple[str, ...]
    missing_variables: tuple[str, ...]
    applied: dict[str, tuple[str, Json]]


@dataclass(eq=False, slots=True)
class _Kept:
    agent: LiveAgent
    stored: Bookmark | None = None
    noted: tuple[object, ...] = ()  # what its note was made from
    is_let_go: bool = False
    requests: dict[RequestId, RequestRecord] = field(default_factory=dict)


class Keeper:
    def __init__(self, store: Store, settings: Settings, brought: BroughtBySession, accounts: Accounts) -> None:
        self.least_grace = 0.0
        self._store = store
        self._settings = settings
        self._brought = brought
        self._accounts = accounts
        self._kept: dict[int, _Kept] = {}  # by the session's row

    def keep(self, agent: LiveAgent) -> None:
        """One whose session has just been opened."""
        agent.session.feed.store_tail()  # of its last agent, if the store failed then
        self.take_over(agent, [])
        self._begin_spool(self._kept[agent.session.row_id])

    def take_over(self, agent: LiveAgent, requests: list[RequestRecord]) -> None:
        row_id = agent.session.row_id
        kept = self._kept[row_id] = _Kept(agent, requests={request.id: request for request in requests})
        self._store.journal.tails[row_id] = Tail(partial(self._write_bookmark, kept), agent.runtime)

    def let_go(self, agent: LiveAgent) -> None:
        """Its spool stays until what came from it has been committed."""
        if kept := self._of(agent):
            kept.is_let_go = True
            self._store.database.gate.then(partial(self._store_if_possible, agent))

    def let_all_go(self) -> None:
        for kept in list(self._kept.values()):
            self.let_go(kept.agent)

    # Requests

    def open_request(self, agent: LiveAgent, request: RequestRecord) -> RequestRecord | None:
        """In one commit with the bookmark that passes it."""
        if (kept := self._of(agent)) is None or kept.is_let_go:
            return None
        with self._store.database:
            agent.session.feed.store_tail()
            self._store.live.open_request(agent.session.row_id, request)
        kept.requests[request.id] = request
        return request

    def close_request(self, agent: LiveAgent, request_id: RequestId) -> None:
        """At once: the agent is now free to use the id for another."""

        def close() -> None:
            with unless_store_fails(), self._store.database:
                agent.session.feed.store_tail()
                self._store.live.close_request(agent.session.row_id, request_id)

        if (kept := self._of(agent)) and kept.requests.pop(request_id, None) and not kept.is_let_go:
            self._store.database.gate.then(close)

    def open_requests(self, agent: LiveAgent) -> list[RequestRecord]:
        return list(kept.requests.values()) if (kept := self._of(agent)) else []

    # Staying up to date

    def renew_note(self, agent: LiveAgent) -> None:
        if (kept := self._of(agent)) is None:
            return
        began, now = agent.began_with, self._brought.of(agent.session)
        applied = self._accounts.applied_to(agent.runtime)
        grace = max(self._settings.current.runtime.adopt_grace, self.least_grace)
        facts = (grace, began.brought, now, now.login.params, dict(now.login.settings), dict(applied))
        if facts != kept.noted:
            kept.noted = facts
            brought = pack({"then": began.brought, "now": now})
            note = Note(brought, began.on_disk, began.directories, began.missing_variables, applied)
            agent.runtime.keep(grace, encode(note))

    def renew_notes(self) -> None:
        for kept in self._kept.values():
            self.renew_note(kept.agent)

    def store_all(self) -> None:
        self._store_tails(list(self._kept.values()))

    async def store_what_is_new(self) -> None:
        """A few at a time. The spool of an agent that has fallen quiet is emptied."""
        behind = []
        for kept in list(self._kept.values()):
            if not (kept.agent.runtime.is_spooled or kept.is_let_go):
                kept.agent.session.feed.store_tail()  # for which the old spool is still needed
                self._begin_spool(kept)
            bookmark = kept.agent.runtime.bookmark()
            if bookmark != kept.stored or kept.is_let_go or self._store.journal.tails[kept.agent.session.row_id].writes:
                behind.append(kept)
            else:
                kept.agent.runtime.trim_spool(bookmark.position, wholly=True)
        remaining = iter(behind)
        while some := list(islice(remaining, _AGENTS_IN_A_COMMIT)):
            await self._store.database.gate.opened()
            self._store_tails(some)
            await asyncio.sleep(_PAUSE_SECONDS)

    def empty_spool_soon(self, agent: LiveAgent) -> None:
        """After an error, which may quote a key. Not now, as the bookmark has yet to pass it."""

        def empty() -> None:
            self._store_if_possible(agent)
            if (kept := self._of(agent)) and kept.stored:
                agent.runtime.trim_spool(kept.stored.position, wholly=True)

        asyncio.get_running_loop().call_soon(self._store.database.gate.then, empty)

    def forget(self, session: Session) -> None:
        """Once its row is deleted."""
        if kept := self._kept.get(session.row_id):
            self._drop(kept)

    def _of(self, agent: LiveAgent) -> _Kept | None:
        kept = self._kept.get(agent.session.row_id)
        return kept if kept and kept.agent is agent else None

    def _begin_spool(self, kept: _Kept) -> None:
        kept.agent.runtime.begin_spool()
        kept.agent.session.feed.store_tail()
        kept.noted = ()
        self.renew_note(kept.agent)

    def _store_tails(self, agents: list[_Kept]) -> None:
        with self._store.database:
            for kept in agents:
                kept.agent.session.feed.store_tail()

    def _store_if_possible(self, agent: LiveAgent) -> None:
        with unless_store_fails():  # `store_what_is_new` tries again
            agent.session.feed.store_tail()

    def _write_bookmark(self, kept: _Kept) -> None:
        record = kept.agent.as_record()
        if kept.is_let_go:
            self._store.live.delete(kept.agent.session.row_id)
        else:
            self._store.live.save(kept.agent.session.row_id, record)
        self._store.database.afterwards(partial(self._note_stored, kept, record.bookmark))

    def _note_stored(self, kept: _Kept, bookmark: Bookmark, committed: bool) -> None:
        if committed and kept.is_let_go:
            self._drop(kept)
        elif committed:
            kept.stored = bookmark
            kept.agent.runtime.trim_spool(bookmark.position, wholly=False)

    def _drop(self, kept: _Kept) -> None:
        if self._of(kept.agent):
            del self._kept[kept.agent.session.row_id], self._store.journal.tails[kept.agent.session.row_id]
            kept.agent.runtime.discard_spool()

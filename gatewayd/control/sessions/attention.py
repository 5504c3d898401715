"""When a person should hear of a session: something waits, a turn ended with nobody looking, or a queue is held."""

import asyncio
from collections.abc import Callable
from typing import Literal

from gatewayd.access.client import Client
from gatewayd.config import Settings
from gatewayd.control.sessions.brought import RECONNECT_SECONDS
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.store.gate import WriteGate
from gatewayd.tasks import now_ms, unless_store_fails

Event = Literal["waiting", "ended", "held"]


class Attention:
    """Each event is told only after its cause has been committed, and so by one daemon at most."""

    def __init__(self, sessions: Sessions, settings: Settings, gate: WriteGate) -> None:
        self.listeners: set[Callable[[Event, Session], None]] = set()
        self._sessions = sessions
        self._settings = settings
        self._gate = gate
        self._clients_due = 0.0
        self._endings: dict[Session, asyncio.TimerHandle] = {}

    def expect_clients(self) -> None:
        """Those of the last daemon are about to reconnect."""
        self._clients_due = asyncio.get_running_loop().time() + RECONNECT_SECONDS

    def tell(self, event: Event, session: Session) -> None:
        for listener in self.listeners if not session.deleted else ():
            listener(event, session)

    def when_it_has_waited(self, since_ms: int, action: Callable[[], None]) -> asyncio.TimerHandle:
        waited = max(0, now_ms() - since_ms) / 1000
        return self._later(self._settings.current.notify.delay - waited, action)

    def ended_unread(self, session: Session) -> None:
        """Not at once: a script that has just sent the prompt is about to wait for it."""

        def tell_if_still_unread() -> None:
            del self._endings[session]
            if session.record.unread:
                self.tell("ended", session)

        if session not in self._endings:
            seconds = min(self._settings.current.notify.delay, RECONNECT_SECONDS)
            self._endings[session] = self._later(seconds, tell_if_still_unread)

    def about_to_be_told(self) -> list[Session]:
        """Their endings are only in this daemon's memory."""
        return [session for session in self._endings if session.record.unread]

    def looked_at(self, session: Session, client: Client) -> None:
        def save() -> None:
            with unless_store_fails():
                if not session.deleted:
                    self._sessions.save(session)

        if session.record.unread and client.role == "operator" and client.own_session_key is None:
            session.record.unread = False
            self._gate.then(save)

    def _later(self, seconds: float, action: Callable[[], None]) -> asyncio.TimerHandle:
        loop = asyncio.get_running_loop()
        return loop.call_at(max(loop.time() + seconds, self._clients_due), self._gate.then, action)

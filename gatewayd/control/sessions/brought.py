"""What a session's clients brought with them. It holds keys, so it stays in memory."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

from gatewayd.access.client import Client, Login
from gatewayd.config import Settings
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.shapes import Json

_RECONNECT_SECONDS = 3


class _Environment(dict[str, str]):
    """A dict that can be weakly referenced."""


@dataclass(frozen=True, slots=True)
class Brought:
    env: Mapping[str, str] | None = None  # None: the daemon's
    capabilities: Json = field(default_factory=dict)
    open_params: Json = field(default_factory=dict)  # MCP servers, `_meta`, and whatever else opens a session
    login: Login = field(default_factory=Login)


class BroughtBySession:
    def __init__(self, settings: Settings, sessions: Sessions) -> None:
        self._sessions = sessions
        self._settings = settings
        self._editors_due = 0.0
        self._by_key: OrderedDict[str, Brought] = OrderedDict()
        self._environments: WeakValueDictionary[int, _Environment] = WeakValueDictionary()

    def shared(self, env: dict[str, str]) -> Mapping[str, str]:
        """One copy of an environment, however many connections bring it."""
        known = self._environments.setdefault(hash(frozenset(env.items())), _Environment(env))
        return known if known == env else env

    def of(self, session: Session) -> Brought:
        return self._by_key.get(session.key) or Brought()

    def expect_editors(self) -> None:
        """This daemon was started by a client and has no keys of its own, and editors are about to reconnect."""
        self._editors_due = time.monotonic() + _RECONNECT_SECONDS

    async def for_waking(self, session: Session) -> Brought:
        """After a restart it may have nothing yet: its editor is about to reconnect, or an ancestor's has."""
        while self.of(session).env is None:
            if giver := next((each for each in self._sessions.ancestors(session) if self.of(each).env), None):
                self.inherit(session, giver)
            elif session.key not in self._by_key and time.monotonic() < self._editors_due:
                await asyncio.sleep(0.05)
            else:
                break
        return self.of(session)

    def adopt(self, session: Session, client: Client, open_params: Json | None = None) -> None:
        if client.role != "operator":
            return
        brought = self.of(session)
        if client.env is not None and client.env is not brought.env:
            brought = replace(brought, env=client.env)
        if open_params is not None and (client.local or not brought.open_params):
            brought = replace(brought, open_params=open_params)
        if client.capabilities is not None and client.login is not brought.login:
            same_agent = client.agent_id == session.record.owner.agent_id
            login = client.login if same_agent and (client.login.params or not brought.login.params) else brought.login
            brought = replace(brought, capabilities=client.capabilities_for_agent, login=login)
        self._keep(session, brought)

    def inherit(self, child: Session, giver: Session) -> None:
        """The giver's environment and, for the same agent, its log-in."""
        if given := self._by_key.get(giver.key):
            brought = self.of(child)
            if given.login.params and child.record.owner.agent_id == giver.record.owner.agent_id:
                brought = replace(brought, login=Login(given.login.params))
            self._keep(child, replace(brought, env=given.env or brought.env))

    def forget(self, session: Session) -> None:
        self._by_key.pop(session.key, None)

    def _keep(self, session: Session, brought: Brought) -> None:
        self._by_key[session.key] = brought
        self._by_key.move_to_end(session.key)
        # Not below 5,000 however small `sessions.max` is: losing one changes where an agent's keys come from.
        while len(self._by_key) > max(self._settings.current.sessions.max, 5000):
            self._by_key.popitem(last=False)

"""What a session's clients brought with them. It holds keys, so it stays in memory."""

import asyncio
import time
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

from gatewayd.access.client import Client, Login
from gatewayd.config import Settings
from gatewayd.control.sessions.prints import Prints
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.environment import Environment
from gatewayd.shapes import Json
from gatewayd.tasks import unless_store_fails

RECONNECT_SECONDS = 3


@dataclass(frozen=True, slots=True)
class Brought:
    env: Environment | None = None  # None: it has to be put together again from its print
    from_editor: bool = False
    at_hand: Environment | None = None  # a passing command's, which can only help with that
    introduction: Json = field(default_factory=dict)  # the params of the agent's `initialize`
    open_params: Json = field(default_factory=dict)  # MCP servers, `_meta`, and whatever else opens a session
    login: Login = field(default_factory=Login)


class BroughtBySession:
    def __init__(self, settings: Settings, sessions: Sessions, prints: Prints) -> None:
        self._settings = settings
        self._sessions = sessions
        self._prints = prints
        self._editors_due = 0.0
        self._by_key: OrderedDict[str, Brought] = OrderedDict()
        self._environments: WeakValueDictionary[int, Environment] = WeakValueDictionary()

    def shared(self, env: Environment) -> Environment:
        """One copy of an environment, however many connections bring it."""
        known = self._environments.setdefault(hash(frozenset(env.variables.items())), env)
        return known if known == env else env

    def of(self, session: Session) -> Brought:
        return self._by_key.get(session.key) or Brought()

    def everything(self) -> dict[str, Brought]:
        return dict(self._by_key)

    def take_over(self, by_key: dict[str, Brought]) -> None:
        """From the last daemon, unless it has already said."""
        self._by_key = OrderedDict(by_key | self._by_key)

    def expect_editors(self) -> None:
        """This daemon was started by a client and has no keys of its own, and editors are about to reconnect."""
        self._editors_due = time.monotonic() + RECONNECT_SECONDS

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

    def adopt_unless_in_use(self, session: Session, client: Client, open_params: Json) -> None:
        """Opening a thread to look at it changes nothing for an editor that is still there."""
        brought = self.of(session)
        others = [viewer.client for viewer in session.viewers if viewer.client is not client]
        if not any(other.capabilities is not None and other.login is brought.login and brought.env for other in others):
            self.adopt(session, client, open_params)

    def of_sender(self, session: Session, client: Client) -> Brought | None:
        """To be kept with a prompt that has to wait, as others may bring theirs before its turn."""
        brought = self.of(session)
        return brought if brought.env and brought.env is client.env else None

    def restore(self, session: Session, brought: Brought) -> None:
        if brought.env and brought is not self.of(session):
            self._with_env(session, brought, brought.env, from_editor=brought.from_editor)
            self._keep(session, brought)

    def adopt(self, session: Session, client: Client, open_params: Json | None = None) -> None:
        """A passing command does not replace what an editor brought."""
        if client.role != "operator":
            return
        brought, is_editor = self.of(session), client.capabilities is not None
        if client.env is not None and (client.env is not brought.env or is_editor > brought.from_editor):
            if _has_its_keys(session, client) and (is_editor or not self._is_an_editors(session, brought)):
                brought = self._with_env(session, brought, client.env, from_editor=is_editor)
            elif brought.env is None:
                brought = replace(brought, at_hand=client.env)
        if open_params not in (None, brought.open_params) and (client.local or not brought.open_params):
            brought = replace(brought, open_params=open_params or {})
        if is_editor and client.introduction is not brought.introduction and (client.local or not brought.introduction):
            brought = replace(brought, introduction=client.introduction)
        self._keep(session, brought)
        if client.login is not brought.login:
            self.adopt_login(session, client)

    def adopt_login(self, session: Session, client: Client) -> None:
        """One that has chosen no account leaves the session on the account that another chose, unless it was first."""
        brought, login = self.of(session), client.login
        if login is brought.login:
            return
        if login.has_chosen or (session.key in login.served and client.capabilities is not None):
            takes_over = client.agent_id == session.record.owner.agent_id
        else:
            is_editor = client.capabilities is not None and client.agent_id == session.record.owner.agent_id
            is_free = not brought.login.has_chosen and (is_editor or not brought.login.connected)
            takes_over = is_free and client.agent_id in (None, session.record.owner.agent_id)
        if takes_over:
            self._keep(session, replace(brought, login=login))

    def inherit(self, child: Session, giver: Session) -> None:
        """The giver's environment, and the account of the nearest of its line that has the same agent."""
        given, brought = self._by_key.get(giver.key), self.of(child)
        if given and given.env and given.env is not brought.env:
            brought = self._with_env(child, brought, given.env, from_editor=given.from_editor)
        line = (giver, *self._sessions.ancestors(giver))
        if kin := next((each for each in line if each.record.owner.agent_id == child.record.owner.agent_id), None):
            if (theirs := self._by_key.get(kin.key)) and theirs.login is not brought.login:
                brought = replace(brought, login=theirs.login)
            if child.record.account_settings != kin.record.account_settings:
                child.record.account_settings = kin.record.account_settings
                self._sessions.save(child)
        if given:
            self._keep(child, brought)

    def copy(self, original: Session, fork: Session, client: Client) -> None:
        """Whoever forks can only help to find the original's environment again. An account is one agent's."""
        brought, line = self.of(original), map(self.of, (original, *self._sessions.ancestors(original)))
        if with_env := next((each for each in line if each.env), None):
            brought = replace(brought, env=with_env.env, from_editor=with_env.from_editor)
        else:
            brought = replace(brought, at_hand=client.env or brought.at_hand)
        if fork.record.owner.agent_id != original.record.owner.agent_id:
            servers = {"mcpServers": brought.open_params.get("mcpServers", [])}
            brought = replace(brought, open_params=servers, login=Login())
        elif original.key in brought.login.served:
            brought.login.served.add(fork.key)
        self._keep(fork, brought)

    def copy_print(self, original: Session, to_row_id: int) -> None:
        """The part of `copy` that is stored."""
        self._prints.copy(original, self._sessions.ancestors(original), to_row_id)

    def forget(self, session: Session) -> None:
        self._by_key.pop(session.key, None)

    def forget_what_is_lost(self, session: Session) -> None:
        """At a reset: the session no longer insists on an account or an environment that nobody can bring."""
        session.record.account_settings = self.of(session).login.account_settings
        if self.of(session).env is None:
            self._prints.loosen(session, self._sessions.ancestors(session))

    def _is_an_editors(self, session: Session, brought: Brought) -> bool:
        if brought.env:
            return brought.from_editor
        return (known := self._prints.of(session)) is not None and known.from_editor

    def _with_env(self, session: Session, brought: Brought, env: Environment, *, from_editor: bool) -> Brought:
        with unless_store_fails():  # a history can be loaded on a full disk
            self._prints.take(session, env, from_editor=from_editor)
        return replace(brought, env=env, from_editor=from_editor, at_hand=None)

    def _keep(self, session: Session, brought: Brought) -> None:
        self._by_key[session.key] = brought
        self._by_key.move_to_end(session.key)
        # Not below 5,000 however small `sessions.max` is: losing one changes where an agent's keys come from.
        while len(self._by_key) > max(self._settings.current.sessions.max, 5000):
            self._by_key.popitem(last=False)


def _has_its_keys(session: Session, client: Client) -> bool:
    """The keys in a session's command come only from a client that was given the same command."""
    command = session.record.command
    if command is None or not command.keys:
        return True
    is_same = client.command is not None and (client.command.argv, client.command.keys) == (command.argv, command.keys)
    return is_same and client.agent_id == session.record.owner.agent_id

"""One request with its caller. Every look-up of a session goes through here, and so through the visibility rule."""

from typing import NoReturn

from gatewayd.access.client import Client
from gatewayd.access.visibility import can_see_agent, can_see_session_row, is_descendant
from gatewayd.control.sessions.session import Caller, Session
from gatewayd.environment import Environment
from gatewayd.errors import InvalidParams, NotFound, Refused
from gatewayd.gateway import Gateway
from gatewayd.names import clean_key, no_such_session
from gatewayd.rpc.peer import Request
from gatewayd.store.records import Command, RunRecord, SessionRecord
from gatewayd.store.sessions import Scope


class Call:
    def __init__(self, gateway: Gateway, client: Client, request: Request, requester_key: str | None) -> None:
        self.gateway = gateway
        self.client = client
        self.request = request
        self.requester: Session | None = None  # None: a person, who sees everything
        if client.role == "agent":
            requester_key = client.own_session_key or ""
        elif requester_key is not None:
            requester_key = clean_key(requester_key)
        if requester_key is not None:
            self.requester = gateway.sessions.get(requester_key) or _missing("key", requester_key)
        self._identity = gateway.policy.requester(self.requester) if self.requester else None

    @property
    def caller(self) -> Caller:
        return Caller(self.client, self.requester)

    @property
    def operators_env(self) -> Environment | None:
        """Nobody else may choose the programs and the config with which something runs."""
        return self.client.env if self.client.role == "operator" else None

    def can_see(self, record: SessionRecord) -> bool:
        tools = self.gateway.settings.current.tools
        return not self._identity or can_see_session_row(record.owner, self._identity, tools.visibility, tools.a2a)

    def scope(self) -> Scope | None:
        """Narrows a query to the rows that `can_see` accepts, so that pages come back full."""
        identity, tools = self._identity, self.gateway.settings.current.tools
        if identity is None:
            return None
        agents = self.gateway.sessions.agent_ids()
        seen = [agent for agent in agents if can_see_agent(agent, identity, tools.visibility, tools.a2a)]
        return Scope(identity.session_key, with_tree=tools.visibility != "self", agents=seen)

    def find(self, key: str | None) -> Session | None:
        """A hidden session looks exactly like a missing one."""
        session = self.gateway.sessions.get(key)
        return session if session and self.can_see(session.record) else None

    def session(self, key: str) -> Session:
        return self.find(clean_key(key)) or _missing("key", key)

    def session_by_label(self, label: str) -> Session:
        return self.find(self.gateway.sessions.key_of_label(label.strip())) or _missing("label", label)

    def session_by_id(self, session_id: str) -> Session:
        return self.find(self.gateway.sessions.key_of_id(session_id)) or _missing("id", session_id)

    def session_by_name(self, name: str, allow_prefix: bool) -> Session:
        """By key, label or id, in that order."""
        sessions = self.gateway.sessions
        keys = (name.lower(), sessions.key_of_label(name), sessions.key_of_id(name))
        if session := next(filter(None, map(self.find, keys)), None):
            return session
        matches = filter(None, map(self.find, sessions.keys_by_prefix(name) if allow_prefix else ()))
        first, second = next(matches, None), next(matches, None)
        if first and second:
            raise InvalidParams("ambiguous_session", f"{name!r} could be {first.key} or {second.key}; give more of it.")
        if first is None:
            raise NotFound("session_not_found", f"No session has the key, label or id {name!r}.")
        return first

    def run(self, run_id: str) -> tuple[Session, RunRecord]:
        record = self.gateway.ledger.record_of(run_id)
        if record and (session := self.find(record.key)):
            return session, record
        raise NotFound("run_not_found", f"There is no run {run_id[:200]!r}.")

    def required_requester(self) -> Session:
        if self.requester is None:
            raise InvalidParams("requester_needed", "Give `requesterSessionKey`: the session to act for.")
        return self.requester

    def stoppable(self, key: str, verb: str = "stop") -> Session:
        self.check_may_stop(session := self.session(key), verb)
        return session

    def check_may_stop(self, session: Session, verb: str = "stop") -> None:
        if self.requester is None or is_descendant(session.record.owner, self.requester.key):
            return
        if session is not self.requester or self.client.role == "agent":
            raise Refused("not_descendant", f"A session may {verb} only its own sub-agents and theirs.")

    def forkable(self, session: Session) -> Session:
        if self.requester:
            raise Refused("forbidden", "A fork is in no session's tree, so this takes no `requesterSessionKey`.")
        return session

    def agent(self, agent_id: str | None) -> tuple[str, Command | None]:
        """The agent that a new session gets: the one named, else the connection's, else the default."""
        client = self.client
        if client.command and client.agent_id and agent_id in (None, client.agent_id):
            return client.agent_id, client.command
        return self.gateway.catalogue.choose(agent_id or client.agent_id, client.env), None

    def agent_if_any(self) -> str | None:
        """The connection's agent, for what has to work while none is installed."""
        return self.agent(None)[0] if self.client.agent_id else self.gateway.catalogue.default(self.client.env)


def _missing(what: str, name: str) -> NoReturn:
    raise no_such_session(what, name)

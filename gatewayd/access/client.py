"""Who is on the other end of a connection, and what they bring to the sessions they use."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from gatewayd.access.withheld import for_the_agent
from gatewayd.backend import Runtime
from gatewayd.environment import Environment
from gatewayd.errors import MethodNotFound
from gatewayd.rpc.peer import Peer
from gatewayd.shapes import Json, RequestId, dig
from gatewayd.store.records import Command
from gatewayd.store.tokens import Token

ClientRole = Literal["operator", "viewer", "agent"]

READ_FILE, WRITE_FILE, ELICIT = "fs/read_text_file", "fs/write_text_file", "elicitation/create"
AUTHENTICATE, LOGOUT, DISABLE_PROVIDER = "authenticate", "logout", "providers/disable"
FILE_CAPABILITIES = {READ_FILE: "readTextFile", WRITE_FILE: "writeTextFile"}
# Terminals are not offered, and the rest are gatewayd's own names.
_NEVER_FROM_AN_AGENT = ("terminal/", "_gatewayd/", "sessions.", "approvals.")


def answer_for_nobody(method: str) -> Json:
    """To an agent's request that no client can take."""
    if method == ELICIT:
        return {"action": "cancel"}
    raise MethodNotFound(method)


@dataclass(eq=False)
class Login:
    """What a connection has told its agent about which account to use. It holds keys, so it stays in memory."""

    connected: bool = False
    has_chosen: bool = False
    params: Json | None = None  # of the last `authenticate` that worked
    # Requests that change only the memory of the process that gets them, by what each sets, in order.
    settings: dict[str, tuple[str, Json]] = field(default_factory=dict)
    runtime: Runtime | None = None  # a process that it has talked to, which its next session uses
    has_logged_in_or_out: bool = False
    served: set[str] = field(default_factory=set)  # the keys of the sessions whose agents have been started with it

    @property
    def account_settings(self) -> tuple[str, ...]:
        """The names of the settings without which the agent would run on another account."""
        return tuple(name for name, (method, _) in self.settings.items() if method != DISABLE_PROVIDER)

    def replaces(self, account_settings: tuple[str, ...]) -> bool:
        """Whether it has settled what these had. Turning off some other provider has not."""
        return self.has_logged_in_or_out or self.settings.keys() >= set(account_settings)

    def note(self, method: str, params: Json) -> None:
        """One of the bridge's `ACCOUNT_METHODS` has worked."""
        self.has_chosen = True
        self.has_logged_in_or_out |= method in (AUTHENTICATE, LOGOUT)
        if method == LOGOUT:
            self.params, self.settings = None, {}
            return
        name = method if method == AUTHENTICATE else f"the provider {str(params.get('providerId'))[:100]!r}"
        self.settings.pop(name, None)
        if method == AUTHENTICATE:
            self.params = params
        if method != AUTHENTICATE or params.get("_meta"):
            self.settings[name] = method, params


@dataclass
class SessionChoice:
    """Which session a `session/new` means: from its `_meta`, or from the bridge's flags."""

    key: str | None = None
    label: str | None = None
    require_existing: bool | None = None
    reset: bool | None = None


@dataclass(eq=False)
class Client:
    peer: Peer
    role: ClientRole
    local: bool = False
    token: Token | None = None
    own_session_key: str | None = None  # the session in whose process tree it runs, or that its MCP tools act for

    # From `gateway.hello`, or the WebSocket's query.
    env: Environment | None = None
    cwd: str | None = None
    agent_id: str | None = None
    command: Command | None = None
    defaults: SessionChoice = field(default_factory=SessionChoice)
    wants_positions: bool = False
    speaks_mcp: bool = False

    capabilities: Json | None = None  # None until ACP's `initialize`
    introduction: Json = field(default_factory=dict)  # what its agents are told in `initialize`
    login: Login = field(default_factory=lambda: Login(connected=True))
    last_request_id: RequestId = None  # of the last request that may have gone on to an agent
    subscriptions: dict[str | None, Callable[[], None]] = field(default_factory=dict)  # key -> how to end it

    def accepts(self, method: str, params: object) -> bool:
        """Whether an agent's request or notification may go to this client."""
        if self.role != "operator" or method.startswith(_NEVER_FROM_AN_AGENT):
            return False
        if method in FILE_CAPABILITIES:
            return self.local and dig(self.capabilities, "fs", FILE_CAPABILITIES[method]) is True
        if method == ELICIT:
            return dig(self.capabilities, "elicitation", str(dig(params, "mode") or "form")) is not None
        return True

    def declare(self, initialize: Json) -> None:
        self.capabilities = capabilities = initialize.get("clientCapabilities") or {}
        said = {name: value for name, value in initialize.items() if name != "protocolVersion" and value is not None}
        self.introduction = {**said, "clientCapabilities": for_the_agent(capabilities, local=self.local)}

    @property
    def name(self) -> str | None:
        name = dig(self.introduction, "clientInfo", "name")
        return name if isinstance(name, str) else None

    def for_agent(self, agent_id: str) -> Client:
        """This connection, as far as it concerns an agent that may not be its own."""
        return self if agent_id == self.agent_id else replace(self, agent_id=agent_id, command=None, login=Login())

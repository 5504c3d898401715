"""Who is on the other end of a connection, and what they bring to the sessions they use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from gatewayd.backend import Runtime
from gatewayd.errors import MethodNotFound
from gatewayd.rpc.peer import Peer, RequestId
from gatewayd.shapes import Json, dig
from gatewayd.store.records import Command
from gatewayd.store.tokens import Token

ClientRole = Literal["operator", "viewer", "agent"]

READ_FILE, WRITE_FILE, ELICIT = "fs/read_text_file", "fs/write_text_file", "elicitation/create"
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
    """A connection's `authenticate`. It may hold a key, so it stays in memory."""

    params: Json | None = None  # of the request that worked
    runtime: Runtime | None = None  # the process it ran on, which the next session uses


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
    env: Mapping[str, str] | None = None
    cwd: str | None = None
    agent_id: str | None = None
    command: Command | None = None
    defaults: SessionChoice = field(default_factory=SessionChoice)
    wants_positions: bool = False
    speaks_mcp: bool = False

    capabilities: Json | None = None  # None until ACP's `initialize`
    capabilities_for_agent: Json = field(default_factory=dict)
    login: Login = field(default_factory=Login)
    last_request_id: RequestId = None  # of the last request that may have gone on to an agent
    subscriptions: dict[str | None, Callable[[], None]] = field(default_factory=dict)  # key -> how to end it

    def accepts(self, method: str, params: object) -> bool:
        """Whether an agent's request or notification may go to this client."""
        if self.role != "operator" or method.startswith(_NEVER_FROM_AN_AGENT):
            return False
        if method in FILE_CAPABILITIES:
            return self.local and dig(self.capabilities, "fs", FILE_CAPABILITIES[method]) is True
        if method == ELICIT:
            return dig(self.capabilities, "elicitation", str(dig(params, "mode"))) is not None
        return True

    def declare(self, capabilities: Json) -> None:
        """The agent is offered no terminal, so that commands run inside the leased tree and outlive the editor.
        Nor ACP's `subagents`, whose sessions would have no journal. A remote client's files are not the agent's."""
        withheld = ("terminal", "subagents") if self.local else ("terminal", "subagents", "fs")
        self.capabilities = capabilities
        self.capabilities_for_agent = {name: value for name, value in capabilities.items() if name not in withheld}

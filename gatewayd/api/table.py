"""The method table. JSON-RPC dispatch, access checks, the MCP tools and `rpc.discover` are all derived from it."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, field

from gatewayd.access.client import Client
from gatewayd.api.call import Call
from gatewayd.codec import Model, parse_params
from gatewayd.errors import Refused
from gatewayd.gateway import Gateway
from gatewayd.rpc.peer import Request

EXTENSION_PREFIX = "_gatewayd/"

Handler = Callable[..., Awaitable[Any]]

Key = Annotated[str, Meta(description="A session's key.")]
RunId = Annotated[str, Meta(description="A run's id, as send or spawn gave it.")]
Cursor = Annotated[str, Meta(description="The `nextCursor` of the previous page.")]
Text = Annotated[str, Meta(min_length=1)]
IdempotencyKey = Annotated[str, Meta(max_length=256)]
TimeLimit = Annotated[float, Meta(gt=0, le=365 * 86400, description="Stop the run after this many seconds.")]


class Params(Model, kw_only=True, forbid_unknown_fields=True):
    """A misspelt param is an error, so that it cannot quietly mean the default."""

    requester_session_key: str | None = None
    meta: Any = field(default=None, name="_meta")


class KeyParams(Params, kw_only=True):
    key: Key


class WorktreeParams(Params, kw_only=True):
    worktree: Annotated[bool, Meta(description="Work in a git worktree of its own, to merge or discard later.")] = False
    base: Annotated[Text, Meta(description="Start that at this commit, not as the directory stands.")] | None = None

    def __post_init__(self) -> None:
        if self.base is not None and not self.worktree:
            raise ValueError("`base` goes only with `worktree`")


class Empty(Model):
    pass


@dataclass(frozen=True)
class Method:
    name: str
    handler: Handler
    params: type[Any]
    result: Any
    changes: bool  # and so is refused to viewers
    for_agents: bool

    @property
    def summary(self) -> str:
        return " ".join((self.handler.__doc__ or "").split())


class Table(dict[str, Method]):
    def add[H: Handler](self, name: str, *, changes: bool, for_agents: bool = False) -> Callable[[H], H]:
        """The handler's last parameter gives the type of the params, and its docstring the summary."""

        def enter(handler: H) -> H:
            signature = inspect.signature(handler)
            params = list(signature.parameters.values())[-1].annotation
            self[name] = Method(name, handler, params, signature.return_annotation, changes, for_agents)
            return handler

        return enter


METHODS = Table()
method = METHODS.add


def _check_access(entry: Method, gateway: Gateway, client: Client, name: str) -> None:
    if client.token and client.token.single_use and entry.name != "tokens.exchange":
        raise Refused("forbidden", "A log-in link is good for `tokens.exchange` only.")
    if client.role == "viewer" and entry.changes:
        raise Refused("forbidden", f"This token can only read and watch; {name} needs an operator's token.")
    if client.role == "agent" and not (
        entry.for_agents and client.own_session_key and gateway.settings.current.tools.enabled
    ):
        raise Refused("forbidden", f"This process runs inside an agent's session, and may not call {name}.")


def prepare(entry: Method, gateway: Gateway, client: Client, request: Request, given: object) -> tuple[Call, Any]:
    """The handler's arguments, once the caller has been let in."""
    _check_access(entry, gateway, client, request.method[:200] if entry.name == "*" else entry.name)
    params = parse_params(given, entry.params)
    return Call(gateway, client, request, params.requester_session_key), params

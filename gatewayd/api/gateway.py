"""Methods about the daemon itself, its agents and its leases."""

import asyncio
import os
from typing import Annotated, Literal

from msgspec import Meta

from gatewayd import __version__
from gatewayd.access.client import ClientRole, SessionChoice
from gatewayd.api.call import Call
from gatewayd.api.table import Empty, Params, method
from gatewayd.codec import Model
from gatewayd.control.agents.catalogue import AgentList
from gatewayd.control.agents.commands import command_without_keys, with_keys
from gatewayd.environment import Environment, ProcessSettings
from gatewayd.errors import InvalidParams, Refused
from gatewayd.names import clean_name
from gatewayd.shapes import Json


class AccountRequest(Model):
    method: Literal["authenticate", "logout", "providers/set", "providers/disable"]
    params: Json


class HelloParams(Params, kw_only=True, forbid_unknown_fields=False):  # a newer bridge may say more
    env: dict[str, str] | None = None
    process: (
        Annotated[ProcessSettings, Meta(description="The umask, nice value and soft limits for its agents.")] | None
    ) = None
    cwd: str | None = None
    agent_id: str | None = None
    command: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    session_key: str | None = None
    session_label: str | None = None
    require_existing: bool = False
    reset_session: bool = False
    positions: Annotated[bool, Meta(description="Follow ACP updates with `_gatewayd/position`.")] = False
    account: Annotated[tuple[AccountRequest, ...], Meta(description="Those that worked on the last connection.")] = ()
    first_request_id: Annotated[int, Meta(ge=0, description="Number the gateway's requests from here.")] = 0


class Hello(Model):
    version: str
    role: ClientRole
    config: str
    started_by_client: bool


@method("gateway.hello", changes=False, for_agents=True)
async def hello(call: Call, params: HelloParams) -> Hello:
    """Say what this connection's sessions default to. Only a local operator's `env`, `cwd` and `command` count."""
    gateway, client = call.gateway, call.client
    trusted = client.local and client.role == "operator"
    if params.command and not trusted:
        raise Refused("forbidden", "`-- COMMAND` is accepted only on the local socket, from outside any agent.")
    words = [params.cwd or "", *(params.command or ()), *(params.env or ()), *(params.env or {}).values()]
    if any("\0" in word for word in words) or any("=" in name or not name for name in params.env or ()):
        raise InvalidParams("invalid_params", "`cwd`, `command` and `env` cannot hold NUL, nor a variable's name `=`.")
    if params.agent_id is not None:
        name = clean_name(params.agent_id, "agent id")
        client.agent_id = name if params.command else gateway.catalogue.resolve(name)
    variables = params.env
    if params.command:
        client.command, keys = command_without_keys(params.command, params.cwd or "/")
        client.agent_id = client.agent_id or gateway.command_ids.agent_id(params.command)
        variables = {**(variables or os.environ), **keys} if keys else variables
    if trusted:
        client.cwd = params.cwd
        client.env = (
            gateway.brought.shared(Environment(variables, params.process or ProcessSettings())) if variables else None
        )
    for request in params.account if client.role == "operator" else ():
        client.login.note(request.method, request.params)
    client.defaults = SessionChoice(
        params.session_key, params.session_label, params.require_existing, params.reset_session
    )
    client.wants_positions = params.positions
    client.peer.next_request_id = max(client.peer.next_request_id, params.first_request_id)
    return Hello(__version__, client.role, gateway.paths.config, gateway.started_by_client)


@method("gateway.mcp", changes=False, for_agents=True)
async def mcp(call: Call, params: Params) -> Empty:
    """From now on this connection speaks MCP, and its tools act for the requester."""
    call.client.speaks_mcp = True
    call.client.own_session_key = call.requester.key if call.requester else None
    call.client.peer.cancel_method = "notifications/cancelled"
    return Empty()


class GatewayStatus(Model, kw_only=True):
    gateway_instance_id: str
    pid: int
    version: str
    listen: str | None
    url: str | None
    state_dir: str
    config: str
    started_at: int
    stopping: bool
    restarting: bool
    restart_error: str | None  # why the last restart did not happen
    role: ClientRole
    connections: int
    sessions: int
    runtimes: int
    spares: int
    max_runtimes: int
    active_runs: int
    queued_runs: int
    pending_approvals: int
    tasks: int


@method("gateway.status", changes=False)
async def status(call: Call, params: Params) -> GatewayStatus:
    """The daemon at a glance. `role` is the caller's."""
    gateway, failure = call.gateway, call.gateway.restarts.failure
    return GatewayStatus(
        gateway_instance_id=gateway.instance_id,
        pid=os.getpid(),
        version=__version__,
        listen=gateway.listen,
        url=gateway.web_url and f"{gateway.web_url.replace('http', 'ws', 1)}/acp",
        state_dir=gateway.paths.state_dir,
        config=gateway.paths.config,
        started_at=gateway.started_at,
        stopping=not gateway.scheduler.accepting,
        restarting=gateway.restarts.wanted.is_set(),
        restart_error=failure.message if failure and call.client.role == "operator" else None,
        role=call.client.role,
        connections=len(gateway.clients),
        sessions=gateway.sessions.count(),
        runtimes=len(gateway.supervisor),
        spares=len(gateway.spares),
        max_runtimes=gateway.settings.current.runtime.max_runtimes,
        active_runs=len(gateway.overview.running()),
        queued_runs=gateway.overview.queued_runs(),
        pending_approvals=len(gateway.approvals.pending()),
        tasks=len(asyncio.all_tasks()),
    )


class StopParams(Params, kw_only=True):
    drain: Annotated[bool, Meta(description="Let running turns finish first, and take no new ones.")] = False


@method("gateway.stop", changes=True)
async def stop(call: Call, params: StopParams) -> Empty:
    """Stop the daemon. It answers at once, and closes the connection when its agents' processes are gone."""
    call.gateway.request_stop(drain=params.drain)
    return Empty()


@method("gateway.restart", changes=True)
async def restart(call: Call, params: Params) -> Empty:
    """Become the installed version, and end no turn. It answers once that version has passed its check, and then
    every connection closes. `gateway.status` has a new `startedAt` after it, or else a `restartError`."""
    await call.gateway.restarts.request()
    return Empty()


class LeasesParams(Params, kw_only=True):
    limit: Annotated[int, Meta(ge=0, le=10_000, description="How many settled leases to add.")] = 100


class Leases(Model):
    leases: list[Json]


@method("leases.list", changes=False)
async def list_leases(call: Call, params: LeasesParams) -> Leases:
    """Every open lease with its processes, then the most recently settled."""
    leases = await call.gateway.backend.leases(params.limit)
    return Leases([lease for lease in leases if call.requester is None or call.find(lease["sessionKey"])])


@method("agents.list", changes=False, for_agents=True)
async def list_agents(call: Call, params: Params) -> AgentList:
    """The configured and the well-known agents, and where the caller's PATH finds each."""
    env = call.gateway.brought.of(call.requester).env if call.requester else call.client.env
    return call.gateway.catalogue.describe(env)


class LoginCommand(Model):
    agent_id: str
    command: tuple[str, ...]
    env: dict[str, str]
    login: tuple[str, ...] | None  # the whole command of its own log-in, where that is known


@method("agents.loginCommand", changes=True)
async def login_command(call: Call, params: Params) -> LoginCommand:
    """How to run this connection's agent in a terminal, for a log-in. Ends its spares. Local connections only."""
    if not call.client.local:
        raise Refused("forbidden", "A terminal log-in has to run on the gateway's own machine.")
    agent_id, command = call.agent(None)
    agents = call.gateway.catalogue
    call.gateway.spares.drop(agent_id, "log-in")
    if command:
        argv = with_keys(command, call.client.env.variables if call.client.env else {})
        return LoginCommand(agent_id, argv, agents.config(agent_id).env, None)
    return LoginCommand(agent_id, agents.command(agent_id), agents.config(agent_id).env, agents.login(agent_id))

"""The checks behind `gatewayd doctor`."""

import os
import uuid
from typing import Annotated

import anyio
from anyio import to_thread
from msgspec import Meta

from gatewayd.api.call import Call
from gatewayd.api.table import Params, method
from gatewayd.backend import Launch, Runtime
from gatewayd.codec import Model
from gatewayd.config import DEFAULT_ADDRESS
from gatewayd.control.agents.spares import Unclaimed
from gatewayd.control.diagnosis import Check, check_files
from gatewayd.errors import AUTH_REQUIRED, GatewayError
from gatewayd.gateway import Gateway
from gatewayd.shapes import dig, objects


class Checks(Model):
    checks: list[Check]


@method("gateway.check", changes=True)  # it reads the whole database, which is not for viewers to set off
async def check_gateway(call: Call, params: Params) -> Checks:
    """Check the config, the files' permissions, the disk, the database and the port."""
    gateway = call.gateway
    checks = await to_thread.run_sync(check_files, gateway.paths, gateway.settings.current)
    return Checks([*checks, _check_port(gateway)])


def _check_port(gateway: Gateway) -> Check:
    if gateway.listen is None:
        return Check("port", "ok", "off, so only the local socket is served")
    if gateway.settings.current.listen is None and gateway.listen != str(DEFAULT_ADDRESS):
        message = (
            f"Listening on {gateway.listen}: {DEFAULT_ADDRESS} was taken, or --listen was given. "
            "Set `listen` in the config for an address that stays the same."
        )
        return Check("port", "warning", message, "port_moved")
    return Check("port", "ok", f"listening on {gateway.listen}")


class CheckAgentParams(Params, kw_only=True):
    agent_id: str
    timeout_seconds: Annotated[float, Meta(gt=0, le=3600)] = 30


@method("agents.check", changes=True)
async def check_agent(call: Call, params: CheckAgentParams) -> Check:
    """Start an agent under a lease, open a throwaway session in it, and end it. No prompt is sent."""
    gateway, client = call.gateway, call.client
    launch = gateway.agents.launch(params.agent_id, None, client.cwd or "/", client.env, {})
    name, runtime = f"agent {launch.agent_id}", None
    try:
        with anyio.move_on_after(params.timeout_seconds):
            runtime = await gateway.pool.start(launch, None, Unclaimed(lambda: None))
            opening = {"cwd": launch.cwd, "mcpServers": []}
            await gateway.backend.ensure_session(runtime, f"doctor:{uuid.uuid4()}", opening, None)
            return _working(gateway, name, launch, runtime)
        step = "session/new" if runtime else "initialize"
        message = f"It did not answer {step} within {params.timeout_seconds:g} s. Does its command speak ACP on stdio?"
        return Check(name, "failed", message, "start_timeout")
    except GatewayError as error:
        return _failing(name, launch, runtime, error)
    finally:
        if runtime:
            await gateway.pool.close(runtime, "checked", graceful=False)


def _working(gateway: Gateway, name: str, launch: Launch, runtime: Runtime) -> Check:
    info = (dig(runtime.info, "agentInfo", field) for field in ("name", "version"))
    message = f"{' '.join(str(part)[:100] for part in info if part) or launch.command[0]} opened a session"
    if os.sep not in launch.command[0] and gateway.agents.locate(launch.agent_id, None) is None:
        message += (
            f", but {launch.command[0]!r} is on your PATH and not on the daemon's, so remote clients cannot start it. "
            "Give its full path as the agent's `command` in the config."
        )
        return Check(name, "warning", message, "not_on_daemon_path")
    return Check(name, "ok", message)


def _failing(name: str, launch: Launch, runtime: Runtime | None, error: GatewayError) -> Check:
    if error.code == AUTH_REQUIRED:
        methods = objects(runtime.info.get("authMethods")) if runtime else []
        ways = "".join(f"\n- {way.get('description') or way.get('name') or way.get('id')}" for way in methods)
        message = (
            f"It needs a log-in ({error.message}). Log in from your editor, or with the agent's own command.{ways}"
        )
        return Check(name, "failed", message, "login_needed")
    on_path = error.reason in ("command_not_found", "interpreter_missing")
    where = f"\nPATH is {launch.env.get('PATH', os.defpath)}" if on_path else ""
    return Check(name, "failed", error.message + where, error.reason)

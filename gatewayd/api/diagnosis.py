"""The checks behind `gatewayd doctor`."""

from typing import Annotated

from msgspec import Meta

from gatewayd.api.call import Call
from gatewayd.api.table import Params, method
from gatewayd.checks import Check
from gatewayd.codec import Model
from gatewayd.config import DEFAULT_ADDRESS
from gatewayd.control.diagnosis import check_files
from gatewayd.control.starter import check_starter
from gatewayd.gateway import Gateway
from gatewayd.tasks import in_thread


class Checks(Model):
    checks: list[Check]


class CheckParams(Params, kw_only=True):
    notify: bool = False


@method("gateway.check", changes=True)  # it reads the whole database, which is not for viewers to set off
async def check_gateway(call: Call, params: CheckParams) -> Checks:
    """Check the config, permissions, disk, database, port and notifiers. `notify` sends each notifier a test."""
    gateway = call.gateway
    checks = await in_thread(check_files, gateway.paths, gateway.settings.current)
    inherited = await in_thread(check_starter) if gateway.started_by_client else []
    notifiers = await gateway.notifier_checks.check(call.client.env, send=params.notify)
    return Checks([*checks, _check_port(gateway), *notifiers, *inherited])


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
    return await call.gateway.agent_checks.check(params.agent_id, call.client, params.timeout_seconds)

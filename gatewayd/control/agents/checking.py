"""Whether an agent works: it is started under a lease, opens a throwaway session, and is ended."""

import asyncio
import os
import shlex
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gatewayd.access.client import Client
from gatewayd.backend import Backend, Launch, Runtime
from gatewayd.checks import Check
from gatewayd.control.agents.capacity import Capacity
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.launching import Launcher
from gatewayd.control.agents.processes import Processes
from gatewayd.control.agents.unclaimed import Unclaimed, give_events_to
from gatewayd.errors import AUTH_REQUIRED, GatewayError, LoginNeeded, RemoteError
from gatewayd.shapes import dig, objects
from gatewayd.store.threads import ThreadRows
from gatewayd.tasks import at_most

_ACCOUNT_SECONDS = 6  # Claude gives its own look at the account 5


class _AccountReport(Unclaimed):
    """Hears `_auth/status_update`, which Claude and Codex send unasked."""

    def __init__(self) -> None:
        super().__init__()
        self.kind: object = None
        self.heard = asyncio.Event()

    def notification(self, method: str, params: Any) -> None:
        if method == "_auth/status_update":
            self.kind = dig(params, "authStatus", "kind")
            self.heard.set()


@dataclass(eq=False)
class AgentChecks:
    backend: Backend
    catalogue: Catalogue
    launcher: Launcher
    capacity: Capacity
    processes: Processes
    threads: ThreadRows

    async def check(self, agent_id: str, client: Client, seconds: float) -> Check:
        launch = self.launcher.launch(self.catalogue.resolve(agent_id), None, client.cwd or "/", client.env, {})
        name, runtime = f"agent {launch.agent_id}", None
        try:
            async with at_most(seconds) as starting:
                runtime = await self.capacity.start(launch)
                give_events_to(runtime, report := _AccountReport())
                opening = {"cwd": launch.cwd, "mcpServers": []}
                opened = await self.backend.ensure_session(runtime, f"doctor:{uuid.uuid4()}", opening, None)
                self.threads.bury(opened.session_id)  # some agents list a session that was never prompted
            if runtime is None or starting.expired():
                step = "session/new" if runtime else "initialize"
                message = f"It did not answer {step} within {seconds:g} s. Does its command speak ACP on stdio?"
                return Check(name, "failed", message, "start_timeout")
            if await _is_logged_out(runtime, report):
                raise LoginNeeded("login_needed", "it is logged out")
            return _working(self.catalogue, name, launch, runtime)
        except GatewayError as error:
            return _failing(name, launch, runtime, error)
        finally:
            if runtime:
                await self.processes.close(runtime, "checked", graceful=False)


async def _is_logged_out(runtime: Runtime, report: _AccountReport) -> bool:
    """Claude opens a session with no account, and fails only at the first prompt. Silence is not a no."""
    capabilities = runtime.info.get("agentCapabilities")
    with suppress(RemoteError):
        async with at_most(_ACCOUNT_SECONDS):
            if dig(capabilities, "auth", "status") is not None:
                return bool(dig(await runtime.request("auth/status", {}), "state") == "unauthenticated")
            if dig(capabilities, "_meta", "authStatus") is not None:
                await report.heard.wait()
    return report.kind == "none"


def _working(catalogue: Catalogue, name: str, launch: Launch, runtime: Runtime) -> Check:
    info = (dig(runtime.info, "agentInfo", field) for field in ("name", "version"))
    message = f"{' '.join(str(part)[:100] for part in info if part) or launch.command[0]} opened a session"
    if os.sep not in launch.command[0] and catalogue.locate(launch.agent_id, None) is None:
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
        login = shlex.join(["gatewayd", "login", launch.agent_id])
        message = f"It needs a log-in ({error.message}). Run `{login}`, or log in from your editor.{ways}"
        return Check(name, "failed", message, "login_needed")
    on_path = error.reason in ("command_not_found", "interpreter_missing")
    where = f"\nPATH is {launch.env.variables.get('PATH', os.defpath)}" if on_path else ""
    return Check(name, "failed", error.message + where, error.reason)

"""Whether an agent works: it is started under a lease, opens a throwaway session, and is ended."""

import os
import uuid
from dataclasses import dataclass

import anyio

from gatewayd.access.client import Client
from gatewayd.backend import Backend, Launch, Runtime
from gatewayd.checks import Check
from gatewayd.control.agents.capacity import Capacity
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.launching import Launcher
from gatewayd.control.agents.processes import Processes
from gatewayd.errors import AUTH_REQUIRED, GatewayError
from gatewayd.shapes import dig, objects
from gatewayd.store.threads import ThreadRows


@dataclass(eq=False)
class AgentChecks:
    backend: Backend
    catalogue: Catalogue
    launcher: Launcher
    capacity: Capacity
    processes: Processes
    threads: ThreadRows

    async def check(self, agent_id: str, client: Client, seconds: float) -> Check:
        launch = self.launcher.launch(agent_id, None, client.cwd or "/", client.env, {})
        name, runtime = f"agent {launch.agent_id}", None
        try:
            with anyio.move_on_after(seconds):
                runtime = await self.capacity.start(launch)
                opening = {"cwd": launch.cwd, "mcpServers": []}
                opened = await self.backend.ensure_session(runtime, f"doctor:{uuid.uuid4()}", opening, None)
                self.threads.bury(opened.session_id)  # some agents list a session that was never prompted
                return _working(self.catalogue, name, launch, runtime)
            step = "session/new" if runtime else "initialize"
            message = f"It did not answer {step} within {seconds:g} s. Does its command speak ACP on stdio?"
            return Check(name, "failed", message, "start_timeout")
        except GatewayError as error:
            return _failing(name, launch, runtime, error)
        finally:
            if runtime:
                await self.processes.close(runtime, "checked", graceful=False)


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
        message = (
            f"It needs a log-in ({error.message}). Log in from your editor, or with the agent's own command.{ways}"
        )
        return Check(name, "failed", message, "login_needed")
    on_path = error.reason in ("command_not_found", "interpreter_missing")
    where = f"\nPATH is {launch.env.variables.get('PATH', os.defpath)}" if on_path else ""
    return Check(name, "failed", error.message + where, error.reason)

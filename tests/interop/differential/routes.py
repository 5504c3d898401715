"""The two ways in which an editor reaches an agent. Each route has a home, a project and services of its own."""

import asyncio
import contextlib
import json
import os
import signal

import psutil

from tests.interop.agents import MADE_UP_KEY, agent_command
from tests.interop.differential.services import services
from tests.support.client import Client
from tests.support.daemon import GATEWAYD, STREAM_LIMIT, toml
from tests.support.waiting import is_running, until


class Routes:
    """`daemon` gives the directories. It is started by the first bridge, as a user's is."""

    def __init__(self, daemon, agent, server):
        self.daemon, self.agent, self.server = daemon, agent, server
        self.home = daemon.root / "home"
        self.argv, self.env = agent_command(agent, self.home, server.server_port)
        self.bare_editors = []
        if agent == "codex":  # as a user has it: the key is in auth.json
            config = self.home / ".codex/config.toml"
            config.write_text(config.read_text().replace('env_key = "MOCK_API_KEY"', "requires_openai_auth = true"))
            self.give_codex_key(MADE_UP_KEY)
        daemon.config.write_text(f'listen = "127.0.0.1:0"\nagents = {toml({agent: {"command": self.argv}})}\n')

    def give_codex_key(self, key):
        (self.home / ".codex/auth.json").write_text(json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": key}))

    def command(self, *, bare):
        """What the editor is set up to run."""
        where = ["--state-dir", str(self.daemon.state_dir), "--config", str(self.daemon.config)]
        return self.argv if bare else [*GATEWAYD, "acp", *where, "--agent", self.agent]

    async def connect(self, *, bare):
        if not bare:
            return await self.daemon.bridge("--agent", self.agent, env=self.env)
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "limit": STREAM_LIMIT}
        with (self.daemon.root / "agent.log").open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *self.argv, env=self.env, cwd=self.daemon.cwd, stderr=log, start_new_session=True, **pipes
            )
        editor = Client.on_streams(process.stdout, process.stdin, self.daemon.cwd)
        editor.process = process
        self.bare_editors.append(editor)
        return editor

    async def quit(self, editor):
        """Close its end of the pipe, and wait for what it ran to end."""
        if editor not in self.bare_editors:
            await editor.close()
            await editor.process.wait()
            return
        self.bare_editors.remove(editor)
        tree = []
        with contextlib.suppress(psutil.NoSuchProcess):
            root = psutil.Process(editor.process.pid)
            tree = [root, *root.children(recursive=True)]
        if tree and self.agent == "gemini":  # an MCP server's stream keeps it from ending
            os.killpg(editor.process.pid, signal.SIGKILL)
        await editor.close()
        try:
            await until(lambda: editor.process.returncode is not None)
        finally:
            for process in filter(is_running, tree):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        await until(lambda: not any(map(is_running, tree)))

    async def put_to_sleep(self, session_id):
        """End a session's agent, as the idle timer would."""
        operator = await self.daemon.connect()
        key = f"acp:{session_id}"
        if key in [row["key"] for row in (await operator.call("sessions.list"))["sessions"]]:
            await operator.call("sessions.close", key=key)
            assert (await operator.status(key))["runtime"] is None
        await operator.close()

    async def agents_id_of(self, session_id):
        operator = await self.daemon.connect()
        status = await operator.status(f"acp:{session_id}")
        await operator.close()
        return status["identity"]["acpxSessionId"]


@contextlib.asynccontextmanager
async def routes_to(agent, daemon):
    with services() as server:
        routes = Routes(daemon, agent, server)
        try:
            yield routes
        finally:
            for editor in list(routes.bare_editors):
                await routes.quit(editor)

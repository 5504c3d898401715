"""A real daemon in a private state directory, with the scripted agent as its default."""

import asyncio
import contextlib
import json
import signal
import sys
from pathlib import Path

import psutil
from websockets.asyncio.client import connect

from tests.support.client import Client
from tests.support.forking import ForkedProcess
from tests.support.waiting import is_running, pauses, until

GATEWAYD = [sys.executable, "-m", "gatewayd"]
SCRIPTED_AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("scripted_agent.py"))]
STREAM_LIMIT = 2**28


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(name)} = {toml(item)}" for name, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


class Daemon:
    def __init__(self, root, forked=False):
        self.root = root
        self.forked = forked  # `start` then skips the interpreter's start-up, unless it is given `spawn_options`
        self.state_dir = root / "state"
        self.config = root / "config.toml"
        self.cwd = root / "project"
        self.agent_home = root / "agent"
        self.log_file = root / "daemon.log"
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(root), "LANG": "C.UTF-8"}
        self.process = None
        self._clients = []
        self._started = []
        self._orphans = []
        for directory in (self.cwd, self.agent_home):
            directory.mkdir(parents=True)
        self.configure()

    @property
    def socket(self):
        return self.state_dir / "gatewayd.sock"

    @property
    def _where(self):
        return ["--state-dir", self.state_dir, "--config", self.config]

    @property
    def token(self):
        return (self.state_dir / "token").read_text().strip()

    def agent(self, setup="", **settings):
        """The config of a scripted agent. No spare by default, so that tests can count processes."""
        env = {"AGENT_HOME": str(self.agent_home), "AGENT_GATEWAY_SOCKET": str(self.socket), "AGENT_SETUP": setup}
        return {"command": SCRIPTED_AGENT, "warm": False, **settings, "env": env | settings.get("env", {})}

    def configure(self, setup="", **settings):
        """Write the config. `setup` is for the default agent; the rest are the file's top-level keys."""
        document = {"default_agent": "scripted", "listen": "127.0.0.1:0", **settings}
        document["agents"] = {"scripted": self.agent(setup), **settings.get("agents", {})}
        document["runtime"] = {"kill_grace": 0.5, **settings.get("runtime", {})}
        document["notify"] = {"desktop": False, **settings.get("notify", {})}  # it would be the developer's
        self.config.write_text("".join(f"{name} = {toml(value)}\n" for name, value in document.items()))

    async def spawn(self, *words, after=(), env=None, **options):
        """`gatewayd WORDS --state-dir … --config … AFTER`, in a process group of its own."""
        options = {"stdin": asyncio.subprocess.DEVNULL, "cwd": self.cwd, "start_new_session": True, **options}
        process = await asyncio.create_subprocess_exec(
            *GATEWAYD, *words, *self._where, *after, env=self.env | (env or {}), limit=STREAM_LIMIT, **options
        )
        self._started.append(process)
        return process

    async def cli(self, *words, stdin=b"", **options):
        """(exit status, stdout, stderr)"""
        pipe = asyncio.subprocess.PIPE
        process = await self.spawn(*words, stdin=pipe, stdout=pipe, stderr=pipe, **options)
        out, err = await process.communicate(stdin)
        return process.returncode, out.decode(), err.decode()

    async def start(self, setup="", *, spawn_options=None, patch="", **settings):
        """With no arguments it keeps the config that was last written. `patch` is Python that the daemon runs first."""
        if setup or settings:
            self.configure(setup, **settings)
        if self.forked and spawn_options is None:
            self.process = await ForkedProcess.start(["serve", *self._where], self.cwd, self.env, self.log_file, patch)
            self._started.append(self.process)
        else:
            with self.log_file.open("ab") as log:
                options = {"stdout": asyncio.subprocess.PIPE, "stderr": log, **(spawn_options or {})}
                if patch:
                    options["env"] = options.get("env", {}) | self._env_with(patch)
                self.process = await self.spawn("serve", **options)
        assert await self.process.stdout.readline(), self.log_file.read_text()
        return self

    async def stop(self, number=signal.SIGTERM):
        if number == signal.SIGKILL:
            self.remember_tree(self.process.pid)
        self.process.send_signal(number)
        return await self.process.wait()

    def remember_tree(self, pid):
        """Of a daemon that is about to be killed. Wrappers that are still waiting for another are ended at `close`."""
        self._orphans += psutil.Process(pid).children()

    async def crash(self):
        """Between two of its steps. `stop(SIGKILL)` is at any instant."""
        await pauses(self.process.pid)
        await self.stop(signal.SIGKILL)

    async def crash_with_agents(self):
        """As when the machine goes down: the next daemon has nothing to adopt."""
        await self.crash()
        await self.kill_agents()

    async def kill_agents(self):
        """Those that killed daemons have left."""
        for wrapper in filter(is_running, self._orphans):
            with contextlib.suppress(psutil.NoSuchProcess):
                for agent in wrapper.children():
                    agent.kill()
        await until(lambda: not any(map(is_running, self._orphans)))

    async def restart(self):
        await self.stop()
        await self.start()

    async def connect(self):
        reader, writer = await asyncio.open_unix_connection(self.socket, limit=STREAM_LIMIT)
        return self._own(Client.on_streams(reader, writer, self.cwd))

    async def address(self):
        client = await self.connect()
        listen = (await client.call("gateway.status"))["listen"]
        await client.close()
        return listen

    async def websocket(self, token=None, query=""):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        url = f"ws://{await self.address()}/acp{query}"
        websocket = await connect(url, additional_headers=headers, max_size=None, proxy=None, close_timeout=1)
        return self._own(Client.on_websocket(websocket, self.cwd))

    async def bridge(self, *arguments, **options):
        """`gatewayd acp`, which starts the daemon if none runs. Its stderr goes to `log_file`."""
        pipe = asyncio.subprocess.PIPE
        with self.log_file.open("ab") as log:
            process = await self.spawn("acp", after=arguments, stdin=pipe, stdout=pipe, stderr=log, **options)
        client = Client.on_streams(process.stdout, process.stdin, self.cwd)
        client.process = process
        return self._own(client)

    async def editor(self, transport="socket", **capabilities):
        """An initialised ACP client on "socket", "websocket" or "stdio"."""
        client = await {"socket": self.connect, "websocket": self.websocket, "stdio": self.bridge}[transport]()
        await client.initialize(**capabilities)
        return client

    def agent_received(self, method=None):
        """What the scripted agents were sent, each message with the `pid` that got it."""
        log = self.agent_home / "received.jsonl"
        messages = map(json.loads, log.read_bytes().split(b"\n")[:-1] if log.exists() else ())
        return [message for message in messages if method in (None, message.get("method"))]

    def release(self, name):
        """Let a script's `wait_for_file(name)` go on."""
        (self.agent_home / name).touch()

    def log(self):
        files = (self.log_file, self.state_dir / "gatewayd.log")
        return "".join(file.read_text() for file in files if file.exists())

    def events(self, name):
        events = (json.loads(line) for line in self.log().splitlines() if line.startswith("{"))
        return [event for event in events if event["event"] == name]

    def background_process(self):
        """The daemon that a client started, if it is running."""
        with contextlib.suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int((self.state_dir / "daemon.lock").read_text()))
            if str(self.state_dir) in process.cmdline() and "--background" in process.cmdline():
                return process
        return None

    async def close(self):
        for client in self._clients:
            await client.close()
        background = self.background_process()
        daemons = [background] if background else []
        if self.process and self.process.returncode is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                daemons.append(psutil.Process(self.process.pid))
        for process in self._started:
            if process is not self.process and process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
        tree = list(daemons)
        for daemon in daemons:
            with contextlib.suppress(psutil.NoSuchProcess):
                tree += daemon.children(recursive=True)
                daemon.terminate()
        for wrapper in filter(is_running, self._orphans):
            with contextlib.suppress(psutil.NoSuchProcess):
                tree += [wrapper, *wrapper.children(recursive=True)]
                for agent in [] if daemons else wrapper.children():
                    agent.kill()
        try:
            await until(lambda: not any(map(is_running, tree)), 15)
        finally:
            for process in filter(is_running, tree):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            for process in self._started:
                process._transport.close()  # or unread output would keep `wait` waiting
                await process.wait()
        assert "Traceback" not in self.log(), self.log()

    def _env_with(self, patch):
        """Wrappers and scripted agents ignore PYTHONPATH."""
        directory = self.root / "patch"
        directory.mkdir(exist_ok=True)
        (directory / "sitecustomize.py").write_text(patch)
        return {"PYTHONPATH": str(directory)}

    def _own(self, client):
        self._clients.append(client)
        return client

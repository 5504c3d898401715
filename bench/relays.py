"""Starts gatewayd and each peer in front of the same agent."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from bench.wire import PostAndEvents, Socket, Stdio, WebSocket, tcp
from gatewayd.client.link import SocketLink
from gatewayd.client.rpc import RpcClient
from gatewayd.paths import Paths

TOOLS = Path(__file__).parent.parent / ".tools"
AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("agent.py"))]
GATEWAYD = str(Path(sys.executable).with_name("gatewayd"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Relay(ExitStack):
    """A context manager. `open` gives a client with a session, which is closed with the relay."""

    process = None

    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp(prefix="bench-"))
        self.callback(shutil.rmtree, self.home, ignore_errors=True)
        self.env = {"HOME": str(self.home), "PATH": f"{TOOLS}/node/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.port = free_port()

    def own(self, wire):
        self.callback(wire.close)
        return wire

    def open(self):
        return self.own(self.connect()).initialize().new_session(self.home)

    def rss_mb(self):
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    def serve(self, *command, **env):
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(
            command, env=self.env | env, cwd=self.home, stdin=quiet, stdout=quiet, stderr=quiet
        )
        self.callback(self.stop)
        while not self.is_ready():
            assert self.process.poll() is None, f"{command} exited with {self.process.returncode}"
            time.sleep(0.002)

    def is_ready(self):
        with suppress(ConnectionRefusedError), tcp(self.port):
            return True

    def stop(self):
        if self.process.poll() is None:
            children = psutil.Process(self.process.pid).children(recursive=True)
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(self.stop_seconds)
            self.process.kill()
            self.process.wait()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()

    stop_seconds = 0.5


class NoRelay(Relay):
    name = "no relay"

    def connect(self):
        return Stdio(AGENT, env=self.env)


class Acpremote(Relay):
    name = "acpremote"

    def __init__(self):
        super().__init__()
        self.serve(
            TOOLS / "peers/python/bin/acpremote",
            "expose",
            "--host",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--",
            *AGENT,
        )

    def connect(self):
        return WebSocket(self.port, "/acp/ws")


class StdioToWs(Relay):
    name = "stdio-to-ws"

    def __init__(self):
        super().__init__()
        self.serve(TOOLS / "peers/node_modules/.bin/stdio-to-ws", "-q", "-p", str(self.port), shlex.join(AGENT))

    def connect(self):
        return WebSocket(self.port, "/")


class SandboxAgent(Relay):
    name = "sandbox-agent"

    def __init__(self):
        super().__init__()
        agent = self.home / ".local/share/sandbox-agent/bin/agent_processes/mock-acp"
        agent.parent.mkdir(parents=True)
        agent.write_text(f"#!/bin/sh\nexec {shlex.join(AGENT)}\n")
        agent.chmod(0o755)
        [binary] = (TOOLS / "peers/node_modules/@sandbox-agent").glob("cli-*/bin/sandbox-agent")
        binary.chmod(0o755)
        options = ("--no-token", "--no-telemetry", "-p", str(self.port))
        self.serve(binary, "server", *options, SANDBOX_AGENT_REQUIRE_PREINSTALL="1")

    def connect(self):
        return PostAndEvents(self.port)


class Gatewayd(Relay):
    name = "gatewayd, WebSocket"
    stop_seconds = 30

    def __init__(self, config=""):
        super().__init__()
        self.paths = Paths(str(self.home / "state"), str(self.home / "config.toml"))
        self.env |= {"GATEWAYD_STATE_DIR": self.paths.state_dir, "GATEWAYD_CONFIG": self.paths.config}
        Path(self.paths.config).write_text(
            f'default_agent = "bench"\nlisten = "127.0.0.1:{self.port}"\nruntime.max_runtimes = 128\n'
            f"agents.bench = {{ command = {json.dumps(AGENT)}, warm = false }}\n{config}"
        )
        self.start()

    def start(self):
        self.serve(GATEWAYD, "serve")

    def is_ready(self):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self.paths.socket)
            return True

    def connect(self):
        return WebSocket(self.port, "/acp", f"Authorization: Bearer {Path(self.paths.token).read_text().strip()}")

    def local(self):
        return Socket(SocketLink(self.paths).socket)

    def rpc(self):
        return RpcClient(self.own(SocketLink(self.paths)))

    def wal_mb(self):
        return os.path.getsize(f"{self.paths.database}-wal") / 1e6


class GatewaydStdio(Gatewayd):
    name = "gatewayd, stdio"

    def connect(self):
        return Stdio([GATEWAYD, "acp"], env=self.env)


class GatewaydSocket(Gatewayd):
    name = "gatewayd, socket"
    connect = Gatewayd.local


PEERS = (Acpremote, StdioToWs, SandboxAgent)
OURS = (Gatewayd, GatewaydStdio, GatewaydSocket)

"""`gatewayd setup`, and the copies of its output in config/."""

import asyncio
import json
import os
import plistlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gatewayd.cli.commands.setup import Invocation, launchd_plist, systemd_unit
from tests.service.rig import REPOSITORY
from tests.support.client import Client

SCRIPT = Path(sys.executable).with_name("gatewayd")
AWKWARD = 'it\'s "a" 100%h $HOME \\ <é> &\n; dir'
needs_systemd = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")


def setup(home, *arguments, program=SCRIPT, status=0, **env):
    env = {"HOME": str(home), "PATH": "/usr/bin:relative:/bin:/usr/bin", "LANG": "C.UTF-8", **env}
    done = subprocess.run([program, "setup", *arguments], env=env, cwd=home, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def verify(unit, **env):
    command = ["systemd-analyze", "verify", "--man=no", unit]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("editor", ["zed", "jetbrains"])
async def test_an_editors_settings_work_with_no_path_and_from_any_directory(daemon, editor):
    await daemon.start()
    text = setup(daemon.root, editor, "--agent", "scripted", "--config", "config.toml", GATEWAYD_STATE_DIR="~/state")
    server = json.loads(text)["agent_servers"]["gatewayd (scripted)"]
    assert server.get("type") == {"zed": "custom", "jetbrains": None}[editor]

    pipe = asyncio.subprocess.PIPE
    bridge = await asyncio.create_subprocess_exec(
        server["command"], *server["args"], env=server["env"], cwd="/", stdin=pipe, stdout=pipe
    )
    client = Client.on_streams(bridge.stdout, bridge.stdin, daemon.cwd)
    await client.initialize()
    await client.prompt(await client.new_session(), "hello")
    bridge.stdin.close()

    assert await bridge.wait() == 0
    assert client.text() == "echo: hello"


def test_a_remote_gateways_token_stays_out_of_the_settings(tmp_path):
    url = "wss://gateway.example/acp"
    server = json.loads(setup(tmp_path, "zed", "--url", url, "--token-file", "token"))["agent_servers"]["gatewayd"]

    assert server["args"] == ["acp", "--url", url, "--token-file", str(tmp_path / "token")]
    assert "--token-file" in setup(tmp_path, "zed", "--url", url, status=2, GATEWAYD_TOKEN="secret")
    assert "for editors" in setup(tmp_path, "systemd", "--url", url, status=2)


def test_neovims_command_is_a_list_of_lua_strings(tmp_path):
    words = re.search(r"default = \{ (.*) \} \},\n", setup(tmp_path, "neovim", "--state-dir", AWKWARD))[1]

    literal = r'"((?:[^"\\\n]|\\\d{3})*)"'
    assert re.fullmatch(f"{literal}(, {literal})*", words)
    argv = [re.sub(r"\\(\d{3})", lambda code: chr(int(code[1])), word) for word in re.findall(literal, words)]
    assert argv == [str(SCRIPT), "acp", "--state-dir", str(tmp_path / AWKWARD)]


def test_the_launchd_job_has_the_exact_arguments_and_this_shells_path(tmp_path):
    job = plistlib.loads(setup(tmp_path, "launchd", "--state-dir", AWKWARD).encode())

    assert job["ProgramArguments"] == [str(SCRIPT), "serve", "--state-dir", str(tmp_path / AWKWARD)]
    assert job["EnvironmentVariables"] == {"PATH": "/usr/bin:/bin"}
    assert list(tmp_path.iterdir()) == []


@needs_systemd
def test_systemd_accepts_the_unit_and_reads_awkward_paths_as_they_are(tmp_path):
    program = tmp_path / "my 100% $é" / "gatewayd"
    program.parent.mkdir()
    program.symlink_to(SCRIPT)
    unit = tmp_path / "gatewayd.service"
    unit.write_text(setup(tmp_path, "systemd", "--state-dir", f"/{AWKWARD}", program=program, PATH="/a b/%n/$x:/bin"))

    assert "gatewayd.service" not in verify(unit)
    loaded = [line.strip() for line in verify(unit, SYSTEMD_LOG_LEVEL="debug").splitlines()]
    for line in ("Type: notify", "KillMode: mixed", "OOMPolicy: continue", "Environment: PATH=/a b/%n/$x:/bin"):
        assert line in loaded
    # As systemd prints it: quoted for a shell, and before `$$` becomes `$`.
    assert any(line.endswith(r'''"/it's \"a\" 100%h \$\$HOME \\ <é> &\n; dir"''') for line in loaded), loaded


@pytest.mark.parametrize(("name", "render"), [("gatewayd.service", systemd_unit), ("gatewayd.plist", launchd_plist)])
def test_the_files_in_config_are_what_setup_writes(name, render):
    usual = Invocation(["/usr/local/bin/gatewayd", "serve"], "gatewayd", "/usr/local/bin:/usr/bin:/bin", "/Users/you")

    assert (REPOSITORY / "config" / name).read_text() == render(usual)

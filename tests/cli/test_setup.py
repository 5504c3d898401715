"""`gatewayd setup` for editors."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.client import Client

SCRIPT = Path(sys.executable).with_name("gatewayd")
DEMO = ("--agent", "demo")
AWKWARD = 'it\'s "a" 100%h $HOME \\ <é> &\n; dir'


def setup(home, *arguments, program=SCRIPT, status=0, **env):
    env = {"HOME": str(home), "PATH": "/usr/bin:relative:/bin:/usr/bin", "LANG": "C.UTF-8", **env}
    done = subprocess.run([program, "setup", *arguments], env=env, cwd=home, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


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
    url = "wss://127.0.0.1:7437/acp"  # never reached: there is no such token file
    server = json.loads(setup(tmp_path, "zed", "--url", url, "--token-file", "token"))["agent_servers"]["gatewayd"]

    assert server["args"] == ["acp", "--url", url, "--token-file", str(tmp_path / "token")]
    assert "--token-file" in setup(tmp_path, "zed", "--url", url, status=2, GATEWAYD_TOKEN="secret")
    assert "for editors" in setup(tmp_path, "systemd", "--url", url, status=2)


def test_neovims_command_is_a_list_of_lua_strings(tmp_path):
    words = re.search(r"default = \{ (.*) \} \},\n", setup(tmp_path, "neovim", *DEMO, "--state-dir", AWKWARD))[1]

    literal = r'"((?:[^"\\\n]|\\\d{3})*)"'
    assert re.fullmatch(f"{literal}(, {literal})*", words)
    argv = [re.sub(r"\\(\d{3})", lambda code: chr(int(code[1])), word) for word in re.findall(literal, words)]
    assert argv == [str(SCRIPT), "acp", "--state-dir", str(tmp_path / AWKWARD), *DEMO]


def test_emacs_command_is_a_list_of_lisp_strings(tmp_path):
    words = re.search(r":command-params '\((.*)\)\n", setup(tmp_path, "emacs", *DEMO, "--state-dir", AWKWARD))[1]

    literal = r'"((?:[^"\\\n]|\\[0-7]{3})*)"'
    assert re.fullmatch(f"{literal}( {literal})*", words)
    argv = [re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), word) for word in re.findall(literal, words)]
    assert argv == ["acp", "--state-dir", str(tmp_path / AWKWARD), *DEMO]

"""A newcomer has Claude Code or Codex but no ACP adapter, and does only what the commands print.

Two steps need the network. `npm install -g` links the package that install.sh fetched, and the log-in, which needs a
browser, only prints its help: a made-up key is then stored where the agent keeps its account.
"""

import json
import re
import shlex

import pytest

from tests.interop.agents import MADE_UP_KEY, MODULES, NODE, agent_command


def install_as_npm_would(command, directory):
    package = MODULES / re.fullmatch(r"npm install -g (\S+)", command)[1]
    for name, script in json.loads((package / "package.json").read_text())["bin"].items():
        (directory / name).symlink_to(package / script)


def claude_logged_out(home, port):
    """Returns what a log-in would write."""
    env = agent_command("claude", home, port)[1]
    settings = {name: value for name, value in env.items() if name.startswith(("ANTHROPIC_BASE", "CLAUDE", "DISABLE"))}
    (file := home / ".claude/settings.json").write_text(json.dumps({"env": settings}))
    return file, json.dumps({"env": {**settings, "ANTHROPIC_API_KEY": MADE_UP_KEY}})


def codex_logged_out(home, port):
    agent_command("codex", home, port)
    config = home / ".codex/config.toml"
    config.write_text(config.read_text().replace('env_key = "MOCK_API_KEY"', "requires_openai_auth = true"))
    return home / ".codex/auth.json", json.dumps({"OPENAI_API_KEY": MADE_UP_KEY})


@pytest.mark.parametrize(("agent", "logged_out"), [("claude", claude_logged_out), ("codex", codex_logged_out)])
async def test_following_what_is_printed_gets_a_real_agent_to_answer(daemon, model_port, agent, logged_out):
    account_file, account = logged_out(daemon.root, model_port)
    (programs := daemon.root / "bin").mkdir()
    (programs / "node").symlink_to(NODE)
    (programs / agent).symlink_to("/bin/false")  # the product is only looked for
    daemon.env = {"HOME": str(daemon.root), "PATH": f"{programs}:/usr/bin:/bin"}
    daemon.config.write_text("")
    daemon.config.chmod(0o600)

    status, _, err = await daemon.cli("prompt", "say hello")
    assert status == 1
    install_as_npm_would(re.search(r"npm install.*", err)[0], programs)

    status, out, _ = await daemon.cli("doctor")
    assert status == 1 and f"`gatewayd login {agent}`" in out
    status, _, err = await daemon.cli("prompt", "say hello")
    assert status == 1
    words = shlex.split(re.search(r"To log in: gatewayd (.*)", err)[1])
    status, out, _ = await daemon.cli(*words, after=["--", "--help"])
    assert status == 0 and re.search(rf"Usage: {agent}( auth)? login", out)
    account_file.write_text(account)

    assert (await daemon.cli("doctor"))[0] == 0
    assert (await daemon.cli("prompt", "say hello"))[:2] == (0, "hello\n")

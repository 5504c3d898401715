"""The catalogue as a newcomer meets it: nothing installed, an agent's other names, and logging in."""

import json
import shlex
from asyncio.subprocess import PIPE

import pytest

from tests.support.client import RpcError
from tests.support.daemon import SCRIPTED_AGENT, toml
from tests.support.waiting import until

CLAUDE = "npm install -g @agentclientprotocol/claude-agent-acp"
CODEX = "npm install -g @agentclientprotocol/codex-acp"
LOGS_IN = """
if sys.argv[1:]:
    print("log-in:", *sys.argv[1:], os.environ.get("WAY", "-"), input(), flush=True)
    (HOME / "account").touch()
    os._exit(int(os.environ.get("STATUS", 0)))
def only_logged_in(params):
    if not (HOME / "account").exists():
        raise Fail(-32000, "Authentication required")
    return prompt(params)
HANDLERS["session/prompt"] = only_logged_in
"""
ASKED = """
INFO["agentCapabilities"]["auth"] = {"status": {}}
HANDLERS["auth/status"] = lambda _: {"state": "authenticated" if (HOME / "account").exists() else "unauthenticated"}
"""
TELLS = """
INFO["agentCapabilities"]["_meta"] = {"authStatus": {}}
def tell_later(params):
    status = {"authStatus": {"kind": "account" if (HOME / "account").exists() else "none"}}
    threading.Timer(0.2, send, kwargs={"method": "_auth/status_update", "params": status}).start()
    return new_session(params)
HANDLERS["session/new"] = tell_later
"""


def configure(daemon, **settings):
    daemon.config.write_text("".join(f"{name} = {toml(value)}\n" for name, value in settings.items()))
    daemon.config.chmod(0o600)


@pytest.fixture
def install(daemon):
    """No config, and a PATH that has only what is installed with this."""
    (directory := daemon.root / "bin").mkdir()
    daemon.env["PATH"] = str(directory)
    configure(daemon, listen="127.0.0.1:0")

    def put(program, setup=""):
        variables = "".join(f"export {name}={shlex.quote(text)}\n" for name, text in daemon.agent(setup)["env"].items())
        (directory / program).write_text(f'#!/bin/sh\n{variables}exec {shlex.join(SCRIPTED_AGENT)} "$@"\n')
        (directory / program).chmod(0o755)

    return put


async def test_with_no_agent_each_command_names_first_the_adapter_of_what_is_installed(daemon, install, output_of):
    install("codex")
    for words in (["setup", "zed"], ["prompt", "hello"], ["doctor"], ["setup", "emacs"]):
        status, out, err = await daemon.cli(*words)
        assert status == 1 and (out + err).index(CODEX) < (out + err).index(CLAUDE), words
    assert await output_of("sessions", "list") == ""
    assert not any(agent["default"] for agent in (await output_of("agents", "--json"))["agents"])
    assert f"claude\tmissing\task\t\tclaude-agent-acp\t{CLAUDE}\n" in await output_of("agents")
    for words in (["prompt", "--agent", "claude", "hello"], ["login", "claude"]):
        status, _, err = await daemon.cli(*words)
        assert status == 1 and CLAUDE in err, words

    install("codex-acp")
    assert await output_of("prompt", "hello") == "echo: hello\n"


async def test_with_no_agent_an_editor_reads_history_and_is_told_what_to_install(daemon, install, output_of):
    assert "hello" in await output_of("prompt", "--agent", "demo", "hello")
    (daemon.root / "in.json").write_text(json.dumps({"old": {"sessionId": "old-id"}}))
    await output_of("sessions", "import", daemon.root / "in.json")
    editor = await daemon.editor("stdio")

    listed = [each["sessionId"] for each in (await editor.call("session/list"))["sessions"]]
    (demo,) = set(listed) - {"old-id"}
    await editor.call("session/load", sessionId=demo, cwd=str(daemon.cwd), mcpServers=[])
    assert "hello" in editor.text()
    for method, params, words in (
        ("session/new", {}, CLAUDE),
        ("_any/extension", {}, CLAUDE),
        ("session/load", {"sessionId": "nobodys"}, "nobodys"),
    ):
        with pytest.raises(RpcError, match=words):
            await editor.call(method, cwd=str(daemon.cwd), mcpServers=[], **params)

    install("claude-agent-acp")
    await editor.prompt(await editor.new_session(), "again")
    assert editor.text().endswith("echo: again")


async def test_an_agent_that_is_only_in_the_config_is_the_default_when_no_other_is_installed(
    daemon, install, output_of
):
    configure(daemon, listen="off", agents={"demo": {"warm": False}, "mine": daemon.agent()})
    assert await output_of("prompt", "hello") == "echo: hello\n"


async def test_an_alias_is_the_same_agent_everywhere(daemon, install, output_of):
    install("claude-agent-acp")
    agents = {"claude-code-acp": {"permissions": "deny-all", "warm": False}}
    configure(daemon, listen="127.0.0.1:0", default_agent="claude-acp", agents=agents)
    await daemon.start()

    assert await output_of("prompt", "-s", "default", "!say(ask())") == "deny\n"
    for _ in range(2):
        await output_of("prompt", "-s", "named", "--agent", "claude-acp", "hello")
    for editor in (await daemon.bridge("--agent", "claude-acp"), await daemon.websocket(query="?agent=claude-acp")):
        await editor.initialize()
        await editor.prompt(await editor.new_session(), "hello")
    await editor.call("sessions.spawn", requesterSessionKey="named", agentId="claude-code-acp", task="hello")

    rows = (await output_of("sessions", "list", "--agent", "claude-acp", "--json"))["sessions"]
    assert [row["agentId"] for row in rows] == ["claude"] * 5
    assert (await output_of("agents")).startswith("claude\tready\tdeny-all\tdefault,configured\t")
    assert "agent claude " in await output_of("doctor", "--agent", "claude-acp")


async def test_the_config_names_an_agent_once_unless_it_gives_the_other_name_a_command(daemon, install, output_of):
    configure(daemon, listen="off", agents={"claude": {"warm": False}, "claude-acp": {"warm": True}})
    status, _, err = await daemon.cli("agents")
    assert status == 1 and "agents.claude and agents.claude-acp are the same agent" in err

    configure(daemon, listen="off", agents={"claude": {"warm": False}, "claude-acp": daemon.agent()})
    key = (await output_of("prompt", "--agent", "claude-acp", "--json", "hello"))["key"]
    assert (await output_of("sessions", "show", key, "--json"))["agentId"] == "claude-acp"


@pytest.mark.parametrize("telling", [ASKED, TELLS], ids=["asked", "tells"])
async def test_doctor_and_prompt_lead_to_the_agents_own_log_in(daemon, install, output_of, telling):
    install("claude-agent-acp", LOGS_IN + telling)
    for words in (["doctor"], ["prompt", "-s", "s", "hello"]):
        status, out, err = await daemon.cli(*words)
        assert status == 1 and "gatewayd login claude" in out + err, words

    said = await output_of("login", "claude-acp", after=["--", "--console"], stdin=b"code\n")

    assert said == "log-in: --cli auth login --console - code\n"
    assert "No check failed" in await output_of("doctor")
    assert await output_of("prompt", "-s", "s", "hello") == "echo: hello\n"


async def test_login_ends_the_spares_from_before_it_and_from_during_it(daemon, piped):
    methods = [{"id": "t", "name": "T", "type": "terminal", "args": ["--in"], "env": {"WAY": "t"}}]
    agent = daemon.agent(f"{LOGS_IN}\nINFO['authMethods'] = {methods}", warm=True, watch=[], env={"STATUS": "7"})
    await daemon.start(agents={"scripted": agent})
    editor = await daemon.editor()

    async def spares():
        return (await editor.call("gateway.status"))["spares"]

    assert await spares() == 1
    login = await piped("login", "scripted", stdin=PIPE)
    await until(lambda: len(daemon.agent_received("initialize")) > 1)
    await daemon.editor(fs={"readTextFile": True})
    assert await spares()
    out, _ = await login.communicate(b"code\n")

    assert (login.returncode, out) == (7, b"log-in: --in t code\n")
    assert await spares() == 0


async def test_login_asks_which_method_when_none_is_for_a_terminal(daemon, output_of):
    methods = [{"id": "browser", "name": "In a browser"}, {"id": "key", "name": "With a key"}]
    await daemon.start(f"INFO['authMethods'] = {methods}", agents={"keyless": daemon.agent()})
    remote = ("--url", f"ws://{await daemon.address()}", "--token-file", daemon.state_dir / "token")
    for words, said in (
        (["scripted"], "browser: In a browser\n  key: With a key"),
        (["scripted", "--method", "typo"], "browser: In a browser"),
        (["scripted", *remote], "gateway's own machine"),
        (["keyless"], "offers no log-in"),
    ):
        status, _, err = await daemon.cli("login", *words)
        assert status == 1 and said in err, words

    assert await output_of("login", "scripted", "--method", "key", "--json") == {"agentId": "scripted", "exitStatus": 0}
    assert [message["params"] for message in daemon.agent_received("authenticate")] == [{"methodId": "key"}]


async def test_setup_has_an_entry_for_each_installed_agent_and_starts_no_daemon(daemon, install, output_of):
    install("claude-agent-acp")
    configure(daemon, listen="off", default_agent="my.own", agents={"my.own": daemon.agent(), "no": {"command": "no"}})

    status, out, err = await daemon.cli("setup", "zed")

    servers = json.loads(out)["agent_servers"]
    assert status == 0 and "blanks ANTHROPIC_API_KEY" in err
    assert [(name, each["args"][-2:], each["env"]) for name, each in servers.items()] == [
        ("gatewayd (my.own)", ["--agent", "my.own"], {}),
        ("gatewayd (claude)", ["--agent", "claude"], {"ANTHROPIC_API_KEY": ""}),
    ]
    jetbrains = json.loads(await output_of("setup", "jetbrains"))["agent_servers"]
    assert {name: each["env"] for name, each in jetbrains.items()} == {name: {} for name in servers}
    neovim, emacs = await output_of("setup", "neovim"), await output_of("setup", "emacs")
    assert '["gatewayd_my.own"] = function' in neovim and "gatewayd_claude = function" in neovim
    assert 'adapter = "gatewayd_my.own"' in neovim and neovim.count("defaults = { timeout = 600000 }") == 2
    assert emacs.index('"--agent" "claude")') < emacs.index('"--agent" "my.own")')
    assert list(json.loads(await output_of("setup", "zed", "--agent", "claude-acp"))["agent_servers"]) == [
        "gatewayd (claude)"
    ]
    assert (await daemon.cli("setup", "zed", "--agent", "typo"))[0] == 1
    assert not daemon.state_dir.exists()


async def test_setup_asks_a_remote_gateway_for_its_agents(daemon, output_of):
    await daemon.start(agents={"claude": daemon.agent()})
    remote = ("--url", f"ws://{await daemon.address()}", "--token-file", daemon.state_dir / "token")
    daemon.config.write_text("")

    servers = json.loads(await output_of("setup", "zed", *remote))["agent_servers"]

    assert {name: each["env"] for name, each in servers.items()} == {"gatewayd (scripted)": {}, "gatewayd (claude)": {}}

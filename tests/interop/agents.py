"""The four real agents that install.sh provides, set up to work offline against a mock model."""

import contextlib
import json
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import psutil

from tests.interop.model_apis import ModelHandler

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
NODE = TOOLS / "node/bin/node"
MODULES = TOOLS / "agents/node_modules"
MADE_UP_KEY = "made-up-key-for-the-mock"


@contextlib.contextmanager
def mock_model():
    """Serve model_script.py on loopback, and yield the port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), ModelHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def agent_command(name, home, port):
    """Write the agent's settings under `home`; return its argv and its whole environment."""
    if [interface for interface, facts in psutil.net_if_stats().items() if facts.isup] != ["lo"]:
        raise RuntimeError("Real agents run only where there is no network: use tests/interop/isolated.sh.")
    (home / "tmp").mkdir(parents=True, exist_ok=True)
    argv, env = _SETUPS[name](home, f"http://127.0.0.1:{port}")
    return list(map(str, argv)), {**plain_environment(home), "TMPDIR": str(home / "tmp"), **env}


def plain_environment(home):
    path = f"{NODE.parent}:/usr/bin:/bin"
    return {"HOME": str(home), "PATH": path, "SHELL": "/bin/bash", "LANG": "C.UTF-8", "NO_BROWSER": "1"}


def _write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def _claude(home, url):
    # Otherwise it starts in `auto`, which runs commands unasked.
    _write(home / ".claude/settings.json", json.dumps({"permissions": {"defaultMode": "default"}}))
    return [NODE, MODULES / "@agentclientprotocol/claude-agent-acp/dist/index.js"], {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": MADE_UP_KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
        "ENABLE_TOOL_SEARCH": "false",  # offer MCP tools to the model up front
    }


def _opencode(home, url):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": MADE_UP_KEY},
        "models": {
            name: {"modalities": {"input": ["text", "image"], "output": ["text"]}} for name in ("mock", "other")
        },
    }
    config = {
        "model": "mock/mock",
        "enabled_providers": ["mock"],
        "provider": {"mock": provider},
        "permission": {"bash": "ask"},
        "agent": {"trusting": {"mode": "primary", "permission": {"bash": "allow"}}},  # a mode that does not ask
        "share": "disabled",
    }
    _write(home / ".config/opencode/opencode.json", json.dumps(config))
    switches = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE")
    env = {f"OPENCODE_DISABLE_{switch}": "1" for switch in switches}
    # The platform's binary: the package's own is a stub until its install script has run.
    binary = min(MODULES.glob("opencode-linux-*")) / "bin/opencode"
    return [binary, "acp"], {**env, "OPENCODE_PURE": "1", "npm_config_offline": "true"}


def _codex(home, url):
    config = f"""\
model = "gpt-5.5"  # a name that Codex does not know adds a warning to every answer
model_provider = "mock"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "MOCK_API_KEY"
"""
    _write(home / ".codex/config.toml", config)
    env = {"MOCK_API_KEY": MADE_UP_KEY, "INITIAL_AGENT_MODE": "read-only"}
    return [NODE, MODULES / "@agentclientprotocol/codex-acp/dist/index.js"], env


def _gemini(home, url):
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-flash"},  # or each prompt begins with a routing request
        "tools": {"useRipgrep": False},
    }
    _write(home / ".gemini/settings.json", json.dumps(settings))
    env = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": MADE_UP_KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return [NODE, MODULES / "@google/gemini-cli/bundle/gemini.js", "--acp"], env


_SETUPS = {"claude": _claude, "opencode": _opencode, "codex": _codex, "gemini": _gemini}
AGENTS = list(_SETUPS)

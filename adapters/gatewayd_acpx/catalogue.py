"""Well-known ACP agents. They are looked up on PATH and never downloaded.

The aliases are the ids, present and past, in github.com/agentclientprotocol/registry.
"""

import os
import sys

from gatewayd.backend import KnownAgent

_NPM = "npm install -g"

_KNOWN = {
    "claude": KnownAgent(
        ("claude-agent-acp",),
        f"{_NPM} @agentclientprotocol/claude-agent-acp",
        login=("--cli", "auth", "login"),
        aliases=("claude-acp", "claude-code-acp"),
        product="claude",
    ),
    "codex": KnownAgent(
        ("codex-acp",),
        f"{_NPM} @agentclientprotocol/codex-acp",
        login=("cli", "login"),
        aliases=("codex-acp",),
        product="codex",
    ),
    "gemini": KnownAgent(("gemini", "--acp"), f"{_NPM} @google/gemini-cli", login=()),  # it asks as it starts
    "opencode": KnownAgent(("opencode", "acp"), f"{_NPM} opencode-ai", login=("auth", "login")),
    "copilot": KnownAgent(
        ("copilot", "--acp", "--stdio"), f"{_NPM} @github/copilot", aliases=("github-copilot-cli", "github-copilot")
    ),
    "cursor": KnownAgent(("cursor-agent", "acp"), "https://cursor.com/docs/cli", login=("login",)),
    "qwen": KnownAgent(("qwen", "--acp"), f"{_NPM} @qwen-code/qwen-code", login=(), aliases=("qwen-code",)),
    "kimi": KnownAgent(("kimi", "acp"), "uv tool install kimi-cli"),
    "kiro": KnownAgent(("kiro-cli", "acp"), "https://kiro.dev/docs/cli/", login=("login",)),
    "auggie": KnownAgent(("auggie", "--acp"), f"{_NPM} @augmentcode/auggie"),
    "vibe": KnownAgent(("vibe-acp",), "uv tool install mistral-vibe", aliases=("mistral-vibe",)),
    "cline": KnownAgent(("cline", "--acp"), f"{_NPM} cline"),
    "kilo": KnownAgent(("kilo", "acp"), f"{_NPM} @kilocode/cli"),
    "droid": KnownAgent(
        ("droid", "exec", "--output-format", "acp-daemon"), f"{_NPM} droid", aliases=("factory-droid",)
    ),
    "junie": KnownAgent(("junie", "--acp=true"), "https://junie.jetbrains.com", aliases=("junie-acp",)),
    "devin": KnownAgent(("devin", "acp"), "https://docs.devin.ai/cli"),
    "amp": KnownAgent(("amp-acp",), "https://github.com/tao12345666333/amp-acp", aliases=("amp-acp",), product="amp"),
    "pi": KnownAgent(("pi-acp",), f"{_NPM} pi-acp", aliases=("pi-acp",), product="pi"),
    # Last, since unrelated programs have these two names.
    "grok": KnownAgent(("grok", "agent", "stdio"), f"{_NPM} @xai-official/grok", aliases=("grok-build",)),
    "goose": KnownAgent(("goose", "acp"), "https://github.com/block/goose", login=("configure",)),
}


def catalogue(state_dir: str) -> dict[str, KnownAgent]:
    demo = os.path.join(os.path.dirname(__file__), "demo.py")
    return {**_KNOWN, "demo": KnownAgent((sys.executable, "-I", "-S", demo, os.path.join(state_dir, "demo")), None)}


def how_to_install(program: str) -> str | None:
    return next((known.install for known in _KNOWN.values() if known.command[0] == program), None)

"""Well-known ACP agents and the commands that start them. They are looked up on PATH and never downloaded."""

import os
import sys

_KNOWN = {
    "claude": ("claude-agent-acp",),
    "codex": ("codex-acp",),
    "gemini": ("gemini", "--acp"),
    "opencode": ("opencode", "acp"),
    "copilot": ("copilot", "--acp", "--stdio"),
    "cursor": ("cursor-agent", "acp"),
    "qwen": ("qwen", "--acp"),
    "kimi": ("kimi", "acp"),
    "kiro": ("kiro-cli", "acp"),
    "auggie": ("auggie", "--acp"),
    "vibe": ("vibe-acp",),
}


def catalogue(state_dir: str) -> dict[str, tuple[str, ...]]:
    demo = os.path.join(os.path.dirname(__file__), "demo.py")
    return {**_KNOWN, "demo": (sys.executable, "-I", "-S", demo, os.path.join(state_dir, "demo"))}

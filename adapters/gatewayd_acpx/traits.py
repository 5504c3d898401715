"""What the four tested agents read as they start, and what they keep only in memory.

An agent is known by the name in its `agentInfo`, whatever command started it, or else by its id.
"""

import re
import sys
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

from gatewayd.backend import Traits
from gatewayd.own_files import read_unless_locked

ANY_SESSION_FAILURE = '"service": "session"'  # OpenCode's
# How Codex, Gemini and OpenCode say, with -32603, that they have no such session.
LOST_SESSION = re.compile(
    f"no rollout found|thread not loaded: |Invalid session identifier|No previous sessions found|{ANY_SESSION_FAILURE}"
)


def _directory(env: Mapping[str, str], variable: str, usual: str) -> Path:
    return Path(env.get(variable) or Path(env.get("HOME", "/"), usual))


def _upwards(cwd: str, *names: str) -> Iterator[Path]:
    return (directory / name for directory in (Path(cwd), *Path(cwd).parents) for name in names)


def _claude_files(env: Mapping[str, str], cwd: str) -> list[Path] | None:
    if sys.platform == "darwin":  # its log-in is in the keychain
        return None
    home = _directory(env, "CLAUDE_CONFIG_DIR", ".claude")
    own = [home / ".credentials.json", home / "settings.json", Path("/etc/claude-code/managed-settings.json")]
    return [*own, *_upwards(cwd, ".claude/settings.json", ".claude/settings.local.json")]


def _codex_files(env: Mapping[str, str], cwd: str) -> list[Path] | None:
    home = _directory(env, "CODEX_HOME", ".codex")
    try:
        settings = tomllib.loads(read_unless_locked(home / "config.toml").decode())
        store = settings.get("cli_auth_credentials_store", "file")
    except FileNotFoundError:
        store = "file"
    except OSError, ValueError:
        return None
    own = [home / "auth.json", home / "config.toml", home / ".env", Path("/etc/codex/config.toml")]
    return [*own, *_upwards(cwd, ".codex/config.toml")] if store == "file" else None


def _gemini_files(env: Mapping[str, str], cwd: str) -> list[Path] | None:
    if env.get("GEMINI_FORCE_ENCRYPTED_FILE_STORAGE"):
        return None
    base = _directory(env, "GEMINI_CLI_HOME", "")
    names = (
        "settings.json",
        "oauth_creds.json",
        "google_accounts.json",
        "gemini-credentials.json",
        "trustedFolders.json",
        ".env",
    )
    own = [*(base / ".gemini" / name for name in names), base / ".env", Path("/etc/gemini-cli/settings.json")]
    cloud = _directory(env, "GOOGLE_APPLICATION_CREDENTIALS", ".config/gcloud/application_default_credentials.json")
    return [*own, cloud, *_upwards(cwd, ".gemini/settings.json", ".gemini/.env", ".env")]


def _opencode_files(env: Mapping[str, str], cwd: str) -> list[Path] | None:
    names = ("opencode.json", "opencode.jsonc")
    config = _directory(env, "XDG_CONFIG_HOME", ".config") / "opencode"
    own = [_directory(env, "XDG_DATA_HOME", ".local/share") / "opencode/auth.json", config / "config.json"]
    own += [*(config / name for name in names), *map(Path, filter(None, [env.get("OPENCODE_CONFIG")]))]
    return [*own, *_upwards(cwd, *names, *(f".opencode/{name}" for name in names))]


_CLAUDE_ACCOUNT = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_*BASE_URL",
    "ANTHROPIC_FOUNDRY_*",
    "ANTHROPIC_VERTEX_PROJECT_ID",
    "AWS_ACCESS_KEY_ID",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_PROFILE",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_USE_*",
    "CLAUDE_CONFIG_DIR",
)
_CODEX_ACCOUNT = (
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "OPENAI_ORGANIZATION",
    "OPENAI_PROJECT",
    "CODEX_API_KEY",
    "CODEX_HOME",
)
_GEMINI_ACCOUNT = (
    "GEMINI_API_KEY",
    "GEMINI_CLI_HOME",
    "GOOGLE_API_KEY",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_CLOUD_PROJECT*",
    "GOOGLE_GENAI_USE_*",
    "GOOGLE_*_BASE_URL",
)
_ANY_ACCOUNT = (
    *_CLAUDE_ACCOUNT,
    *_CODEX_ACCOUNT,
    *_GEMINI_ACCOUNT,
    "OPENROUTER_API_KEY",
    "OPENCODE_API_KEY",
    "OPENCODE_CONFIG*",
)

_TRAITS = {
    "claude": Traits(
        _claude_files,
        _CLAUDE_ACCOUNT,
        re.compile(rb'"toolName": ?"(ScheduleWakeup|CronCreate)"'),
        fork_cost_starts_anew=True,
    ),
    "codex": Traits(_codex_files, _CODEX_ACCOUNT),
    "gemini": Traits(_gemini_files, _GEMINI_ACCOUNT),
    "opencode": Traits(
        _opencode_files,
        (*_ANY_ACCOUNT, "XDG_CONFIG_HOME", "XDG_DATA_HOME"),
        listed_title=re.compile("(?!New session - )"),
        forks_elsewhere=False,  # the copy's commands hang there, even once they are allowed
    ),
}
_IDS_BY_NAME = {
    "@agentclientprotocol/claude-agent-acp": "claude",
    "@agentclientprotocol/codex-acp": "codex",
    "gemini-cli": "gemini",
    "OpenCode": "opencode",
}
# Nothing says which provider it uses, so any provider's variables may choose its account.
_UNKNOWN = Traits(lambda env, cwd: None, _ANY_ACCOUNT, _TRAITS["claude"].timer_call)


def traits_of(agent_id: str, agent_name: str | None) -> Traits:
    return _TRAITS.get(_IDS_BY_NAME.get(agent_name or "", agent_id), _UNKNOWN)

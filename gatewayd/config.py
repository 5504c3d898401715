"""The config file: its shape, its defaults, and errors that name the file, the key and what was expected."""

import ipaddress
import os
import re
import shlex
import tomllib
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, get_args
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, field

from gatewayd.errors import StartupError
from gatewayd.own_files import read_unless_locked
from gatewayd.paths import Paths

Permissions = Literal["ask", "approve-reads", "approve-all", "deny-all"]
Visibility = Literal["self", "tree", "agent", "all"]
Positive = Annotated[int, Meta(ge=1)]

_UNIT_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Duration(float):
    """Seconds."""

    @classmethod
    def parse(cls, value: object) -> Duration:
        match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?(ms|s|m|h|d|)", str(value).strip())
        if not match:
            raise ValueError(f'Expected seconds as a number, or a duration such as "90s", "30m", "24h", got {value!r}')
        return cls(float(match[1]) * _UNIT_SECONDS[match[2]])


class Retention(Duration):
    """A slip here erases history at once: 90 may have been meant as days, and "6m" as months."""

    @classmethod
    def parse(cls, value: object) -> Retention:
        with suppress(ValueError):
            if str(value).strip()[-1:].isalpha() and (seconds := Duration.parse(value)) >= _UNIT_SECONDS["d"]:
                return cls(seconds)
        raise ValueError(
            f'Expected at least a day, with its unit, such as "90d" ("m" is minutes), got {value!r}; '
            "leave it out to keep history for ever"
        )


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address | None:
        if text.strip() == "off":
            return None
        match = re.fullmatch(r"(?:\[([^\]]+)\]|([^:\s]+)):(\d{1,5})", text.strip())
        if not match or int(match[3]) > 65535:
            raise ValueError(f'Expected `listen` to be "HOST:PORT" or "off", got {text!r}')
        return cls(match[1] or match[2], int(match[3]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


DEFAULT_ADDRESS = Address("127.0.0.1", 7437)


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


def _argv(command: list[str] | str | None) -> list[str]:
    words = shlex.split(command) if isinstance(command, str) else command or []
    return [os.path.expanduser(word) if word.startswith("~/") else word for word in words]


def _check_command(command: list[str] | str | None) -> None:
    try:
        argv = _argv(command)
    except ValueError as error:
        raise ValueError(f"Expected `command` to split as a shell would: {error}") from None
    if command is not None and not (argv and argv[0]):
        raise ValueError("Expected `command` to name a program")
    if any("\0" in word for word in argv):
        raise ValueError("Expected `command` to hold no NUL")


def _check_public_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        address = Address(parts.hostname or "", parts.port or 0)
    except ValueError:
        address = None
    if not (address and address.host and re.fullmatch(r"https?://[\w.:\[\]-]+/?", url, re.ASCII)):
        raise ValueError('Expected `public_url` to be "https://HOST" or "https://HOST:PORT", with no path')
    if parts.scheme == "http" and not address.is_loopback:
        raise ValueError("Expected `public_url` to be https, or log-ins would cross the network in the clear")


class AgentConfig(Section, frozen=True):
    command: list[str] | str | None = None  # None: the catalogue's
    env: dict[str, str] = field(default_factory=dict)
    permissions: Permissions = "ask"
    sandboxed: bool = False
    warm: bool = True
    watch: tuple[str, ...] | None = None  # its program, log-in and settings files; None: what the backend knows

    def __post_init__(self) -> None:
        _check_command(self.command)

    @property
    def argv(self) -> list[str]:
        return _argv(self.command)


_UNCONFIGURED_AGENT = AgentConfig()


class SessionsConfig(Section, frozen=True):
    max: Positive = 5000
    idle_ttl: Duration = Duration(24 * 3600)
    retention: Retention | None = None


def _memory_gib() -> int:
    return round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30)


class RuntimeConfig(Section, frozen=True):
    idle_ttl: Duration = Duration(30 * 60)
    background_ttl: Duration = Duration(24 * 3600)
    max_runtimes: Positive = field(default_factory=lambda: max(4, _memory_gib()))
    cancel_grace: Duration = Duration(5)
    kill_grace: Duration = Duration(2)
    adopt_grace: Duration = Duration(30)
    start_timeout: Duration = Duration(120)


class A2aPolicy(Section, frozen=True):
    enabled: bool = False
    allow: tuple[str, ...] = ()


class ToolsConfig(Section, frozen=True):
    enabled: bool = True
    visibility: Visibility = "tree"
    a2a: A2aPolicy = A2aPolicy()


class SubagentsConfig(Section, frozen=True):
    max_depth: Annotated[int, Meta(ge=0)] = 3
    max_children: Positive = 8
    max_running: Positive = 32


class LimitsConfig(Section, frozen=True):
    connections: Positive = 512
    requests_in_flight: Positive = 1024
    queued_messages: Positive = 100
    failed_logins_per_minute: Positive = 20


class WebConfig(Section, frozen=True):
    tls_cert: str | None = None
    tls_key: str | None = None
    behind_tls_proxy: bool = False
    public_url: str | None = None  # by which other devices reach the console
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.tls_key and not self.tls_cert:
            raise ValueError("Expected `tls_cert` beside `tls_key`")
        if self.public_url is not None:
            _check_public_url(self.public_url)

    @property
    def public_origin(self) -> str | None:
        return self.public_url and self.public_url.rstrip("/")

    @property
    def hosts(self) -> tuple[str, ...]:
        public = urlsplit(self.public_url).hostname if self.public_url else None
        return (*self.allowed_hosts, public) if public else self.allowed_hosts

    @property
    def origins(self) -> tuple[str, ...]:
        """With the console's own, as a proxy may pass on another Host than the browser sent."""
        return (*self.allowed_origins, self.public_url) if self.public_url else self.allowed_origins


class NotifyConfig(Section, frozen=True):
    command: list[str] | str | None = None
    urls: tuple[str, ...] = ()  # Apprise's; they hold secrets
    desktop: bool = True
    delay: Duration = Duration(10)

    def __post_init__(self) -> None:
        _check_command(self.command)

    @property
    def argv(self) -> list[str]:
        return _argv(self.command)


def _check_rooted(path: str, what: str) -> None:
    if not os.path.isabs(os.path.expanduser(path)) or "\0" in path:
        raise ValueError(f"Expected {what} to begin with / or ~/, got {path!r}")


class ProjectConfig(Section, frozen=True):
    copy: tuple[str, ...] = ()  # glob patterns of ignored files
    setup: list[str] | str | None = None  # a string is for the shell

    def __post_init__(self) -> None:
        for pattern in self.copy:
            if not pattern or pattern.startswith(("/", "~/")) or ".." in pattern.split("/") or "\0" in pattern:
                raise ValueError(f"Expected `copy` to have paths within the project, got {pattern!r}")
        if "\0" in (self.setup_line or ""):
            raise ValueError("Expected `setup` to hold no NUL")

    @property
    def setup_line(self) -> str | None:
        return shlex.join(_argv(self.setup)) if isinstance(self.setup, list) else self.setup


class WorktreesConfig(Section, frozen=True):
    root: str = "~/.local/share/gatewayd/worktrees"
    projects: dict[str, ProjectConfig] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_rooted(self.root, "`root`")
        for project in self.projects:
            _check_rooted(project, "a project's path")


class Config(Section, frozen=True):
    default_agent: str | None = None
    listen: str | None = None  # None: the default port, or a free one if that is taken
    agents: dict[str, AgentConfig] = field(default_factory=dict)
    sessions: SessionsConfig = SessionsConfig()
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    tools: ToolsConfig = ToolsConfig()
    subagents: SubagentsConfig = SubagentsConfig()
    limits: LimitsConfig = LimitsConfig()
    web: WebConfig = WebConfig()
    notify: NotifyConfig = NotifyConfig()
    worktrees: WorktreesConfig = field(default_factory=WorktreesConfig)

    def __post_init__(self) -> None:
        if self.listen is not None:
            Address.parse(self.listen)

    def agent(self, agent_id: str) -> AgentConfig:
        return self.agents.get(agent_id, _UNCONFIGURED_AGENT)


class Settings:
    """The config in force. Read `current` at each use: a reload replaces it."""

    def __init__(self, current: Config) -> None:
        self.current = current


def load_config(paths: Paths) -> Config:
    try:
        document = tomllib.loads(read_unless_locked(paths.config).decode("utf-8-sig"))
        _convert_each(document, "agents", AgentConfig, "")
        _convert_each(document.get("worktrees"), "projects", ProjectConfig, "worktrees.")
        return _convert(document, Config, "")
    except FileNotFoundError:
        if paths.chosen_config:
            raise bad_config(paths, "there is no such file") from None
        return Config()
    except UnicodeDecodeError:
        raise bad_config(paths, "it is not UTF-8 text; save it as UTF-8, which TOML requires") from None
    except (OSError, ValueError, RecursionError) as error:
        raise bad_config(paths, str(error)) from None


def bad_config(paths: Paths, problem: str) -> StartupError:
    return StartupError("bad_config", f"{paths.config}: {problem}")


def _convert_each(parent: object, key: str, section: type[Section], prefix: str) -> None:
    """One at a time, because msgspec's errors do not name the key of a mapping."""
    if isinstance(parent, dict) and isinstance(tables := parent.get(key), dict):
        parent[key] = {name: _convert(tables[name], section, f"{prefix}{key}.{name}") for name in tables}


def _convert[T](document: object, section: type[T], name: str) -> T:
    try:
        return msgspec.convert(document, section, dec_hook=lambda kind, value: kind.parse(value))
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$")
    path = [part for part in where.rstrip("`").split(".") if part]
    if problem.startswith(("Object contains unknown field", "Invalid enum value")):
        kind: Any = section
        for part in path:
            kind = _fields(kind)[part]
        problem += f"; expected one of: {', '.join(get_args(kind) or _fields(kind))}"
    key = ".".join(filter(None, [name, *path]))
    problem = problem.replace("Object contains unknown field", "Unknown key")
    raise ValueError(f"{key}: {problem}" if key else problem)


def _fields(section: type[Section]) -> dict[str, Any]:
    return {info.name: info.type for info in msgspec.structs.fields(section)}

"""How an agent is launched, what it said of itself when it last was, and whether a launch now would differ."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gatewayd.backend import Backend, Launch, Traits
from gatewayd.codec import decode, encode
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.commands import with_keys
from gatewayd.environment import Environment
from gatewayd.own_files import open_unless_locked, read_unless_locked
from gatewayd.redaction import keys_of, without_known_keys, words_without_keys
from gatewayd.shapes import Json, dig
from gatewayd.store.database import Database
from gatewayd.store.records import Command

# Each starts a program that is not named on its command line, or not as a file.
_LAUNCHERS = frozenset(
    {
        "npx",
        "npm",
        "pnpm",
        "pnpx",
        "yarn",
        "bunx",
        "uv",
        "uvx",
        "pipx",
        "nix",
        "mise",
        "volta-shim",
        "docker",
        "podman",
        "ssh",
    }
)
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "fish"})
_LARGEST_SETTINGS_BYTES = 1024 * 1024


class Stamp(NamedTuple):
    """What a process would find on the disk if it started now."""

    digest: bytes
    is_whole: bool  # False: its program or its log-in may change in ways that this does not show


class Launcher:
    def __init__(self, catalogue: Catalogue, backend: Backend, database: Database) -> None:
        self._catalogue = catalogue
        self._backend = backend
        self._database = database

    def launch(
        self, agent_id: str, command: Command | None, cwd: str, env: Environment | None, introduction: Json
    ) -> Launch:
        if command and os.path.isdir(command.cwd) and os.path.isdir(cwd):
            cwd = command.cwd
        env = env or Environment(dict(os.environ))
        variables = self._catalogue.variables(agent_id, env)
        if "PWD" in variables:  # some agents believe it over their real directory
            variables["PWD"] = cwd
        argv = with_keys(command, variables) if command else self._catalogue.command(agent_id)
        return Launch(agent_id, argv, cwd, Environment(variables, env.settings), introduction)

    def traits(self, agent_id: str) -> Traits:
        return self._backend.traits(agent_id, self.own_name(agent_id))

    def own_name(self, agent_id: str) -> str | None:
        """From its `agentInfo`, which is the same whatever command started it."""
        name = self._database.recall(f"agentName:{agent_id}")
        return name.decode() if name else None

    def stamp(self, launch: Launch) -> Stamp:
        watched = self._catalogue.config(launch.agent_id).watch
        if watched is None:
            files = self.traits(launch.agent_id).files(launch.env.variables, launch.cwd)
        else:
            files = [Path(launch.cwd, os.path.expanduser(path)) for path in watched]
        programs = list(_programs(launch))
        facts = [_identity(launch.cwd)[:2], list(map(_identity, programs)), list(map(_content, files or ()))]
        is_whole = watched is not None or (files is not None and not any(map(_hides_another, programs)))
        return Stamp(hashlib.sha256(encode(facts)).digest(), is_whole)

    def last_info(self, launch: Launch, *, even_if_upgraded: bool = False) -> Json | None:
        stored = self._database.recall(_info_name(launch))
        last = decode(stored) if stored else {}
        info: Json | None = last.get("info")
        return info if even_if_upgraded or last.get("program") == _program_digest(launch) else None

    def remember_info(self, launch: Launch, info: Json) -> None:
        if self.last_info(launch) != info:
            # A terminal log-in may repeat the agent's own command line. Such an agent is asked each time.
            holds_a_key = without_known_keys(info, keys_of(launch.env.variables.items())) != info
            last = {} if holds_a_key else {"info": info, "program": _program_digest(launch)}
            with self._database:
                self._database.remember(_info_name(launch), encode(last))
                name = str(dig(info, "agentInfo", "name") or "").encode(errors="replace")
                self._database.remember(f"agentName:{launch.agent_id}", name)


def _info_name(launch: Launch) -> str:
    # An agent's log-in methods depend on what the client can do.
    what = [launch.agent_id, words_without_keys(launch.command), launch.introduction.get("clientCapabilities")]
    return "agent:" + hashlib.sha256(encode(what)).hexdigest()


def _programs(launch: Launch) -> Iterator[str]:
    """Each word of the command that names a file or a program: `env A=b node agent.js` has three."""
    search_path = launch.env.variables.get("PATH", os.defpath)
    for index, word in enumerate(launch.command):
        is_command = index == 0 or os.path.basename(launch.command[0]) == "env"
        found = shutil.which(word, path=search_path) if is_command and os.sep not in word else None
        if os.path.isfile(path := found or os.path.join(launch.cwd, word)):
            yield path


def _program_digest(launch: Launch) -> str:
    """With its variables' names: an agent offers other log-ins over SSH, say."""
    names = sorted(launch.env.without_noise().variables)
    return hashlib.sha256(encode([list(map(_identity, _programs(launch))), names])).hexdigest()


def _hides_another(program: str) -> bool:
    names = {os.path.basename(program), os.path.basename(os.path.realpath(program))}
    try:
        with open(program, "rb", opener=open_unless_locked) as file:
            line = file.readline(256)
    except OSError:
        return True
    interpreter = (
        {os.path.basename(os.fsdecode(word)) for word in line[2:].split()} if line.startswith(b"#!") else set()
    )
    return not (names.isdisjoint(_LAUNCHERS) and (names | interpreter).isdisjoint(_SHELLS))


def _identity(path: str) -> list[int]:
    """npm gives every file the same modification time, and cannot set the time of the last change."""
    try:
        facts = os.stat(path)
    except OSError:
        return []
    return [facts.st_dev, facts.st_ino, facts.st_size, facts.st_ctime_ns]


def _content(path: Path) -> object:
    """Not its times, as agents write their settings out again unchanged."""
    try:
        if path.is_file() and path.stat().st_size <= _LARGEST_SETTINGS_BYTES:
            return hashlib.sha256(read_unless_locked(path)).hexdigest()
    except OSError as error:
        return error.errno
    return _identity(str(path))

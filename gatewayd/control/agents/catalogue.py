"""Which agents there are, how each is launched, and what each said of itself when it last started."""

import hashlib
import os
import shutil
from collections.abc import Mapping

from gatewayd.backend import Launch
from gatewayd.codec import Model, decode, encode
from gatewayd.config import AgentConfig, Permissions, Settings
from gatewayd.errors import InvalidParams
from gatewayd.shapes import Json
from gatewayd.store.database import Database
from gatewayd.store.records import Command

_NEVER_PASSED_ON = ("GATEWAYD_TOKEN", "NOTIFY_SOCKET")


def command_agent_id(command: Command) -> str:
    """The same for the same command, so that an editor finds its threads again."""
    digest = hashlib.sha256(encode(command.argv)).hexdigest()[:8]
    return f"{os.path.basename(command.argv[0])[:40].encode(errors='replace').decode()}-{digest}"


class Agent(Model, kw_only=True):
    id: str
    program: str
    path: str | None  # None: not installed
    available: bool
    default: bool
    configured: bool
    permissions: Permissions
    sandboxed: bool
    warm: bool


class Catalogue:
    def __init__(self, settings: Settings, well_known: Mapping[str, tuple[str, ...]], database: Database) -> None:
        self._settings = settings
        self._well_known = well_known
        self._database = database

    def ids(self) -> list[str]:
        return list({**self._settings.current.agents, **self._well_known})

    def config(self, agent_id: str) -> AgentConfig:
        return self._settings.current.agent(agent_id)

    def command(self, agent_id: str) -> tuple[str, ...]:
        if command := tuple(self.config(agent_id).argv) or self._well_known.get(agent_id):
            return command
        message = f"There is no agent {agent_id[:200]!r}. The known agents are: {', '.join(self.ids())}."
        raise InvalidParams("unknown_agent", message)

    def locate(self, agent_id: str, env: Mapping[str, str] | None) -> str | None:
        path = self._environment(agent_id, env).get("PATH", os.defpath)
        return shutil.which(self.command(agent_id)[0], path=path)

    def choose(self, agent_id: str | None, env: Mapping[str, str] | None) -> str:
        agent_id = agent_id or self._settings.current.default_agent
        if agent_id is None:
            return next(known for known in self._well_known if self.locate(known, env))
        self.command(agent_id)
        return agent_id

    def describe(self, env: Mapping[str, str] | None) -> list[Agent]:
        default, agents = self.choose(None, env), []
        for agent_id in self.ids():
            config, path = self.config(agent_id), self.locate(agent_id, env)
            agents.append(
                Agent(
                    id=agent_id,
                    program=self.command(agent_id)[0],
                    path=path,
                    available=path is not None,
                    default=agent_id == default,
                    configured=agent_id in self._settings.current.agents,
                    permissions=config.permissions,
                    sandboxed=config.sandboxed,
                    warm=config.warm,
                )
            )
        return agents

    def launch(
        self, agent_id: str, command: Command | None, cwd: str, env: Mapping[str, str] | None, capabilities: Json
    ) -> Launch:
        if command and os.path.isdir(command.cwd) and os.path.isdir(cwd):
            cwd = command.cwd
        environment = self._environment(agent_id, env)
        if "PWD" in environment:  # some agents believe it over their real directory
            environment["PWD"] = cwd
        return Launch(agent_id, command.argv if command else self.command(agent_id), cwd, environment, capabilities)

    def last_info(self, launch: Launch) -> Json | None:
        info = self._database.recall(_info_name(launch))
        return decode(info) if info else None

    def remember_info(self, launch: Launch, info: Json) -> None:
        if self.last_info(launch) != info:
            self._database.remember(_info_name(launch), encode(info))

    def _environment(self, agent_id: str, env: Mapping[str, str] | None) -> dict[str, str]:
        inherited = {name: value for name, value in (env or os.environ).items() if name not in _NEVER_PASSED_ON}
        return inherited | self.config(agent_id).env


def _info_name(launch: Launch) -> str:
    # An agent's log-in methods depend on what the client can do.
    return "agent:" + hashlib.sha256(encode([launch.agent_id, launch.command, launch.client_capabilities])).hexdigest()

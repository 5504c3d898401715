"""Which agents there are, and which of them are installed."""

import hashlib
import os
import shutil
from collections.abc import Mapping

from gatewayd.codec import Model, encode
from gatewayd.config import AgentConfig, Permissions, Settings
from gatewayd.environment import Environment
from gatewayd.errors import InvalidParams

_NEVER_PASSED_ON = ("GATEWAYD_TOKEN", "NOTIFY_SOCKET")


def command_agent_id(argv: tuple[str, ...]) -> str:
    """The same for the same command, so that an editor finds its threads again."""
    digest = hashlib.sha256(encode(argv)).hexdigest()[:8]
    return f"{os.path.basename(argv[0])[:40].encode(errors='replace').decode()}-{digest}"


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
    def __init__(self, settings: Settings, well_known: Mapping[str, tuple[str, ...]]) -> None:
        self._settings = settings
        self._well_known = well_known

    def ids(self) -> list[str]:
        return list({**self._settings.current.agents, **self._well_known})

    def config(self, agent_id: str) -> AgentConfig:
        return self._settings.current.agent(agent_id)

    def command(self, agent_id: str) -> tuple[str, ...]:
        if command := tuple(self.config(agent_id).argv) or self._well_known.get(agent_id):
            return command
        message = f"There is no agent {agent_id[:200]!r}. The known agents are: {', '.join(self.ids())}."
        raise InvalidParams("unknown_agent", message)

    def locate(self, agent_id: str, env: Environment | None) -> str | None:
        path = self.variables(agent_id, env).get("PATH", os.defpath)
        return shutil.which(self.command(agent_id)[0], path=path)

    def choose(self, agent_id: str | None, env: Environment | None) -> str:
        agent_id = agent_id or self._settings.current.default_agent
        if agent_id is None:
            return next(known for known in self._well_known if self.locate(known, env))
        self.command(agent_id)
        return agent_id

    def describe(self, env: Environment | None) -> list[Agent]:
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

    def variables(self, agent_id: str, env: Environment | None) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in (env.variables if env else os.environ).items()
            if name not in _NEVER_PASSED_ON
        }
        return inherited | self.config(agent_id).env

"""Which agents there are, and which of them are installed."""

import os
import shutil
from collections.abc import Mapping

from gatewayd.backend import KnownAgent
from gatewayd.codec import Model
from gatewayd.config import AgentConfig, Permissions, Settings
from gatewayd.environment import Environment
from gatewayd.errors import GatewayError, InvalidParams

_NEVER_PASSED_ON = ("GATEWAYD_TOKEN", "NOTIFY_SOCKET")
_SUGGESTED = 4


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
    aliases: list[str]
    install: str | None  # a command, or the address of its instructions
    built_in: bool


class AgentList(Model):
    agents: list[Agent]
    advice: str | None  # what to install, if there is no default agent


class Catalogue:
    def __init__(self, settings: Settings, well_known: Mapping[str, KnownAgent]) -> None:
        self._settings = settings
        self._well_known = well_known
        self._aliases = {alias: agent_id for agent_id, known in well_known.items() for alias in known.aliases}

    def resolve(self, name: str) -> str:
        """The id that a name stands for. A name that the config gives a command is an agent, and no alias."""
        return name if self._settings.current.agent(name).command else self._aliases.get(name, name)

    def ids(self) -> list[str]:
        return list(dict.fromkeys([*map(self.resolve, self._settings.current.agents), *self._well_known]))

    def config_keys(self, agent_id: str) -> list[str]:
        agent_id = self.resolve(agent_id)
        return [name for name in self._settings.current.agents if self.resolve(name) == agent_id]

    def config(self, agent_id: str) -> AgentConfig:
        return self._settings.current.agent(next(iter(self.config_keys(agent_id)), agent_id))

    def command(self, agent_id: str) -> tuple[str, ...]:
        if command := tuple(self.config(agent_id).argv):
            return command
        if known := self._well_known.get(self.resolve(agent_id)):
            return known.command
        message = f"There is no agent {agent_id[:200]!r}. The known agents are: {', '.join(self.ids())}."
        raise InvalidParams("unknown_agent", message)

    def login(self, agent_id: str) -> tuple[str, ...] | None:
        """Through the command in the config, if that still ends in the arguments that make it speak ACP."""
        known, command = self._well_known.get(agent_id), self.command(agent_id)
        if known is None or known.login is None:
            return None
        start = len(command) - len(known.command[1:])
        return (*command[:start], *known.login) if command[start:] == known.command[1:] else None

    def locate(self, agent_id: str, env: Environment | None) -> str | None:
        return self._which(self.command(agent_id)[0], agent_id, env)

    def default(self, env: Environment | None) -> str | None:
        """Never a built-in one unasked: its answer would pass for a real agent's."""
        if (chosen := self._settings.current.default_agent) is not None:
            return self.resolve(chosen)
        candidates = (each for each in (*self._well_known, *self.ids()) if not self._is_built_in(each))
        return next((each for each in candidates if self.locate(each, env)), None)

    def choose(self, name: str | None, env: Environment | None) -> str:
        agent_id = self.resolve(name) if name else self.default(env)
        if agent_id is None:
            raise GatewayError("no_agent", self._what_to_install(env))
        self.command(agent_id)
        return agent_id

    def likeliest(self, env: Environment | None) -> str:
        """The default, or else the one that the user is told to install first."""
        return self.default(env) or next(iter(self._lacking_adapters(env) or self._well_known))

    def describe(self, env: Environment | None) -> AgentList:
        default, agents = self.default(env), []
        for agent_id in self.ids():
            config, path, known = self.config(agent_id), self.locate(agent_id, env), self._well_known.get(agent_id)
            agents.append(
                Agent(
                    id=agent_id,
                    program=self.command(agent_id)[0],
                    path=path,
                    available=path is not None,
                    default=agent_id == default,
                    configured=bool(self.config_keys(agent_id)),
                    permissions=config.permissions,
                    sandboxed=config.sandboxed,
                    warm=config.warm,
                    aliases=[alias for alias in self._aliases if alias != agent_id == self.resolve(alias)],
                    install=known.install if known else None,
                    built_in=self._is_built_in(agent_id),
                )
            )
        return AgentList(agents, None if default else self._what_to_install(env))

    def variables(self, agent_id: str, env: Environment | None) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in (env.variables if env else os.environ).items()
            if name not in _NEVER_PASSED_ON
        }
        return inherited | self.config(agent_id).env

    def _which(self, program: str, agent_id: str, env: Environment | None) -> str | None:
        return shutil.which(program, path=self.variables(agent_id, env).get("PATH", os.defpath))

    def _is_built_in(self, agent_id: str) -> bool:
        return agent_id in self._well_known and self._well_known[agent_id].install is None

    def _lacking_adapters(self, env: Environment | None) -> dict[str, KnownAgent]:
        """When no agent is installed: those whose product is."""
        everyone = self._well_known.items()
        return {each: known for each, known in everyone if known.product and self._which(known.product, each, env)}

    def _what_to_install(self, env: Environment | None) -> str:
        lacking, lines = self._lacking_adapters(env), ["No ACP agent is installed."]
        for known in lacking.values():
            lines += [f"`{known.product}` is on PATH, and needs its ACP adapter:", f"  {known.install}"]
        lines.append("Or install another agent:" if lacking else "Install one:")
        others = [each for each in self._well_known if each not in lacking][:_SUGGESTED]
        lines += [f"  {self._well_known[each].install}" for each in others]
        lines.append("`gatewayd agents` lists more. To try gatewayd with no model, give `--agent demo`.")
        return "\n".join(lines)

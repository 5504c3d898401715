"""The three kinds of notifier. Each is a program that runs under a lease, with a time limit."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from typing import Protocol

from gatewayd.backend import Backend, Captured, Launch
from gatewayd.codec import encode
from gatewayd.config import Settings
from gatewayd.control.agents.environments import Environments
from gatewayd.control.notifying.desktop import desktop_arguments, desktop_program, desktop_variables
from gatewayd.control.notifying.notification import Notification
from gatewayd.environment import Environment
from gatewayd.errors import GatewayError
from gatewayd.names import clean_title
from gatewayd.redaction import keys_of, without_keys, without_known_keys

NOTIFIER_SECONDS = 20
_SHORTEST_SECRET = 8
_SENDER = os.path.join(os.path.dirname(__file__), "apprise_sender.py")


class Notifier(Protocol):
    """Its methods raise a `GatewayError` that may be logged."""

    @property
    def name(self) -> str: ...

    async def check(self) -> str:
        """Say what it would use, and send nothing."""

    async def send(self, notification: Notification) -> None: ...


@dataclass(eq=False)
class Notifiers:
    backend: Backend
    environments: Environments
    settings: Settings

    def in_force(self, brought: Environment | None) -> list[Notifier]:
        """Of what a client brought, only its desktop is used: the rest is for its agent."""
        config = self.settings.current.notify
        found: list[Notifier] = []
        desktop = desktop_variables(brought) if config.argv or config.desktop else None
        if config.argv:
            found.append(_Command(self, tuple(config.argv), desktop or {}))
        found += (_Url(self, url, f"url {number}") for number, url in enumerate(config.urls, 1))
        if config.desktop and desktop is not None and (program := shutil.which(desktop_program())):
            found.append(_Desktop(self, program, desktop))
        return found

    async def users_variables(self) -> dict[str, str]:
        env = await self.environments.of_nobody()
        return env.variables if env else dict(os.environ)

    async def run(self, argv: tuple[str, ...], variables: dict[str, str], stdin: bytes = b"") -> Captured:
        launch = Launch("notifier", argv, _home(), Environment(variables), {})
        captured = await self.backend.capture(launch, NOTIFIER_SECONDS, stdin)
        if captured.status is None:
            raise GatewayError("notifier_timeout", f"It had not finished after {NOTIFIER_SECONDS} s, and was ended.")
        return captured


@dataclass
class _Command:
    notifiers: Notifiers
    argv: tuple[str, ...]
    desktop: dict[str, str]
    name = "command"

    async def check(self) -> str:
        return self._program(await self.notifiers.users_variables())

    async def send(self, notification: Notification) -> None:
        variables = await self.notifiers.users_variables() | self.desktop
        self._program(variables)
        captured = await self.notifiers.run(self.argv, variables, encode(notification) + b"\n")
        arguments = {word: "argument" for word in self.argv[1:] if len(word) >= _SHORTEST_SECRET}  # a webhook, say
        _raise_if_failed(captured, arguments | keys_of(variables.items()))

    def _program(self, variables: dict[str, str]) -> str:
        name = os.path.join(_home(), self.argv[0]) if os.sep in self.argv[0] else self.argv[0]
        if program := shutil.which(name, path=variables.get("PATH", os.defpath)):
            return program
        message = f"{self.argv[0]!r} was not found, or is not executable. Give its full path as `notify.command`."
        raise GatewayError("command_not_found", message)


@dataclass
class _Url:
    notifiers: Notifiers
    url: str
    name: str

    async def check(self) -> str:
        await self._run(None, None)
        scheme = re.match(r"\w+://", self.url)
        return f"{scheme[0] if scheme else ''}…, through Apprise"

    async def send(self, notification: Notification) -> None:
        await self._run(notification.name, notification.body)

    async def _run(self, title: str | None, body: str | None) -> None:
        # The user's proxy and certificates, but the daemon's Python.
        users = await self.notifiers.users_variables()
        variables = {name: value for name, value in users.items() if not name.startswith("PYTHON")}
        variables |= {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
        order = encode({"url": self.url, "title": title, "body": body})
        captured = await self.notifiers.run((sys.executable, "-P", _SENDER), variables, order)
        if captured.status:  # its stderr may quote the URL
            said = re.search(r"^gatewayd: (\w+) (.+)\Z", captured.stdout.decode(errors="replace"), re.MULTILINE)
            raise GatewayError(said[1], said[2]) if said else _failure(captured, None)


@dataclass
class _Desktop:
    notifiers: Notifiers
    program: str
    desktop: dict[str, str]
    name = "desktop"

    async def check(self) -> str:
        return self.program

    async def send(self, notification: Notification) -> None:
        variables = dict(os.environ) | self.desktop
        if sys.platform == "linux":  # in the C locale, notify-send refuses a name that is not ASCII
            variables["LC_ALL"] = "C.UTF-8"
        _raise_if_failed(await self.notifiers.run((self.program, *desktop_arguments(notification)), variables), {})


def _home() -> str:
    return home if os.path.isdir(home := os.path.expanduser("~")) else "/"


def _raise_if_failed(captured: Captured, secrets: dict[str, str]) -> None:
    if captured.status:
        stderr = without_keys(without_known_keys(captured.stderr.decode(errors="replace"), secrets))
        raise _failure(captured, clean_title(stderr.strip().rpartition("\n")[2]))


def _failure(captured: Captured, complaint: str | None) -> GatewayError:
    status = captured.status or 0
    ending = f"It exited with status {status}" if status > 0 else f"It was ended by signal {-status}"
    return GatewayError("notifier_failed", f"{ending}: {complaint}" if complaint else f"{ending}.")

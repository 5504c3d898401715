"""The environment of an agent that starts with no client at hand: after a reboot, or from a phone."""

import asyncio
import math
import os
import pwd
import re
from typing import NamedTuple

import structlog

from gatewayd.backend import Backend, Launch
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.launching import Launcher
from gatewayd.control.sessions.brought import Brought
from gatewayd.control.sessions.prints import EnvironmentPrint, Prints
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.environment import Environment
from gatewayd.errors import GatewayError
from gatewayd.tasks import Clock, Tasks, outcome_of

LOGIN_SHELL_SECONDS = 10
_FRESH_SECONDS = 10  # so that a tree of sessions that wakes at once runs the shell once
_MARKER = "gatewayd-environment"
_ALWAYS_FILLED = re.compile(r"PATH|HOME|LANG|LANGUAGE|LC_\w+")
# They name a terminal, a window or a log-in session that is gone, and nobody would miss them.
_PASSING = re.compile(
    r"(TERM|COLORTERM|WINDOWID|TMUX|STY|COLUMNS|LINES|LS_COLORS|SSH_(CLIENT|CONNECTION|TTY)|INVOCATION_ID|JOURNAL_STREAM"
    r"|(TERM|TMUX|ITERM|KITTY|VTE|WEZTERM|ALACRITTY|GHOSTTY|GNOME_TERMINAL|XDG_SESSION|VSCODE|ZED)_\w+|NVIM\w*)"
)

log = structlog.get_logger()


class Recalled(NamedTuple):
    env: Environment | None  # None: the daemon's
    missing: tuple[str, ...] = ()


class Environments:
    def __init__(
        self,
        backend: Backend,
        sessions: Sessions,
        prints: Prints,
        catalogue: Catalogue,
        launcher: Launcher,
        tasks: Tasks,
        clock: Clock,
        *,
        started_by_client: bool,
    ) -> None:
        self._backend = backend
        self._sessions = sessions
        self._prints = prints
        self._catalogue = catalogue
        self._launcher = launcher
        self._tasks = tasks
        self._clock = clock
        self._started_by_client = started_by_client
        self._shell: asyncio.Task[dict[str, str]] | None = None
        self._shell_ran_at = -math.inf

    async def of_nobody(self) -> Environment | None:
        """A daemon that a client started has next to nothing of its own, so it asks the user's login shell."""
        return Environment(await self._login_shell() or dict(os.environ)) if self._started_by_client else None

    async def of(self, session: Session, brought: Brought) -> Recalled:
        """The variables that it had before, as far as their values can be found again, and no others."""
        if brought.env:
            return Recalled(brought.env)
        known = self._prints.nearest(session, self._sessions.ancestors(session))
        if known is None:
            return Recalled(await self.of_nobody())
        sources = [brought.at_hand.variables if brought.at_hand else {}, dict(os.environ)]
        if len(found := self._matching(known, sources)) < len(known.hashes):
            sources.insert(1, await self._login_shell())
            found = self._matching(known, sources)
        for name in known.hashes.keys() - found.keys():
            if known.is_loose or _ALWAYS_FILLED.fullmatch(name):
                found |= next(({name: source[name]} for source in sources if name in source), {})
        configured = self._catalogue.config(session.record.owner.agent_id).env
        absent = known.hashes.keys() - found.keys() - configured.keys()
        missing = tuple(
            sorted(name for name in absent if not _PASSING.fullmatch(name) and not _ALWAYS_FILLED.fullmatch(name))
        )
        brought_too = sources[0] if known.is_loose else {}  # a reset is how a command gives it another account
        env = Environment(brought_too | found, known.settings)
        if known.is_loose:
            self._prints.take(session, env, from_editor=False)
        else:
            self._refuse_another_account(session, missing)
        if missing:
            text = f"The agent starts without these variables, whose values are not stored: {', '.join(missing)}."
            session.feed.notice("environment_missing", text)
        return Recalled(env, missing)

    def _matching(self, known: EnvironmentPrint, sources: list[dict[str, str]]) -> dict[str, str]:
        return {
            name: value
            for name, wanted in known.hashes.items()
            for value in {"", *(source[name] for source in sources if name in source)}
            if self._prints.hash(name, value) == wanted
        }

    def _refuse_another_account(self, session: Session, missing: tuple[str, ...]) -> None:
        if deciding := list(filter(self._launcher.traits(session.record.owner.agent_id).chooses_account, missing)):
            raise GatewayError(
                "environment_missing",
                f"This session had {', '.join(deciding)}, which chooses its agent's account. gatewayd stores no "
                "values, and neither it nor your login shell has that one now. Prompt the session from where it "
                "began, or export the same value in your shell's profile. For another account, run "
                f"`gatewayd sessions reset --recap {session.key}`.",
            )

    async def _login_shell(self) -> dict[str, str]:
        if self._shell is None or (self._shell.done() and self._clock() - self._shell_ran_at > _FRESH_SECONDS):
            self._shell = self._tasks.spawn(self._run_login_shell())
        return await outcome_of(self._shell)

    async def _run_login_shell(self) -> dict[str, str]:
        """Interactive too, as most people export their keys in .bashrc or .zshrc. Those may print anything."""
        own = Environment(dict(os.environ))
        try:
            shell = os.environ.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell
            command = (shell, "-l", "-i", "-c", f"echo {_MARKER}; /usr/bin/env -0")
            captured = await self._backend.capture(
                Launch("login-shell", command, os.path.expanduser("~"), own, {}), LOGIN_SHELL_SECONDS
            )
        except (GatewayError, KeyError) as error:  # KeyError: the user has no entry in /etc/passwd
            log.warning("login_shell.failed", reason=getattr(error, "reason", "no_user"))
            return {}
        finally:
            self._shell_ran_at = self._clock()
        *assignments, _ = os.fsdecode(captured.stdout).partition(f"{_MARKER}\n")[2].split("\0")
        return {name: value for name, _, value in (each.partition("=") for each in assignments)}

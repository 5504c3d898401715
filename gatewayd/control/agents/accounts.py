"""Keeps each session on the account that its connection chose, whichever process serves it."""

from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from gatewayd.access.client import AUTHENTICATE, Login
from gatewayd.backend import Backend, Runtime
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.spares import Spares
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.errors import AUTH_REQUIRED, LoginNeeded, RemoteError
from gatewayd.shapes import Json


class Accounts:
    def __init__(self, backend: Backend, sessions: Sessions, brought: BroughtBySession, spares: Spares) -> None:
        self._backend = backend
        self._sessions = sessions
        self._brought = brought
        self._spares = spares
        # What each has had of a `Login.settings`.
        self._applied: WeakKeyDictionary[Runtime, dict[str, tuple[str, Json]]] = WeakKeyDictionary()
        self._authenticated: WeakSet[Runtime] = WeakSet()  # `authenticate` has run on these
        self._refusing: WeakSet[LiveAgent] = WeakSet()  # these last answered with -32000

    def applied_to(self, runtime: Runtime) -> dict[str, tuple[str, Json]]:
        return self._applied.get(runtime, {})

    def note_applied(self, runtime: Runtime, settings: dict[str, tuple[str, Json]]) -> None:
        """By the last daemon."""
        self._applied[runtime] = settings

    def is_refusing(self, agent: LiveAgent) -> bool:
        return agent in self._refusing

    def is_ready(self, agent: LiveAgent, login: Login) -> bool:
        return agent not in self._refusing and self.applied_to(agent.runtime) == login.settings

    def must_be_replaced(self, agent: LiveAgent) -> bool:
        """A log-in made elsewhere, in a terminal say, may be read only at a start. And nothing unsets a setting."""
        wanted = self._brought.of(agent.session).login.settings
        return agent in self._refusing or not self.applied_to(agent.runtime).keys() <= wanted.keys()

    def check_known(self, session: Session) -> None:
        """Before its agent starts. The settings hold keys, so only their names outlive the daemon."""
        login, lost = self._brought.of(session).login, session.record.account_settings
        if not (login.replaces(lost) or session.key in login.served):
            raise LoginNeeded(
                "account_unknown",
                f"This session's account was chosen with {', '.join(lost)}, which gatewayd does not store. Log in or "
                "choose the provider again in the editor; or, for the agent's own account, run "
                f"`gatewayd sessions reset --recap {session.key}`.",
            )
        login.served.add(session.key)
        self.note_choice(session)

    def note_choice(self, session: Session) -> None:
        login, stored = self._brought.of(session).login, session.record.account_settings
        if login.account_settings != stored and (login.replaces(stored) or session.key in login.served):
            session.record.account_settings = login.account_settings
            self._sessions.save(session)

    async def set_up(self, runtime: Runtime, login: Login) -> None:
        """Set in this process what the connection has set in others."""
        for name, (method, params) in list(login.settings.items()):
            if self.applied_to(runtime).get(name) != (method, params):
                await self._send(runtime, method, params)
                self._applied.setdefault(runtime, {})[name] = method, params

    async def choose(self, runtime: Runtime, login: Login, method: str, params: Json) -> Any:
        """`authenticate`, `logout` or a change of provider, as the connection sent it."""
        result = await self._send(runtime, method, params)
        login.note(method, params)
        self._applied[runtime] = dict(login.settings)
        return result

    def note_logged_in(self, agents: list[LiveAgent]) -> None:
        """The first was logged in. If the others still refuse, `retrying_after_login` repeats it there."""
        self._refusing -= set(agents)
        self._authenticated -= {agent.runtime for agent in agents[1:]}

    async def retrying_after_login[T](self, agent: LiveAgent, request: Callable[[], Awaitable[T]]) -> T:
        """A log-in may have lived only in an earlier process, so one that worked is repeated once on this one."""
        try:
            return await request()
        except RemoteError as error:
            if error.code != AUTH_REQUIRED:
                raise
            self._spares.drop(agent.session.record.owner.agent_id, "log-in-needed")
            self._refusing.add(agent)
            params = self._brought.of(agent.session).login.params
            if agent.runtime in self._authenticated or params is None or agent.phase == "cancelling":
                raise _with_what_is_missing(error, agent) from None
        await self._send(agent.runtime, AUTHENTICATE, params)
        self._refusing.discard(agent)
        return await self.retrying_after_login(agent, request)

    async def _send(self, runtime: Runtime, method: str, params: Json) -> Any:
        if method != AUTHENTICATE:
            return await runtime.request(method, params)
        self._authenticated.add(runtime)
        async with self._backend.logging_in(runtime):
            return await runtime.request(method, params)


def _with_what_is_missing(error: RemoteError, agent: LiveAgent) -> RemoteError:
    if not agent.began_with.missing_variables:
        return error
    hint = (
        f"It was started without these variables, which it had before: {', '.join(agent.began_with.missing_variables)}."
    )
    return RemoteError({**error.to_wire(), "message": f"{error.message} {hint}"})

"""Processes that have no session yet: one kept ready for each agent, and those that a connection has logged in on."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakSet

from gatewayd.access.client import Login
from gatewayd.backend import Launch, Runtime, RuntimeEvents
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.processes import NoRoom, Processes
from gatewayd.errors import GatewayError, MethodNotFound
from gatewayd.tasks import Clock, Tasks, outcome_of

SPARE_SECONDS = 600

_SHELL_NOISE = ("_", "SHLVL", "OLDPWD")


def _comparable(launch: Launch) -> Launch:
    return replace(launch, env={name: value for name, value in launch.env.items() if name not in _SHELL_NOISE})


class Unclaimed:
    """The events of a process that has no session, and so no rights."""

    def __init__(self, on_exit: Callable[[], object]) -> None:
        self.notifications: deque[tuple[str, Any]] = deque(maxlen=8)
        self._on_exit = on_exit

    def updates(self, entries: list[bytes]) -> None:
        pass

    def notification(self, method: str, params: Any) -> None:
        self.notifications.append((method, params))

    async def request(self, method: str, params: Any) -> Any:
        raise MethodNotFound(method)

    def exited(self, error: GatewayError) -> None:
        self._on_exit()


def give_events_to(runtime: Runtime, events: RuntimeEvents) -> None:
    earlier, runtime.events = runtime.events, events
    while isinstance(earlier, Unclaimed) and earlier.notifications:
        events.notification(*earlier.notifications.popleft())


@dataclass(eq=False)
class _Spare:
    launch: Launch
    starting: asyncio.Future[Runtime]
    expires_at: float


class Spares:
    def __init__(self, processes: Processes, catalogue: Catalogue, tasks: Tasks, clock: Clock) -> None:
        self._processes = processes
        self._catalogue = catalogue
        self._tasks = tasks
        self._clock = clock
        self._by_agent: dict[str, _Spare] = {}
        self._logged_in: WeakSet[Login] = WeakSet()

    def __len__(self) -> int:
        return len(self._by_agent)

    async def claim(self, launch: Launch) -> Runtime | None:
        """The spare, if it was launched the same way. The caller now has to close it."""
        spare = self._matching(launch)
        if spare is None:
            return None
        del self._by_agent[launch.agent_id]
        try:
            return await outcome_of(spare.starting)
        except NoRoom:
            return None
        except asyncio.CancelledError:
            self._discard(spare, "start-cancelled")
            await asyncio.wait([spare.starting])
            raise

    def give_back(self, launch: Launch, runtime: Runtime) -> None:
        """A process in which no session was opened."""
        if runtime.failure or not self._catalogue.config(launch.agent_id).warm or self._matching(launch):
            self._processes.close_soon(runtime, "not-needed")
        else:
            give_events_to(runtime, Unclaimed(self._drop_failed))
            started: asyncio.Future[Runtime] = asyncio.Future()
            started.set_result(runtime)
            self._keep(launch, started)

    def prepare(self, launch: Launch) -> None:
        if spare := self._matching(launch):
            spare.expires_at = self._clock() + SPARE_SECONDS
        elif self._catalogue.config(launch.agent_id).warm:
            self._keep(launch, self._tasks.spawn(self._start_if_room(launch)))

    def drop(self, agent_id: str, reason: str) -> None:
        if spare := self._by_agent.pop(agent_id, None):
            self._discard(spare, reason)

    def drop_one(self) -> bool:
        agent_id = next(iter(self._by_agent), None)
        if agent_id is not None:
            self.drop(agent_id, "gave-way")
        return agent_id is not None

    def drop_all(self, reason: str) -> None:
        for agent_id in list(self._by_agent):
            self.drop(agent_id, reason)

    def expire(self) -> None:
        for agent_id, spare in list(self._by_agent.items()):
            if spare.expires_at <= self._clock():
                self.drop(agent_id, "expired")

    def reserve(self, login: Login, runtime: Runtime) -> None:
        """For that connection's next session."""
        self.release(login)  # of a request that overtook this one
        login.runtime = runtime
        self._logged_in.add(login)

    def release(self, login: Login) -> None:
        runtime, login.runtime = login.runtime, None
        if runtime:
            self._processes.close_soon(runtime, "log-in-unused", graceful=False)

    def release_an_unused_login(self) -> bool:
        """`Logins.retrying_after_login` can log in again."""
        unused = next((login for login in self._logged_in if login.runtime and not login.runtime.busy), None)
        if unused:
            self.release(unused)
        return unused is not None

    def _matching(self, launch: Launch) -> _Spare | None:
        self._drop_failed()
        spare = self._by_agent.get(launch.agent_id)
        return spare if spare and spare.launch == _comparable(launch) else None

    def _keep(self, launch: Launch, starting: asyncio.Future[Runtime]) -> None:
        self.drop(launch.agent_id, "replaced")
        self._by_agent[launch.agent_id] = _Spare(_comparable(launch), starting, self._clock() + SPARE_SECONDS)
        starting.add_done_callback(lambda _: self._drop_failed())

    async def _start_if_room(self, launch: Launch) -> Runtime:
        while self._processes.room <= 0:
            if self._processes.room_soon <= 0:
                raise NoRoom("There is no room for a spare.")  # it evicts nobody
            await self._processes.next_change()
        return await self._processes.start(launch, None, Unclaimed(self._drop_failed))

    def _drop_failed(self) -> None:
        for agent_id, spare in list(self._by_agent.items()):
            task = spare.starting
            if task.done() and (task.cancelled() or task.exception() or task.result().failure):
                self.drop(agent_id, "failed")

    def _discard(self, spare: _Spare, reason: str) -> None:
        starting = spare.starting
        if not starting.cancel() and not starting.cancelled() and not starting.exception():
            self._processes.close_soon(starting.result(), f"spare-{reason}", graceful=False)

"""Processes that have no session yet: a few kept ready, and those that a connection has logged in on.

A spare is never staler than a fresh start. For the connection that it was started for, it stands in for the one
process that this editor would have had anyway. Any other gets it only if nothing that it has read can have changed.
"""

import asyncio
from dataclasses import dataclass, replace
from weakref import WeakSet

from gatewayd.access.client import Login
from gatewayd.backend import Launch, Runtime
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.launching import Launcher, Stamp
from gatewayd.control.agents.processes import NoRoom, Processes
from gatewayd.control.agents.unclaimed import Unclaimed, give_events_to
from gatewayd.tasks import Clock, Tasks, outcome_of

SPARE_SECONDS = 600
MAX_SPARES = 4


@dataclass(eq=False)
class _Spare:
    launch: Launch
    stamp: Stamp  # from before it started
    login: Login  # of the connection that it was started for
    starting: asyncio.Future[Runtime]
    expires_at: float
    for_subagent: bool = False

    def serves(self, login: Login) -> bool:
        return self.stamp.is_whole or (login is self.login and login.connected)


def _comparable(launch: Launch) -> Launch:
    return replace(launch, env=launch.env.without_noise())


class Spares:
    def __init__(
        self, processes: Processes, catalogue: Catalogue, launcher: Launcher, tasks: Tasks, clock: Clock
    ) -> None:
        self._processes = processes
        self._catalogue = catalogue
        self._launcher = launcher
        self._tasks = tasks
        self._clock = clock
        self.are_wanted = True  # not by a daemon that is about to hand over
        self._spares: list[_Spare] = []
        self._logged_in: WeakSet[Login] = WeakSet()

    def __len__(self) -> int:
        return len(self._spares)

    async def claim(self, launch: Launch, login: Login) -> Runtime | None:
        """A spare that was launched the same way. The caller now has to close it."""
        spare = self._matching(launch, login)
        if spare is None:
            return None
        self._spares.remove(spare)
        try:
            return await outcome_of(spare.starting)
        except NoRoom:
            return None
        except asyncio.CancelledError:
            self._discard(spare, "start-cancelled")
            await asyncio.wait([spare.starting])
            raise

    def give_back(self, launch: Launch, stamp: Stamp, login: Login, runtime: Runtime) -> None:
        """A process in which no session was opened. `stamp` is from before it was obtained."""
        if runtime.failure or not self._is_wanted(launch, stamp, login):
            self._processes.close_soon(runtime, "not-needed")
            return
        give_events_to(runtime, Unclaimed(self._drop_failed))
        started: asyncio.Future[Runtime] = asyncio.Future()
        started.set_result(runtime)
        self._keep(_Spare(_comparable(launch), stamp, login, started, self._clock() + SPARE_SECONDS))

    def prepare(self, launch: Launch, login: Login, *, for_subagent: bool) -> None:
        if not self._catalogue.config(launch.agent_id).warm:
            return
        stamp = self._launcher.stamp(launch)
        has_place = not for_subagent or sum(not spare.for_subagent for spare in self._spares) < MAX_SPARES
        if has_place and self._is_wanted(launch, stamp, login):
            starting = self._tasks.spawn(self._start_if_room(launch))
            self._keep(_Spare(_comparable(launch), stamp, login, starting, self._clock() + SPARE_SECONDS, for_subagent))

    def drop(self, agent_id: str, reason: str) -> None:
        self._drop([spare for spare in self._spares if spare.launch.agent_id == agent_id], reason)

    def drop_one(self, reason: str = "gave-way") -> bool:
        """A sub-agent's before an editor's, and the least recently wanted first."""
        least_wanted = sorted(self._spares, key=lambda spare: (not spare.for_subagent, spare.expires_at))[:1]
        self._drop(least_wanted, reason)
        return bool(least_wanted)

    def drop_all(self, reason: str) -> None:
        self._drop(self._spares[:], reason)

    def expire(self) -> None:
        self._drop([spare for spare in self._spares if spare.expires_at <= self._clock()], "expired")

    def connection_closed(self, login: Login) -> None:
        login.connected = False
        self.release(login)
        self._drop([spare for spare in self._spares if not spare.serves(spare.login)], "unclaimable")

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
        """The log-in is repeated on the next process."""
        unused = next((login for login in self._logged_in if login.runtime and not login.runtime.busy), None)
        if unused:
            self.release(unused)
        return unused is not None

    def _is_wanted(self, launch: Launch, stamp: Stamp, login: Login) -> bool:
        """If there already is one, that is kept for longer."""
        if spare := self._matching(launch, login):
            spare.expires_at = self._clock() + SPARE_SECONDS
        is_warm = self.are_wanted and self._catalogue.config(launch.agent_id).warm
        return spare is None and is_warm and (stamp.is_whole or login.connected)

    def _matching(self, launch: Launch, login: Login) -> _Spare | None:
        self._drop_failed()
        comparable = _comparable(launch)
        if alike := [spare for spare in self._spares if spare.launch == comparable]:
            now = self._launcher.stamp(launch).digest
            self._drop([spare for spare in alike if spare.stamp.digest != now], "stale")
        return next((spare for spare in alike if spare in self._spares and spare.serves(login)), None)

    def _keep(self, spare: _Spare) -> None:
        if len(self._spares) >= MAX_SPARES:
            self.drop_one("replaced")
        self._spares.append(spare)
        spare.starting.add_done_callback(lambda _: self._drop_failed())

    async def _start_if_room(self, launch: Launch) -> Runtime:
        while self._processes.room <= 0:
            if self._processes.room_soon <= 0:
                raise NoRoom("There is no room for a spare.")  # it evicts nobody
            await self._processes.next_change()
        return await self._processes.start(launch, None, Unclaimed(self._drop_failed))

    def _drop_failed(self) -> None:
        ended = [spare for spare in self._spares if spare.starting.done()]
        self._drop([spare for spare in ended if _has_failed(spare.starting)], "failed")

    def _drop(self, spares: list[_Spare], reason: str) -> None:
        for spare in spares:
            self._spares.remove(spare)
            self._discard(spare, reason)

    def _discard(self, spare: _Spare, reason: str) -> None:
        starting = spare.starting
        if not starting.cancel() and not starting.cancelled() and not starting.exception():
            self._processes.close_soon(starting.result(), f"spare-{reason}", graceful=False)


def _has_failed(started: asyncio.Future[Runtime]) -> bool:
    return started.cancelled() or bool(started.exception() or started.result().failure)

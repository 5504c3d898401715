"""Every agent process of this daemon, counted against `max_runtimes`."""

import asyncio
from collections.abc import Awaitable, Callable

from gatewayd.backend import Backend, Launch, Runtime, RuntimeEvents
from gatewayd.config import Settings
from gatewayd.control.agents import Agents
from gatewayd.errors import Refused
from gatewayd.tasks import Tasks, outcome_of


class Pool:
    def __init__(self, backend: Backend, agents: Agents, settings: Settings, tasks: Tasks) -> None:
        # Asked in order when the pool is full. Each frees a runtime if it can, and says whether to look again.
        self.room_makers: list[Callable[[], Awaitable[bool]]] = []
        self._backend = backend
        self._agents = agents
        self._settings = settings
        self._tasks = tasks
        self._starting = 0
        self._running: set[Runtime] = set()
        self._closing: dict[Runtime, asyncio.Task[None]] = {}

    def __len__(self) -> int:
        return self._starting + len(self._running) + len(self._closing)

    @property
    def full(self) -> bool:
        return len(self) >= self._settings.current.runtime.max_runtimes

    async def make_room(self) -> None:
        while self.full:
            if self._closing:
                await asyncio.wait(self._closing.values(), return_when=asyncio.FIRST_COMPLETED)
            elif not await self._free_one() and self.full and not self._closing:
                message = (
                    f"All {len(self)} agent processes are working. Wait for a turn to end, close a session, "
                    "or raise `runtime.max_runtimes`."
                )
                raise Refused("max_runtimes", message)

    async def start(self, launch: Launch, session_key: str | None, events: RuntimeEvents) -> Runtime:
        await self.make_room()
        self._starting += 1
        try:
            runtime = await self._backend.start(launch, session_key, events)
        finally:
            self._starting -= 1
        self._running.add(runtime)
        try:
            self._agents.remember_info(launch, runtime.info)
        except Exception:
            self.close_soon(runtime, "start-failed")
            raise
        return runtime

    def close_soon(self, runtime: Runtime, reason: str, *, discard: bool = False) -> None:
        if runtime in self._running:
            self._running.remove(runtime)
            work = self._backend.close_session(runtime, discard_persistent_state=discard, reason=reason)
            self._closing[runtime] = task = self._tasks.spawn(work)
            task.add_done_callback(lambda _: self._closing.pop(runtime))

    async def close(self, runtime: Runtime, reason: str, *, discard: bool = False) -> None:
        self.close_soon(runtime, reason, discard=discard)
        if closing := self._closing.get(runtime):
            await outcome_of(closing)

    async def _free_one(self) -> bool:
        for make_room in self.room_makers:
            if await make_room():
                return True
        return False

"""Every agent process of this daemon, counted against `max_runtimes`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from gatewayd.backend import Backend, Launch, Runtime, RuntimeEvents
from gatewayd.config import Settings
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.errors import Refused
from gatewayd.tasks import Tasks, outcome_of


class Processes:
    def __init__(self, backend: Backend, catalogue: Catalogue, settings: Settings, tasks: Tasks) -> None:
        # Asked in order when the pool is full. Each frees a runtime if it can, and says whether to look again.
        self.room_makers: list[Callable[[], Awaitable[bool]]] = []
        self._backend = backend
        self._catalogue = catalogue
        self._settings = settings
        self._tasks = tasks
        self._starting: set[asyncio.Task[Any] | None] = set()
        self._running: set[Runtime] = set()
        self._closing: dict[Runtime, asyncio.Task[None]] = {}

    def __len__(self) -> int:
        return len(self._starting) + len(self._running) + len(self._closing)

    @property
    def full(self) -> bool:
        return len(self) >= self._settings.current.runtime.max_runtimes

    async def has_room(self) -> bool:
        """Without freeing anything, but counting what is already on its way out."""
        while self.full and (leaving := self._leaving()):
            await asyncio.wait(leaving, return_when=asyncio.FIRST_COMPLETED)
        return not self.full

    async def start(self, launch: Launch, session_key: str | None, events: RuntimeEvents) -> Runtime:
        await self._make_room()
        self._starting.add(asyncio.current_task())
        try:
            runtime = await self._backend.start(launch, session_key, events)
        finally:
            self._starting.remove(asyncio.current_task())
        self._running.add(runtime)
        try:
            self._catalogue.remember_info(launch, runtime.info)
        except Exception:
            self.close_soon(runtime, "start-failed")
            raise
        return runtime

    def close_soon(self, runtime: Runtime, reason: str, *, graceful: bool = True) -> None:
        """`graceful` gives the agent a moment to write its own session down."""
        if runtime in self._running:
            self._running.remove(runtime)
            work = self._backend.close_session(runtime, discard_persistent_state=not graceful, reason=reason)
            self._closing[runtime] = task = self._tasks.spawn(work)
            task.add_done_callback(lambda _: self._closing.pop(runtime))

    async def close(self, runtime: Runtime, reason: str, *, graceful: bool = True) -> None:
        self.close_soon(runtime, reason, graceful=graceful)
        if closing := self._closing.get(runtime):
            await outcome_of(closing)

    def _leaving(self) -> list[asyncio.Task[Any]]:
        return [*self._closing.values(), *(task for task in self._starting if task and task.cancelling())]

    async def _make_room(self) -> None:
        while not await self.has_room():
            for make_room in self.room_makers:
                if await make_room():
                    break
            else:
                message = (
                    f"All {len(self)} agent processes are working. Wait for a turn to end, close a session, "
                    "or raise `runtime.max_runtimes`."
                )
                raise Refused("max_runtimes", message)

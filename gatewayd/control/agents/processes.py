"""Every agent process of this daemon, counted against `max_runtimes`. `Capacity` decides who gets one."""

import asyncio
from typing import Any

from gatewayd.backend import Backend, Launch, Runtime, RuntimeEvents
from gatewayd.config import Settings
from gatewayd.control.agents.launching import Launcher
from gatewayd.errors import Refused
from gatewayd.tasks import Tasks, outcome_of


class NoRoom(Refused):
    def __init__(self, message: str) -> None:
        super().__init__("max_runtimes", message)


class Processes:
    def __init__(self, backend: Backend, launcher: Launcher, settings: Settings, tasks: Tasks) -> None:
        self._backend = backend
        self._launcher = launcher
        self._settings = settings
        self._tasks = tasks
        self._starting: set[asyncio.Task[Any] | None] = set()
        self._running: set[Runtime] = set()
        self._closing: dict[Runtime, asyncio.Task[None]] = {}
        self._change = asyncio.Event()

    def __len__(self) -> int:
        return len(self._starting) + len(self._running) + len(self._closing)

    @property
    def room(self) -> int:
        return self._settings.current.runtime.max_runtimes - len(self)

    @property
    def room_soon(self) -> int:
        """Once those that are on their way out have gone."""
        return self.room + len(self._closing) + sum(bool(task and task.cancelling()) for task in self._starting)

    def note_change(self) -> None:
        """Wake whoever waits for room: a process has gone, or may now give way."""
        self._change.set()
        self._change.clear()

    async def next_change(self) -> None:
        await self._change.wait()

    async def start(self, launch: Launch, session_key: str | None, events: RuntimeEvents) -> Runtime:
        """The caller has seen that there is room, with no await since."""
        self._starting.add(asyncio.current_task())
        try:
            runtime = await self._backend.start(launch, session_key, events)
        finally:
            self._starting.remove(asyncio.current_task())
            self.note_change()
        self._running.add(runtime)
        try:
            self._launcher.remember_info(launch, runtime.info)
        except Exception:
            self.close_soon(runtime, "start-failed")
            raise
        return runtime

    def adopt(self, runtime: Runtime) -> None:
        self._running.add(runtime)

    def close_soon(self, runtime: Runtime, reason: str, *, graceful: bool = True) -> None:
        """`graceful` gives the agent a moment to write its own session down."""
        if runtime in self._running:
            self._running.remove(runtime)
            work = self._backend.close_session(runtime, discard_persistent_state=not graceful, reason=reason)
            self._closing[runtime] = task = self._tasks.spawn(work)
            task.add_done_callback(lambda _: self._gone(runtime))

    async def close(self, runtime: Runtime, reason: str, *, graceful: bool = True) -> None:
        self.close_soon(runtime, reason, graceful=graceful)
        await self.until_closed(runtime)

    async def until_closed(self, runtime: Runtime) -> None:
        if closing := self._closing.get(runtime):
            await outcome_of(closing)

    def _gone(self, runtime: Runtime) -> None:
        del self._closing[runtime]
        self.note_change()

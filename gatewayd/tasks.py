"""Background tasks that have an owner, and the clocks that policy reads."""

import asyncio
import sqlite3
import time
from _thread import start_new_thread
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Any

import structlog

from gatewayd.errors import GatewayError, InvalidParams

Clock = Callable[[], float]

log = structlog.get_logger()


def now_ms() -> int:
    return time.time_ns() // 1_000_000


async def give_way() -> None:
    """Between two slices of long work. `sleep(0)` would put a slice between any two steps of another's turn."""
    await asyncio.sleep(0.001)


@asynccontextmanager
async def at_most(seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
    """When the time is up, leave the block and go on."""
    try:
        async with asyncio.timeout(seconds) as limit:
            yield limit
    except TimeoutError:
        if not limit.expired():
            raise


async def in_thread[T, *Ts](call: Callable[[*Ts], T], *arguments: *Ts, may_hang: bool = False) -> T:
    """Unlike `asyncio.to_thread`, a cancel waits for it, so that what it uses can be closed afterwards.

    Nothing waits for one that `may_hang`, as on a dead mount: neither a cancel, nor other calls, nor the exit.
    """
    done = Future[T]()
    done.set_running_or_notify_cancel()

    def work() -> None:
        try:
            done.set_result(call(*arguments))
        except BaseException as error:
            done.set_exception(error)

    start_new_thread(work, ())  # `Thread.start` would hold up the loop until it runs
    try:
        return await asyncio.wrap_future(done)
    finally:
        if not (done.done() or may_hang):
            await asyncio.gather(asyncio.wrap_future(done), return_exceptions=True)


def explain(error: BaseException) -> GatewayError:
    """The one place where any failure becomes an error that a client can be given."""
    if isinstance(error, GatewayError):
        return error
    if isinstance(error, UnicodeEncodeError):
        return InvalidParams("invalid_params", "A name or path holds a lone surrogate, which is not text.")
    if isinstance(error, sqlite3.Error):
        log.error("store.failed", error=str(error))
        return GatewayError(
            "store_failed", f"The database failed: {error}. Check the free disk space, then run `gatewayd doctor`."
        )
    log.error("internal_error", exc_info=error)
    return GatewayError("internal_error", f"gatewayd hit a bug ({type(error).__name__}); its log has the details.")


class unless_store_fails:  # not a generator, as every turn enters it
    """For a write that what follows can do without. The failure is logged."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, sqlite3.Error) and bool(explain(error))


class Tasks:
    """Owns tasks that fail independently: unlike in a task group, one failure does not end the others."""

    __slots__ = ("_running",)

    def __init__(self) -> None:
        self._running: list[asyncio.Task[Any]] = []  # every viewer has one, and an empty set is four times the size

    def spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.get_running_loop().create_task(work)
        self._running.append(task)
        task.add_done_callback(self._finished)
        return task

    async def complete[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Await work that must finish even if its caller is cancelled."""
        return await outcome_of(self.spawn(work))

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def close(self) -> None:
        while self._running:
            self.cancel()
            await asyncio.wait(self._running)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.remove(task)
        if not task.cancelled() and (error := task.exception()):
            explain(error)  # logs what nobody expected


async def outcome_of[T](task: asyncio.Future[T]) -> T:
    """Await a task that others share: neither side's cancellation reaches the other."""
    if not task.done():
        await asyncio.wait([task])
    if task.cancelled():
        raise GatewayError("stopped", "The session or the daemon was stopped meanwhile.")
    return task.result()

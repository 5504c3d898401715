"""Signs of life during a long wait."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from gatewayd.cli.display.text import one_line, tell

_FIRST_SECONDS, _LATER_SECONDS = 3, 10


@contextmanager
def ticking(tick: Callable[[int], object]) -> Iterator[None]:
    """Calls `tick` from another thread, with the seconds so far, if the block is slow."""
    over, began = threading.Event(), time.monotonic()

    def keep_ticking() -> None:
        pause = _FIRST_SECONDS
        while not over.wait(pause):
            tick(round(time.monotonic() - began))
            pause = _LATER_SECONDS

    threading.Thread(target=keep_ticking, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def while_slow(what: str) -> AbstractContextManager[None]:
    return ticking(lambda seconds: tell(f"[gatewayd] {one_line(what)} ({seconds} s)."))


def starting(agent_id: str | None) -> str:
    return f"Waiting for {agent_id or 'the agent'} to start"

"""One prompt and the turn that answers it, while it is unfinished."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gatewayd.access.client import Client
from gatewayd.control.sessions.brought import Brought
from gatewayd.control.sessions.session import Session, Viewer
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json
from gatewayd.store.records import RunRecord


@dataclass(eq=False, slots=True)
class Run:
    """It belongs to its session; `origin` only says who sent it."""

    session: Session
    record: RunRecord
    origin: Client | None = None
    viewer: Viewer | None = None  # the ACP attachment that sent it
    # For a `session/prompt`, whose answer tells its viewer how the run ended. Called with its id, waited for or not.
    on_end: Callable[[str], None] | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)  # set by `Scheduler._end`
    brought: Brought | None = None  # by its sender, if it has had to wait
    response: Json = field(default_factory=dict)
    error: GatewayError | None = None
    id: str = field(init=False)

    def __post_init__(self) -> None:
        self.id = self.record.run_id

    @property
    def is_acp_prompt(self) -> bool:
        return self.on_end is not None


def new_run(
    session: Session,
    request: Json,
    origin: Client | None = None,
    viewer: Viewer | None = None,
    on_end: Callable[[str], None] | None = None,
    **fields: Any,
) -> Run:
    """`fields` are those of its record."""
    return Run(
        session, RunRecord(run_id=new_run_id(), key=session.key, request=request, **fields), origin, viewer, on_end
    )


def new_run_id() -> str:
    """It begins with the time only to keep the table's writes in one place."""
    return f"run-{time.time_ns() // 1000:014x}{random.getrandbits(32):08x}"

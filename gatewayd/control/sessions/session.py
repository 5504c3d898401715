"""A session while something is using it, and a run."""

import asyncio
import random
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gatewayd.access.client import Client
from gatewayd.control.transcript.feed import Feed, Follower
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json
from gatewayd.store.records import RunRecord, SessionRecord


@dataclass(eq=False, slots=True, weakref_slot=True)
class Session:
    row_id: int
    record: SessionRecord
    feed: Feed
    viewers: "list[Viewer]" = field(default_factory=list)  # whoever prompted last comes last
    active: "Run | None" = None
    queue: "list[Run]" = field(default_factory=list)
    deleted: bool = False

    @property
    def key(self) -> str:
        return self.record.owner.session_key

    @property
    def runs(self) -> "list[Run]":
        """Those that have not ended."""
        return [self.active, *self.queue] if self.active else list(self.queue)


class Caller(NamedTuple):
    client: Client
    session: Session | None  # the one that it acts for; None: a person, for themselves

    @property
    def is_agent(self) -> bool:
        """A person who acts for a session needs nobody's approval, and an agent may."""
        return self.client.role == "agent"


class Viewer(Follower):
    """A client that is attached to a session. `AcpViewer` is the kind that an agent's requests can go to."""

    def __init__(self, session: Session, client: Client, position: int) -> None:
        super().__init__(session.feed, client.peer, position)
        self.session = session  # which keeps it, and so its feed, the one that look-ups find
        self.client = client
        self.has_prompted = False
        session.viewers.insert(0, self)

    def relay(self, method: str, params: Any) -> None:
        """Pass on a notification from the agent that is not an update."""

    @property
    def answers_requests(self) -> bool:
        return False

    async def ask(self, method: str, params: Json) -> Any:
        raise NotImplementedError

    def note_prompt(self) -> None:
        self.has_prompted = True
        self.session.viewers.remove(self)
        self.session.viewers.append(self)

    def detach(self) -> None:
        if self.attached:
            self.session.viewers.remove(self)
        super().detach()


@dataclass(eq=False, slots=True)
class Run:
    """One prompt and the turn that answers it. It belongs to its session; `origin` only says who sent it."""

    session: Session
    record: RunRecord
    origin: Client | None = None
    viewer: Viewer | None = None  # the ACP attachment that sent it
    awaited: bool = False  # by a `session/prompt` request
    urgent: bool = False  # goes before the rest of the queue
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    response: Json = field(default_factory=dict)
    error: GatewayError | None = None
    collectors: int = 0  # calls in which the session's parent is waiting for this result, or was given it

    @property
    def id(self) -> str:
        return self.record.run_id


def new_run_id() -> str:
    """Sorts by time, which keeps a queue's order over a restart and the table's writes in one place."""
    return f"run-{time.time_ns() // 1000:014x}{random.getrandbits(32):08x}"

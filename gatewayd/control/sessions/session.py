"""A session while something is using it, and the clients that use it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gatewayd.access.client import Client
from gatewayd.control.transcript.feed import Feed, Follower
from gatewayd.control.transcript.loose_ends import LooseEnds
from gatewayd.shapes import Json
from gatewayd.store.records import RunRecord, SessionRecord


@dataclass(eq=False, slots=True, weakref_slot=True)
class Session:
    row_id: int
    record: SessionRecord
    feed: Feed
    loose_ends: LooseEnds
    viewers: list[Viewer] = field(default_factory=list)  # whoever prompted last comes last
    runs: list[RunRecord] = field(default_factory=list)  # unfinished, in order; only the ledger of runs changes it
    waiters: int = 0  # people and their scripts, in `sessions.wait`
    deleted: bool = False
    key: str = field(init=False)

    def __post_init__(self) -> None:
        self.key = self.record.owner.session_key

    @property
    def active(self) -> RunRecord | None:
        """The one answer to "is a turn running?"."""
        return self.runs[0] if self.runs and self.runs[0].under_way else None

    @property
    def queue(self) -> list[RunRecord]:
        return self.runs[1:] if self.active else self.runs[:]

    @property
    def has_work(self) -> bool:
        """A held run is none: it waits for a person. Those come last."""
        return bool(self.runs) and self.runs[0].state != "held"

    @property
    def is_watched(self) -> bool:
        """By somebody who could act on what they see: a read-only dashboard is always there."""
        return self.waiters > 0 or any(viewer.client.role == "operator" for viewer in self.viewers)


class Caller(NamedTuple):
    client: Client
    session: Session | None  # the one that it acts for; None: a person, for themselves

    @property
    def is_agent(self) -> bool:
        """A person who acts for a session needs nobody's approval, and an agent may."""
        return self.client.role == "agent"


class Viewer(Follower):
    """A client that is attached to a session. `AcpViewer` is the kind that an agent's requests can go to."""

    session_id: str | None = None  # what an ACP client calls the session

    def __init__(self, session: Session, client: Client, position: int) -> None:
        super().__init__(session.feed, client.peer, position)
        self.session = session  # which keeps it, and so its feed, the one that look-ups find
        self.client = client
        self.open_prompts = 0  # its `session/prompt` requests that are waiting for their answer
        session.viewers.insert(0, self)

    def relay(self, method: str, params: Any) -> None:
        """Pass on a notification from the agent that is not an update."""

    def cannot_be_asked(self, kind: str, asked: Json) -> None:
        """An approval waits that it has no way to answer."""

    @property
    def answers_requests(self) -> bool:
        return False

    def can_answer(self, method: str, params: Json) -> bool:
        """If it is sent the request, or else through `approvals.resolve`."""
        return False

    def tell(self, reason: str, text: str) -> None:
        """Something that only this client needs to know, and only now."""

    async def ask(self, method: str, params: Json, approval_id: str | None = None) -> Any:
        raise NotImplementedError

    def note_prompt(self) -> None:
        self.session.viewers.remove(self)
        self.session.viewers.append(self)

    def detach(self) -> None:
        if self.attached:
            self.session.viewers.remove(self)
        super().detach()

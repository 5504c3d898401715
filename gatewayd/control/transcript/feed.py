"""Store, then send. A feed numbers and stores a session's entries; each follower reads it at its own pace."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from itertools import chain
from typing import Any

from gatewayd.control.transcript.entries import MIXED_KINDS, notice_entries
from gatewayd.rpc.peer import Peer
from gatewayd.store.batch import Batch, Role
from gatewayd.store.journal import Journal
from gatewayd.store.tail import Tail
from gatewayd.tasks import Tasks, now_ms

_TAIL_BYTES = 1024 * 1024
_PACKED_TAIL_BYTES = 4 * _TAIL_BYTES  # or a commit would wait for each long update to be compressed


class Feed:
    __slots__ = ("followers", "head", "journal", "last_entry_at", "row_id")

    def __init__(self, journal: Journal, row_id: int) -> None:
        self.journal = journal
        self.row_id = row_id
        self.head = journal.last_seq(row_id)
        self.last_entry_at = 0
        self.followers: list[Follower] = []

    def append(
        self,
        role: Role,
        entries: list[bytes],
        *,
        mixed: bool = False,
        origin: Follower | None = None,
        along: Callable[[], None] = lambda: None,
    ) -> None:
        """`along` writes what has to be in the same commit."""
        batch = Batch(self.head + len(entries), role, mixed, now_ms(), entries)
        with self.journal.database:
            self.journal.append(self.row_id, [batch])
            along()
        self.publish(batch, origin)

    def append_spooled(self, role: Role, entries: list[bytes], kinds: Sequence[str]) -> None:
        """Entries that a replay of the agent's spool would make again, so that their commit can wait."""
        if (tail := self.open_tail()) is None:
            self.append(role, entries, mixed=not MIXED_KINDS.isdisjoint(kinds))
            return
        self.add_to_tail(tail, role, entries, kinds)
        limit = _PACKED_TAIL_BYTES if tail.batches[-1].packed else _TAIL_BYTES
        if tail.size >= limit and not self.journal.database.gate.is_shut():
            self.store_tail()

    def takes_more_text(self, entries: list[bytes], size: int) -> bool:
        """As `append_spooled`, for chunks of text that need no commit yet."""
        tail = self.journal.tails.get(self.row_id)
        if not (tail and tail.is_open and tail.size < _TAIL_BYTES):
            return False
        self.head += len(entries)
        self.last_entry_at = now_ms()
        if not tail.lengthen("agent", entries, size):
            tail.add(Batch(self.head, "agent", False, self.last_entry_at, entries))
        for follower in self.followers:
            follower.offer_text(entries)
        return True

    def add_to_tail(
        self, tail: Tail, role: Role, entries: list[bytes], kinds: Sequence[str], origin: Follower | None = None
    ) -> None:
        batch = Batch(self.head + len(entries), role, not MIXED_KINDS.isdisjoint(kinds), now_ms(), entries, kinds)
        tail.add(batch)
        self.publish(batch, origin)

    def open_tail(self) -> Tail | None:
        tail = self.journal.tails.get(self.row_id)
        return tail if tail and tail.is_open and tail.runtime.is_spooled else None

    def store_tail(self) -> None:
        """Before anything that would make a replay of it come out otherwise."""
        self.journal.append(self.row_id)

    def notice(self, reason: str, text: str) -> None:
        self.append("system", notice_entries(reason, text))

    def publish(self, batch: Batch, origin: Follower | None = None) -> None:
        """Once the batch would survive a crash. `origin` already knows what is in it."""
        self.head, self.last_entry_at = batch.last_seq, batch.at
        if origin:
            origin.known.append(batch.last_seq)
        for follower in self.followers:
            follower.offer(batch)


class Draft:
    """Entries that are part of a larger transaction: `write` them inside it, and `publish` them after it."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._batches: list[tuple[Batch, Follower | None]] = []

    def add(self, role: Role, entries: list[bytes], *, mixed: bool = False, origin: Follower | None = None) -> int:
        """Return the last seq so far."""
        last_seq = (self._batches[-1][0].last_seq if self._batches else self._feed.head) + len(entries)
        if entries:
            self._batches.append((Batch(last_seq, role, mixed, now_ms(), entries), origin))
        return last_seq

    def write(self) -> None:
        self._feed.journal.append(self._feed.row_id, [batch for batch, _ in self._batches])

    def publish(self) -> None:
        for batch, origin in self._batches:
            self._feed.publish(batch, origin)


class Follower:
    """A client's place in a feed. One that falls behind holds only that number, and catches up from the journal."""

    def __init__(self, feed: Feed, peer: Peer, position: int) -> None:
        self.feed = feed
        self.position = position
        self.started = False
        self.attached = True
        self.known: list[int] = []  # the last seq of each batch that it need not be sent
        self._peer = peer
        self._channel = peer.channel
        self._waiting: list[tuple[int, Callable[[], object]]] = []
        self._catching_up: asyncio.Task[None] | None = None
        self._tasks = Tasks()
        feed.followers.append(self)
        peer.on_close.append(self.detach)

    def render(self, batch: Batch) -> list[bytes]:
        """What `send` takes. `AcpViewer` (acp/viewer.py) has the editor's form, and api/subscriptions.py a script's."""
        raise NotImplementedError

    def send(self, rendered: list[bytes]) -> None:
        if rendered:
            self._channel.send(rendered)

    def start(self) -> None:
        """Nothing is sent before this, so that a response can go first."""
        self.started = True
        self._catch_up_later()

    def pause(self) -> None:
        """Send no more until `start`."""
        self.started = False
        if self._catching_up:
            self._catching_up.cancel()
            self._catching_up = None

    def run(self, sending: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Until it is done or the follower detaches. If it fails, better no connection than one with a silent gap."""

        def hang_up_on_failure(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and task.exception():
                self._peer.close()

        task = self._tasks.spawn(sending)
        task.add_done_callback(hang_up_on_failure)
        return task

    def detach(self) -> None:
        if not self.attached:
            return
        self.attached = False
        self.feed.followers.remove(self)
        if self.detach in self._peer.on_close:
            self._peer.on_close.remove(self.detach)
        self._tasks.cancel()
        while self._waiting:
            self._waiting.pop(0)[1]()

    def offer(self, batch: Batch) -> None:
        if self._keeping_up:
            self.send(self._take(batch))
        else:
            self._catch_up_later()

    def offer_text(self, entries: list[bytes]) -> None:
        """The agent's chunks with which the feed now ends."""
        self.offer(Batch(self.feed.head, "agent", False, self.feed.last_entry_at, entries))

    def in_order(self, action: Callable[[], object]) -> None:
        """Do it once the client has been sent everything that is in the feed now."""
        if self._keeping_up or not self.attached:
            action()
        else:
            self._waiting.append((self.feed.head, action))
            self._catch_up_later()

    async def caught_up(self) -> None:
        if not self._keeping_up:
            reached = asyncio.Event()
            self.in_order(reached.set)
            await reached.wait()

    @property
    def _keeping_up(self) -> bool:
        return self.started and self._catching_up is None and self._channel.writable

    def _take(self, batch: Batch) -> list[bytes]:
        self.position = batch.last_seq
        if batch.last_seq not in self.known:
            return self.render(batch)
        self.known.remove(batch.last_seq)
        return []

    def _catch_up_later(self) -> None:
        behind = self._waiting or self.position < self.feed.head
        if behind and self.started and self.attached and self._catching_up is None:
            self._catching_up = self.run(self._catch_up())

    async def _catch_up(self) -> None:
        feed = self.feed
        try:
            while self._waiting or self.position < feed.head:
                await self._channel.drained()
                through = self._waiting[0][0] if self._waiting else feed.head
                if self.position >= through:
                    self._waiting.pop(0)[1]()
                else:
                    batches = next(feed.journal.forward(feed.row_id, self.position, through))
                    self.send(list(chain.from_iterable(map(self._take, batches))))
                await asyncio.sleep(0)
        finally:
            if self._catching_up is asyncio.current_task():
                self._catching_up = None

"""A link for commands that wait or watch. It reconnects, renews subscriptions, and repeats what is safe to repeat."""

import queue
import threading
import time

from gatewayd.client.conversation import Conversation
from gatewayd.client.link import Link
from gatewayd.client.messages import line
from gatewayd.client.relay import Relay
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError

# Notifications of its own. The first comes only for an outage that a person would notice.
AWAY, BACK = "link.away", "link.back"

_NOTICEABLE_SECONDS = 2
_READ_AHEAD = 2  # batches; beyond that the daemon holds our place in its journal


class LastingLink(Relay, Link):
    """It is down, for `receive`, only once it has given up."""

    def __init__(self, target: Target) -> None:
        super().__init__(target, Conversation(target.introduction()))
        self._received: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._taken = threading.Event()
        self._has_been_up = self._said_away = self._closed = False
        self.begin(target.connect(start=True))

    def send(self, lines: bytes) -> None:
        for data in lines[:-1].split(b"\n"):
            self.from_client(data)

    def receive(self) -> bytes:
        if self._closed and self._received.empty():
            return b""
        lines = self._received.get()
        self._taken.set()
        return lines

    def close(self) -> None:
        self._closed = True
        self._received.put(b"")

    def _deliver(self, lines: bytes) -> None:
        self._received.put(lines)

    def _await_room(self) -> None:
        while self._received.qsize() >= _READ_AHEAD:
            self._taken.wait()
            self._taken.clear()

    def _should_start_daemon(self) -> bool:
        return self._daemon_is_ours_to_revive

    def _came_back(self) -> None:
        if self._has_been_up:
            self._deliver(line(method=BACK))
        self._has_been_up, self._said_away = True, False

    def _still_away(self) -> None:
        if not self._said_away and time.monotonic() - self._outage.lost_at >= _NOTICEABLE_SECONDS:
            self._said_away = True
            self._deliver(line(method=AWAY))

    def _give_up(self, error: GatewayError) -> None:
        self.close()

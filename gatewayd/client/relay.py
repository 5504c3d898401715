"""Carries a client's lines to the daemon and back, on one link after another."""

import os
import threading
import time
from functools import partial
lazy from collections.abc import Callable

from gatewayd.client.exchange import Exchange
from gatewayd.client.link import Link, Unreachable
from gatewayd.client.messages import OWN_ID, line
from gatewayd.client.outage import COMEBACK_SECONDS, Outage
from gatewayd.client.target import Target
from gatewayd.errors import MAX_MESSAGE_BYTES, Disconnected, GatewayError

_SILENCE_SECONDS = 2  # that Stop waits for a remote gateway to show that it is there
_PROBE = line(id=f"{OWN_ID}probe", method="gateway.status")
_UNAUTHORIZED = 401

_LINK_LOST = Disconnected(
    "The connection to gatewayd was lost before it answered. Nothing that you saw is lost, and you can carry on."
)


class Relay:
    """The caller's thread writes to the daemon, and one of its own reads and reconnects.

    Each blocks on its own writes, which is the back-pressure.
    """

    def __init__(self, target: Target, exchange: Exchange) -> None:
        self._target = target
        self._exchange = exchange
        self._link: Link | None = None
        self._outage = Outage()
        self._asked_at = 0.0  # when the oldest unsent request was made
        self._asked = threading.Event()
        self._listening_since: float | None = None  # while the reader has nothing to do
        self._flush_is_due = False
        # Taken in this order. `_state` is never held over I/O, so a cancel gets past a client that is not reading.
        self._sending = threading.Lock()  # writes to the link
        self._writing = threading.Lock()  # `_deliver`
        self._state = threading.Condition()  # the exchange, and `_link`

    def begin(self, link: Link | None) -> None:
        self._link = link
        threading.Thread(target=self._keep_linked, args=(link,), daemon=True).start()

    def from_client(self, data: bytes) -> None:
        """One line, without its newline."""
        exchange = self._exchange
        with self._state:
            is_first = not (exchange.is_up or exchange.has_unsent)
            answer = exchange.refuse_too_large(data) if len(data) > MAX_MESSAGE_BYTES else exchange.from_client(data)
            if is_first and exchange.has_unsent:
                self._asked_at = time.monotonic()
                self._asked.set()
            if self._target.url and b"session/cancel" in data and exchange.is_cancelling:
                self._doubt_the_link()
        if answer:
            self._to_client(lambda: answer)
        self._flush()

    # What a kind of client decides.

    def _deliver(self, lines: bytes) -> None:
        raise NotImplementedError

    def _should_start_daemon(self) -> bool:
        return False

    def _warn(self, text: str) -> None:
        pass

    def _await_room(self) -> None:
        """Before each read of the link."""

    def _came_back(self) -> None:
        pass

    def _still_away(self) -> None:
        pass

    def _was_refused(self, error: GatewayError) -> None:
        """The daemon is there, and would not take the link."""

    def _give_up(self, error: GatewayError) -> None:
        self._to_client(partial(self._exchange.give_up, error))

    @property
    def _daemon_is_ours_to_revive(self) -> bool:
        """One that is stopped on purpose removes its socket, and a service manager brings back its own."""
        is_wanted = self._exchange.daemon_was_started_by_client and not self._outage.is_too_long(time.monotonic())
        return is_wanted and os.path.exists(self._target.paths.socket)

    def _flush(self) -> None:
        with self._sending:
            with self._state:
                link, lines, self._exchange.outbox = self._link, self._exchange.outbox, []
                self._flush_is_due = False
            if link and lines:
                link.send(b"".join(lines))

    def _to_client(self, step: Callable[[], bytes]) -> None:
        with self._writing:
            with self._state:
                lines = step()
                self._state.notify()
            if lines:
                self._deliver(lines)
            while self._exchange.warnings:
                self._warn(self._exchange.warnings.pop(0))

    def _doubt_the_link(self) -> None:
        """Keep-alives take a minute to notice a link that has gone silent, and Stop cannot wait for that."""

        def close_if_silent() -> None:
            since = self._listening_since
            with self._state:
                if link is None or link is not self._link or not self._exchange.is_cancelling:
                    return
                if not (is_silent := since is not None and since < probed_at):
                    self._doubt_the_link()
            if is_silent:
                link.close()
            else:
                self._flush()

        link, probed_at = self._link, time.monotonic()
        self._exchange.outbox.append(_PROBE)
        timer = threading.Timer(_SILENCE_SECONDS, close_if_silent)
        timer.daemon = True
        timer.start()

    def _keep_linked(self, link: Link | None) -> None:
        while True:
            up_since = self._read_until_lost(link) if link else None
            self._outage.link_lost(time.monotonic(), up_since)
            refusal, self._exchange.refusal = self._exchange.refusal, None
            if refusal:
                self._was_refused(refusal)
            if link and (up_since is None or self._outage.is_too_long(time.monotonic())):
                self._attempt_failed(refusal or _LINK_LOST)
            link = self._reconnect()

    def _read_until_lost(self, link: Link) -> float | None:
        """Return when the daemon took the link, if it did."""
        exchange, up_since = self._exchange, None
        with self._state:
            self._link, greeting = link, exchange.greeting()
        link.send(greeting)
        while not exchange.refusal and (lines := self._receive(link)):
            self._to_client(partial(exchange.from_daemon, lines))
            if exchange.outbox and not self._flush_is_due:  # not from here: a daemon that is not read stops reading
                self._flush_is_due = True
                threading.Thread(target=self._flush, daemon=True).start()
            if up_since is None and exchange.is_up:
                up_since = time.monotonic()
                self._came_back()
        self._to_client(self._note_loss)
        with self._sending:
            link.close()
        return up_since

    def _receive(self, link: Link) -> bytes:
        self._await_room()
        self._listening_since = time.monotonic()
        lines = link.receive()
        self._listening_since = None
        return lines

    def _note_loss(self) -> bytes:
        self._link, self._exchange.is_up, self._exchange.outbox = None, False, []
        return self._exchange.link_lost(_LINK_LOST)

    def _reconnect(self) -> Link:
        while True:
            self._asked.wait(self._outage.pause(time.monotonic()))
            self._asked.clear()
            with self._state:
                start = self._should_start_daemon()
            try:
                return self._target.connect(start=start)
            except GatewayError as error:
                self._attempt_failed(error)

    def _attempt_failed(self, error: GatewayError) -> None:
        now, is_passing = time.monotonic(), isinstance(error, Unreachable | Disconnected)
        if not is_passing:
            self._to_client(partial(self._exchange.fail_unsent, error))
        if error.reason == "no_token" or error.data.get("status") == _UNAUTHORIZED:
            self._warn(error.message)
            self._give_up(error)
            self._asked.wait()  # only the next request is worth another try
        elif not self._outage.is_too_long(now):
            self._still_away()
        elif not is_passing or now - self._asked_at >= COMEBACK_SECONDS:
            self._give_up(Disconnected(f"The connection to gatewayd was lost, and has not come back. {error.message}"))

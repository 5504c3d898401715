"""Following one session live. One thread runs every callback, so what they share needs no lock."""

import itertools
import json
import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from gatewayd.client.lasting import AWAY, BACK
from gatewayd.client.link import Link
from gatewayd.errors import Disconnected, GatewayError, RemoteError
from gatewayd.shapes import Json

LONGEST_WAIT_SECONDS = 86400
UNFINISHED = ("queued", "running")
AWAY_NOTICE, BACK_NOTICE = "The connection to gatewayd was lost. Reconnecting.", "Reconnected."

_READ_AHEAD = 4  # batches; beyond that the daemon holds our place in its journal

OnResult = Callable[[Json], object]
OnError = Callable[[GatewayError], object]


class Watcher(Protocol):
    def on_update(self, update: Json, source: str) -> None: ...
    def on_approvals(self, approvals: list[Json]) -> None:
        """All that are waiting in this session and its descendants."""

    def on_row(self, row: Json) -> None:
        """It may be ahead of the updates."""

    def on_deleted(self) -> None: ...
    def on_away(self) -> None:
        """The gateway has been away for a moment, and the link is waiting for it."""

    def on_back(self) -> None:
        """Only after `on_away`."""

    def show(self) -> None:
        """Called after each batch of events: the time to write."""


def _raise(error: GatewayError) -> None:
    raise error


class Watch:
    def __init__(self, link: Link, key: str, after_seq: int, *, answers: bool) -> None:
        """It takes over the link. `answers`: a person is here who can answer questions."""
        self.key = key
        self.answers = answers
        self._link = link
        self._seq = after_seq
        self._finished = self._is_away = False
        self._events: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._room = threading.Semaphore(_READ_AHEAD)
        self._request_ids = (f"watch-{number}" for number in itertools.count())
        self._awaited: dict[str, tuple[OnResult | None, OnError]] = {}
        self._when_caught_up: list[tuple[int, Callable[[], object]]] = []

    def run(self, watcher: Watcher) -> None:
        """Until `finish`."""
        threading.Thread(target=self._read, args=(watcher,), daemon=True).start()
        self.post("sessions.subscribe", key=self.key, afterSeq=self._seq, answers=self.answers)
        self.post("sessions.subscribe", lambda _: self._list_approvals(watcher))
        while not self._finished:
            watcher.show()
            self._events.get()()
        watcher.show()

    def finish(self) -> None:
        self._finished = True

    def soon(self, action: Callable[[], object]) -> None:
        """The only method for other threads and for signal handlers."""
        self._events.put(action)

    def post(self, method: str, then: OnResult | None = None, otherwise: OnError = _raise, /, **params: Any) -> None:
        request_id = next(self._request_ids)
        self._awaited[request_id] = (then, otherwise)
        request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        self._link.send(json.dumps(request).encode() + b"\n")

    def when_run_ends(self, run_id: str, then: OnResult, otherwise: OnError = _raise) -> None:
        """After its last update. This also tells of a run that never began, and so left no mark in the journal."""

        def answered(outcome: Json) -> None:
            if outcome["status"] in UNFINISHED:
                self.when_run_ends(run_id, then, otherwise)
            else:
                self.when_caught_up(partial(then, outcome))

        self.post("sessions.wait", answered, otherwise, runId=run_id, timeoutSeconds=LONGEST_WAIT_SECONDS)

    def when_caught_up(self, action: Callable[[], object]) -> None:
        """Once every update that the session has now was handed over."""

        def wait_for(status: Json) -> None:
            self._when_caught_up.append((status["lastSeq"], action))

        self.post("sessions.status", wait_for, lambda _: action(), key=self.key)

    def _read(self, watcher: Watcher) -> None:
        while self._room.acquire() and (lines := self._link.receive()):
            self.soon(partial(self._dispatch, watcher, lines))
        self.soon(partial(_raise, Disconnected("The connection to gatewayd was lost.")))

    def _dispatch(self, watcher: Watcher, lines: bytes) -> None:
        self._room.release()
        for message in json.loads(b"[%b]" % lines[:-1].replace(b"\n", b",")):  # far quicker than a call a line
            method, params = message.get("method"), message.get("params")
            if self._finished:
                return
            if method == "sessions.update":
                self._seq = params["seq"]
                if isinstance(params["update"], dict):
                    watcher.on_update(params["update"], params["source"])
            elif method == "approvals.changed":
                self._list_approvals(watcher)
            elif method == "sessions.changed" and self.key in params["deleted"]:
                watcher.on_deleted()
            elif method == "sessions.changed":
                for row in params["sessions"]:
                    if row["key"] == self.key:
                        watcher.on_row(row)
            elif method == AWAY:
                self._is_away = True
                watcher.on_away()
            elif method == BACK:
                self._take_stock(watcher)
            elif method is None:
                self._answered(message)
        while self._when_caught_up and self._when_caught_up[0][0] <= self._seq and not self._finished:
            self._when_caught_up.pop(0)[1]()

    def _take_stock(self, watcher: Watcher) -> None:
        """Updates are sent again after an outage, but nothing tells what else has changed."""

        def found(status: Json) -> None:
            if status["lastSeq"] < seen:
                raise Disconnected("gatewayd is back without the end of this session's history.")
            watcher.on_row(status)

        def refused(error: GatewayError) -> None:
            if error.reason != "session_not_found":
                raise error
            watcher.on_deleted()

        was_away, self._is_away, seen = self._is_away, False, self._seq
        if was_away:
            watcher.on_back()
        self.post("sessions.status", found, refused, key=self.key)
        self._list_approvals(watcher)

    def _answered(self, response: Json) -> None:
        then, otherwise = self._awaited.pop(response["id"], (None, _raise))
        if "error" in response:
            otherwise(RemoteError(response["error"]))
        elif then:
            then(response["result"])

    def _list_approvals(self, watcher: Watcher) -> None:
        """The notification has everyone's, and only the daemon knows which are our descendants'."""

        def listed(result: Json) -> None:
            self.when_caught_up(partial(watcher.on_approvals, result["approvals"]))  # with the call it is about

        self.post("approvals.list", listed, lambda _: None, key=self.key)

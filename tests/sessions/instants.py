"""A patch that has a daemon signal itself at one instant: before or after a commit, or as it writes a message.

An instant is named for what happens in it, so the names owe nothing to gatewayd's functions:
"before first running", "after task done, result queued", "before write session/prompt", "after store journal".
A run is called by its idempotency key; without one it is "result" if it is a hand-over, and else "task".
"""

import json
import os
import re
from pathlib import Path

from gatewayd.rpc.channel import LineChannel
from gatewayd.store.database import Database

_WRITE = re.compile(r"\s*(?:INSERT|REPLACE|UPDATE|DELETE)(?: OR \w+)?(?: INTO| FROM)? (\w+)")
_RUNS = """
    SELECT id, key, record FROM (SELECT id, record FROM recent_runs UNION ALL SELECT id, record FROM ended_runs)
    LEFT JOIN idempotency ON run = id ORDER BY id
"""


class Trace:
    """The test's side. `instant` is a name, or a number that counts from `arm`; with None the daemon only records."""

    def __init__(self, directory, instant, number):
        self._directory = directory
        self.patch = f"from {__name__} import Tracer; Tracer({str(directory)!r}, {instant!r}, {int(number)}).install()"

    def arm(self):
        (self._directory / "armed").touch()

    @property
    def reached(self):
        """The name of the instant at which the signal was sent."""
        return next((event["reached"] for event in self._events() if "reached" in event), None)

    def states(self):
        """For each run, every state that was committed, in order."""
        states = {}
        for event in self._events():
            for name, state in event.get("moved", {}).items():
                states.setdefault(name, []).append(state)
        return states

    def _events(self):
        return map(json.loads, (self._directory / "trace").read_text().split("\n")[:-1])


class Tracer:
    """The daemon's side."""

    def __init__(self, directory, instant, number):
        self._armed = Path(directory, "armed")
        self._file = os.open(Path(directory, "trace"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._instant = instant
        self._number = number
        self._passed = 0
        self._states = {}

    def install(self):
        open_database, send = Database.__init__, LineChannel.send

        def open_traced(database, path):
            open_database(database, path)
            connection = database.execute.__self__
            database.execute = lambda *statement: self._execute(connection, *statement)

        def send_traced(channel, messages):
            if name := _name_of(json.loads(messages[0])):
                self._pass(f"before write {name}")
            send(channel, messages)
            if name:
                self._pass(f"after write {name}")

        Database.__init__, LineChannel.send = open_traced, send_traced

    def _execute(self, connection, query, *parameters):
        alone = not connection.in_transaction and _WRITE.match(query)
        if query != "COMMIT" and not alone:
            return connection.execute(query, *parameters)
        moved = dict(each for each in _states_in(connection).items() if each not in self._states.items())
        name = ", ".join(map(" ".join, moved.items())) or f"store {alone[1] if alone else 'several'}"
        self._pass(f"before {name}")
        cursor = connection.execute(query, *parameters)
        self._states |= moved
        self._record(moved=moved)
        self._pass(f"after {name}")
        return cursor

    def _pass(self, name):
        if self._instant is None or not self._armed.exists():
            return
        if self._instant in (name, self._passed):
            self._instant = None
            self._record(reached=name)
            os.kill(os.getpid(), self._number)
        self._passed += 1

    def _record(self, **event):
        os.write(self._file, json.dumps(event).encode() + b"\n")


def _states_in(connection):
    records = ((key, json.loads(record)) for _, key, record in connection.execute(_RUNS))
    return {key or ("result" if "resultOf" in run else "task"): run.get("status", "queued") for key, run in records}


def _name_of(message):
    """Other answers have none, or a test's polling would decide how instants are counted."""
    return "outcome" if "text" in (message.get("result") or ()) else message.get("method")

"""A patch that has a daemon signal itself at one instant: around a commit, a write, or the read of an answer.

An instant is named for what happens in it, so the names owe nothing to gatewayd's functions:
"before first running", "after task done, result queued", "before write session/prompt", "after read answer".
A commit that moves several runs goes by any of its moves too, and a start that is spooled counts as a commit.
A run is called by its idempotency key; without one it is "result" if it is a hand-over, and else "task".
"""

import json
import os
import re
from pathlib import Path

from gatewayd.rpc.channel import LineChannel
from gatewayd.store.database import Database
from gatewayd_acpx.spool import Spool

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

    @property
    def last_begun(self):
        """The run that was the last to be committed as running."""
        moves = [each for event in self._events() for each in event.get("moved", {}).items()]
        return next((name for name, state in reversed(moves) if state == "running"), None)

    @property
    def answered(self):
        """The prompts whose result the daemon has taken from the agent's pipe, whether or not it has looked at it."""
        return [event["answered"] for event in self._events() if "answered" in event]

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
        self._prompts = {}  # channel -> the text of the last that was written to it

    def install(self):
        open_database, send, receive = Database.__init__, LineChannel.send, LineChannel.data_received
        append = Spool.append

        def open_traced(database, path):
            open_database(database, path)
            connection = database.execute.__self__
            database.execute = lambda *statement: self._execute(connection, *statement)

        def send_traced(channel, messages):
            if name := _name_of(message := json.loads(messages[0])):
                self._pass("before", f"write {name}")
            if name == "session/prompt":
                self._prompts[channel] = message["params"]["prompt"][-1]["text"]
            send(channel, messages)
            if name:
                self._pass("after", f"write {name}")

        def receive_traced(channel, data):
            if channel in self._prompts and b'"stopReason"' in data:
                self._record(answered=self._prompts[channel])
                self._pass("after", "read answer")
            receive(channel, data)

        def append_traced(spool, data):
            if data.startswith(b"\0"):
                key = json.loads(data.split(b" ", 2)[2])["idempotencyKey"]
                self._store({key: "running"}, "", lambda: append(spool, data))
            else:
                append(spool, data)

        Database.__init__, LineChannel.send, LineChannel.data_received = open_traced, send_traced, receive_traced
        Spool.append = append_traced

    def _execute(self, connection, query, *parameters):
        alone = not connection.in_transaction and _WRITE.match(query)
        if query != "COMMIT" and not alone:
            return connection.execute(query, *parameters)
        moved = dict(each for each in _states_in(connection).items() if each not in self._states.items())
        return self._store(moved, alone[1] if alone else "several", lambda: connection.execute(query, *parameters))

    def _store(self, moved, tables, write):
        name = ", ".join(map(" ".join, moved.items())) or f"store {tables}"
        self._pass("before", name)
        result = write()
        self._states |= moved
        self._record(moved=moved)
        self._pass("after", name)
        return result

    def _pass(self, side, name):
        if self._instant is None or not self._armed.exists():
            return
        if self._instant in (self._passed, *(f"{side} {each}" for each in (name, *name.split(", ")))):
            self._instant = None
            self._record(reached=f"{side} {name}")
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

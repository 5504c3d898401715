"""What has been worked out of each session's usage. It can all be made again from the journal and the runs."""

from typing import NamedTuple

from msgspec import Struct, field

from gatewayd.codec import encode
from gatewayd.store.damage import read_record
from gatewayd.store.database import Database

_CONTROL = "usageDigest"  # its row of `controls`, which goes with the session


class Spending(Struct, array_like=True, gc=False):
    """What was reported in one turn, or in one minute of it."""

    at: int
    ends_turn: bool = False
    tokens: list[int | None] | None = None  # in the order of `TOKEN_FIELDS`
    costs: dict[str, float] | None = None  # by currency: the rise, and not the agent's running total
    context: tuple[int, int | None] | None = None  # used, and size


class RunningTotal(Struct):
    """An agent's cost in one currency."""

    last: float = 0
    carried_over: float = 0  # what its process went on from
    is_new_process: bool = False  # which has not reported yet


class Digest(Struct):
    through: int = 0  # the seq up to which the journal has been read
    totals: dict[str, RunningTotal] = field(default_factory=dict)  # by currency
    was_reset: bool = False  # and has not been prompted since
    spendings: list[Spending] = field(default_factory=list)


class DigestRow(NamedTuple):
    session: int
    key: str
    agent: str
    cwd: str
    digest: Digest


class UsageRows:
    def __init__(self, database: Database) -> None:
        self._db = database

    def next_after(self, session: int) -> DigestRow | None:
        """A damaged digest reads as an empty one."""
        query = """
            SELECT id, key, agent, cwd, value FROM sessions LEFT JOIN controls ON session = id AND name = ?
            WHERE id > ? ORDER BY id LIMIT 1"""
        if (row := self._db.execute(query, (_CONTROL, session)).fetchone()) is None:
            return None
        session, key, agent, cwd, stored = row
        return DigestRow(session, key, agent, cwd, (stored and read_record(stored, Digest)) or Digest())

    def save(self, digests: dict[int, Digest]) -> None:
        """Of those sessions that still exist."""
        query = "REPLACE INTO controls SELECT id, ?, ? FROM sessions WHERE id = ?"
        with self._db:
            for session, digest in digests.items():
                self._db.execute(query, (_CONTROL, encode(digest), session))

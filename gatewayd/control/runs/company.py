"""Two agents in one directory overwrite each other's files, and neither notices."""

import os
from collections.abc import Iterable
from functools import lru_cache

from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.tasks import unless_store_fails

# It does not name the other, which this session's agent may have no right to see.
_WARNING = (
    "Another session is working in this directory, so each may overwrite the other's changes. "
    "`gatewayd prompt --worktree` gives a task a copy of its own."
)

_real = lru_cache(maxsize=256)(os.path.realpath)


def warn_of_company(session: Session, working: Iterable[Session], sessions: Sessions) -> None:
    """As its turn begins, and once in its life."""
    record = session.record
    if record.heard_of_company or record.owner.lineage:
        return
    for other in working:
        if other is not session and not other.record.owner.lineage and _real(other.record.cwd) == _real(record.cwd):
            record.heard_of_company = True
            sessions.touch(session)
            with unless_store_fails():
                session.feed.notice("shared_directory", _WARNING)
            return

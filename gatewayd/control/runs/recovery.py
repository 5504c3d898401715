"""After a start: settle what the last daemon left, then go on with what was queued."""

from gatewayd.control.runs.ledger import Ledger
from gatewayd.control.runs.scheduler import Scheduler
from gatewayd.control.sessions.registry import Sessions
from gatewayd.store.journal import Journal
from gatewayd.tasks import unless_store_fails


def recover(journal: Journal, sessions: Sessions, ledger: Ledger, scheduler: Scheduler) -> None:
    for key, from_seq in journal.loose_ends():
        if session := sessions.get(key):
            with unless_store_fails():  # one damaged journal must not keep the daemon from starting
                session.loose_ends.recover(from_seq)
    ledger.load()
    scheduler.interrupt_turns()
    with unless_store_fails():
        scheduler.go_on()

"""The states of a run, and the order of a session's runs. Pure."""

from gatewayd.errors import IllegalMove
from gatewayd.store.records import RunRecord, RunState

FAILURES_THAT_HOLD = 2

# docs/architecture.md draws this table, and a test holds the two together. An ending has no row.
NEXT_STATES: dict[RunState, tuple[RunState, ...]] = {
    "queued": ("starting", "held", "cancelled", "killed"),
    "held": ("queued", "cancelled", "killed"),
    # The agent has had none of it, so it can go back, and is never `interrupted`.
    "starting": ("running", "queued", "failed", "cancelled", "timeout", "killed"),
    # The agent may have had it, so it is never sent again.
    "running": ("done", "failed", "cancelled", "timeout", "killed", "interrupted"),
}


def advance(run: RunRecord, to: RunState) -> None:
    """The only way in which a run's state changes. It keeps its prompt for as long as that may yet be sent."""
    if to not in NEXT_STATES.get(run.state, ()):
        raise IllegalMove(f"A run cannot go from {run.state} to {to}.")
    run.state = to
    if to == "running" or run.ended:
        run.request = None


def order(run: RunRecord) -> tuple[bool, bool, bool, bool, int, str]:
    """The turn, then one that was put back, then what is urgent; what is held comes last. No clock has a say.

    Format 1 has no `place`, and its ids are in order.
    """
    return not run.under_way, run.state == "held", run.first_seq is None, not run.urgent, run.place, run.run_id

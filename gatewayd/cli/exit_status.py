"""What a command's exit status means. Where systemctl, timeout or the shell has a number for it, that is the one."""

from gatewayd.errors import GatewayError, NotFound
from gatewayd.shapes import Json

FAILED = 1
NOT_RUNNING = 3
NOT_FOUND = 4
CUT_SHORT = 5
INTERRUPTED = 6
TIMED_OUT = 124
CANCELLED = 130
KILLED = 137

_OF_RUN = {"interrupted": INTERRUPTED, "timeout": TIMED_OUT, "cancelled": CANCELLED, "killed": KILLED}


def of_error(error: GatewayError) -> int:
    if error.reason in ("not_running", "unreachable"):
        return NOT_RUNNING
    return NOT_FOUND if error.code == NotFound.code else FAILED


def of_run(outcome: Json) -> int:
    if outcome["status"] == "done":
        return 0 if outcome.get("stopReason") == "end_turn" else CUT_SHORT
    return _OF_RUN.get(outcome["status"], FAILED)

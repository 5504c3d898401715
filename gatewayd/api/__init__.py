"""The gateway's own methods. Importing a module enters its methods in the table."""

from gatewayd.api import (  # noqa: F401
    approvals,
    diagnosis,
    discover,
    forks,
    gateway,
    runs,
    search,
    sessions,
    subagents,
    subscriptions,
    threads,
    tokens,
    transfer,
    usage,
    worktrees,
)
from gatewayd.api.table import METHODS

__all__ = ["METHODS"]

"""The gateway's own methods. Importing a module enters its methods in the table."""

from gatewayd.api import approvals, discover, gateway, runs, sessions, subagents, subscriptions, tokens
from gatewayd.api.table import METHODS

__all__ = ["METHODS", "approvals", "discover", "gateway", "runs", "sessions", "subagents", "subscriptions", "tokens"]

"""The one rule for which session sees which. Pure: everything it needs is in its arguments."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from gatewayd.config import A2aPolicy, Visibility
from gatewayd.store.records import AcpSessionOwner


@dataclass(frozen=True)
class Requester:
    session_key: str
    agent_id: str
    sandboxed: bool = False


def can_see_session_row(
    row: AcpSessionOwner, requester: Requester, visibility: Visibility, a2a_policy: A2aPolicy
) -> bool:
    if row.session_key == requester.session_key:
        return True
    if visibility == "self":
        return False
    return requester.session_key in row.tree_roots or can_see_agent(row.agent_id, requester, visibility, a2a_policy)


def can_see_agent(agent_id: str, requester: Requester, visibility: Visibility, a2a_policy: A2aPolicy) -> bool:
    """Whether the requester sees every session of this agent, outside its own tree too."""
    if requester.sandboxed or visibility in ("self", "tree"):
        return False
    if agent_id == requester.agent_id:
        return True
    return (
        visibility == "all"
        and a2a_policy.enabled
        and all(_allowed(agent, a2a_policy) for agent in (agent_id, requester.agent_id))
    )


def is_descendant(row: AcpSessionOwner, ancestor_key: str) -> bool:
    return ancestor_key != row.session_key and ancestor_key in row.tree_roots


def _allowed(agent_id: str, policy: A2aPolicy) -> bool:
    return not policy.allow or any(fnmatchcase(agent_id, pattern) for pattern in policy.allow)

"""The settings that a session takes from its ancestors and its agent."""

from collections.abc import Callable

from gatewayd.access.visibility import Requester
from gatewayd.config import AgentConfig, Permissions
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.shapes import Json, dig, objects

CANCELLED: Json = {"outcome": {"outcome": "cancelled"}}


def selected(option_id: object) -> Json:
    return {"outcome": {"outcome": "selected", "optionId": option_id}}


def automatic_answer(permissions: Permissions, request: Json) -> Json | None:
    """None: ask a person. Never an `always` option, which the agent would remember beyond this policy."""
    by_kind = {str(option.get("kind")): option for option in reversed(objects(request.get("options")))}
    if permissions == "deny-all":
        return selected(by_kind["reject_once"].get("optionId")) if "reject_once" in by_kind else CANCELLED
    is_read = dig(request, "toolCall", "kind") in ("read", "search")
    if "allow_once" in by_kind and (permissions == "approve-all" or (permissions == "approve-reads" and is_read)):
        return selected(by_kind["allow_once"].get("optionId"))
    return None


class Policy:
    def __init__(self, sessions: Sessions, config_of: Callable[[str], AgentConfig]) -> None:
        self._sessions = sessions
        self._config_of = config_of

    def permissions(self, session: Session) -> Permissions:
        line = [session, *self._sessions.ancestors(session)]
        chosen = next((each.record.permissions for each in line if each.record.permissions), None)
        return chosen or self._config_of(line[-1].record.owner.agent_id).permissions

    def requester(self, session: Session) -> Requester:
        """A sandbox is inherited, or spawning another agent would be a way out of it."""
        line = [session, *self._sessions.ancestors(session)]
        sandboxed = any(each.record.sandboxed or self._config_of(each.record.owner.agent_id).sandboxed for each in line)
        return Requester(session.key, session.record.owner.agent_id, sandboxed)

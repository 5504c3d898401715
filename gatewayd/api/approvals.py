"""Methods for what waits for a person."""

from typing import Annotated, Literal

from msgspec import Meta

from gatewayd.api.call import Call
from gatewayd.api.table import Empty, Key, Params, method
from gatewayd.codec import Model
from gatewayd.control.approvals.approval import Approval, Kind
from gatewayd.control.approvals.policy import selected
from gatewayd.control.sessions.session import Session
from gatewayd.errors import InvalidParams
from gatewayd.shapes import Json, objects


class ListParams(Params, kw_only=True):
    key: Key | None = None


class PendingApproval(Model, kw_only=True, omit_defaults=True):
    approval_id: str
    kind: Kind
    key: str
    name: str  # the session's, as is `cwd`
    cwd: str
    tool_call: Json
    options: list[Json]
    created_at: int
    message: str | None = None  # of a question, which has a `schema` or a `url`
    schema: Json | None = None
    url: str | None = None


class PendingApprovals(Model):
    approvals: list[PendingApproval]


def pending_approvals(call: Call, root: Session | None = None) -> PendingApprovals:
    approvals = call.gateway.approvals
    waiting = approvals.waiting_under(root) if root else approvals.pending()
    return PendingApprovals([_describe(each, call) for each in waiting if call.can_see(each.session.record)])


def _describe(approval: Approval, call: Call) -> PendingApproval:
    asked, record = approval.asked, approval.session.record
    return PendingApproval(
        approval_id=approval.id,
        kind=approval.kind,
        key=record.key,
        name=record.name,
        cwd=record.cwd,
        tool_call=asked["toolCall"],
        options=objects(asked["options"]),
        created_at=approval.created_at,
        message=asked.get("message"),
        schema=asked.get("schema"),
        url=asked.get("url") if call.client.role == "operator" else None,
    )


@method("approvals.list", changes=False)
async def list_approvals(call: Call, params: ListParams) -> PendingApprovals:
    """The permissions and questions that are waiting, oldest first: all, or those of a session and its descendants."""
    return pending_approvals(call, None if params.key is None else call.session(params.key))


class ResolveParams(Params, kw_only=True):
    approval_id: str
    option_id: Annotated[str, Meta(description="For a permission.")] | None = None
    action: Annotated[Literal["accept", "decline", "cancel"], Meta(description="For a question.")] | None = None
    content: Annotated[Json, Meta(description="With `accept`: a value for each field.")] | None = None


@method("approvals.resolve", changes=True)
async def resolve(call: Call, params: ResolveParams) -> Empty:
    """Answer one. The first answer wins, and one that does not fit leaves it open."""
    if (params.option_id is None) == (params.action is None):
        raise InvalidParams("invalid_params", "Give `optionId` for a permission, or `action` for a question.")
    answer: Json = {"action": params.action} if params.action else selected(params.option_id)
    if params.action == "accept" and params.content is not None:
        answer["content"] = params.content
    call.gateway.approvals.resolve(params.approval_id, answer, call.client, lambda each: call.can_see(each.record))
    return Empty()

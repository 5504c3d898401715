"""Methods for what waits for a person."""

from gatewayd.api.call import Call
from gatewayd.api.table import Empty, Key, Params, method
from gatewayd.codec import Model
from gatewayd.shapes import Json, objects


class ListParams(Params, kw_only=True):
    key: Key | None = None


class PendingApproval(Model):
    approval_id: str
    key: str
    tool_call: Json
    options: list[Json]
    created_at: int


class PendingApprovals(Model):
    approvals: list[PendingApproval]


def pending_approvals(call: Call, root_key: str | None = None) -> PendingApprovals:
    return PendingApprovals(
        [
            PendingApproval(
                each.id, each.session.key, each.request["toolCall"], objects(each.request["options"]), each.created_at
            )
            for each in call.gateway.approvals.pending()
            if call.can_see(each.session.record)
            and (root_key is None or root_key in each.session.record.owner.tree_roots)
        ]
    )


@method("approvals.list", changes=False)
async def list_approvals(call: Call, params: ListParams) -> PendingApprovals:
    """The permission requests that are waiting, oldest first: all, or those of a session and its descendants."""
    return pending_approvals(call, None if params.key is None else call.session(params.key).key)


class ResolveParams(Params, kw_only=True):
    approval_id: str
    option_id: str


@method("approvals.resolve", changes=True)
async def resolve(call: Call, params: ResolveParams) -> Empty:
    """Answer one. The first answer wins."""
    call.gateway.approvals.resolve(
        params.approval_id, params.option_id, call.client, lambda session: call.can_see(session.record)
    )
    return Empty()

"""The method that forks a session."""

from contextlib import nullcontext
from typing import Annotated

from msgspec import Meta

from gatewayd.api.call import Call
from gatewayd.api.table import KeyParams, Text, method
from gatewayd.control.overview import Row
from gatewayd.control.sessions.registry import new_session_id
from gatewayd.control.worktrees.registry import Wanted


class ForkParams(KeyParams, kw_only=True):
    agent_id: Annotated[Text, Meta(description="The original's by default.")] | None = None
    at_run_id: Annotated[Text, Meta(description="The last turn to copy; by default the last that ended.")] | None = None
    new_key: str | None = None
    worktree: Annotated[bool, Meta(description="In a worktree, which begins as the original's directory stands.")] = (
        False
    )


@method("sessions.fork", changes=True)
async def fork(call: Call, params: ForkParams) -> Row:
    """Make a session that has this one's history up to a turn's end, and goes on from there by itself."""
    original, forking = call.forkable(call.session(params.key)), call.gateway.forking
    keeps_agent = params.agent_id in (None, original.record.owner.agent_id)  # which may be in no catalogue
    agent = None if keeps_agent else call.agent(params.agent_id)
    plan = await forking.plan(original, agent=agent, run_id=params.at_run_id, key=params.new_key)
    session_id, cwd, gateway = new_session_id(), original.record.cwd, call.gateway
    wanted = Wanted(cwd, plan.key, gateway.brought.of(original).env or call.operators_env, beside=True)
    async with gateway.worktrees.for_session(session_id, wanted) if params.worktree else nullcontext(cwd) as directory:
        session = await forking.fork(plan, call.client, directory, session_id)
    return gateway.overview.row(session.record)

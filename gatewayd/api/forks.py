"""The method that forks a session."""

from typing import Annotated

from msgspec import Meta

from gatewayd.api.call import Call
from gatewayd.api.table import KeyParams, Text, method
from gatewayd.control.overview import Row
from gatewayd.control.sessions.registry import new_session_id


class ForkParams(KeyParams, kw_only=True):
    agent_id: Annotated[Text, Meta(description="The original's by default.")] | None = None
    at_run_id: Annotated[Text, Meta(description="The last turn to copy; by default the last that ended.")] | None = None
    new_key: str | None = None


@method("sessions.fork", changes=True)
async def fork(call: Call, params: ForkParams) -> Row:
    """Make a session that has this one's history up to a turn's end, and goes on from there by itself."""
    original, forking = call.forkable(call.session(params.key)), call.gateway.forking
    keeps_agent = params.agent_id in (None, original.record.owner.agent_id)  # which may be in no catalogue
    agent = None if keeps_agent else call.agent(params.agent_id)
    plan = await forking.plan(original, agent=agent, run_id=params.at_run_id, key=params.new_key)
    session = await forking.fork(plan, call.client, original.record.cwd, new_session_id())
    return call.gateway.overview.row(session.record)

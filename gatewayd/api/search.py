"""Searching all that was said."""

from typing import Annotated

from msgspec import Meta

from gatewayd.api.call import Call
from gatewayd.api.cursors import format_cursor, position_of
from gatewayd.api.table import Cursor, Params, method
from gatewayd.codec import Model
from gatewayd.control.history.searching import Match
from gatewayd.names import absolute_directory
from gatewayd.store.sessions import Query


class SearchParams(Params, kw_only=True):
    query: Annotated[str, Meta(max_length=1000, description="Words that must all be there. Quotes make a phrase.")]
    limit: Annotated[int, Meta(ge=1, le=1000)] = 20
    cursor: Cursor | None = None
    agent_id: str | None = None
    cwd: str | None = None


class MatchPage(Model, omit_defaults=True):
    matches: list[Match]
    next_cursor: str | None = None
    incomplete: Annotated[bool, Meta(description="Some history has yet to be indexed.")] = False


@method("sessions.search", changes=False, for_agents=True)
async def search(call: Call, params: SearchParams) -> MatchPage:
    """Find prompts, answers and tool calls, newest first."""
    gateway, before = call.gateway, position_of(params.cursor)
    among = Query(
        agent=gateway.catalogue.resolve(params.agent_id) if params.agent_id else None,
        cwds=await gateway.sessions.same_directories(params.cwd and absolute_directory(params.cwd)),
        scope=call.scope(),
    )
    found = await gateway.searching.search(params.query, among, call.can_see, before, params.limit)
    return MatchPage(found.matches, format_cursor(found.older), incomplete=not found.is_complete)

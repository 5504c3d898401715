"""Methods that show, merge and discard a session's changes."""

from typing import Annotated

from msgspec import Meta

from gatewayd.api.call import Call
from gatewayd.api.table import KeyParams, Text, method
from gatewayd.control.sessions.session import Session
from gatewayd.control.worktrees.changes import Diff, Discarded, Merged, listed


class DiffParams(KeyParams, kw_only=True):
    path: Annotated[Text, Meta(description="Only this file or directory, from the repository's root.")] | None = None
    patch: Annotated[bool, Meta(description="False: only the list of files.")] = True


@method("sessions.diff", changes=False, for_agents=True)
async def diff(call: Call, params: DiffParams) -> Diff:
    """What has changed in its worktree since the last merge. Without one, its directory's uncommitted changes."""
    session = call.stoppable(params.key, "review")
    gateway, cwd, top = call.gateway, session.record.cwd, None
    if not (gateway.worktrees.of(session.record.session_id) or gateway.worktrees.around(cwd)):
        top = await gateway.guards.where_git_may_look(call.caller, session, cwd)
    return await gateway.reviewing.diff(session, params.path, patch=params.patch, at_hand=call.operators_env, top=top)


@method("sessions.merge", changes=True, for_agents=True)
async def merge(call: Call, params: KeyParams) -> Merged:
    """Put its worktree's changes into the directory that it was made from, uncommitted: all of them, or none."""
    session = await _approved(call, params.key, "Merge")
    return await call.gateway.reviewing.merge(session, call.operators_env)


@method("sessions.discard", changes=True, for_agents=True)
async def discard(call: Call, params: KeyParams) -> Discarded:
    """Remove its worktree and branch. A snapshot is kept for a week, and the session keeps its history."""
    session = await _approved(call, params.key, "Discard")
    return await call.gateway.reviewing.discard(session, call.operators_env)


async def _approved(call: Call, key: str, verb: str) -> Session:
    """Both change files without the agent's own tools, and so without its own approvals."""
    session, reviewing = call.stoppable(key, verb.lower()), call.gateway.reviewing
    worktree = reviewing.idle_worktree(session)
    if call.caller.is_agent:
        seen_at = session.feed.head
        seen = await reviewing.diff(session, None, patch=True, at_hand=None)
        title = f"{verb} the worktree of sub-agent {session.record.name}"
        where = f"Into {worktree.source}:" if verb == "Merge" else f"{worktree.path} has:"
        await call.gateway.guards.ask_person(call.required_requester(), title, f"{where}\n{listed(seen.files)}")
        now = await reviewing.diff(session, None, patch=True, at_hand=None)
        call.gateway.guards.check_not_changed(session, seen_at, has_same_files=now == seen)
    return session

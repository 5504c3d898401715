"""`session/list`: gatewayd's sessions and the agent's own threads, as one list."""

import zlib
from datetime import UTC, datetime

from gatewayd.acp import params as acp
from gatewayd.acp.attachments import Attachments
from gatewayd.acp.table import acp_method
from gatewayd.api.call import Call
from gatewayd.api.cursors import format_cursor, position_of, visible_rows
from gatewayd.control.threads import thread_of
from gatewayd.names import absolute_directory
from gatewayd.shapes import Json
from gatewayd.store.records import SessionRecord
from gatewayd.store.sessions import Position, Query

_PAGE = 100


@acp_method("session/list", changes=False)
async def list_sessions(attachments: Attachments, call: Call, params: acp.ListSessions) -> Json:
    gateway, client = call.gateway, call.client
    client.agent_id = call.agent_if_any()
    cwd, after = params.cwd and absolute_directory(params.cwd), position_of(params.cursor)
    threads = attachments.listed_threads.get(cwd)
    if after is None or threads is None:  # the agent is asked once for all the pages
        asks_agent = call.requester is None and client.agent_id is not None
        threads = await gateway.threads.unadopted_if_possible(client, cwd, attachments.sessions()) if asks_agent else []
        attachments.listed_threads = {cwd: threads}
    query = Query(agent=client.agent_id, cwds=await gateway.sessions.same_directories(cwd), listed=True, after=after)
    listed = [(position, _session_info(record, cwd)) for position, record in visible_rows(call, query, _PAGE + 1)]
    listed += [(_position(info), info) for info in threads if not after or _position(info) < after]
    listed.sort(key=lambda each: each[0], reverse=True)
    more = {"nextCursor": format_cursor(listed[_PAGE - 1][0])} if len(listed) > _PAGE else {}
    return {"sessions": [info for _, info in listed[:_PAGE]], **more}


def _position(thread: Json) -> Position:
    """Any number will do in the place of a row's id, if it is the same on each page."""
    return Position(thread_of(thread).updated_at, zlib.crc32(thread["sessionId"].encode(errors="replace")))


def _session_info(record: SessionRecord, cwd: str | None) -> Json:
    """An editor matches a thread to its project by the path as it spelt it."""
    updated_at = datetime.fromtimestamp(record.acp.last_activity_at / 1000, UTC).isoformat(timespec="milliseconds")
    info: Json = {
        "sessionId": record.session_id,
        "cwd": cwd or record.cwd,
        "title": record.title,
        "updatedAt": updated_at,
    }
    if record.additional_directories:
        info["additionalDirectories"] = record.additional_directories
    return {**info, "_meta": {"sessionKey": record.key}}

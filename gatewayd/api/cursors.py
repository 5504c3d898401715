"""The cursors that page through sessions and messages."""

import re

from gatewayd.api.call import Call
from gatewayd.errors import InvalidParams
from gatewayd.store.records import SessionRecord
from gatewayd.store.sessions import Position, Query


def format_cursor(place: tuple[int, int] | None) -> str | None:
    return "-".join(map(str, place)) if place else None


def cursor_numbers(cursor: str) -> list[int]:
    parts = cursor.split("-")
    if len(parts) != 2 or not all(re.fullmatch(r"[0-9]{1,18}", part) for part in parts):
        raise InvalidParams("invalid_cursor", "That `cursor` is not a `nextCursor` that this method gave.")
    return [int(part) for part in parts]


def position_of(cursor: str | None) -> Position | None:
    return Position(*cursor_numbers(cursor)) if cursor else None


def visible_rows(call: Call, query: Query, limit: int) -> list[tuple[Position, SessionRecord]]:
    rows = call.gateway.sessions.page(query._replace(scope=call.scope()), limit)
    return [(position, record) for position, record in rows if call.can_see(record)]


def visible_page(call: Call, query: Query, cursor: str | None, limit: int) -> tuple[list[SessionRecord], str | None]:
    rows = visible_rows(call, query._replace(after=position_of(cursor)), limit + 1)
    return [record for _, record in rows[:limit]], format_cursor(rows[limit - 1][0] if len(rows) > limit else None)

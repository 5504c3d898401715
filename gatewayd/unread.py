"""What the first bytes tell of a message that is refused unread. The bridge imports this, so it stays light."""

import json
import re

_LEADING_ID = (
    rb'\s*\{(?:\s*"\w+"\s*:\s*"[^"\\]*"\s*,)*?\s*"id"\s*:\s*(?P<id>0|-?[1-9]\d{0,17}|"[\w .:/-]*")\s*,'
    rb'(?:\s*"jsonrpc"\s*:\s*"2.0"\s*,)?\s*(?P<answer>"result"|"error")?'
)


def leading_ids(message: bytes) -> tuple[int | str | None, int | str | None]:
    """(its id if it is a request, its id if it is an answer), so that whoever waits for it can be told."""
    match = re.match(_LEADING_ID, message[:256])
    if match is None:
        return None, None
    return (None, json.loads(match["id"])) if match["answer"] else (json.loads(match["id"]), None)

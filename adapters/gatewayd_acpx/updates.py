"""Journal entries from an agent's lines. This is the hot path, so they are taken in bulk and never fully parsed."""

from collections import deque
from itertools import islice
from typing import Literal

import msgspec

from gatewayd.codec import MAX_DEPTH, check_shape, decode, encode
from gatewayd.errors import GatewayError
from gatewayd.shapes import dig

Updates = tuple[list[object], list[bytes]]  # each one's session id, and its entry


class _Params(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    session_id: str
    update: msgspec.Raw


class _Update(msgspec.Struct, gc=False):
    method: Literal["session/update"]
    params: _Params
    id: None = None


_decode_update = msgspec.json.Decoder(_Update).decode


def leading_updates(lines: deque[bytes]) -> Updates | None:
    """Of the first lines, one for each. None if the very first is no update, or is past a limit."""
    updates: list[_Update] = []
    try:  # noqa: SIM105 - `suppress` would slow every turn
        updates.extend(map(_decode_update, lines))
    except (ValueError, msgspec.DecodeError, RecursionError):
        pass
    entries = [bytes(update.params.update) for update in updates]
    for index, line in enumerate(islice(lines, len(entries))):
        try:
            is_utf8 = (len(line) > 2 * MAX_DEPTH and check_shape(line)) or line.isascii()
        except GatewayError:
            del entries[index:], updates[index:]
            break
        if not is_utf8:
            entries[index] = valid_utf8(entries[index])
    return ([update.params.session_id for update in updates], entries) if entries else _unusual_update(lines[0])


def valid_utf8(line: bytes) -> bytes:
    """Raw lets invalid UTF-8 through, and one bad byte in a text frame would make a browser hang up."""
    try:
        line.decode()
    except UnicodeDecodeError:
        return line.decode(errors="replace").encode()
    return line


def _unusual_update(line: bytes) -> Updates | None:
    """One with more params, or with a lone surrogate."""
    if b"update" not in line:
        return None
    try:
        check_shape(line)
        message = decode(valid_utf8(line))
    except GatewayError:
        return None
    if dig(message, "method") != "session/update" or "id" in message or dig(message, "params", "update") is None:
        return None
    params = message["params"]
    session_id, update = params.pop("sessionId", None), params.pop("update")
    return [session_id], [encode(update) + (b"," + encode(params)[1:-1] if params else b"")]

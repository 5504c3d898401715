"""Journal entries from an agent's lines. This is the hot path, so they are taken in bulk and never fully parsed."""

import codecs
import io
from collections import deque
from collections.abc import Callable
from operator import itemgetter
from typing import Literal

import msgspec

from gatewayd.codec import MAX_DEPTH, MAX_VALUES, check_shape, decode, encode
from gatewayd.errors import GatewayError
from gatewayd.heads import Head, decode_head, head_of
from gatewayd.shapes import dig

_SHORT_BYTES = 2 * MAX_DEPTH  # too short to be past any limit of shape
_LONG_BYTES = 16 * 1024
_PIECE_BYTES = 32 * 1024
_IN_NO_LINE = b"\n\n"
_NEWLINE = ord("\n")
_NONE = msgspec.Raw(b"null")


class _Params(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    session_id: str
    update: msgspec.Raw


class _Update(msgspec.Struct, gc=False):
    method: Literal["session/update"]
    params: _Params
    id: None = None


class _Content(msgspec.Struct, rename="camel", gc=False):
    text: msgspec.Raw = _NONE
    data: msgspec.Raw = _NONE
    old_text: msgspec.Raw = _NONE
    new_text: msgspec.Raw = _NONE
    content: _Content | None = None


class _LongHead(Head, gc=False):
    """With the places in which ACP has long strings."""

    content: list[_Content] | _Content | None = None
    raw_output: msgspec.Raw = _NONE


class _TextHead(msgspec.Struct, rename="camel", gc=False):
    session_update: Literal["agent_message_chunk", "agent_thought_chunk"]


_decode_text_head = msgspec.json.Decoder(_TextHead).decode
_decode_update = msgspec.json.Decoder(_Update).decode
_decode_long_head = msgspec.json.Decoder(_LongHead).decode


class Updates:
    """An agent wraps each update in the same bytes. Once they are known, one pass checks it and reads its head."""

    def __init__(self, on_stray: Callable[[int], None]) -> None:
        self._on_stray = on_stray
        self._session_id: str | None = None
        self._before = self._after = self._between = _IN_NO_LINE

    def text_chunks(self, data: bytes) -> list[bytes] | None:
        """The entries, if it is nothing but whole lines, each with a short chunk of text in the known wrapping."""
        body = data.removeprefix(self._before).removesuffix(self._after)
        if len(data) - len(body) != len(self._between):
            return None
        try:
            if len(data) <= _SHORT_BYTES and _NEWLINE not in body:
                _decode_text_head(body.decode())
                return [body]
            # Most other reads can be told by their last line, or their first.
            if not data.startswith(self._before, data.rfind(b"\n", 0, -1) + 1):
                return None
            _decode_text_head(data[len(self._before) : data.find(b"\n") + 1 - len(self._after)])
            lines = io.BytesIO(data).readlines()
            if max(map(len, lines)) > _SHORT_BYTES:
                return None
            entries = list(map(itemgetter(slice(len(self._before), -len(self._after))), lines))
            if self._between.join(entries) != body:
                return None
            body.decode()
            deque(map(_decode_text_head, entries), maxlen=0)
        except ValueError, msgspec.DecodeError, RecursionError:
            return None
        return entries

    def take(self, lines: deque[bytes], session_id: str | None) -> tuple[list[bytes], list[Head], int]:
        """Take the updates off the front. Return those for this session (None: for any), and the bytes taken."""
        if session_id != self._session_id:
            self._session_id = session_id
            self._before = self._after = self._between = _IN_NO_LINE
        entries: list[bytes] = []
        heads: list[Head] = []
        size = 0
        while True:
            size += self._take_usual(lines, entries, heads)
            if not lines or (update := self._read_whole(lines[0])) is None:
                return entries, heads, size
            size += len(lines.popleft())
            if session_id in (update[0], None):
                entries.append(update[1])
                heads.append(head_of(update[1]))
            else:
                self._on_stray(len(update[1]))

    def _take_usual(self, lines: deque[bytes], entries: list[bytes], heads: list[Head]) -> int:
        before, after, had = self._before, self._after, len(entries)
        start, end = len(before), -len(after)
        try:
            for line in lines:
                if not (line.startswith(before) and line.endswith(after)):
                    break
                entry = line[start:end]
                if len(entry) > _PIECE_BYTES:
                    _check_utf8(entry)
                elif not entry.isascii():
                    entry.decode()
                heads.append(decode_head(entry) if len(line) <= _SHORT_BYTES else _checked_head(line, entry))
                entries.append(entry)
        except ValueError, msgspec.DecodeError, RecursionError, GatewayError:
            pass
        if len(entries) - had < len(lines):
            return sum([len(lines.popleft()) for _ in range(had, len(entries))])
        size = sum(map(len, lines))
        lines.clear()
        return size

    def _read_whole(self, line: bytes) -> tuple[object, bytes] | None:
        """Its session id and entry. None for a line that is no update, or is past a limit."""
        if b"update" not in line:
            return None
        try:
            check_shape(line)
            line = valid_utf8(line)
            params = _decode_update(line).params
        except GatewayError:
            return None
        except msgspec.DecodeError:
            return _unusual_update(line)
        entry = bytes(params.update)
        if params.session_id == self._session_id and line.find(entry) == line.rfind(entry):
            self._before, _, self._after = line.partition(entry)
            self._between = self._after + self._before
        return params.session_id, entry


def _checked_head(line: bytes, entry: bytes) -> Head:
    """Strings cannot nest, so a line that is little else needs no look at its shape, which would decode them."""
    if not _LONG_BYTES <= len(entry) <= 2 * MAX_VALUES:  # beyond which it may hold too many to decode
        check_shape(line)
        return decode_head(entry)
    head = _decode_long_head(entry)
    contents = head.content if isinstance(head.content, list) else [head.content]
    values = [head.raw_output]
    for each in contents:
        while each:
            values += (each.text, each.data, each.old_text, each.new_text)
            each = each.content
    if len(line) - sum(len(value) for value in values if memoryview(value)[0] == ord('"')) > _SHORT_BYTES:
        check_shape(line)
    return Head(head.kind, head.tool_call_id, head.status)


def _check_utf8(data: bytes) -> None:
    """In pieces, or one wide character would widen all of the copy that is thrown away."""
    view, checked = memoryview(data), 0
    while checked < len(data):
        end = checked + _PIECE_BYTES
        checked += codecs.utf_8_decode(view[checked:end], "strict", end >= len(data))[1]


def valid_utf8(line: bytes) -> bytes:
    """Raw lets invalid UTF-8 through, and one bad byte in a text frame would make a browser hang up."""
    try:
        line.decode()
    except UnicodeDecodeError:
        return line.decode(errors="replace").encode()
    return line


def _unusual_update(line: bytes) -> tuple[object, bytes] | None:
    """One with more params, or with a lone surrogate."""
    try:
        message = decode(line)
    except GatewayError:
        return None
    if dig(message, "method") != "session/update" or "id" in message or dig(message, "params", "update") is None:
        return None
    params = message["params"]
    session_id, update = params.pop("sessionId", None), params.pop("update")
    return session_id, encode(update) + (b"," + encode(params)[1:-1] if params else b"")

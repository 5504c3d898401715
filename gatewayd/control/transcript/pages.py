"""Pages of whole messages, for `sessions.get`."""

import asyncio
from typing import NamedTuple

from gatewayd.codec import Model, encode
from gatewayd.control.transcript.feed import Feed
from gatewayd.control.transcript.folding import MessageKind, MessageRole, Part
from gatewayd.control.transcript.rewind import Rewind
from gatewayd.shapes import Json

PAGE_BYTES = 4 * 1024 * 1024
MESSAGE_BYTES = 2 * PAGE_BYTES  # a longer message is split

_OVERHEAD_BYTES = 100
_MAX_OVERLAPPING_CALLS = 256
_LOOK_BACK_PIECES = 256  # at least 64 MiB: some calls never had a start, and each would cost the whole history


class Message(Model, kw_only=True, omit_defaults=True):
    seq: int
    role: MessageRole
    kind: MessageKind
    text: str
    at: int
    message_id: str | None = None
    tool_call: Json | None = None  # ACP's fields, with every update applied
    approval: Json | None = None  # the last permission request about that call, and its answer
    entries: list[Json] | None = None  # of a plan
    partial: bool = False  # too long for one page; the next page has the earlier part


class Place(NamedTuple):
    """Where a page begins. Tool calls overlap, so one that is on it may have updates past its newest message."""

    newest: int  # the highest seq at which one of its messages may start
    scan_from: int


class Page(NamedTuple):
    messages: list[Message]  # the oldest first
    older: Place | None


async def read_page(feed: Feed, place: Place, limit: int) -> Page:
    reader = _PageReader(feed, place, limit)
    await reader.fill()
    await reader.find_starts()
    return reader.page()


class _PageReader:
    def __init__(self, feed: Feed, place: Place, limit: int) -> None:
        self._rewind = Rewind(feed, 0, place.scan_from)
        self._rewind.text_through = self._newest = place.newest
        self._limit = limit
        self._found: list[Part] = []  # the newest first
        self._size = 0
        self._partial: Part | None = None
        self._floor = 0  # the seq down to which every message has been found; 0 once the beginning was reached
        self._calls_end = 0  # the last update of the tool calls that start below that

    async def fill(self) -> None:
        """Until there is more than a page holds."""
        rewind = self._rewind
        while not self._floor:
            text = rewind.loose_text
            too_long = text if text and _size(text) >= MESSAGE_BYTES else None
            if (whole := rewind.step()) is None:
                return
            if too_long and too_long not in (rewind.loose_text, *whole):  # it begins further back still
                self._partial, self._floor = too_long, too_long.seq
                self._found.append(too_long)
            self._take(whole)
            if not self._floor:
                self._stop_if_loose_parts_are_too_large()
            await asyncio.sleep(0)

    async def find_starts(self) -> None:
        """A tool call that seems to be on this page may have started on an older one."""
        rewind = self._rewind
        if not self._floor:
            return
        rewind.text_through, rewind.loose_text = 0, None
        for _ in range(_LOOK_BACK_PIECES):
            if not self._loose_on_page() or (whole := rewind.step()) is None:
                return
            self._take(whole)
            await asyncio.sleep(0)

    def page(self) -> Page:
        found = sorted(self._found + self._loose_on_page(), key=lambda part: -part.seq)
        count = size = 0
        for part in found[: self._limit]:
            if (size := size + _size(part)) > PAGE_BYTES and count:
                break
            count += 1
        messages = [_message(part, part is self._partial) for part in reversed(found[:count])]
        if count == len(found) and not self._floor:
            return Page(messages, None)
        newest = messages[0].seq - 1
        left = [part for part in found[count:] + self._rewind.loose_calls if not newest < part.seq <= self._newest]
        return Page(messages, Place(newest, max(newest, self._calls_end, *(part.last_seq for part in left))))

    def _take(self, whole: list[Part]) -> None:
        for part in whole:
            if self._floor:
                self._calls_end = max(self._calls_end, part.last_seq if part.call is not None else 0)
            elif part.seq <= self._newest:  # else it was on a newer page
                self._found.append(part)
                self._size += _size(part)
                if len(self._found) > self._limit or (self._size > PAGE_BYTES and len(self._found) > 1):
                    self._floor = part.seq

    def _stop_if_loose_parts_are_too_large(self) -> None:
        text, calls = self._rewind.loose_text, [part for part in self._loose_on_page() if part.call is not None]
        if self._found and text and self._size + _size(text) > PAGE_BYTES:
            self._floor = self._found[-1].seq
        elif len(calls) > self._limit + _MAX_OVERLAPPING_CALLS or sum(map(_size, calls)) > MESSAGE_BYTES:
            # They are given as they are. If they have a start, an older page has it.
            self._floor = min(part.seq for part in self._found[-1:] + calls)
            self._found += calls
            self._rewind.loose_calls = [part for part in self._rewind.loose_calls if part.seq > self._newest]

    def _loose_on_page(self) -> list[Part]:
        return [part for part in self._rewind.loose if self._floor <= part.seq <= self._newest]


def _size(part: Part) -> int:
    return _OVERHEAD_BYTES + sum(map(len, part.pieces)) + (len(encode(part.call)) if part.call else 0)


def _message(part: Part, partial: bool) -> Message:
    message = Message(seq=part.seq, role=part.role, kind=part.kind, text=part.text, at=part.at, partial=partial)
    if part.call is None:
        message.message_id, message.entries = part.name, part.steps
    else:
        message.tool_call, message.approval = part.call_with_output(), part.approval
    return message

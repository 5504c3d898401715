"""The journal as whole messages. It is read from the newest end, so a page costs the same however long the history."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gatewayd.codec import Model
from gatewayd.control.transcript.entries import join_text, parse, text_block
from gatewayd.control.transcript.feed import Feed
from gatewayd.shapes import Json, dig, objects
from gatewayd.store.journal import Batch

PAGE_BYTES = 4 * 1024 * 1024
_SCAN_PIECES = 16  # how far `tail` looks: it does not yield to the event loop

MessageKind = Literal["message", "thought", "tool_call", "plan", "notice"]
_CHUNK_KINDS: dict[str, MessageKind] = {
    "user_message_chunk": "message",
    "agent_message_chunk": "message",
    "agent_thought_chunk": "thought",
}
_PLAN_MARKS = {"completed": "x", "in_progress": "~"}


class Message(Model, kw_only=True, omit_defaults=True):
    seq: int
    role: Literal["user", "assistant", "tool", "system"]
    kind: MessageKind
    text: str
    at: int
    message_id: str | None = None
    tool_call: Json | None = None  # ACP's fields, with every update applied
    entries: list[Json] | None = None  # of a plan
    partial: bool = False  # too long for one page; the next page has the earlier part


def _block_text(block: object) -> str:
    if isinstance(text := dig(block, "text"), str):
        return text
    name = dig(block, "uri") or dig(block, "resource", "uri") or dig(block, "mimeType") or ""
    return f"[{dig(block, 'type')} {str(name)[:500]}]"


def _terminal_output(update: Json) -> str:
    """Codex, and Claude for Zed, send a command's output in pieces beside a `terminal` item."""
    pieces = (dig(update, "_meta", name, "data") for name in ("terminal_output", "terminal_output_delta"))
    return "".join(piece for piece in pieces if isinstance(piece, str))


def _with_output(call: Json, output: str) -> Json:
    others = [item for item in objects(call.get("content")) if item.get("type") != "terminal"]
    return {**call, "content": [*others, {"type": "content", "content": text_block(output)}]}


def _tool_text(call: Json) -> str:
    lines = [f"{call.get('title') or call.get('toolCallId')} ({call.get('status') or 'pending'})"]
    for item in objects(call.get("content")):
        if "content" in item:
            lines.append(_block_text(item["content"]))
        elif "path" in item:
            lines.append(f"[{item.get('type')} {item['path']}]")
    return "\n".join(lines)


@dataclass
class _ToolCallParts:
    last_seq: int
    output: list[str] = field(default_factory=list)  # the newest first


class Place(NamedTuple):
    """Where a page begins. Tool calls overlap, so one that is on it may have updates past its newest message."""

    newest: int  # the highest seq at which one of its messages may start
    scan_from: int


class Page:
    """Collects messages backwards, down to but not including entry `after`."""

    def __init__(self, feed: Feed, after: int, place: Place | int, limit: int, budget: int = PAGE_BYTES) -> None:
        self.older: Place | None = None  # the next page, if there is one
        self._newest, scan_from = place if isinstance(place, Place) else (place, place)
        self._pieces = feed.journal.backward(feed.row_id, after, scan_from)
        self._limit = limit
        self._budget = budget
        self._size = 0
        self._messages: list[Message] = []
        self._unstarted: dict[str, Message] = {}  # tool calls of which only updates have been seen
        self._tool_parts: dict[int, _ToolCallParts] = {}  # by the id() of the message
        self._open: Message | None = None  # the text message that the next older chunk may belong to
        self._parts: list[str] = []

    async def read(self) -> list[Message]:
        for _ in self._steps():
            await asyncio.sleep(0)
        return self._finished()

    def tail(self) -> list[Message]:
        for _ in zip(range(_SCAN_PIECES), self._steps(), strict=False):
            pass
        return self._finished()

    def _steps(self) -> Iterator[None]:
        for batches in self._pieces:
            for batch in batches:
                last = batch.last_seq
                for index, entry in reversed(join_text(batch.entries)):
                    if not self._add(batch, batch.first_seq + index, entry):
                        self.older = Place(last, last)
                        return
                    last = batch.first_seq + index - 1
            yield

    def _add(self, batch: Batch, seq: int, entry: bytes) -> bool:
        """False if the page is full."""
        update = parse(entry)
        kind = str(update.pop("sessionUpdate", ""))
        if kind in ("tool_call", "tool_call_update"):
            return self._add_tool_call(batch, seq, update, len(entry), is_start=kind == "tool_call")
        if batch.role == "end":
            self._close_text()
            self._unstarted.clear()  # agents reuse ids from turn to turn
        if seq > self._newest:
            return True
        if kind in _CHUNK_KINDS:
            return self._add_chunk(batch, seq, kind, update)
        if kind in ("plan", "plan_update"):
            steps = objects(update.get("entries") or dig(update, "plan", "entries"))
            lines = (f"- [{_PLAN_MARKS.get(str(step.get('status')), ' ')}] {step.get('content')}" for step in steps)
            text = "\n".join(lines) or str(dig(update, "plan", "content") or "")
            plan = Message(seq=seq, role="assistant", kind="plan", text=text, at=batch.at, entries=steps)
            return self._begin(plan, len(entry))
        return True

    def _add_chunk(self, batch: Batch, seq: int, kind: str, update: Json) -> bool:
        text, message_id = _block_text(update.get("content")), update.get("messageId")
        chunk = Message(seq=seq, role="assistant", kind=_CHUNK_KINDS[kind], text="", at=batch.at)
        chunk.message_id = message_id if isinstance(message_id, str) else None
        if batch.role == "system":
            chunk.role, chunk.kind, text = "system", "notice", text.strip().removeprefix("[gatewayd] ")
        elif kind == "user_message_chunk":
            chunk.role = "user"
        message = self._open
        if message and (message.role, message.kind, message.message_id) == (chunk.role, chunk.kind, chunk.message_id):
            if self._size >= 2 * self._budget:
                message.partial = True
                return False
            message.seq, message.at = seq, batch.at
            self._parts.append(f"{text}\n" if batch.role == "user" else text)
            self._size += len(text)
        elif self._begin(chunk, len(text)):
            self._open, self._parts = chunk, [text]
        else:
            return False
        return True

    def _add_tool_call(self, batch: Batch, seq: int, update: Json, size: int, *, is_start: bool) -> bool:
        call_id = str(update.get("toolCallId"))
        fields = {name: value for name, value in update.items() if value is not None}
        message = self._unstarted.pop(call_id, None)
        if message is None:
            message = Message(seq=seq, role="tool", kind="tool_call", text="", at=batch.at, tool_call=fields)
            if not self._begin(message, size):
                return False
            self._tool_parts[id(message)] = _ToolCallParts(seq)
        else:
            known = message.tool_call or {}
            self._size += size if fields.keys() - known.keys() else 0
            message.seq, message.at, message.tool_call = seq, batch.at, fields | known
            self._close_text()
        if output := _terminal_output(update):
            self._tool_parts[id(message)].output.append(output)
            self._size += len(output)
        if not is_start:
            self._unstarted[call_id] = message
        elif seq > self._newest:  # it was on a newer page
            self._messages = [other for other in self._messages if other is not message]
        return True

    def _begin(self, message: Message, size: int) -> bool:
        """While a tool call lacks its start, read on past the limit, and cut afterwards."""
        full = len(self._messages) >= self._limit or self._size + size > self._budget
        may_stop = message.seq <= self._newest and (not self._unstarted or self._size > 2 * self._budget)
        if self._messages and full and may_stop:
            return False
        self._close_text()
        self._messages.append(message)
        self._size += size + 100
        return True

    def _close_text(self) -> None:
        if self._open:
            # Through UTF-16, so that an emoji that a JavaScript agent cut in two is whole again.
            text = "".join(reversed(self._parts))
            self._open.text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            self._open, self._parts = None, []

    def _finished(self) -> list[Message]:
        self._close_text()
        ordered = sorted((each for each in self._messages if each.seq <= self._newest), key=lambda each: each.seq)
        page, left_over = ordered[-self._limit :], ordered[: -self._limit]
        if left_over:
            newest = page[0].seq - 1
            ends = [parts.last_seq for each in left_over if each.tool_call and (parts := self._tool_parts[id(each)])]
            self.older = Place(newest, max([newest, *ends]))
        for message in page:
            if message.tool_call is not None:
                if output := self._tool_parts[id(message)].output:
                    message.tool_call = _with_output(message.tool_call, "".join(reversed(output)))
                message.text = _tool_text(message.tool_call)
        return page


def answer_text(messages: list[Message], separator: str = "") -> str:
    return separator.join(
        message.text for message in messages if (message.role, message.kind) == ("assistant", "message")
    )


def ending_of(text: str, length: int) -> str:
    return text if len(text) <= length else f"[… earlier text left out]{text[-length:]}"

"""The one way in which updates become messages. Pure, and light enough for the command line to import.

The console has a copy in JavaScript; tests/folding/cases.json holds the two to the same results.
"""

from dataclasses import dataclass, field
from typing import Literal

from gatewayd.shapes import Json, dig, objects

# gatewayd's own kinds of journal entry.
TURN_END = "_gatewayd/turn_end"
APPROVAL_ASKED = "_gatewayd/approval"
APPROVAL_ANSWERED = "_gatewayd/approval_answer"

NOTICE_PREFIX = "[gatewayd] "
TERMINAL_OUTPUT = ("terminal_output", "terminal_output_delta")  # members of a tool call's `_meta`

MessageRole = Literal["user", "assistant", "tool", "system"]
MessageKind = Literal["message", "thought", "tool_call", "plan", "notice"]

_CHUNKS: dict[str, tuple[MessageRole, MessageKind]] = {
    "user_message_chunk": ("user", "message"),
    "agent_message_chunk": ("assistant", "message"),
    "agent_thought_chunk": ("assistant", "thought"),
}
_APPROVAL_FIELDS = ("approvalId", "outcome", "option", "content", "by", "at")
_PLAN_MARKS = {"completed": "x", "in_progress": "~"}


@dataclass(eq=False, slots=True)
class Part:
    """What one update, or several, give of a message. A whole message is a part too, so parts fold in any grouping."""

    role: MessageRole
    kind: MessageKind
    pieces: list[str] = field(default_factory=list)  # its text; for a tool call, its command's output
    name: str | None = None  # the `messageId` or `toolCallId`
    call: Json | None = None  # ACP's fields of a tool call
    starts_call: bool = False
    approval: Json | None = None  # the last that was asked about this call
    steps: list[Json] | None = None  # of a plan
    seq: int = 0
    last_seq: int = 0
    at: int = 0

    @property
    def text(self) -> str:
        if self.call is None:
            return whole_characters("".join(self.pieces))
        lines = [f"{self.call.get('title') or self.name} ({self.call.get('status') or 'pending'})"]
        for item in objects(self.call_with_output().get("content")):
            if "content" in item:
                lines.append(block_text(item["content"]))
            elif "path" in item:
                lines.append(f"[{item.get('type')} {item['path']}]")
        return "\n".join(lines)

    def call_with_output(self) -> Json:
        call = self.call or {}
        if not self.pieces:
            return call
        others = [item for item in objects(call.get("content")) if item.get("type") != "terminal"]
        output = {"type": "content", "content": {"type": "text", "text": "".join(self.pieces)}}
        return {**call, "content": [*others, output]}


class Folder:
    """Takes parts in order. It keeps only what a later part may add to; the caller keeps the messages."""

    def __init__(self) -> None:
        self.calls: dict[str | None, Part] = {}
        self._open: Part | None = None

    def add(self, part: Part) -> Part:
        """Return the message that the part went into, which is the part itself if it begins one."""
        message = self._continued_by(part)
        if message is None:
            message = part
        elif message.call is not None and part.call is not None:
            message.call = message.call | part.call
            message.approval = part.approval or message.approval
        elif part.role != "assistant":  # the chunks of a prompt or a notice are whole blocks
            message.pieces.append("\n")
        if message is not part:
            message.pieces += part.pieces
            message.last_seq = part.last_seq
        if message.call is not None:
            self.calls[message.name] = message
        self._open = None if message.kind in ("tool_call", "plan") else message
        return message

    def end_message(self) -> None:
        """Tool calls stay known: an update may come after its turn has ended."""
        self._open = None

    def _continued_by(self, part: Part) -> Part | None:
        if part.call is not None:  # agents reuse ids from turn to turn, so a start is always a new call
            return None if part.starts_call else self.calls.get(part.name)
        message = self._open
        same = message and (message.role, message.kind, message.name) == (part.role, part.kind, part.name)
        return message if same else None


def read_update(update: Json, source: str) -> Part | None:
    """None for an update that is no part of any message. `source` is who wrote it into the journal."""
    kind = str(update.get("sessionUpdate"))
    if kind in _CHUNKS:
        text, name = block_text(update.get("content")), update.get("messageId")
        name = name if isinstance(name, str) else None
        if source == "system":
            return Part("system", "notice", [text.strip().removeprefix(NOTICE_PREFIX)], name)
        return Part(*_CHUNKS[kind], [text], name)
    if kind in ("tool_call", "tool_call_update"):
        part = call_part(update)
        part.starts_call, part.pieces = kind == "tool_call", _terminal_output(update)
        return part
    if kind in ("plan", "plan_update"):
        steps = objects(update.get("entries") or dig(update, "plan", "entries"))
        lines = (f"- [{_PLAN_MARKS.get(str(step.get('status')), ' ')}] {step.get('content')}" for step in steps)
        return Part("assistant", "plan", ["\n".join(lines) or str(dig(update, "plan", "content") or "")], steps=steps)
    if kind in (APPROVAL_ASKED, APPROVAL_ANSWERED) and source == "system":
        part = call_part(update["toolCall"] if isinstance(update.get("toolCall"), dict) else {})
        part.approval = {name: update[name] for name in _APPROVAL_FIELDS if name in update}
        part.starts_call = kind == APPROVAL_ASKED and part.name == update.get("approvalId")  # a question on its own
        return part
    return None


def call_part(fields: Json) -> Part:
    """In an update of a tool call, null means "as before"."""
    call = {name: value for name, value in fields.items() if value is not None and name != "sessionUpdate"}
    return Part("tool", "tool_call", name=str(call.get("toolCallId")), call=call)


def block_text(block: object) -> str:
    if isinstance(text := dig(block, "text"), str):
        return text
    name = dig(block, "uri") or dig(block, "resource", "uri") or dig(block, "mimeType") or ""
    return f"[{dig(block, 'type')} {str(name)[:500]}]"


def whole_characters(text: str) -> str:
    """Through UTF-16, so that an emoji that a JavaScript agent cut in two is whole again."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _terminal_output(update: Json) -> list[str]:
    """Codex, and Claude for Zed, send a command's output in pieces beside a `terminal` item."""
    pieces = (dig(update, "_meta", name, "data") for name in TERMINAL_OUTPUT)
    return [piece for piece in pieces if isinstance(piece, str) and piece]

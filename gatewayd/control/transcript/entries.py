"""Reading and making journal entries. store/journal.py describes their format."""

import uuid
from collections.abc import Iterable
from typing import Literal

import msgspec

from gatewayd.codec import encode
from gatewayd.control.transcript.folding import APPROVAL_ANSWERED, APPROVAL_ASKED, NOTICE_PREFIX, TURN_END
from gatewayd.heads import Head, head_of
from gatewayd.shapes import Json, dig
from gatewayd.tasks import now_ms

JOINED_TEXT_BYTES = 64 * 1024

# Kinds of update that replace an earlier value, where the others add to the conversation.
CONTROL_KINDS = frozenset({"available_commands_update", "current_mode_update", "config_option_update"})
STATE_KINDS = CONTROL_KINDS | {"session_info_update", "usage_update"}
# Kinds that ACP allows only towards a client with the capability at this path.
GATED_KINDS = {
    "plan_update": ("plan",),
    "plan_removed": ("plan",),
    "notice": ("session", "notices"),
    "compaction_update": ("session", "compaction"),
    "compaction_summary_chunk": ("session", "compaction"),
    "prompt_suggestions_update": ("session", "promptSuggestions"),
    "cursor_update": ("session", "cursors"),
    "subagent_update": ("subagents",),
    "session_message": ("subagents",),
    "session_message_chunk": ("subagents",),
}
# Kinds that only gatewayd may write, and that no ACP client is sent.
OWN_KINDS = frozenset({TURN_END, APPROVAL_ASKED, APPROVAL_ANSWERED})
MIXED_KINDS = STATE_KINDS | frozenset(GATED_KINDS) | OWN_KINDS
TOOL_KINDS = frozenset({"tool_call", "tool_call_update"})


class _Text(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["text"]
    text: str


class _TextChunk(msgspec.Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """A chunk with nothing in it that joining would lose."""

    session_update: Literal["agent_message_chunk", "agent_thought_chunk"]
    content: _Text
    message_id: str | None = None
    meta: Json | None = msgspec.field(default=None, name="_meta")


_heads = msgspec.json.Decoder(Head)
_decode_chunk = msgspec.json.Decoder(_TextChunk).decode


def heads_of(entries: list[bytes]) -> list[Head]:
    try:
        return _heads.decode_lines(b"\n".join(entries))
    except msgspec.DecodeError:
        return list(map(head_of, entries))


def kinds_of(entries: list[bytes]) -> list[str]:
    return [head.kind for head in heads_of(entries)]


def update_entry(kind: str, /, **fields: object) -> bytes:
    return encode({"sessionUpdate": kind, **fields})


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def check_blocks(blocks: list[Json]) -> None:
    """A prompt is stored and sent to every other client before the agent can object."""
    for block in blocks:
        if not isinstance(kind := block.get("type"), str) or (
            kind == "text" and not isinstance(block.get("text"), str)
        ):
            raise ValueError("Each block of a prompt needs a `type`, and a text block a `text`")


def prompt_entries(blocks: list[Json], message_id: str) -> list[bytes]:
    return [update_entry("user_message_chunk", content=block, messageId=message_id) for block in blocks]


def notice_entries(reason: str, text: str, quoted: Iterable[Json] = ()) -> list[bytes]:
    """gatewayd's own words, as message chunks, since every editor shows those. `quoted` blocks, not text, follow."""
    fields = {"messageId": f"gatewayd-{uuid.uuid4()}", "_meta": {"gatewayd": {"notice": reason}}}
    blocks = [text_block(f"\n\n{NOTICE_PREFIX}{text}\n\n"), *quoted]
    return [update_entry("agent_message_chunk", content=block, **fields) for block in blocks]


def approval_entry(approval_id: str, asked: Json) -> bytes:
    return update_entry(APPROVAL_ASKED, approvalId=approval_id, outcome="waiting", at=now_ms(), **asked)


def answer_entry(approval_id: str, asked: Json, by: str, **outcome: object) -> bytes:
    """With no `outcome`, the request was cancelled."""
    answer = {"outcome": "cancelled", "option": None, **outcome, "by": by, "at": now_ms()}
    call = {"toolCallId": dig(asked, "toolCall", "toolCallId")}
    if call["toolCallId"] == approval_id:
        call["status"] = "completed" if answer["outcome"] == "accepted" else "failed"
    return update_entry(APPROVAL_ANSWERED, approvalId=approval_id, toolCall=call, **answer)


def join_text(entries: list[bytes]) -> list[tuple[int, bytes]]:
    """Join consecutive text chunks of one message. Each result comes with the index of its first part."""
    joined: list[tuple[int, bytes]] = []
    first: _TextChunk | None = None
    parts: list[str] = []
    start = size = 0

    def finish() -> None:
        if first is not None:
            first.content.text = "".join(parts)
            joined.append((start, encode(first) if len(parts) > 1 else entries[start]))

    for index, entry in enumerate(entries):
        try:
            chunk = _decode_chunk(entry)
        except msgspec.DecodeError:
            finish()
            first = None
            joined.append((index, entry))
            continue
        text = chunk.content.text
        length = len(text) if text.isascii() else len(text.encode())
        size += length
        if (
            first is not None
            and size <= JOINED_TEXT_BYTES
            and chunk.message_id == first.message_id
            and chunk.session_update == first.session_update
            and chunk.meta == first.meta
        ):
            parts.append(text)
        else:
            finish()
            first, parts, start, size = chunk, [text], index, length
    finish()
    return joined

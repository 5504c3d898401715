"""Reading and making journal entries. store/journal.py describes their format."""

import uuid
from typing import Literal

import msgspec

from gatewayd.codec import decode, encode
from gatewayd.control.transcript.folding import NOTICE_PREFIX, TURN_END
from gatewayd.shapes import Json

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
MIXED_KINDS = STATE_KINDS | frozenset(GATED_KINDS) | {TURN_END}


class _Kind(msgspec.Struct, rename="camel", gc=False):
    session_update: str


class _Text(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["text"]
    text: str


class _TextChunk(msgspec.Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """A chunk with nothing in it that joining would lose."""

    session_update: Literal["agent_message_chunk", "agent_thought_chunk"]
    content: _Text
    message_id: str | None = None
    meta: Json | None = msgspec.field(default=None, name="_meta")


_decode_kind = msgspec.json.Decoder(_Kind).decode
_decode_chunk = msgspec.json.Decoder(_TextChunk).decode


def parse(entry: bytes) -> Json:
    update = decode(b'{"update":%b}' % entry)["update"]
    return update if isinstance(update, dict) else {}


def _kind_of(entry: bytes) -> str:
    try:
        return _decode_kind(entry).session_update
    except msgspec.DecodeError:
        return str(parse(entry).get("sessionUpdate"))


def kinds_of(entries: list[bytes]) -> list[str]:
    try:
        return [update.session_update for update in map(_decode_kind, entries)]
    except msgspec.DecodeError:
        return list(map(_kind_of, entries))


def update_entry(kind: str, **fields: object) -> bytes:
    return encode({"sessionUpdate": kind, **fields})


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def prompt_entries(blocks: list[Json], message_id: str) -> list[bytes]:
    return [update_entry("user_message_chunk", content=block, messageId=message_id) for block in blocks]


def notice_entry(reason: str, text: str) -> bytes:
    """gatewayd's own words, as a message chunk, since every editor shows those."""
    content, meta = text_block(f"\n\n{NOTICE_PREFIX}{text}\n\n"), {"gatewayd": {"notice": reason}}
    return update_entry("agent_message_chunk", content=content, messageId=f"gatewayd-{uuid.uuid4()}", _meta=meta)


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

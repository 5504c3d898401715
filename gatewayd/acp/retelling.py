"""What `/follow` changes for an editor that takes all it is sent for the answer to one new prompt."""

from gatewayd.access.client import Client
from gatewayd.acp.replay import history
from gatewayd.control.transcript.entries import kinds_of, notice_entries, update_entry
from gatewayd.control.transcript.feed import Feed
from gatewayd.heads import parse
from gatewayd.shapes import Json, dig

_DESCRIBE_A_CALL = ("title", "kind", "status")


def drops_prompts(client: Client) -> bool:
    """Inside a prompt of its own it shows no user's message, and so would run the answers together."""
    return (client.name or "").lower().startswith("codecompanion")


def with_prompts_as_notices(entries: list[bytes]) -> list[bytes]:
    return [
        told
        for entry, kind in zip(entries, kinds_of(entries), strict=True)
        for told in (_as_notice(parse(entry)["content"]) if kind == "user_message_chunk" else [entry])
    ]


async def open_tool_calls(feed: Feed, after: int, through: int, capabilities: Json | None) -> list[bytes]:
    """An update that names each call left unfinished in that range, or it would show the call's end with no title."""
    calls: dict[str, Json] = {}
    async for entries, _ in history(feed, after, through, capabilities):
        for entry, kind in zip(entries, kinds_of(entries), strict=True):
            if kind in ("tool_call", "tool_call_update") and isinstance(
                (update := parse(entry)).get("toolCallId"), str
            ):
                described = {name: update[name] for name in _DESCRIBE_A_CALL if update.get(name) is not None}
                calls.setdefault(update["toolCallId"], {}).update(described)
    return [
        update_entry("tool_call_update", toolCallId=call_id, **described)
        for call_id, described in calls.items()
        if described.get("status") not in ("completed", "failed")
    ]


def _as_notice(block: Json) -> list[bytes]:
    if dig(block, "type") == "text":
        return notice_entries("prompt", f"Prompt: {block.get('text')}")
    return notice_entries("prompt", "With the prompt:", [block])

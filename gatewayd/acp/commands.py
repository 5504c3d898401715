"""gatewayd's one slash command, as an editor is told of it and as it comes back."""

from contextlib import suppress

import msgspec

from gatewayd.codec import encode
from gatewayd.heads import parse
from gatewayd.shapes import Json, objects

_FOLLOW = {"name": "follow", "description": "Show what you missed, and follow the running turn (gatewayd)"}
_ENCODED = encode(_FOLLOW)
ONLY_FOLLOW = encode({"sessionUpdate": "available_commands_update", "availableCommands": [_FOLLOW]})


class _Commands(msgspec.Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True, gc=False):
    session_update: str
    available_commands: msgspec.Raw
    meta: Json | None = msgspec.field(default=None, name="_meta")


_decode_commands = msgspec.json.Decoder(_Commands).decode


def is_follow(prompt: list[Json]) -> bool:
    """Editors put text before what was typed, and attachments on either side."""
    for block in reversed(prompt):
        if block["type"] == "text":
            return _says_follow(block)
    return False


def without_follow(prompt: list[Json]) -> list[Json]:
    """codecompanion.nvim sends a prompt that was stopped again, in front of the next."""
    return [block for block in prompt if not _says_follow(block)]


def with_follow(entry: bytes) -> bytes:
    """An `available_commands_update`, with it at the end. It takes the place of an agent's own of that name."""
    with suppress(msgspec.DecodeError):  # the lists are long, so the usual one is not encoded again
        commands = _decode_commands(entry)
        listed = bytes(commands.available_commands)
        if listed.endswith(b"}]") and b'"follow' not in listed:
            commands.available_commands = msgspec.Raw(b"%b,%b]" % (listed[:-1], _ENCODED))
            return encode(commands)
    update = parse(entry)
    others = [each for each in objects(update.get("availableCommands")) if each.get("name") != _FOLLOW["name"]]
    return encode({**update, "availableCommands": [*others, _FOLLOW]})


def _says_follow(block: Json) -> bool:
    return block["type"] == "text" and len(block["text"]) < 100 and block["text"].strip() == "/follow"

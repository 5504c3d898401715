"""Reading one journal entry, mostly no further than its head. store/journal.py describes the format."""

import msgspec

from gatewayd.codec import decode
from gatewayd.shapes import Json


class Head(msgspec.Struct, rename="camel", gc=False):
    """As much of an entry as is read on its way through."""

    kind: str = msgspec.field(name="sessionUpdate")
    tool_call_id: str | None = None
    status: str | None = None


decode_head = msgspec.json.Decoder(Head).decode


def parse(entry: bytes) -> Json:
    update = decode(b'{"update":%b}' % entry)["update"]
    return update if isinstance(update, dict) else {}


def head_of(entry: bytes) -> Head:
    try:
        return decode_head(entry)
    except msgspec.DecodeError:
        update = parse(entry)
        call_id, status = (
            value if isinstance(value := update.get(name), str) else None for name in ("toolCallId", "status")
        )
        return Head(str(update.get("sessionUpdate")), call_id, status)

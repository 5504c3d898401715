"""The end of a run's answer, and of a conversation. Only the text that is wanted counts, and a cut is marked."""

import asyncio
from collections.abc import Iterator

from gatewayd.control.transcript.feed import Feed
from gatewayd.control.transcript.folding import Part
from gatewayd.control.transcript.rewind import Rewind, Trim

RECAP_CHARACTERS = 24_000
_RECAP_MESSAGE_CHARACTERS = 4_000


def ending_of(text: str, length: int) -> str:
    return text if len(text) <= length else f"[… earlier text left out]{text[-length:]}"


async def read_answer(feed: Feed, after: int, through: int, length: int) -> list[str]:
    """The agent's last messages, oldest first: all of them, or more than `length` characters."""
    return [part.text for part in await _read(_newest(feed, after, through, _answer_only, length, length + 1))]


def answer_at_once(feed: Feed, after: int, through: int, length: int) -> list[str]:
    """The same, for use inside a transaction."""
    steps = _newest(feed, after, through, _answer_only, length, length + 1)
    return [part.text for step in steps for part in step][::-1]


async def recap(feed: Feed, after: int, through: int) -> str:
    """For an agent that has lost its session."""
    steps = _newest(feed, after, through, _conversation_only, RECAP_CHARACTERS, _RECAP_MESSAGE_CHARACTERS)
    lines = "\n\n".join(
        f"{part.role}: {ending_of(part.text, _RECAP_MESSAGE_CHARACTERS)}" for part in await _read(steps)
    )
    return (
        "This conversation began in an earlier session that could not be restored. This is how it ended; "
        f"the user's new message follows it.\n\n<transcript>\n{ending_of(lines, RECAP_CHARACTERS)}\n</transcript>"
    )


def _answer_only(part: Part) -> Part | None:
    return part if (part.role, part.kind) == ("assistant", "message") else None


def _conversation_only(part: Part) -> Part | None:
    """Of a tool call, what it was and how it ended."""
    if part.call is not None:
        part.call, part.pieces = {name: part.call[name] for name in ("title", "status") if name in part.call}, []
    return part if part.kind in ("message", "tool_call") else None


def _newest(feed: Feed, after: int, through: int, trim: Trim, length: int, longest: int) -> Iterator[list[Part]]:
    """Messages, the newest first, until they hold more than `length`. None counts for more than `longest`."""
    rewind, size = Rewind(feed, after, through, trim, with_calls=trim is not _answer_only), 0
    while (whole := rewind.step()) is not None:
        yield whole
        size += sum(min(len(part.text), longest) for part in whole)
        if size + min(sum(map(len, rewind.loose_text.pieces)) if rewind.loose_text else 0, longest) > length:
            break
    yield rewind.loose


async def _read(steps: Iterator[list[Part]]) -> list[Part]:
    parts: list[Part] = []
    for index, step in enumerate(steps):
        parts += step
        if index > 1:  # a short answer is one piece and its loose ends, and need not wait a turn of the loop
            await asyncio.sleep(0)
    return sorted(parts, key=lambda part: part.seq)

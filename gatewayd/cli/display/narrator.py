"""A conversation as text: stored messages and live updates go in, and safe pieces of text come out. No I/O."""

import re
from typing import Any, Literal

import click

from gatewayd.cli.display.text import one_line, printable, shortened
from gatewayd.control.transcript.folding import (
    NOTICE_PREFIX,
    TURN_END,
    Folder,
    Part,
    call_part,
    read_update,
    whole_characters,
)
from gatewayd.shapes import Json, dig

Voice = Literal["answer", "user", "thought", "tool", "output", "failure", "notice", "question"]
Piece = tuple[Voice, str]

_STYLES: dict[Voice, dict[str, Any]] = {
    "user": {"bold": True},
    "thought": {"dim": True, "italic": True},
    "tool": {"fg": "cyan"},
    "output": {"dim": True},
    "failure": {"fg": "red"},
    "notice": {"fg": "yellow"},
    "question": {"fg": "yellow", "bold": True},
}
_OPENINGS: dict[Voice, str] = {"user": "> ", "thought": "(thinking) "}
_TOOL_MARKS = {"completed": "✓", "failed": "✗"}
_TITLE_LENGTH = 200


def styled(voice: Voice, text: str) -> str:
    """Line by line, so that the text can be cut at any line's end."""
    style = _STYLES.get(voice)
    return "\n".join(line and click.style(line, **style) for line in text.split("\n")) if style else text


def ending_remark(outcome: Json) -> str | None:
    """For an outcome that is shown without its transcript."""
    if outcome.get("status") == "cancelled":
        return "The turn was cancelled."
    if outcome.get("status") == "done" and outcome.get("stopReason") != "end_turn":
        return f"The agent stopped early: {outcome.get('stopReason')}."
    return None


def notice_reason(update: Json, source: str) -> object:
    """None unless gatewayd wrote it: an agent can put anything in `_meta`."""
    return dig(update, "_meta", "gatewayd", "notice") if source == "system" else None


class Narrator:
    def __init__(self) -> None:
        self._pieces: list[tuple[Voice, list[str]]] = []
        self._speaking: tuple[Voice, object] | None = None  # the message that the next chunk may continue
        self._line_is_open = False
        self._has_spoken = False
        self._folder = Folder()

    def take(self) -> list[Piece]:
        """What there is to show since the last call."""
        pieces = [(voice, "".join(parts)) for voice, parts in self._pieces]
        self._pieces = []
        if pieces and re.match("[\r\ud800-\udbff]", (last := pieces[-1][1])[-1:]):  # half of a CRLF, or of an emoji
            voice = pieces[-1][0]
            pieces[-1], self._pieces = (voice, last[:-1]), [(voice, [last[-1]])]
        return [(voice, printable(whole_characters(text))) for voice, text in pieces]

    def update(self, update: Json, source: str) -> None:
        if part := read_update(update, source):
            self._show(part)
        elif update.get("sessionUpdate") == TURN_END:
            self._folder.end_message()
            self.end_message()

    def message(self, message: Json) -> None:
        """One of `sessions.get`. If the agent is still writing it, live chunks continue it."""
        self._folder.end_message()
        self.end_message()
        if message["kind"] == "tool_call":
            part = call_part(message["toolCall"])
            part.starts_call = True
        else:
            part = Part(message["role"], message["kind"], [message["text"]], message.get("messageId"))
        self._show(part)

    def notice(self, text: str) -> None:
        self.say("notice", NOTICE_PREFIX + text)

    def say(self, voice: Voice, lines: str) -> None:
        self.end_message()
        self._continue(voice, None, lines)
        self.end_message()

    def end_message(self) -> None:
        if self._speaking and self._line_is_open:
            self._add(self._speaking[0], "\n")
        self._speaking = None

    def forget_tool_calls(self) -> None:
        """When no update of them can follow."""
        self._folder.calls.clear()

    def known_tool_call(self, call: Json) -> Json:
        """Updates and permission requests may give only what is new about a call."""
        part = call_part(call)
        known = self._folder.calls.get(part.name)
        return (known.call or {} if known else {}) | (part.call or {})

    def _show(self, part: Part) -> None:
        if part.call is not None:
            self._tool_call(part)
            return
        message = self._folder.add(part)
        added, message.pieces = "".join(message.pieces), []  # what has been shown is not kept
        if part.kind == "plan":
            self.say("tool", added)
        elif part.kind == "notice":  # each chunk ends its line at once, as nothing may follow for a long time
            self.say("notice", NOTICE_PREFIX + added if message is part else added.removeprefix("\n") or "\n")
        else:
            voice: Voice = "user" if part.role == "user" else "thought" if part.kind == "thought" else "answer"
            self._continue(voice, part.name, added)

    def _continue(self, voice: Voice, message_id: object, text: str) -> None:
        if not text:
            return
        if self._speaking != (voice, message_id):
            self.end_message()
            self._speaking = (voice, message_id)
            gap = "\n" if voice == "user" and self._has_spoken else ""
            text = gap + _OPENINGS.get(voice, "") + text
        self._add(voice, text)

    def _add(self, voice: Voice, text: str) -> None:
        if self._pieces and self._pieces[-1][0] == voice:
            self._pieces[-1][1].append(text)
        else:
            self._pieces.append((voice, [text]))
        self._line_is_open, self._has_spoken = text[-1] != "\n", True

    def _tool_call(self, part: Part) -> None:
        """A line when it starts, is renamed, and ends."""
        known = None if part.starts_call else self._folder.calls.get(part.name)
        before, message = known and _tool_line(known), self._folder.add(part)
        line = _tool_line(message)
        if line != before:
            self.say(*line)
        message.pieces.clear()
        if message.call and str(message.call.get("status")) in _TOOL_MARKS:  # only a late update can still come
            message.call = {name: message.call[name] for name in ("title", "status") if name in message.call}


def _tool_line(message: Part) -> Piece:
    title, status = one_line(dig(message.call, "title") or message.name), str(dig(message.call, "status"))
    return (
        "failure" if status == "failed" else "tool",
        f"{_TOOL_MARKS.get(status, '●')} {shortened(title, _TITLE_LENGTH)}",
    )

"""A conversation as text: stored messages and live updates go in, and safe pieces of text come out. No I/O."""

import re
from typing import Any, Literal

import click

from gatewayd.cli.display.text import one_line, printable
from gatewayd.shapes import Json, dig, objects

TURN_END = "_gatewayd/turn_end"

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
_CHUNK_VOICES: dict[str, Voice] = {
    "agent_message_chunk": "answer",
    "agent_thought_chunk": "thought",
    "user_message_chunk": "user",
}
_OPENINGS: dict[Voice, str] = {"user": "> ", "thought": "(thinking) "}
_TOOL_MARKS = {"completed": "✓", "failed": "✗"}
_PLAN_MARKS = {"completed": "x", "in_progress": "~"}
_TITLE_LENGTH = 200


def styled(voice: Voice, text: str) -> str:
    """Line by line, so that the text can be cut at any line's end."""
    style = _STYLES.get(voice)
    return "\n".join(line and click.style(line, **style) for line in text.split("\n")) if style else text


def block_text(block: object) -> str:
    if isinstance(text := dig(block, "text"), str):
        return text
    name = dig(block, "uri") or dig(block, "resource", "uri") or dig(block, "mimeType") or ""
    return f"[{dig(block, 'type')} {str(name)[:500]}]"


def ending_remark(outcome: Json) -> str | None:
    """For the endings that the daemon writes no notice about."""
    if outcome.get("status") == "cancelled":
        return "The turn was cancelled."
    if outcome.get("status") == "done" and outcome.get("stopReason") != "end_turn":
        return f"The agent stopped early: {outcome.get('stopReason')}."
    return None


class Narrator:
    def __init__(self) -> None:
        self._pieces: list[tuple[Voice, list[str]]] = []
        self._speaking: tuple[Voice, object] | None = None  # the message that the next chunk may continue
        self._line_is_open = False
        self._has_spoken = False
        self._tool_calls: dict[str, Json] = {}  # those that have not ended

    def take(self) -> list[Piece]:
        """What there is to show since the last call."""
        pieces = [(voice, "".join(parts)) for voice, parts in self._pieces]
        self._pieces = []
        if pieces and re.match("[\r\ud800-\udbff]", (last := pieces[-1][1])[-1:]):  # half of a CRLF, or of an emoji
            voice = pieces[-1][0]
            pieces[-1], self._pieces = (voice, last[:-1]), [(voice, [last[-1]])]
        return [
            (voice, printable(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")))
            for voice, text in pieces
        ]

    def update(self, update: Json) -> None:
        kind = str(update.get("sessionUpdate"))
        if voice := _CHUNK_VOICES.get(kind):
            text, message_id = block_text(update.get("content")), update.get("messageId")
            if "_meta" in update and dig(update, "_meta", "gatewayd", "notice"):
                self.notice(text.strip().removeprefix("[gatewayd] "))
            else:
                if voice == "user" and self._speaking == (voice, message_id):
                    text = f"\n{text}"  # a prompt's chunks are whole blocks
                self._continue(voice, message_id, text)
        elif kind in ("tool_call", "tool_call_update"):
            self._tool_call(update)
        elif kind in ("plan", "plan_update"):
            steps = objects(update.get("entries") or dig(update, "plan", "entries"))
            lines = (f"- [{_PLAN_MARKS.get(str(step.get('status')), ' ')}] {step.get('content')}" for step in steps)
            self.say("tool", "\n".join(lines) or str(dig(update, "plan", "content") or ""))
        elif kind == TURN_END:
            self._tool_calls.clear()
            self.end_message()
            if remark := ending_remark(update):
                self.notice(remark)

    def message(self, message: Json) -> None:
        """One of `sessions.get`. If the agent is still writing it, live chunks continue it."""
        kind, text = message["kind"], message["text"]
        self.end_message()
        if kind == "tool_call":
            self._tool_call(message["toolCall"])
        elif kind == "plan":
            self.say("tool", text)
        elif kind == "notice":
            self.notice(text)
        else:
            voice: Voice = "user" if message["role"] == "user" else "thought" if kind == "thought" else "answer"
            self._continue(voice, message.get("messageId"), text)

    def notice(self, text: str) -> None:
        self.say("notice", f"[gatewayd] {text}")

    def say(self, voice: Voice, lines: str) -> None:
        self.end_message()
        self._continue(voice, None, lines)
        self.end_message()

    def end_message(self) -> None:
        if self._speaking and self._line_is_open:
            self._add(self._speaking[0], "\n")
        self._speaking = None

    def known_tool_call(self, call: Json) -> Json:
        """Updates and permission requests may give only what is new about a call."""
        news = {name: value for name, value in call.items() if value is not None}
        return self._tool_calls.get(str(call.get("toolCallId")), {}) | news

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

    def _tool_call(self, update: Json) -> None:
        call_id = str(update.get("toolCallId"))
        before, call = self._tool_calls.get(call_id), self.known_tool_call(update)
        title, status = one_line(call.get("title") or call_id), str(call.get("status"))
        title = title if len(title) <= _TITLE_LENGTH else f"{title[:_TITLE_LENGTH]}…"
        if status in _TOOL_MARKS:
            self._tool_calls.pop(call_id, None)
            self.say("failure" if status == "failed" else "tool", f"{_TOOL_MARKS[status]} {title}")
        else:
            self._tool_calls[call_id] = call
            if before is None or before.get("title") != call.get("title"):
                self.say("tool", f"● {title}")

"""An approval as a question to a person, and what a typed answer means. No I/O."""

import json
import textwrap
lazy import difflib

from gatewayd.cli.display.forms import spelt
from gatewayd.cli.display.text import one_line
from gatewayd.control.transcript.folding import block_text
from gatewayd.shapes import Json, dig, objects

_KIND_OF_WORD = {"y": "allow_once", "yes": "allow_once", "n": "reject_once", "no": "reject_once"}
_VERDICTS = {
    "allow_once": "allowed",
    "allow_always": "always allowed",
    "reject_once": "denied",
    "reject_always": "always denied",
}


def option_of_kind(approval: Json, kind: str) -> Json | None:
    return next((option for option in approval["options"] if option.get("kind") == kind), None)


def chosen_option(approval: Json, typed: str) -> Json | None:
    """`y` is only ever "once": what the agent will remember has to be chosen by its number."""
    word = typed.strip().lower()
    if word in _KIND_OF_WORD:
        return option_of_kind(approval, _KIND_OF_WORD[word])
    return {str(number): option for number, option in enumerate(approval["options"], 1)}.get(word)


def option_name(option: Json) -> str:
    return one_line(option.get("name") or option.get("optionId"))


def choices(approval: Json) -> str:
    letters = {id(option_of_kind(approval, _KIND_OF_WORD[letter])): f"/{letter}" for letter in "yn"}
    return "  ".join(
        f"[{number}{letters.get(id(option), '')}] {option_name(option)}"
        for number, option in enumerate(approval["options"], 1)
    )


def verdict(approval: Json) -> str:
    """Of a stored approval. The option's kind comes first, since the agent may give it any name."""
    if approval.get("outcome") == "waiting":
        return "waiting for an answer"
    by, option = one_line(approval.get("by")), approval.get("option")
    if approval.get("outcome") == "accepted":
        return f"answered by {by}" + (f" ({answer_text(approval['content'])})" if approval.get("content") else "")
    if not option:
        return f"{'declined' if approval.get('outcome') == 'declined' else 'cancelled'} by {by}"
    return f"{_VERDICTS.get(str(option.get('kind')), 'answered')} by {by} ({option_name(option)})"


def answer_text(content: object) -> str:
    pairs = content.items() if isinstance(content, dict) else ()
    return "; ".join(f"{one_line(name)}: {spelt(value)}" for name, value in pairs)


def is_question(approval: Json) -> bool:
    return bool(approval["kind"] == "question")


def subject(approval: Json) -> str:
    return str(approval["message"]) if is_question(approval) else title_of(approval["toolCall"])


def title_of(call: Json) -> str:
    return str(call.get("title") or call.get("toolCallId"))


def request_text(approval: Json, asker: str) -> str:
    if not is_question(approval):
        return permission_text(approval["toolCall"], asker)
    body = "\n".join(filter(None, [approval["message"], approval.get("url")]))
    return f"? {asker} asks:\n{textwrap.indent(body, '    ')}"


def permission_text(call: Json, asker: str) -> str:
    """All that the agent says it will do: a title is its own summary, and may leave things out."""
    title, arguments = title_of(call), call.get("rawInput")
    details = [_content_text(item) for item in objects(call.get("content"))]
    shows_diff = any(item.get("type") == "diff" for item in objects(call.get("content")))
    if isinstance(command := dig(arguments, "command"), str):
        details.insert(0, f"$ {command}" if command != title else "")
    elif arguments and not shows_diff:
        details.insert(0, json.dumps(arguments, ensure_ascii=False))
    body = "\n".join(filter(None, [title, *details]))
    return f"? {asker} asks permission:\n{textwrap.indent(body, '    ')}"


def _content_text(item: Json) -> str:
    if item.get("type") != "diff":
        return block_text(item.get("content", item))
    old, new = (str(item.get(side) or "").splitlines() for side in ("oldText", "newText"))
    return "\n".join([str(item.get("path")), *list(difflib.unified_diff(old, new, lineterm=""))[2:]])

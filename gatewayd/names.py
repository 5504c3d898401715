"""Checks on the names and paths that clients give."""

import os
import re
from collections.abc import Iterable

from gatewayd.errors import InvalidParams, NotFound
from gatewayd.shapes import Json, dig

MAX_NAME_LENGTH = 256
MAX_TITLE_LENGTH = 200
_FIRST_TITLE_LENGTH = 80

_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")  # controls, line breaks, lone surrogates


def clean_name(name: str, what: str) -> str:
    name = name.strip()
    if not 0 < len(name) <= MAX_NAME_LENGTH or _NOT_TEXT.search(name):
        message = f"A {what} must have 1 to {MAX_NAME_LENGTH} characters, and no control characters."
        raise InvalidParams(f"invalid_{what.replace(' ', '_')}", message)
    return name


def clean_key(key: str) -> str:
    return clean_name(key, "key").lower()


def clean_title(title: str, length: int = MAX_TITLE_LENGTH) -> str | None:
    """One short line. Titles come from prompts and agents, so they are tidied and never refused."""
    line = " ".join(_NOT_TEXT.sub(" ", title.lstrip()[: 4 * length]).split())
    return (line if len(line) <= length else f"{line[: length - 1]}…") or None


def title_of(prompt: Iterable[Json]) -> str | None:
    """Its first text, which need not be its first block: a prompt may open with an @-mention."""
    mention = None
    for block in prompt:
        if isinstance(text := block.get("text"), str) and (title := clean_title(text, _FIRST_TITLE_LENGTH)):
            return title
        mention = mention or block.get("name") or dig(block, "resource", "uri")
    return clean_title(str(mention or "").rpartition("/")[2], _FIRST_TITLE_LENGTH)


def absolute_directory(path: str, what: str = "cwd") -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise InvalidParams("relative_cwd", f"`{what}` must be an absolute path, not {path[:200]!r}.")
    return path.rstrip(os.sep) or os.sep


def existing_directory(path: str, what: str = "cwd") -> str:
    if not os.path.isdir(path := absolute_directory(path, what)):
        raise InvalidParams("cwd_missing", f"`{what}` {path[:200]!r} does not exist, or is not a directory.")
    return path


def is_within(path: str, directories: tuple[str, ...]) -> bool:
    """With symlinks resolved."""
    real = os.path.realpath(path)
    return any(os.path.commonpath([real, root]) == root for root in map(os.path.realpath, directories))


def no_such_session(what: str, name: str) -> NotFound:
    name = name[:MAX_NAME_LENGTH]
    data = {"sessionId": name} if what == "id" else {}
    return NotFound("session_not_found", f"There is no session with {what} {name!r}.", **data)

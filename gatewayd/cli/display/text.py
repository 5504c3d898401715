"""Output that is safe for a terminal."""

import json
import re

import click

# C0 and C1 controls apart from tab and newline, the bidirectional overrides, and lone surrogates.
_NOT_PRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Agents' and users' text must never reach a terminal as control sequences."""
    return _NOT_PRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def one_line(value: object) -> str:
    """For a name or a cell, where a line break could pass for another row."""
    return re.sub("[\t\n\u2028\u2029]", " ", printable(str(value)))


def is_plain_word(word: str) -> bool:
    """bash inserts a completion unquoted, and agents choose labels. It also splits words at a colon."""
    return bool(re.fullmatch(r"\w[\w.+/-]*", word))


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def tell(message: str) -> None:
    """A remark for the person. It goes to stderr, so that stdout holds only data."""
    click.echo(printable(message), err=True)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}{'es' if noun.endswith('s') else 's'}"

"""Telling keys from other text, so that none is stored. Pure."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, cast

_HIDDEN = "[hidden]"
_SHORTEST_KEY = 8
_SECRET_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|passphrase|credentials?|authorization|auth|(\b|_)pat)$"
    r"|_(key|token|secret)_(?!(file|path|dir|id|ur[il]|name|limit|helper)(\b|_))\w+$",  # API_KEY_WORK
    re.IGNORECASE,
)
_SECRET_WORD = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTHORIZATION", re.IGNORECASE)
_KEY_SHAPE = re.compile(
    r"(?<![\w-])(sk-[\w-]{16,}|AIza[\w-]{30,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|xox[a-z]-[\w-]{16,}|AKIA[A-Z0-9]{16}"
    r"|gwd_[\w-]{30,}|hf_\w{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"
    r"|(?<=Bearer )[\w.~+/=-]{8,}|(?<=://)[^\s/:@]+:[^\s/@]+(?=@)"
)
# `API_KEY=…`, `"token": "…"` and `--password …`. A key has a digit or a dash in it, which spares "token: required".
_LABELLED = re.compile(
    r"""((?:key|token|secret|password)["']?\s{0,2}[=:]\s{0,2}["']?)(?=[\w.~+/=-]{0,200}[\d-])[\w.~+/=-]{8,}""",
    re.IGNORECASE,
)


def may_be_a_key(name: str, value: str) -> bool:
    return len(value) >= _SHORTEST_KEY and bool(_SECRET_WORD.search(name))


def keys_of(named: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The values that may be keys, each with its name. A wrong guess only hides a word in an error."""
    return {value: name for name, value in named if may_be_a_key(name, value)}


def without_keys[T](value: T) -> T:
    """In text or any JSON. They are told by their shape, or by what stands before them."""
    return cast(T, _each_text(value, lambda text: _LABELLED.sub(rf"\1{_HIDDEN}", _KEY_SHAPE.sub(_HIDDEN, text))))


def without_known_keys[T](value: T, known: Mapping[str, str]) -> T:
    """`known` is from `keys_of`."""
    longest_first = sorted(known, key=len, reverse=True)

    def hide(text: str) -> str:
        for key in longest_first:
            text = text.replace(key, f"[{known[key]}]")
        return text

    return cast(T, _each_text(value, hide))


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _each_text(member, change) for name, member in value.items()}
    if isinstance(value, list):
        return [_each_text(member, change) for member in value]
    return change(value) if isinstance(value, str) else value


def named_values(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """The strings in a request's params, each with the name that it stands under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        is_pair = isinstance(value.get("name"), str) and "value" in value  # an MCP server's variable or header
        for key, member in ({value["name"]: value["value"]} if is_pair else value).items():
            yield from named_values(member, key)
    elif isinstance(value, list):
        for member in value:
            yield from named_values(member, name)


def keys_in_command(argv: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    """For each argument that holds a key: its index, the part before the key, and the key."""
    for index, (before, word) in enumerate(pairwise(argv), 1):
        name, equals, value = word.partition("=")
        if not (equals and re.fullmatch(r"[\w.-]+", name)):
            name, equals, value = before if re.fullmatch(r"-[\w-]+", before) and word[:1] != "-" else "", "", word
        if without_keys(value) != value or (len(value) >= _SHORTEST_KEY and _SECRET_NAME.search(name)):
            yield index, name + equals if equals else "", value


def words_without_keys(argv: Sequence[str]) -> tuple[str, ...]:
    """The same for two commands that differ only in their keys. A script that holds one keeps the rest of its text."""
    words = list(argv)
    for index, before, _ in keys_in_command(argv):
        rest = without_keys(argv[index])
        words[index] = before if rest == argv[index] else rest.replace(_HIDDEN, "")
    return tuple(words)

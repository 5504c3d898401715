"""Telling keys from other text, so that none is stored. Pure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

_SHORTEST_KEY = 8
_SECRET_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|passphrase|credentials?|authorization|auth|(\b|_)pat)$", re.IGNORECASE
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


def without_keys(text: str, known: Mapping[str, str] | None = None) -> str:
    """`known` maps keys to their names. Others are told by their shape, or by what stands before them."""
    for key, name in sorted((known or {}).items(), key=lambda item: -len(item[0])):
        text = text.replace(key, f"[{name}]")
    return _LABELLED.sub(r"\1[hidden]", _KEY_SHAPE.sub("[hidden]", text))


def without_keys_in(value: Any) -> Any:
    """In any JSON, such as an agent's error."""
    if isinstance(value, dict):
        return {name: without_keys_in(member) for name, member in value.items()}
    if isinstance(value, list):
        return list(map(without_keys_in, value))
    return without_keys(value) if isinstance(value, str) else value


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
        if _KEY_SHAPE.search(value) or (len(value) >= _SHORTEST_KEY and _SECRET_NAME.search(name)):
            yield index, name + equals if equals else "", value

"""The standard library's JSON decoder, set to read numbers the same way in the daemon, the bridge and the CLI."""

import json
import sys
lazy from typing import Any

_INFINITY = float("inf")


def _float(text: str) -> float | None:
    return number if abs(number := float(text)) < _INFINITY else None


def _int(text: str) -> int | None:
    return int(text) if len(text) <= sys.int_info.default_max_str_digits else None


def _not_json(text: str) -> None:
    raise ValueError(f"{text} is not a JSON value")


# A number too large to hold becomes null, as in JavaScript's JSON.stringify.
NUMBER_HOOKS: dict[str, Any] = {"parse_float": _float, "parse_int": _int, "parse_constant": _not_json}
loads = json.JSONDecoder(**NUMBER_HOOKS).decode

"""JSON in and out, for every message and stored value.

JavaScript agents emit a lone surrogate escape when they cut a string inside an emoji. msgspec rejects those, so
such values take the standard library's slower path and keep the escape. So do numbers too large for Python, which
become null: `decode` has to accept whatever the journal does.
"""

import gc
import json
import re
from typing import Any

import msgspec

from gatewayd import stdlib_json
from gatewayd.errors import InvalidParams, ParseError, Refused

MAX_DEPTH = 256
MAX_VALUES = 1_000_000

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_NOT_VALUE_MARKS = bytes(set(range(256)) - set(b"[{,"))


class Model(msgspec.Struct, rename="camel", kw_only=True):
    """Python spelling inside, camelCase on the wire."""


class FrozenModel(msgspec.Struct, rename="camel", kw_only=True, frozen=True):
    pass


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def decode(data: bytes) -> Any:
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError as error:
            if not isinstance(error, msgspec.ValidationError) and not _SURROGATE.search(data):
                raise
            return stdlib_json.loads(data.decode())
    except (ValueError, msgspec.DecodeError) as error:
        raise ParseError("malformed_json", f"The message is not valid JSON: {error}") from None


def decode_as[T](data: bytes, kind: type[T]) -> T:
    """Read back a value that `encode` wrote."""
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError:
        return msgspec.convert(decode(data), kind)


def encode_record(record: msgspec.Struct) -> bytes:
    """For the store. msgspec checks types only when it decodes, so a record is read back before it is written."""
    data = encode(record)
    decode_as(data, type(record))
    return data


def parse_params[T](params: object, kind: type[T]) -> T:
    try:
        return msgspec.convert({} if params is None else params, kind)
    except msgspec.ValidationError as error:
        raise InvalidParams("invalid_params", f"Invalid params: {error}") from None


def check_shape(data: bytes) -> None:
    """Refuse what would exhaust the stack or the memory when decoded: a small value takes 30 times its text."""
    if len(data) <= MAX_DEPTH:
        return
    # Marks inside strings are counted too, so there are at most this many.
    if (
        len(data) > MAX_VALUES
        and len(data.translate(None, _NOT_VALUE_MARKS)) > MAX_VALUES
        and _has_too_many_values(data)
    ):
        raise Refused("too_many_values", f"The message holds more than {MAX_VALUES:,} values.")
    unopened = data.replace(b"{", b"", MAX_DEPTH + 1).replace(b"[", b"", MAX_DEPTH + 1)  # much faster than `count`
    if len(data) - len(unopened) > MAX_DEPTH and _is_too_deep(data):
        raise Refused("too_deep", f"The message is nested more than {MAX_DEPTH} levels deep.")


def _has_too_many_values(data: bytes) -> bool:
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_VALUE_MARKS.replace(b'"', b""))
    return marks.count(b'"') > 4 * MAX_VALUES or sum(map(len, marks.split(b'"')[::2])) > MAX_VALUES


def _is_too_deep(data: bytes) -> bool:
    try:
        level = [decode(data)]
    except RecursionError:
        return True
    except ParseError:
        return False
    for _ in range(MAX_DEPTH):
        if not (level := gc.get_referents(*level)):  # the members of every list and dict, at C speed
            return False
    return any(isinstance(value, list | dict) for value in level)

"""Lines of JSON-RPC, as the clients that reconnect read and write them."""

import itertools
import json
import os
lazy from typing import Any  # it would add a tenth to the bridge's start-up

from gatewayd import stdlib_json

type Json = dict[str, Any]

OWN_ID = "gatewayd-bridge:"  # starts the id of a request whose answer the client does not see
CANCEL_REQUEST = "$/cancel_request"

_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode
_KEY_PREFIX, _key_numbers = os.urandom(10).hex(), itertools.count()


def dump(message: object) -> bytes:
    return _encode(message).encode(errors="backslashreplace") + b"\n"  # which is also JSON's form of a lone surrogate


def line(**message: object) -> bytes:
    return dump({"jsonrpc": "2.0", **message})


def parse_any(data: bytes) -> object:
    try:
        return stdlib_json.loads(data.decode())
    except ValueError, RecursionError:
        return None  # the daemon will say what is wrong with it


def parse(data: bytes) -> Json:
    return as_object(parse_any(data))


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def is_id(value: object) -> bool:
    return type(value) in (int, str)


def with_meta(params: Json, fields: Json) -> Json:
    return {**params, "_meta": {**as_object(params.get("_meta")), **fields}}


def new_key() -> str:
    """An idempotency key. Those of one process sort in order, which keeps the daemon's writes in one place."""
    return f"{_KEY_PREFIX}-{next(_key_numbers):06x}"

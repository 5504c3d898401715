"""Checks messages against ACP's v1 schema, as the installed TypeScript SDK ships it.

The schema's top level takes any message as an extension, so each is checked against its own method's definition.
"""

import functools
import json

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from tests.interop.agents import MODULES

DEFINITIONS = json.loads((MODULES / "@agentclientprotocol/sdk/schema/v1/schema.json").read_bytes())["$defs"]
_NAMES = {
    (definition["x-method"], kind): name
    for name, definition in DEFINITIONS.items()
    for kind in ("Request", "Response", "Notification")
    if "x-method" in definition and name.endswith(kind)
}
_METHODS = {method for method, _ in _NAMES}


@functools.cache
def _validator(name):
    return Draft202012Validator({"$defs": DEFINITIONS, "$ref": f"#/$defs/{name}"})


def definition_for(message, asked):
    """Its name and the part that it describes. `asked` has the method of each request that went the other way."""
    if "error" in message:
        return "Error", message["error"]
    if "method" not in message:
        return _NAMES.get((asked[message["id"]], "Response")), message.get("result")
    return _NAMES.get((message["method"], "Request" if "id" in message else "Notification")), message.get("params")


def problem_of(message, asked):
    if message.get("jsonrpc") != "2.0" or len(message.keys() & {"method", "result", "error"}) != 1:
        return "not JSON-RPC 2.0"
    name, part = definition_for(message, asked)
    if name is None:  # an extension, unless it misuses one of ACP's methods
        return "a request for a notification, or the reverse" if message.get("method") in _METHODS else None
    error = best_match(_validator(name).iter_errors(part))
    return error and f"{name} at {error.json_path}: {error.message[:300]}"


def problems(messages, asked):
    return [(problem, message) for message in messages if (problem := problem_of(message, asked))]


def asked_in(messages):
    return {message["id"]: message["method"] for message in messages if {"id", "method"} <= message.keys()}


def problems_of_client(client):
    """In all that gatewayd has sent it."""
    return problems(client.received, asked_in(client.sent))

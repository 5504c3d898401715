"""Both method tables as one, and valid params for any entry. A new required param fails here until it has a value."""

from msgspec.structs import fields

from gatewayd.acp.face import ACP_METHODS
from gatewayd.api import METHODS

ANY_OTHER_METHOD = "_vendor/anything"
ALL_METHODS = {**METHODS, **{ANY_OTHER_METHOD if name == "*" else name: entry for name, entry in ACP_METHODS.items()}}

_VALUES = {
    "agentId": "scripted",
    "configId": "model",
    "message": "hello",
    "methodId": "password",
    "modeId": "plan",
    "modelId": "large",
    "name": "some-name",
    "optionId": "allow",
    "prompt": [{"type": "text", "text": "hello"}],
    "protocolVersion": 1,
    "query": "hello",
    "task": "hello",
    "text": "{}",
    "threadId": "some-thread",
    "title": "changed",
    "value": "large",
}


def param_names(method):
    return [field.encode_name for field in fields(ALL_METHODS[method].params)]


def valid_params(method, **values):
    """The required ones only. `values` has those that depend on the test, such as `key` and `cwd`."""
    values = _VALUES | values
    required = [field.encode_name for field in fields(ALL_METHODS[method].params) if field.required]
    return {name: values[name] for name in required + ["optionId"] * (method == "approvals.resolve")}


def spellings(method):
    return [method, f"_gatewayd/{method}"] if method in METHODS else [method]

"""What gatewayd tells a client that it can do, and what each client may be sent. Pure."""

from collections.abc import Sequence
from typing import Any

from gatewayd import __version__
from gatewayd.access.withheld import with_working_extensions, without_meta
from gatewayd.acp.commands import with_follow
from gatewayd.client.options import LOGIN_MARKER
from gatewayd.codec import encode
from gatewayd.control.transcript.entries import GATED_KINDS, OWN_KINDS, kinds_of
from gatewayd.heads import parse
from gatewayd.shapes import Json, dig, objects
from gatewayd.store.batch import Batch

_REWRITTEN = frozenset({"config_option_update", "available_commands_update"})
_DEPEND_ON_THE_CLIENT = frozenset({*OWN_KINDS, *GATED_KINDS, *_REWRITTEN})

# No `close`: Zed sends it whenever a thread's view goes away, and ACP says that it cancels the turn.
_PROVIDED: Json = {"list": {}, "resume": {}, "delete": {}, "title": {}, "fork": {}}
# Others, such as `rewind`, make or change sessions behind the journal's back.
_FROM_AGENT = ("additionalDirectories", "systemPrompt", "_meta")


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def initialize_result(agent_id: str, agent: Json, client_capabilities: Json, local: bool) -> Json:
    agent = without_meta(with_working_extensions(agent), "sessionRead")  # its replay would be journalled as new
    capabilities = dict(with_working_extensions(_object(agent.get("agentCapabilities"))))
    own = without_meta(_object(capabilities.get("sessionCapabilities")), "ephemeral")  # it would be stored
    kept = [name for name in _FROM_AGENT if name in own and (own[name] or name != "_meta")]
    capabilities["sessionCapabilities"] = _PROVIDED | {name: own[name] for name in kept}
    capabilities["loadSession"] = True
    if mcp := _object(capabilities.get("mcpCapabilities")):  # MCP over ACP would end with the editor's connection
        capabilities["mcpCapabilities"] = {name: value for name, value in mcp.items() if name != "acp"}
    methods = objects(agent.get("authMethods"))
    if not local:  # the command in it is on the gateway's machine
        methods = [without_meta(method, "terminal-auth") for method in methods]
    if not (
        local and (dig(client_capabilities, "auth", "terminal") or dig(client_capabilities, "_meta", "terminal-auth"))
    ):
        methods = [method for method in methods if method.get("type") != "terminal"]
    title = dig(agent, "agentInfo", "title") or agent_id
    return {
        **agent,
        "protocolVersion": 1,
        "agentCapabilities": capabilities,
        "authMethods": list(map(_through_bridge, methods)),
        "agentInfo": {"name": "gatewayd", "title": f"{title} (through gatewayd)", "version": __version__},
    }


def _through_bridge(method: Json) -> Json:
    """The editor adds these arguments to the bridge's command line, and the marker tells the bridge whose they are."""
    if method.get("type") != "terminal":
        return method
    arguments = method.get("args")
    return {**method, "args": [LOGIN_MARKER, *(arguments if isinstance(arguments, list) else ())]}


def with_supported_options(holder: Any, capabilities: Json | None) -> Any:
    """Of anything that has `configOptions`: without the boolean ones, unless the client asked for them."""
    options = objects(dig(holder, "configOptions"))
    supported = [option for option in options if option.get("type") != "boolean"]
    if supported == options or dig(capabilities, "session", "configOptions", "boolean") is not None:
        return holder
    return {**holder, "configOptions": supported}


def for_client(batch: Batch, capabilities: Json | None) -> list[bytes]:
    """Of a mixed one."""
    if batch.kinds is not None and _DEPEND_ON_THE_CLIENT.isdisjoint(batch.kinds):
        return batch.entries
    return supported_entries(batch.entries, capabilities, kinds=batch.kinds)


def hidden_kinds(capabilities: Json | None) -> set[str]:
    return {*OWN_KINDS, *(kind for kind, path in GATED_KINDS.items() if dig(capabilities, *path) is None)}


def supported_entries(
    entries: list[bytes],
    capabilities: Json | None,
    without: frozenset[str] = frozenset(),
    kinds: Sequence[str] | None = None,
) -> list[bytes]:
    hidden = hidden_kinds(capabilities) | without
    return [
        _rewritten(entry, kind, capabilities) if kind in _REWRITTEN else entry
        for entry, kind in zip(entries, kinds or kinds_of(entries), strict=True)
        if kind not in hidden
    ]


def _rewritten(entry: bytes, kind: str, capabilities: Json | None) -> bytes:
    if kind == "available_commands_update":
        return with_follow(entry)
    update = parse(entry)
    filtered = with_supported_options(update, capabilities)
    return entry if filtered is update else encode(filtered)

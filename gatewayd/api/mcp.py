"""The session tools that every agent gets over MCP. Each is a method of the table, cut down for a model to use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gatewayd import __version__
from gatewayd.access.client import Client
from gatewayd.api.discover import params_schema
from gatewayd.api.runs import WAIT_SECONDS
from gatewayd.api.table import METHODS, prepare
from gatewayd.client.options import MCP_KEY, MCP_WAITED
from gatewayd.codec import encode
from gatewayd.control.runs.reports import RESULT_CHARACTERS
from gatewayd.control.transcript.excerpts import ending_of
from gatewayd.errors import GatewayError, InvalidParams, MethodNotFound
from gatewayd.gateway import Gateway
from gatewayd.rpc.peer import Request
from gatewayd.shapes import Json, dig

_HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
PROTOCOL_VERSIONS = ("2026-07-28", *_HANDSHAKE_VERSIONS)
_META, _REQUIRED_META = "io.modelcontextprotocol/", ("protocolVersion", "clientCapabilities")
_CAPABILITIES: Json = {"tools": {}}
_SERVER_INFO = {"name": "gatewayd", "version": __version__}
_CACHING = {"ttlMs": 3_600_000, "cacheScope": "public"}  # only an upgrade changes the tools, and all get the same
_MAX_ITEMS = 50
_MAX_FILES = 200
_MAX_WAIT_SECONDS = 50  # Codex gives up on a tool call after 60
_HISTORY_CHARACTERS = 32_000
_ROW_FIELDS = ("key", "label", "title", "agentId", "state", "activity", "parentSessionKey", "activeRunId")
_ADVICE = {
    "session_not_found": "Call sessions_list for the sessions that you can see.",
    "run_not_found": "Call subagents with action `list` for your sub-agents' runs.",
}


def _only(value: Json, names: tuple[str, ...]) -> Json:
    return {name: value[name] for name in names if value.get(name) is not None}


def _brief_list(result: Json) -> Json:
    return {**result, "sessions": [_only(row, _ROW_FIELDS) for row in result["sessions"]]}


def _brief_status(result: Json) -> Json:
    brief = _only(result, (*_ROW_FIELDS, "cwd", "queued", "pendingApprovals", "silentMs", "abortedLastRun"))
    return brief | ({"lastError": result["lastError"][:2000]} if result["lastError"] else {})


def _brief_history(result: Json) -> Json:
    share = _HISTORY_CHARACTERS // max(len(result["messages"]), 2)
    messages = [
        {**_only(each, ("role", "kind")), "text": ending_of(each["text"], share)} for each in result["messages"]
    ]
    return {"messages": messages, **_only(result, ("nextCursor",))}


def _brief_outcome(result: Json) -> Json:
    brief = {
        **_only(result, ("runId", "key", "status", "changes")),
        "text": ending_of(result["text"], RESULT_CHARACTERS),
    }
    if result.get("held"):
        brief["note"] = "It is held after repeated failures, until the user runs `gatewayd sessions continue`."
    elif result["status"] in ("queued", "running"):
        brief["note"] = "It has not ended. Wait again, or end your turn: a sub-agent's result then comes as a message."
    return brief | ({"error": str(result["error"].get("message"))[:2000]} if "error" in result else {})


def _brief_files(result: Json) -> Json:
    more = {"moreFiles": len(result["files"]) - _MAX_FILES} if len(result["files"]) > _MAX_FILES else {}
    return {"files": result["files"][:_MAX_FILES], **more}


def _brief_diff(result: Json) -> Json:
    is_cut = result["truncated"] or len(result["patch"]) > _HISTORY_CHARACTERS
    note = {"note": "The patch is cut. Give a `path` for a part of it."} if is_cut else {}
    return {**_brief_files(result), "patch": result["patch"][:_HISTORY_CHARACTERS], "truncated": is_cut, **note}


@dataclass(frozen=True)
class _Action:
    method: str
    arguments: tuple[str, ...]
    shorten: Callable[[Json], Json] = dict
    preset: Json = field(default_factory=dict)
    ceilings: Json = field(default_factory=dict)


@dataclass(frozen=True)
class _Tool:
    description: str
    actions: dict[str | None, _Action]  # None: the tool takes no `action`


def _paged(method: str, arguments: tuple[str, ...], shorten: Callable[[Json], Json] = dict) -> _Action:
    return _Action(method, (*arguments, "limit", "cursor"), shorten, {"limit": 20}, {"limit": _MAX_ITEMS})


TOOLS = {
    "sessions_list": _Tool(
        "List the sessions that you can see, such as your own and your sub-agents', most recently active first.",
        {None: _paged("sessions.list", ("agentId", "state", "activity", "search"), _brief_list)},
    ),
    "sessions_history": _Tool(
        "Read a session's newest messages, oldest first. Long ones are cut; a smaller limit leaves more of each.",
        {None: _paged("sessions.get", ("key",), _brief_history)},
    ),
    "sessions_search": _Tool(
        "Find earlier prompts, answers and tool calls in the sessions that you can see, newest first.",
        {None: _paged("sessions.search", ("query", "agentId"))},
    ),
    "sessions_send": _Tool(
        "Send a message to a session. Returns a runId at once; get the reply with subagents, action `wait`.",
        {None: _Action("sessions.send", ("key", "message", "mode", "timeoutSeconds"))},
    ),
    "sessions_spawn": _Tool(
        "Start a sub-agent, which may be another coding agent, on a task. Returns at once. Get its result with "
        "subagents, action `wait`, or end your turn and the result comes as a message. Give `worktree` to "
        "one that edits files beside others.",
        {None: _Action("sessions.spawn", ("task", "agentId", "label", "cwd", "worktree", "base", "timeoutSeconds"))},
    ),
    "session_status": _Tool(
        "Whether a session is running, idle or failed, and what it waits for. Your own if no key is given.",
        {None: _Action("sessions.status", ("key",), _brief_status)},
    ),
    "subagents": _Tool(
        "Manage your sub-agents. `list` them; `wait` (runId) for a result; `steer` (key, message) one that is "
        "working; `kill` (key) one, with all that it started. For one with a worktree: `diff` (key, path) shows its "
        "changes, `merge` (key) puts them into your directory, and `discard` (key) removes the worktree.",
        {
            "list": _paged("subagents.list", ()),
            "wait": _Action(
                "sessions.wait", ("runId", "timeoutSeconds"), _brief_outcome, {}, {"timeoutSeconds": _MAX_WAIT_SECONDS}
            ),
            "steer": _Action("sessions.send", ("key", "message"), preset={"mode": "steer"}),
            "kill": _Action("sessions.kill", ("key", "runId")),
            "diff": _Action("sessions.diff", ("key", "path"), _brief_diff),
            "merge": _Action("sessions.merge", ("key",), _brief_files),
            "discard": _Action("sessions.discard", ("key",), _brief_files),
        },
    ),
}


def _describe(name: str, tool: _Tool) -> Json:
    properties: Json = {} if None in tool.actions else {"action": {"type": "string", "enum": list(tool.actions)}}
    required = list(properties)
    for action_name, action in tool.actions.items():
        schema = params_schema(METHODS[action.method])
        for argument in action.arguments:
            properties.setdefault(argument, _plain(schema["properties"][argument], action.ceilings.get(argument)))
        required += schema["required"] if action_name is None else []
    return {
        "name": name,
        "description": tool.description,
        "inputSchema": {"type": "object", "properties": properties, "required": required},
        "annotations": {"readOnlyHint": not any(METHODS[action.method].changes for action in tool.actions.values())},
    }


def _plain(schema: Json, ceiling: float | None) -> Json:
    """Model APIs each accept a different part of JSON Schema, and all accept this much."""
    schema = schema.get("anyOf", [schema])[0]
    return {
        "type": "string",
        **_only(schema, ("type", "enum", "description")),
        **({"maximum": ceiling} if ceiling else {}),
    }


class _UnsupportedVersion(GatewayError):
    code = -32022


async def answer_mcp(gateway: Gateway, client: Client, request: Request) -> Json:
    if request.method == "initialize":
        asked = dig(request.params, "protocolVersion")
        version = asked if asked in _HANDSHAKE_VERSIONS else _HANDSHAKE_VERSIONS[0]
        client.peer.takes_batches = version == "2025-03-26"
        return {"protocolVersion": version, "capabilities": _CAPABILITIES, "serverInfo": _SERVER_INFO}
    stateless = _is_stateless(request)
    result: Json
    match request.method:
        case "ping" if not stateless:
            result = {}
        case "server/discover":
            result = {"supportedVersions": PROTOCOL_VERSIONS, "capabilities": _CAPABILITIES, **_CACHING}
        case "tools/list":
            result = {"tools": [_describe(name, tool) for name, tool in TOOLS.items()]}
            result |= _CACHING if stateless else {}
        case "tools/call":
            result = await _call_tool(gateway, client, request)
        case _:
            raise MethodNotFound(request.method)
    return result | ({"resultType": "complete", "_meta": {f"{_META}serverInfo": _SERVER_INFO}} if stateless else {})


def _is_stateless(request: Request) -> bool:
    """From 2026-07-28 on there is no handshake, and each request names its version."""
    version, capabilities = (dig(request.params, "_meta", _META + key) for key in _REQUIRED_META)
    if request.method != "server/discover" and version in (None, *_HANDSHAKE_VERSIONS):
        return False
    if isinstance(version, str) and version not in PROTOCOL_VERSIONS:
        message = f"This server speaks MCP {', '.join(PROTOCOL_VERSIONS)}."
        raise _UnsupportedVersion("unsupported_version", message, supported=PROTOCOL_VERSIONS, requested=version)
    if not isinstance(version, str) or not isinstance(capabilities, dict):
        raise InvalidParams("invalid_params", f"`_meta` needs {' and '.join(_META + key for key in _REQUIRED_META)}.")
    return True


async def _call_tool(gateway: Gateway, client: Client, request: Request) -> Json:
    name, arguments = dig(request.params, "name"), dig(request.params, "arguments") or {}
    if not isinstance(name, str) or name not in TOOLS or not isinstance(arguments, dict):
        raise InvalidParams(
            "unknown_tool", f"Give `arguments` as an object, and one of these tools: {', '.join(TOOLS)}."
        )
    try:
        action, params = _choose(TOOLS[name], arguments)
        entry = METHODS[action.method]
        params["requesterSessionKey"] = client.own_session_key
        _allow_for_repeats(action.method, params, dig(request.params, "_meta"))
        result = await entry.handler(*prepare(entry, gateway, client, request, params))
        text, failed = encode(action.shorten(msgspec.to_builtins(result))).decode(), False
    except GatewayError as error:  # as a result, so that the model reads it
        text, failed = f"{error.message[:2000]} {_ADVICE.get(error.reason, '')}".strip(), True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def _allow_for_repeats(method: str, params: Json, meta: object) -> None:
    """`gatewayd mcp` repeats the calls that a lost daemon has not answered."""
    if method in ("sessions.send", "sessions.spawn"):
        params["idempotencyKey"] = dig(meta, MCP_KEY)
    elif method == "sessions.wait" and isinstance(waited := dig(meta, MCP_WAITED), int | float):
        seconds = params.get("timeoutSeconds", WAIT_SECONDS)
        if isinstance(seconds, int | float) and seconds > 0:
            params["timeoutSeconds"] = seconds - min(max(waited, 0), seconds)


def _choose(tool: _Tool, arguments: dict[str, Any]) -> tuple[_Action, Json]:
    action = tool.actions.get(None) or tool.actions.get(str(arguments.get("action")))
    if action is None:
        raise InvalidParams("invalid_params", f"`action` must be one of: {', '.join(map(str, tool.actions))}.")
    known = {"action", *(name for each in tool.actions.values() for name in each.arguments)}
    if unknown := arguments.keys() - known:
        takes = ", ".join(action.arguments)
        raise InvalidParams("invalid_params", f"There is no argument {min(unknown)[:100]!r}; this takes {takes}.")
    # Models fill in arguments that they do not need with null or "".
    params = action.preset | {
        name: arguments[name] for name in action.arguments if arguments.get(name) not in (None, "")
    }
    for name, ceiling in action.ceilings.items():
        if isinstance(params.get(name), int | float):
            params[name] = min(params[name], ceiling)
    return action, params

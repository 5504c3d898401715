"""What an editor makes of tool calls. It shares no code with gatewayd, so that it can judge a replay."""

APPENDED = ("terminal_output", "terminal_output_delta", "terminal_input", "mcp_output_delta")


def apply_to_call(call, update):
    call |= {
        name: value for name, value in update.items() if value is not None and name not in ("sessionUpdate", "_meta")
    }
    for name, value in (update.get("_meta") or {}).items():
        meta = call.setdefault("_meta", {})
        if name in APPENDED and name in meta:
            value = value | {"data": meta[name]["data"] + value["data"]}
        meta[name] = meta.get(name, {}) | value if isinstance(value, dict) else value


def on_screen(updates):
    """The agent's text and its tool calls, in order."""
    shown, calls = [], {}
    for update in updates:
        kind = update["sessionUpdate"]
        if kind == "agent_message_chunk":
            before = shown.pop() if shown and isinstance(shown[-1], str) else ""
            shown.append(before + update["content"]["text"])
        elif kind in ("tool_call", "tool_call_update"):
            if kind == "tool_call" or update["toolCallId"] not in calls:
                calls[update["toolCallId"]] = {}
                shown.append(calls[update["toolCallId"]])
            apply_to_call(calls[update["toolCallId"]], update)
    return shown

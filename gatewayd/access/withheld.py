"""The capabilities that gatewayd keeps from an agent, or from a client, because they could not work through it."""

from gatewayd.shapes import Json, dig

REPLAY_END = "loadReplayEnd"
# Of JetBrains' extensions. Those that start with `session` list, rename or rewind sessions behind the journal, and a
# native sub-agent is a session that would have none. The end of a replay is gatewayd's to mark.
_AIR_WITHHELD = ("session", "nativeSubagentSessions", "backgroundSubagents", REPLAY_END)
_AIR_KEPT = ("sessionFailure", "sessionWriterGuard")


def for_the_agent(capabilities: Json, *, local: bool) -> Json:
    """No terminal, so that commands run inside the leased tree and outlive the editor. Nor ACP's `subagents`, whose
    sessions would have no journal. A remote client's files and programs are not the agent's."""
    withheld = ("terminal", "subagents") if local else ("terminal", "subagents", "fs")
    kept = with_working_extensions({name: value for name, value in capabilities.items() if name not in withheld})
    return kept if local else without_meta(kept, "terminal-auth")


def air_capabilities(holder: object) -> list[object]:
    names = dig(holder, "_meta", "jetbrains", "air", "capabilities")
    return names if isinstance(names, list) else []


def with_working_extensions(holder: Json) -> Json:
    """Of anything that has a `_meta`, from either side."""
    names = air_capabilities(holder)
    working = [name for name in names if name in _AIR_KEPT or not str(name).startswith(_AIR_WITHHELD)]
    if working == names:
        return holder
    meta = holder["_meta"]
    air = {**meta["jetbrains"]["air"], "capabilities": working}
    return {**holder, "_meta": {**meta, "jetbrains": {**meta["jetbrains"], "air": air}}}


def without_meta(holder: Json, name: str) -> Json:
    if dig(holder, "_meta", name) is None:
        return holder
    return {**holder, "_meta": {other: value for other, value in holder["_meta"].items() if other != name}}


def shows_terminals(capabilities: object) -> bool:
    """Zed and JetBrains have different names for it. An agent then sends a command's output in `_meta`."""
    return any(dig(capabilities, "_meta", name) for name in ("terminal_output", "terminal_output_delta"))

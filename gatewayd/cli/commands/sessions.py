"""`gatewayd sessions …`: the group, and the commands that only read."""

import os
from typing import Any

import click

from gatewayd.cli.commands.completion import complete_agent, complete_session
from gatewayd.cli.common import all_pages, connect, gateway_options, json_option, resolve
from gatewayd.cli.composing.choices import spelt
from gatewayd.cli.display.tables import duration, on_terminal, print_fields, print_table, short_path, size, tree, when
from gatewayd.cli.display.text import counted, print_json, shortened, tell
from gatewayd.cli.lazy import LazyGroup
from gatewayd.client.target import Target
from gatewayd.shapes import Json, dig

# The daemon's own list is too heavy to import; a test holds the two together.
ACTIVITIES = ("waiting", "running", "held", "background", "error", "stopped", "idle", "asleep")

_QUEUED_CHARACTERS = 200
_PROJECT_CHARACTERS = 12
_OTHER_COMMANDS = {
    "history": "history:history",
    "search": "search:search",
    **{name: f"control:{name}" for name in ("send", "cancel", "patch", "close", "kill", "reset", "delete")},
    "continue": "control:continue_queue",
    **{name: f"worktrees:{name}" for name in ("diff", "merge", "discard")},
    "wait": "wait:wait",
    "adopt": "adopt:adopt",
    "fork": "fork:fork",
    "export": "transfer:export_sessions",
    "import": "transfer:import_sessions",
}


@click.group(cls=LazyGroup, lazy=_OTHER_COMMANDS)
def sessions() -> None:
    """List, read, steer and end sessions.

    A SESSION is a key, a label or an id. Except for kill and delete, the start of just one of those will do.
    """


@sessions.command("list")
@click.option("--search", metavar="TEXT", help="Only those with this in their key, label or title.")
@click.option("--agent", metavar="ID", shell_complete=complete_agent, help="Only this agent's.")
@click.option("--state", type=click.Choice(["idle", "running", "error"]), help="Only those in this state.")
@click.option("--activity", type=click.Choice(ACTIVITIES), help="Only those that are doing this.")
@click.option("--cwd", metavar="DIR", type=click.Path(), help="Only those that work in this directory.")
@click.option("--spawned-by", metavar="SESSION", shell_complete=complete_session, help="Only its sub-agents.")
@click.option("-n", "--limit", metavar="N", type=click.IntRange(1), default=100, show_default=True, help="At most N.")
@click.option("--all", "everything", is_flag=True, help="No limit.")
@gateway_options
@json_option
def list_sessions(
    target: Target,
    search: str | None,
    agent: str | None,
    state: str | None,
    activity: str | None,
    cwd: str | None,
    spawned_by: str | None,
    limit: int,
    everything: bool,
    as_json: bool,
) -> None:
    """List sessions as a tree, newest activity first."""
    client = connect(target)
    filters = {"search": search, "agentId": agent, "state": state, "activity": activity}
    filters["cwd"] = cwd and os.path.abspath(cwd)
    filters["spawnedBy"] = spawned_by and resolve(client, spawned_by)
    result = all_pages(client, "sessions.list", "sessions", filters, None if everything else limit)
    if as_json:
        return print_json(result)
    rows = _tree_rows(result["sessions"]) if on_terminal() else map(_plain_row, result["sessions"])
    nothing = "No session matches." if any(filters.values()) else "No sessions yet. `gatewayd prompt TEXT` starts one."
    print_table(("SESSION", "AGENT", "STATE", "PROJECT", "ACTIVE", "TITLE"), rows, nothing, ("AGENT", "PROJECT"))
    if "nextCursor" in result:
        tell(f"There are more than these {limit}; --all lists every one.")
    return None


def _plain_row(row: Json) -> tuple[object, ...]:
    usual = (row["key"], row["agentId"], row["state"], when(row["lastActivityAt"]), row["title"])
    attention = (row["activity"], row["name"], "unread" if row["unread"] else None, row["silentMs"])
    return *usual, row["label"], row["cwd"], row["parentSessionKey"], *attention


def _last_heard(row: Json) -> str:
    if row["activity"] == "running" and row["silentMs"] is not None:
        return f"silent {duration(row['silentMs'])}"
    ago = when(row["lastActivityAt"])
    return f"unread {ago.removesuffix(' ago')}" if row["unread"] else ago


def _tree_rows(listed: list[Json]) -> list[tuple[object, ...]]:
    rows = {row["key"]: row for row in listed}

    def cells(key: str, guide: str) -> tuple[object, ...]:
        row = rows[key]
        # Not the row's `name`, which may be a title: kill and delete take none.
        name = row["label"] or min(key, row["sessionId"], key=len)
        directory = dig(row, "worktree", "project") or row["cwd"]
        project = shortened(os.path.basename(directory) or directory, _PROJECT_CHARACTERS)
        return guide + name, row["agentId"], row["activity"], project, _last_heard(row), row["title"]

    return [cells(key, guide) for key, guide in tree({key: row["parentSessionKey"] for key, row in rows.items()})]


@sessions.command()
@click.argument("session", shell_complete=complete_session)
@gateway_options
@json_option
def show(target: Target, session: str, as_json: bool) -> None:
    """Show one session, with its processes, queue, usage, and what can be chosen in it."""
    client = connect(target)
    row = client.call("sessions.status", key=resolve(client, session))
    if as_json:
        return print_json(row)
    options, identity, worktree = row["runtimeOptions"], row["identity"], row.get("worktree")
    current = {choice["kind"]: choice["current"] for choice in row["choices"]}
    return print_fields(
        {
            "Name": row["name"],
            "Key": row["key"],
            "Id": row["sessionId"],
            "Label": row["label"],
            "Title": row["title"],
            "Agent": row["agentId"] + (" (oneshot)" if row["mode"] == "oneshot" else ""),
            "Resume id": identity.get("agentSessionId") or identity.get("acpxSessionId"),
            "Directory": short_path(row["cwd"]),
            "Project": worktree and short_path(worktree["project"]),
            "Branch": worktree and worktree["branch"],
            "Activity": row["activity"] + (" (waiting for room: see `runtime.max_runtimes`)" * row["waitingForRoom"]),
            "State": row["state"] + (" (its last run was killed)" if row["abortedLastRun"] else ""),
            "Run": row["activeRunId"] and f"{row['activeRunId']}, silent for {duration(row['silentMs'] or 0)}",
            "Queued": row["queued"] or None,
            "Queue": list(map(_queued, row["queue"])),
            "Approvals": f"{row['pendingApprovals']} waiting" if row["pendingApprovals"] else None,
            "Last error": row["lastError"],
            "Processes": _runtime(row["runtime"]),
            "Permissions": row["permissions"],
            "Model": current.get("model", options.get("modelId")),
            "Models": _values_of(row["choices"], "model"),
            "Mode": current.get("mode", options.get("modeId")),
            "Modes": _values_of(row["choices"], "mode"),
            "Options": _options(row["choices"]) or (None if current else _pairs(options.get("config"))),
            "Usage": _pairs(row["usage"]),
            "Parent": row["parentSessionKey"],
            "Forked from": row.get("forkedFrom"),
            "Created": when(row["createdAt"]),
            "Active": when(row["lastActivityAt"]),
        }
    )


def _values(choice: Json) -> str:
    return ", ".join(map(spelt, choice["values"]))


def _values_of(choices: list[Json], kind: str) -> str | None:
    return next((_values(choice) for choice in choices if choice["kind"] == kind), None)


def _options(choices: list[Json]) -> list[str]:
    """Some agents offer their mode a second time, as an option."""
    shown = {choice["kind"] for choice in choices}
    others = (each for each in choices if each["kind"] == "option" and each["optionId"] not in shown)
    return [f"{each['optionId']}={spelt(each['current'])} (of {_values(each)})" for each in others]


def _queued(run: Json) -> str:
    return f"{run['runId']} ({'held' if run['held'] else 'queued'}) {shortened(run['text'], _QUEUED_CHARACTERS)}"


def _runtime(runtime: Json | None) -> str:
    if runtime is None:
        return "none; the next prompt wakes the agent"
    tree_size = f"{counted(runtime['processes'], 'process')}, {size(runtime['rssBytes'])}"
    return f"agent pid {runtime['pid']}, {tree_size}{'' if on_terminal() else ' bytes'}, lease {runtime['leaseId']}"


def _pairs(values: dict[str, Any] | None) -> str | None:
    shown = {name: value for name, value in (values or {}).items() if name not in ("sessionUpdate", "_meta")}
    return (
        ", ".join(
            f"{name} {' '.join(map(str, value.values())) if isinstance(value, dict) else value}"
            for name, value in shown.items()
        )
        or None
    )

"""The `gatewayd sessions …` commands that act on a session."""

import os
import sys

import click

from gatewayd.cli import exit_status
from gatewayd.cli.commands.completion import complete_session
from gatewayd.cli.common import (
    PERMISSIONS,
    asking_agent,
    command_line,
    connect,
    connect_lastingly,
    find_session,
    gateway_options,
    json_option,
    resolve,
)
from gatewayd.cli.composing.choices import choice_options
from gatewayd.cli.composing.files import file_option, read_files, send_message
from gatewayd.cli.composing.text import message_text
from gatewayd.cli.display.text import counted, one_line, print_json, tell
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import Target
from gatewayd.errors import NotFound
from gatewayd.shapes import Json

_session_argument = click.argument("session", shell_complete=complete_session)


def _report(result: Json, as_json: bool, message: str) -> None:
    if as_json:
        print_json(result)
    else:
        tell(message)


def _exactly(client: RpcClient, name: str) -> str:
    if key := find_session(client, name):
        return key
    raise NotFound("session_not_found", f"No session has the key, label or id {name!r}; this command takes no prefix.")


@click.command()
@_session_argument
@click.argument("text", nargs=-1)
@click.option(
    "--mode",
    type=click.Choice(["followup", "interrupt", "steer"]),
    default="followup",
    show_default=True,
    help="If a turn is running: go after it, cancel it first, or join it.",
)
@file_option
@click.option("--idempotency-key", metavar="KEY", help="Sending again with the same key gives the same run.")
@click.option("--timeout", metavar="SECONDS", type=click.FloatRange(0, min_open=True), help="Stop the turn after this.")
@gateway_options
@json_option
def send(
    target: Target,
    session: str,
    text: tuple[str, ...],
    mode: str,
    paths: tuple[str, ...],
    idempotency_key: str | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Send TEXT and what is piped to stdin, and print the run's id at once."""
    files, message, client = read_files(paths), message_text(text), connect_lastingly(target)
    options = {"mode": mode, "idempotencyKey": idempotency_key, "timeoutSeconds": timeout}
    key = resolve(client, session)
    with asking_agent(target, None):
        sent = send_message(client, files, is_remote=bool(target.url), key=key, message=message, **options)
    if not as_json:
        click.echo(one_line(sent["runId"]))
    _report(sent, as_json, f"The run is {sent['status']}. {sent.get('note', '')}".rstrip())


@click.command()
@_session_argument
@click.option("--run", metavar="ID", help="Cancel this run, which may be a queued one.")
@gateway_options
@json_option
def cancel(target: Target, session: str, run: str | None, as_json: bool) -> None:
    """Ask the agent to stop its turn, or its work outside one. No process is ended."""
    client = connect(target)
    key = resolve(client, session)
    before = client.call("sessions.status", key=key)  # the result does not say what was cancelled
    result = client.call("sessions.cancel", key=key, runId=run)
    said = _what_was_cancelled(before, run) if result["cancelled"] else f"Nothing to cancel in {key}."
    if run is None and (held := _held(before)):
        release, drop = (command_line(target, "sessions", verb, key) for verb in ("continue", "cancel"))
        said += f"\nStill held: {counted(held, 'prompt')}. `{release}` releases the queue; `{drop} --run ID` drops one."
    _report(result, as_json, said)


def _what_was_cancelled(before: Json, run: str | None) -> str:
    key = before["key"]
    if any(queued["runId"] == run for queued in before["queue"]):
        return f"Dropped {run} from the queue of {key}."
    if run or before["activeRunId"]:
        return f"Cancelled the turn of {key}."
    return f"Asked the agent of {key} to stop its background work."


def _held(status: Json) -> int:
    return sum(queued["held"] for queued in status["queue"])


@click.command("continue")
@_session_argument
@gateway_options
@json_option
def continue_queue(target: Target, session: str, as_json: bool) -> None:
    """Release a queue that failures have held."""
    client = connect(target)
    key = resolve(client, session)
    held = _held(client.call("sessions.status", key=key))
    said = f"Released {counted(held, 'prompt')} in {key}." if held else f"Nothing was held in {key}."
    _report(client.call("sessions.continue", key=key), as_json, said)


@click.command()
@_session_argument
@click.option("--label", help="A unique name; empty removes it.")
@click.option("--title", help="What lists show; empty removes it.")
@click.option("--permissions", type=click.Choice(PERMISSIONS), help="The policy for approvals.")
@choice_options
@click.option("--cwd", metavar="DIR", type=click.Path(), help="Move a session that is not working to this directory.")
@gateway_options
@json_option
def patch(target: Target, session: str, chosen: Json, cwd: str | None, as_json: bool, **fields: str | None) -> None:
    """Change a session's names, permissions, model, mode, options or directory."""
    changes: Json = {name: value or None for name, value in fields.items() if value is not None}
    if chosen:
        changes |= {"runtimeOptions": chosen, "check": True}
    if cwd:
        changes["cwd"] = os.path.abspath(cwd)
    if not changes:
        raise click.UsageError("Give --label, --title, --permissions, --model, --mode, --option or --cwd.")
    client = connect(target)
    key = resolve(client, session)
    with asking_agent(target, client.call("sessions.status", key=key)["agentId"] if chosen else None):
        row = client.request("sessions.patch", {"key": key, **changes})
    _report(row, as_json, f"Changed {key}.")


@click.command()
@_session_argument
@click.option("--discard", is_flag=True, help="Also forget the agent's own session, so that it is not resumed.")
@gateway_options
@json_option
def close(target: Target, session: str, discard: bool, as_json: bool) -> None:
    """End a session's processes. The next prompt wakes it."""
    client = connect(target)
    key = resolve(client, session)
    result = client.call("sessions.close", key=key, discardPersistentState=discard)
    _report(result, as_json, f"Closed {key}. Its history is kept, and the next prompt wakes it.")


@click.command()
@_session_argument
@click.option("--run", metavar="ID", help="Kill only if this run has not ended.")
@gateway_options
@json_option
def kill(target: Target, session: str, run: str | None, as_json: bool) -> None:
    """Stop a session and all its sub-agents, now."""
    client = connect(target)
    result = client.call("sessions.kill", key=_exactly(client, session), runId=run)
    killed = result["killed"]
    said = f"Killed {counted(len(killed), 'session')}: {', '.join(killed)}" if killed else "There was nothing to kill."
    _report(result, as_json, said)


@click.command()
@_session_argument
@click.option("--recap", is_flag=True, help="Give the agent the end of the transcript with the next prompt.")
@gateway_options
@json_option
def reset(target: Target, session: str, recap: bool, as_json: bool) -> None:
    """Make the agent start afresh. The history is kept."""
    client = connect(target)
    key = resolve(client, session)
    said = f"Reset {key}. The next prompt starts the agent afresh{', with a recap' if recap else ''}."
    _report(client.call("sessions.reset", key=key, recap=recap), as_json, said)


@click.command()
@click.argument("names", metavar="SESSION...", nargs=-1, required=True, shell_complete=complete_session)
@click.option("-y", "--yes", is_flag=True, help="Do not ask first, even on a terminal.")
@gateway_options
@json_option
def delete(target: Target, names: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """End sessions' processes, and erase their history. If a name is wrong, nothing is erased."""
    client = connect(target)
    keys = list(dict.fromkeys(_exactly(client, name) for name in names))
    asks = not yes and sys.stdin.isatty() and sys.stderr.isatty()
    question = f"Erase {one_line(', '.join(keys))} and {'their' if keys[1:] else 'its'} history for good?"
    if asks and not click.confirm(question, err=True):
        sys.exit(exit_status.FAILED)
    for key in keys:
        client.call("sessions.delete", key=key)
        if not as_json:
            tell(f"Deleted {key}.")
    if as_json:
        print_json({})

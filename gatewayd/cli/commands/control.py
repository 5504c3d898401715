"""The `gatewayd sessions …` commands that act on a session or a run."""

import sys

import click

from gatewayd.cli import exit_status
from gatewayd.cli.commands.completion import complete_session
from gatewayd.cli.common import (
    PERMISSIONS,
    command_line,
    connect,
    find_session,
    gateway_options,
    json_option,
    message_text,
    resolve,
)
from gatewayd.cli.display.narrator import ending_remark
from gatewayd.cli.display.text import counted, one_line, print_json, printable, tell
from gatewayd.cli.following.watch import LONGEST_WAIT_SECONDS, UNFINISHED
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import Target
from gatewayd.errors import NotFound
from gatewayd.shapes import Json, dig

_HOLD_POLL_SECONDS = 1  # a hold does not end `sessions.wait`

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
@click.option("--idempotency-key", metavar="KEY", help="Sending again with the same key gives the same run.")
@click.option("--timeout", metavar="SECONDS", type=click.FloatRange(0, min_open=True), help="Stop the turn after this.")
@gateway_options
@json_option
def send(
    target: Target,
    session: str,
    text: tuple[str, ...],
    mode: str,
    idempotency_key: str | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Send TEXT or stdin, and print the run's id at once."""
    message, client = message_text(text), connect(target)
    options = {"mode": mode, "idempotencyKey": idempotency_key, "timeoutSeconds": timeout}
    sent = client.call("sessions.send", key=resolve(client, session), message=message, **options)
    if not as_json:
        click.echo(one_line(sent["runId"]))
    _report(sent, as_json, f"The run is {sent['status']}. {sent.get('note', '')}".rstrip())


@click.command()
@click.argument("run")
@gateway_options
@json_option
def wait(target: Target, run: str, as_json: bool) -> None:
    """Wait for a run to end, and print the answer.

    The exit status is the one that `prompt` would give. Ctrl-C leaves the run alone.
    """
    client = connect(target)
    outcome = client.call("sessions.wait", runId=run, timeoutSeconds=0)
    while outcome["status"] == "queued" and not outcome.get("held"):
        outcome = client.call("sessions.wait", runId=run, timeoutSeconds=_HOLD_POLL_SECONDS)
    if outcome.get("held"):
        tell(f"The run is held. Waiting until `{command_line(target, 'sessions', 'continue', outcome['key'])}`.")
    while outcome["status"] in UNFINISHED:
        outcome = client.call("sessions.wait", runId=run, timeoutSeconds=LONGEST_WAIT_SECONDS)
    if as_json:
        print_json(outcome)
    else:
        if outcome["text"]:
            click.echo(printable(outcome["text"]).removesuffix("\n"))
        if outcome.get("truncated"):
            tell("That is only the end of a very long answer; `gatewayd sessions history` has it all.")
        if exit_status.of_run(outcome):
            why = dig(outcome, "error", "message") or ending_remark(outcome)
            tell(why or f"The run ended as {outcome['status']}.")
    sys.exit(exit_status.of_run(outcome))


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
@click.option("--mode", metavar="ID", help="One of the agent's modes, such as plan.")
@gateway_options
@json_option
def patch(target: Target, session: str, mode: str | None, as_json: bool, **fields: str | None) -> None:
    """Change a session's label, title, permissions or mode."""
    changes: Json = {name: value or None for name, value in fields.items() if value is not None}
    if mode is not None:
        changes["runtimeOptions"] = {"modeId": mode}
    if not changes:
        raise click.UsageError("Give --label, --title, --permissions or --mode.")
    client = connect(target)
    key = resolve(client, session)
    _report(client.request("sessions.patch", {"key": key, **changes}), as_json, f"Changed {key}.")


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
@gateway_options
@json_option
def reset(target: Target, session: str, as_json: bool) -> None:
    """Make the agent start afresh. The history is kept."""
    client = connect(target)
    key = resolve(client, session)
    _report(client.call("sessions.reset", key=key), as_json, f"Reset {key}. The next prompt starts the agent afresh.")


@click.command()
@_session_argument
@click.option("-y", "--yes", is_flag=True, help="Do not ask first, even on a terminal.")
@gateway_options
@json_option
def delete(target: Target, session: str, yes: bool, as_json: bool) -> None:
    """End a session's processes, and erase its history."""
    client = connect(target)
    key = _exactly(client, session)
    asks = not yes and sys.stdin.isatty() and sys.stderr.isatty()
    if asks and not click.confirm(f"Erase {one_line(key)} and its history for good?", err=True):
        sys.exit(exit_status.FAILED)
    _report(client.call("sessions.delete", key=key), as_json, f"Deleted {key}.")

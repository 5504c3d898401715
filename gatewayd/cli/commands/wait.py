"""`gatewayd sessions wait`."""

import sys
from collections.abc import Iterator
from itertools import islice

import click

from gatewayd.cli import exit_status
from gatewayd.cli.commands.completion import complete_session
from gatewayd.cli.common import command_line, connect_lastingly, gateway_options, json_option, resolve
from gatewayd.cli.display.narrator import ending_remark
from gatewayd.cli.display.text import print_json, printable, tell
from gatewayd.cli.following.watch import LONGEST_WAIT_SECONDS, UNFINISHED
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError, NotFound
from gatewayd.shapes import Json, dig

_HOLD_POLL_SECONDS = 1  # a hold does not end `sessions.wait`
_PROMPTS_TRIED = 20  # one that steered a turn, or was imported, is no run


@click.command()
@click.argument("name", metavar="RUN|SESSION", shell_complete=complete_session)
@gateway_options
@json_option
def wait(target: Target, name: str, as_json: bool) -> None:
    """Wait for a run, or a session's last run, to end, and print the answer.

    The exit status is the one that `prompt` would give. Ctrl-C leaves the run alone.
    """
    client = connect_lastingly(target)
    outcome = _outcome_so_far(client, name) or _last_outcome(client, name)
    run = outcome["runId"]
    while outcome["status"] == "queued" and not outcome.get("held"):
        outcome = client.call("sessions.wait", runId=run, timeoutSeconds=_HOLD_POLL_SECONDS)
    if outcome.get("held"):
        tell(f"The run is held. Waiting until `{command_line(target, 'sessions', 'continue', outcome['key'])}`.")
    while outcome["status"] in UNFINISHED:
        outcome = client.call("sessions.wait", runId=run, timeoutSeconds=LONGEST_WAIT_SECONDS)
    if as_json:
        print_json(outcome)
    else:
        _show(outcome)
    sys.exit(exit_status.of_run(outcome))


def _show(outcome: Json) -> None:
    if outcome["text"]:
        click.echo(printable(outcome["text"]).removesuffix("\n"))
    if outcome.get("truncated"):
        tell("That is only the end of a very long answer; `gatewayd sessions history` has it all.")
    if exit_status.of_run(outcome):
        why = dig(outcome, "error", "message") or ending_remark(outcome)
        tell(why or f"The run ended as {outcome['status']}.")


def _outcome_so_far(client: RpcClient, run_id: str) -> Json | None:
    try:
        return dict(client.call("sessions.wait", runId=run_id, timeoutSeconds=0))
    except GatewayError as error:
        if error.reason not in ("run_not_found", "invalid_params"):
            raise
        return None


def _last_outcome(client: RpcClient, name: str) -> Json:
    try:
        key = resolve(client, name)
    except GatewayError as error:
        if error.reason != "session_not_found":
            raise
        raise NotFound("run_not_found", f"There is no run or session {name[:200]!r}.") from None
    for run_id in islice(_run_ids(client, key), _PROMPTS_TRIED):
        if (outcome := _outcome_so_far(client, run_id)) and outcome["key"] == key:  # a fork names its original's too
            return outcome
    raise NotFound("run_not_found", f"Session {key} has no run to wait for.")


def _run_ids(client: RpcClient, key: str) -> Iterator[str]:
    """The last first. A prompt's message has the id of its run."""
    status = client.call("sessions.status", key=key)
    yield from filter(None, [*(run["runId"] for run in reversed(status["queue"])), status["activeRunId"]])
    page: Json = {"nextCursor": None}
    while "nextCursor" in page:
        page = client.call("sessions.get", key=key, cursor=page["nextCursor"])
        prompts = (each for each in reversed(page["messages"]) if each["role"] == "user")
        yield from (each["messageId"] for each in prompts if each.get("messageId"))

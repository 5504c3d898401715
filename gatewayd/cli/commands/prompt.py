"""`gatewayd prompt`: find or create the session, send the message, and follow its turn."""

import os
import signal
import sys

import click

from gatewayd.cli import exit_status
from gatewayd.cli.commands.completion import complete_agent, complete_session
from gatewayd.cli.common import (
    PERMISSIONS,
    command_line,
    connect,
    find_session,
    gateway_options,
    json_option,
    message_text,
)
from gatewayd.cli.display.text import one_line, print_json, tell
from gatewayd.cli.following.turn import FollowedTurn
from gatewayd.cli.following.watch import Watch
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json


@click.command()
@click.argument("text", nargs=-1)
@click.option("-a", "--agent", metavar="ID", shell_complete=complete_agent, help="The agent; see `gatewayd agents`.")
@click.option(
    "-s",
    "--session",
    metavar="S",
    shell_complete=complete_session,
    help="Use the session with this key, label or id; if there is none, create it with this key.",
)
@click.option("--cwd", metavar="DIR", type=click.Path(), help="Where a new session works.  [default: here]")
@click.option("--permissions", type=click.Choice(PERMISSIONS), help="The session's policy for approvals, from now on.")
@click.option("--timeout", metavar="SECONDS", type=click.FloatRange(0, min_open=True), help="Stop the turn after this.")
@click.option("-d", "--detach", is_flag=True, help="Print the session's key and return; the turn goes on.")
@gateway_options
@json_option
def prompt(
    target: Target,
    text: tuple[str, ...],
    agent: str | None,
    session: str | None,
    cwd: str | None,
    permissions: str | None,
    timeout: float | None,
    detach: bool,
    as_json: bool,
) -> None:
    """Run one turn, and stream the answer.

    The message is TEXT, or stdin. The agent's answer goes to stdout, and all else to stderr. Ctrl-C cancels the turn;
    a second one detaches.

    \b
    Exit status:
      0 done         5 the agent stopped early    124 timed out    137 killed
      1 failed       6 the daemon stopped         130 cancelled
    """
    message, client = message_text(text), connect(target)
    row = _open_session(client, session, agent, cwd and os.path.abspath(cwd), permissions)
    key = row["key"]
    watch = Watch(client.link, key, row.get("lastSeq", 0))
    turn = FollowedTurn(watch, target, as_json=as_json)
    if not detach:
        signal.signal(signal.SIGINT, lambda *_: turn.interrupt())  # before sending, so that no turn escapes it
    sent = client.call("sessions.send", key=key, message=message, timeoutSeconds=timeout)
    if detach and as_json:
        print_json({**sent, "key": key})
    elif detach:
        click.echo(one_line(key))
        tell(f"Run {sent['runId']} is {sent['status']}. To follow it: {command_line(target, 'attach', key)}")
    else:
        outcome = turn.follow(sent)
        if as_json:
            print_json(outcome)
        elif session is None and sys.stderr.isatty():
            hint = f"To go on: {command_line(target, 'prompt', '-s', key)} TEXT"
            click.secho(one_line(hint), dim=True, err=True)
        sys.exit(exit_status.of_run(outcome))


def _open_session(
    client: RpcClient, name: str | None, agent: str | None, cwd: str | None, permissions: str | None
) -> Json:
    # No prefix here: a new session `fix` must not turn out to be the old `fix-login`.
    if name is not None and (key := find_session(client, name)):
        return _join(client, key, agent, cwd, permissions)
    try:
        row: Json = client.call("sessions.create", key=name, agentId=agent, cwd=cwd or _here(), permissions=permissions)
    except GatewayError as error:
        if name is None or error.reason != "key_taken":
            raise
        return _join(client, name, agent, cwd, permissions)  # another command was quicker
    return row


def _join(client: RpcClient, key: str, agent: str | None, cwd: str | None, permissions: str | None) -> Json:
    row: Json = client.call("sessions.status", key=key)
    if agent not in (None, row["agentId"]):
        message = f"Session {key} has the agent {row['agentId']}. Leave out --agent, or name a new session."
        raise GatewayError("other_agent", message)
    if cwd and os.path.realpath(cwd) != os.path.realpath(row["cwd"]):
        raise GatewayError("other_cwd", f"Session {key} works in {row['cwd']}. Leave out --cwd, or name a new session.")
    if permissions not in (None, row["permissions"]):
        client.call("sessions.patch", key=key, permissions=permissions)
    return row


def _here() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise GatewayError("cwd_missing", "The current directory no longer exists.") from None

"""`gatewayd prompt`: find or create the session, send the message, and follow its turn."""

import os
import signal
import sys
from contextlib import nullcontext, suppress

import click

from gatewayd.cli import exit_status
from gatewayd.cli.commands.completion import complete_agent, complete_session
from gatewayd.cli.common import (
    PERMISSIONS,
    asking_agent,
    command_line,
    connect,
    connect_lastingly,
    find_session,
    gateway_options,
    json_option,
)
from gatewayd.cli.composing.choices import choice_options
from gatewayd.cli.composing.files import file_option, read_files, send_message
from gatewayd.cli.composing.text import message_text
from gatewayd.cli.display.progress import while_slow
from gatewayd.cli.display.text import one_line, print_json, tell
from gatewayd.cli.following.turn import FollowedTurn, Output, has_keyboard
from gatewayd.cli.following.watch import Watch
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json, dig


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
@click.option("-w", "--worktree", is_flag=True, help="Give a new session a git worktree of its own.")
@click.option("--base", metavar="REF", help="Start that at REF.  [default: your checkout, as it stands]")
@choice_options
@file_option
@click.option("--permissions", type=click.Choice(PERMISSIONS), help="The session's policy for approvals, from now on.")
@click.option("--timeout", metavar="SECONDS", type=click.FloatRange(0, min_open=True), help="Stop the turn after this.")
@click.option("-d", "--detach", is_flag=True, help="Print the session's key and return; the turn goes on.")
@click.option("--stream-json", is_flag=True, help="Print each update, then the ending, as a line of JSON.")
@gateway_options
@json_option
def prompt(
    target: Target,
    text: tuple[str, ...],
    agent: str | None,
    session: str | None,
    cwd: str | None,
    worktree: bool,
    base: str | None,
    chosen: Json,
    paths: tuple[str, ...],
    permissions: str | None,
    timeout: float | None,
    detach: bool,
    stream_json: bool,
    as_json: bool,
) -> None:
    """Run one turn, and stream the answer.

    The message is TEXT, then what is piped to stdin. The agent's answer goes to stdout, and all else to stderr. Ctrl-C
    cancels the turn; a second one detaches.

    \b
    Exit status:
      0 done         5 the agent stopped early    124 timed out    137 killed
      1 failed       6 the daemon stopped         130 cancelled
    """
    if stream_json and (as_json or detach):
        raise click.UsageError("--stream-json goes with neither --json nor --detach.")
    if base is not None and not worktree:
        raise click.UsageError("--base goes only with --worktree.")
    files, message, client = read_files(paths), message_text(text), connect_lastingly(target)
    # A script that waits for its turn would hang on a question, so its agent is not told that it may ask.
    settings = {"permissions": permissions, "questions": detach or has_keyboard()}
    settings |= {"worktree": True, "base": base} if worktree else {}
    with while_slow("Making a worktree") if worktree else nullcontext():
        row, is_new = _open_session(client, session, agent, cwd and os.path.abspath(cwd), settings)
    if worktree and not (is_new or _works_in_its_worktree(row)):
        message = f"Session {row['key']} does not work in a worktree of its own."
        raise GatewayError("no_worktree", f"{message} Name a new session, or use `sessions fork --worktree`.")
    if base is not None and not is_new:
        raise GatewayError("other_base", f"Session {row['key']} has begun. Leave out --base, or name a new session.")
    key = row["key"]
    watch = Watch(client.link, key, row.get("lastSeq", 0), answers=has_keyboard())
    output: Output = "stream-json" if stream_json else "json" if as_json else "text"
    turn = FollowedTurn(watch, target, row["agentId"], output)
    try:
        with asking_agent(target, row["agentId"]):
            if chosen or permissions not in (None, row["permissions"]):
                client.call(
                    "sessions.patch", key=key, runtimeOptions=chosen or None, permissions=permissions, check=True
                )
            if not detach:
                _announce_person(target, watch)
                signal.signal(signal.SIGINT, lambda *_: turn.interrupt())  # before sending, so that no turn escapes it
            sent = send_message(
                client, files, is_remote=bool(target.url), key=key, message=message, timeoutSeconds=timeout
            )
    except GatewayError, KeyboardInterrupt:
        if is_new:
            _delete_if_unused(client, key)
        raise
    if detach and as_json:
        print_json({**sent, "key": key})
    elif detach:
        click.echo(one_line(key))
        tell(f"Run {sent['runId']} is {sent['status']}. To follow it: {command_line(target, 'attach', key)}")
    else:
        outcome = turn.follow(sent)
        if output != "text":
            print_json({"type": "end", **outcome} if stream_json else outcome)
        elif worktree:
            review = ", ".join(command_line(target, "sessions", verb, key) for verb in ("diff", "merge"))
            click.secho(one_line(f"Its changes are in {row['worktree']['path']}. Next: {review}"), dim=True, err=True)
        elif session is None and sys.stderr.isatty():
            hint = f"To go on: {command_line(target, 'prompt', '-s', key)} TEXT"
            click.secho(one_line(hint), dim=True, err=True)
        sys.exit(exit_status.of_run(outcome))


def _works_in_its_worktree(row: Json) -> bool:
    """One that was moved out of it still has it."""
    return bool(row.get("worktree")) and f"{row['cwd']}/".startswith(f"{row['worktree']['path']}/")


def _announce_person(target: Target, watch: Watch) -> None:
    """The watch subscribes after the prompt is sent, and by then a quick question may be declined as unattended."""
    if watch.answers:
        stand_in = connect(target)
        stand_in.call("sessions.subscribe", key=watch.key, answers=True)
        watch.soon(lambda: watch.when_caught_up(stand_in.link.close))


def _open_session(
    client: RpcClient, name: str | None, agent: str | None, cwd: str | None, settings: Json
) -> tuple[Json, bool]:
    """Its row, and whether this command made it."""
    # No prefix here: a new session `fix` must not turn out to be the old `fix-login`.
    if name is not None and (key := find_session(client, name)):
        return _join(client, key, agent, cwd), False
    try:
        row: Json = client.call("sessions.create", key=name, agentId=agent, cwd=cwd or _here(), **settings)
    except GatewayError as error:
        if name is None or error.reason != "key_taken":
            raise
        return _join(client, name, agent, cwd), False  # another command was quicker
    return row, True


def _join(client: RpcClient, key: str, agent: str | None, cwd: str | None) -> Json:
    row: Json = client.call("sessions.status", key=key)
    if agent not in (None, row["agentId"]) and agent not in _aliases(client, row["agentId"]):
        message = f"Session {key} has the agent {row['agentId']}. Leave out --agent, or name a new session."
        raise GatewayError("other_agent", message)
    if cwd and os.path.realpath(cwd) not in (os.path.realpath(row["cwd"]), dig(row, "worktree", "project")):
        raise GatewayError("other_cwd", f"Session {key} works in {row['cwd']}. Leave out --cwd, or name a new session.")
    return row


def _aliases(client: RpcClient, agent_id: str) -> list[str]:
    return next((each["aliases"] for each in client.call("agents.list")["agents"] if each["id"] == agent_id), [])


def _delete_if_unused(client: RpcClient, key: str) -> None:
    """Another command may have joined it by its name meanwhile."""
    with suppress(GatewayError):
        if not client.call("sessions.get", key=key, limit=1)["messages"]:
            client.call("sessions.delete", key=key)


def _here() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise GatewayError("cwd_missing", "The current directory no longer exists.") from None

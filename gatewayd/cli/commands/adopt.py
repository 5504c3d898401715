"""`gatewayd sessions adopt`: the threads that an agent has made without gatewayd."""

import os
import sys

import click

from gatewayd.cli import exit_status
from gatewayd.cli.commands.completion import complete_agent
from gatewayd.cli.common import asking_agent, connect, gateway_options, json_option
from gatewayd.cli.display.tables import on_terminal, print_table, short_path, when
from gatewayd.cli.display.text import counted, one_line, print_json, tell
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import Target
from gatewayd.errors import Disconnected, GatewayError
from gatewayd.shapes import Json


@click.command()
@click.argument("threads", metavar="[THREAD]...", nargs=-1)
@click.option("-a", "--agent", metavar="ID", shell_complete=complete_agent, help="Whose threads.")
@click.option("--cwd", metavar="DIR", type=click.Path(), help="Only the threads of this directory.")
@click.option("--all", "everything", is_flag=True, help="Adopt every one, oldest first.")
@gateway_options
@json_option
def adopt(
    target: Target, threads: tuple[str, ...], agent: str | None, cwd: str | None, everything: bool, as_json: bool
) -> None:
    """Make sessions of the agent's own threads, and print their keys.

    With no THREAD and no --all, list the threads. One that fails does not stop the rest.
    """
    if threads and everything:
        raise click.UsageError("Give THREAD or --all, not both.")
    client, cwd = connect(target), cwd and os.path.abspath(cwd)
    if threads:
        errors = _adopt(client, agent, dict.fromkeys(threads, cwd), as_json)
        sys.exit(min(map(exit_status.of_error, errors), default=0))
    with asking_agent(target, agent):
        listed = client.call("sessions.threads", agentId=agent, cwd=cwd)
    if everything:  # oldest first, so that the newest ends at the top of every list
        directories = {each["threadId"]: each["cwd"] for each in reversed(listed["threads"])}
        sys.exit(exit_status.FAILED if _adopt(client, agent, directories, as_json) else 0)
    return print_json(listed) if as_json else _show(listed)


def _show(listed: Json) -> None:
    rows = [
        (each["threadId"], when(each["updatedAt"]), short_path(each["cwd"]), each["title"])
        for each in listed["threads"]
    ]
    nothing = f"{listed['agentId']} lists no thread that gatewayd lacks."
    print_table(("THREAD", "ACTIVE", "DIRECTORY", "TITLE"), rows, nothing)
    if rows and on_terminal():
        tell("To adopt them, give their ids or --all.")


def _adopt(
    client: RpcClient, agent: str | None, directories: dict[str, str | None], as_json: bool
) -> list[GatewayError]:
    rows: list[Json] = []
    errors: dict[str, GatewayError] = {}
    for thread_id, cwd in directories.items():
        try:
            rows.append(client.call("sessions.adopt", threadId=thread_id, agentId=agent, cwd=cwd))
        except GatewayError as error:
            if isinstance(error, Disconnected) or error.reason in ("unknown_agent", "no_agent"):
                raise
            errors[thread_id] = error
            tell(f"gatewayd: {one_line(thread_id)} was not adopted: {error.message}")
        else:
            if not as_json:
                click.echo(one_line(rows[-1]["key"]))
    if as_json:
        failed = [{"threadId": thread_id, "error": error.to_wire()} for thread_id, error in errors.items()]
        print_json({"sessions": rows, "failed": failed})
    else:
        tell(f"Adopted {counted(len(rows), 'thread')}{f'; {len(errors)} failed' if errors else ''}.")
    return list(errors.values())

"""`gatewayd sessions fork`."""

import click

from gatewayd.cli.commands.completion import complete_agent, complete_session
from gatewayd.cli.common import connect, gateway_options, json_option, resolve
from gatewayd.cli.display.progress import while_slow
from gatewayd.cli.display.text import one_line, print_json
from gatewayd.client.target import Target


@click.command()
@click.argument("session", shell_complete=complete_session)
@click.option("-a", "--agent", metavar="ID", shell_complete=complete_agent, help="Hand it to another agent.")
@click.option("--at", "run", metavar="RUN", help="Copy up to this run's end, and not the last turn's.")
@click.option("-s", "--session", "new_key", metavar="KEY", help="The new session's key.")
@click.option("-w", "--worktree", is_flag=True, help="Give it a git worktree of its own.")
@gateway_options
@json_option
def fork(
    target: Target, session: str, agent: str | None, run: str | None, new_key: str | None, worktree: bool, as_json: bool
) -> None:
    """Copy a session into a new one, and print its key."""
    client = connect(target)
    key = resolve(client, session)
    with while_slow(f"Forking {key}"):
        row = client.call("sessions.fork", key=key, agentId=agent, atRunId=run, newKey=new_key, worktree=worktree)
    return print_json(row) if as_json else click.echo(one_line(row["key"]))

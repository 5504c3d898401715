"""`gatewayd backup` and `gatewayd restore`. They work on the state directory's files, and start no daemon."""

import click
lazy from msgspec import to_builtins

from gatewayd.cli.common import command_line, gateway_options, json_option
from gatewayd.cli.display.progress import while_slow
from gatewayd.cli.display.text import counted, one_line, print_json
from gatewayd.client.process_facts import inside_agent_tree
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError, Refused
lazy from gatewayd.backup import restoring
lazy from gatewayd.backup.restoring import Restored
lazy from gatewayd.backup.saving import save

_file_argument = click.argument("file", type=click.Path(readable=False))


@click.command()
@_file_argument
@json_option
@gateway_options
def backup(target: Target, file: str, as_json: bool) -> None:
    """Copy the sessions, their history and the named tokens to FILE.

    The copy is consistent, and only you can read it. The daemon may be serving, or not running.
    """
    _check_caller(target, "backup")
    with while_slow("Backing up"):
        saved = save(target.paths, file)
    if as_json:
        print_json(to_builtins(saved))
    else:
        click.echo(one_line(f"Backed up {counted(saved.sessions, 'session')} to {file}."))


@click.command()
@_file_argument
@json_option
@gateway_options
def restore(target: Target, file: str, as_json: bool) -> None:
    """Replace the database with the backup FILE. Stop the daemon first.

    The database from before is kept under another name. Prompts that were queued are held.
    """
    _check_caller(target, "restore")
    try:
        with while_slow("Restoring"):
            restored = restoring.restore(target.paths, file)
    except GatewayError as error:
        if error.reason == "already_running":
            again = command_line(target, "restore", file)
            error.add_note(f"Nothing was restored. Run: {command_line(target, 'stop')} && {again}")
        raise
    if as_json:
        print_json(to_builtins(restored))
    else:
        click.echo("\n".join(map(one_line, _report(target, file, restored))))


def _check_caller(target: Target, command: str) -> None:
    if target.url:
        message = (
            f"`gatewayd {command}` works on files, so run it on the gateway's machine, without --url or GATEWAYD_URL."
        )
        raise Refused("local_only", message)
    if inside_agent_tree(target.paths):
        raise Refused(
            "forbidden", f"This process runs inside an agent's session, and may not run `gatewayd {command}`."
        )


def _report(target: Target, file: str, restored: Restored) -> list[str]:
    lines = [f"Restored {counted(restored.sessions, 'session')} from {file}."]
    if restored.replaced:
        lines.append(f"The database from before is kept as {restored.replaced}")
    for key, count in restored.held.items():
        lines.append(
            f"{counted(count, 'queued prompt')} held until: {command_line(target, 'sessions', 'continue', key)}"
        )
    if not restored.tokens:
        return [*lines, "The backup has no named tokens, so none works now."]
    tokens = ", ".join(f"{token.name} ({token.role})" for token in restored.tokens)
    return [
        *lines,
        f"These named tokens work now, even if they were revoked after the backup: {tokens}",
        f"To revoke one: {command_line(target, 'token', 'revoke', 'NAME')}",
    ]

"""`gatewayd sessions diff`, `merge` and `discard`."""

import shlex
import sys

import click

from gatewayd.cli import exit_status
from gatewayd.cli.commands.completion import complete_session
from gatewayd.cli.common import connect, gateway_options, json_option, resolve
from gatewayd.cli.display.progress import while_slow
from gatewayd.cli.display.text import counted, one_line, print_json, printable, tell
from gatewayd.client.target import Target
from gatewayd.shapes import Json

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("session", shell_complete=complete_session)
@click.argument("path", required=False)
@click.option("--stat", is_flag=True, help="List the files, with the lines added and removed.")
@gateway_options
@json_option
def diff(target: Target, session: str, path: str | None, stat: bool, as_json: bool) -> None:
    """Print a session's changes as a patch that `git apply` takes.

    They are those of its worktree, or else its directory's uncommitted ones. PATH is from the repository's root.
    """
    client = connect(target)
    result = client.call("sessions.diff", key=resolve(client, session), path=path, patch=not stat)
    if as_json:
        print_json(result)
    elif stat:
        _print_files(result["files"])
    elif sys.stdout.isatty():
        lines = printable(result["patch"]).split("\n")
        click.echo("\n".join(click.style(line, fg=_COLOURS.get(line[:1])) for line in lines[:-1]), nl=len(lines) > 1)
    else:
        sys.stdout.buffer.write(result["patch"].encode())
        sys.stdout.buffer.flush()
    if result["truncated"]:
        tell("gatewayd: These are not all the changes, which are too large. Give a PATH for a part of them.")
        sys.exit(exit_status.FAILED)
    if not (result["files"] or as_json):
        tell("No changes.")


@click.command()
@click.argument("session", shell_complete=complete_session)
@gateway_options
@json_option
def merge(target: Target, session: str, as_json: bool) -> None:
    """Put a worktree's changes into your checkout, uncommitted. A conflict changes nothing."""
    client = connect(target)
    key = resolve(client, session)
    with while_slow(f"Merging {key}"):
        result = client.call("sessions.merge", key=key)
    if as_json:
        return print_json(result)
    _print_files(result["files"])
    return tell(f"Merged {counted(len(result['files']), 'file')}." if result["files"] else "Nothing to merge.")


@click.command()
@click.argument("session", shell_complete=complete_session)
@gateway_options
@json_option
def discard(target: Target, session: str, as_json: bool) -> None:
    """Remove a session's worktree and branch. A snapshot is kept for a week."""
    client = connect(target)
    key = resolve(client, session)
    with while_slow(f"Discarding the worktree of {key}"):
        result = client.call("sessions.discard", key=key)
    if as_json:
        return print_json(result)
    tell(f"Discarded the worktree of {key}, with {counted(len(result['files']), 'unmerged file')}.")
    if (ref := result["snapshot"]) and result["files"]:  # not `git diff`, whose output depends on the user's config
        command = f"git diff-tree --binary {shlex.join([f'{ref}~', ref])} | git apply"
        tell(f"For a week, this brings the changes back, in the repository's root: {command}")
    return tell(f"Its files are in {result['directory']}.") if result["directory"] else None


def _print_files(files: list[Json]) -> None:
    for file in files:
        lines = "binary" if file["added"] is None else f"+{file['added']} -{file['removed']}"
        name = f"{file['oldPath']} -> {file['path']}" if "oldPath" in file else file["path"]
        click.echo(f"{file['status']:<8}  {lines:<11}  {one_line(name)}")

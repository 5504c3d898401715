"""`gatewayd sessions export` and `import`. The command touches the file, so both work on a remote gateway too."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click

from gatewayd.cli.common import connect, gateway_options, json_option
from gatewayd.cli.display.text import counted, one_line, print_json, printable, tell
from gatewayd.cli.importing.pieces import pieces, rereadable
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError, RemoteError

_KEYS_SHOWN = 3


@click.command("export")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
@gateway_options
def export_sessions(target: Target, file: Path, as_json: bool) -> None:
    """Write every session and its transcript to FILE, as sessions.json."""
    client = connect(target)
    try:
        total = client.call("gateway.status")["sessions"]
    except RemoteError:  # only the bar needs it, and a damaged database may not be able to count
        total = 0
    piece = written = 0
    try:
        with _replacing(file) as draft, _progress("Exporting", total) as bar:
            while not (answer := client.call("sessions.export", piece=piece))["done"]:
                draft.write(answer["text"])
                bar.update(answer["sessions"] - written)
                piece, written = piece + 1, answer["sessions"]
    except OSError as error:
        raise GatewayError("export_failed", f"{file} cannot be written: {error.strerror}.") from None
    lost = answer.get("lost", [])
    if as_json:
        print_json({"file": os.path.abspath(file), "exported": answer["sessions"], "lost": lost})
    else:
        click.echo(printable(f"Exported {counted(answer['sessions'], 'session')} to {file}."))
    for loss in lost:
        tell(one_line(f"Session {loss['key']!r}: {loss['message']}"))
    if lost:
        tell(f"The database is damaged. All that could be read is in {file}.")
        sys.exit(1)


@click.command("import")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--skip-taken", is_flag=True, help="Leave out sessions whose key, label or id is taken.")
@click.option("--trust", is_flag=True, help="Also keep modes that skip approvals, extra directories, system prompts.")
@click.option("--agent", metavar="ID", help="For entries that name no agent. Default: the default agent.")
@click.option("--cwd", metavar="DIR", help="For entries that name no directory. Default: this one.")
@json_option
@gateway_options
def import_sessions(
    target: Target, file: Path, skip_taken: bool, trust: bool, agent: str | None, cwd: str | None, as_json: bool
) -> None:
    """Add the sessions in FILE, a sessions.json from gatewayd or OpenClaw: all of them, or none."""
    if cwd and not target.url:
        cwd = os.path.abspath(cwd)
    choices = {"skipTaken": skip_taken, "trust": trust, "agentId": agent, "cwd": cwd}
    try:
        with rereadable(file) as source, _progress("Importing", os.fstat(source).st_size) as bar:
            client = connect(target)
            for piece, (text, done) in enumerate(pieces(source, bar.update)):
                result = client.call("sessions.import", text=text, piece=piece, done=done, **choices)
    except (ValueError, RemoteError) as error:
        raise GatewayError("import_failed", f"Nothing was imported from {file}. {error}") from None
    if as_json:
        print_json(result)
        return
    click.echo(f"Imported {counted(len(result['imported']), 'session')}.")
    skipped = {"message": "Skipped, as the key, label or id is taken", "keys": result["skipped"]}
    for note in (skipped, *result["notes"]):
        if keys := note["keys"]:
            more = f" and {len(keys) - _KEYS_SHOWN} more" if len(keys) > _KEYS_SHOWN else ""
            click.echo(printable(f"{note['message']}: {', '.join(keys[:_KEYS_SHOWN])}{more}"))


@contextmanager
def _replacing(file: Path) -> Iterator[IO[str]]:
    """A private draft, which takes the file's place only once it is whole and on the disk."""
    if file.exists() and not file.is_file():
        raise GatewayError("export_failed", f"{file} is not a regular file, so an export cannot replace it.")
    real = Path(os.path.realpath(file))
    descriptor, draft_path = tempfile.mkstemp(dir=real.parent, prefix=".gatewayd-export-")
    try:
        with open(descriptor, "w", encoding="utf-8") as draft:
            yield draft
            draft.flush()
            os.fsync(descriptor)
        os.replace(draft_path, real)
    finally:
        Path(draft_path).unlink(missing_ok=True)


def _progress(label: str, length: int) -> Any:
    return click.progressbar(length=length, label=label, file=sys.stderr, hidden=not sys.stderr.isatty())

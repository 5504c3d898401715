"""`gatewayd sessions export` and `import`. The command touches the file, so both work on a remote gateway too."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click

from gatewayd.cli.common import connect, gateway_options, json_option
from gatewayd.cli.display.text import counted, print_json, printable
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError, RemoteError
from gatewayd.stdlib_json import NUMBER_HOOKS

_PIECE_CHARACTERS = 128 * 1024
_KEYS_SHOWN = 3

_Members = list[tuple[str, Any]]


@click.command("export")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
@gateway_options
def export_sessions(target: Target, file: Path, as_json: bool) -> None:
    """Write every session and its transcript to FILE, as sessions.json."""
    client = connect(target)
    total = client.call("gateway.status")["sessions"]
    piece = written = 0
    try:
        with _replacing(file) as draft, _progress("Exporting", total) as bar:
            while not (answer := client.call("sessions.export", piece=piece))["done"]:
                draft.write(answer["text"])
                bar.update(answer["sessions"] - written)
                piece, written = piece + 1, answer["sessions"]
    except OSError as error:
        raise GatewayError("export_failed", f"{file} cannot be written: {error.strerror}.") from None
    if as_json:
        print_json({"file": os.path.abspath(file), "exported": answer["sessions"]})
    else:
        click.echo(printable(f"Exported {counted(answer['sessions'], 'session')} to {file}."))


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
        members = _read(file)
        client = connect(target)
        with _progress("Importing", len(members)) as bar:
            for piece, (text, done) in enumerate(_pieces(_lines(members, bar))):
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


def _read(file: Path) -> _Members:
    """As pairs, because a dict would let the second of two equal keys overwrite the first."""
    outermost: _Members = []

    def remember(members: _Members) -> dict[str, Any]:
        nonlocal outermost
        outermost = members
        return dict(members)

    try:
        document = json.loads(file.read_bytes(), object_pairs_hook=remember, **NUMBER_HOOKS)
    except OSError as error:
        raise ValueError(f"It cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"It is not UTF-8 text (see byte {error.start}); save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"It is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise ValueError("Expected a JSON object from session key to session.")
    return outermost


def _lines(members: _Members, bar: Any) -> Iterator[dict[str, Any]]:
    for key, entry in members:
        transcript = entry.pop("transcript", None) if isinstance(entry, dict) else None
        if not isinstance(transcript, list | None):
            raise ValueError(f"Session {key!r}: Expected `transcript` to be an array.")
        yield {"key": key, "entry": entry}
        yield from ({"batch": batch} for batch in transcript or ())
        bar.update(1)


def _pieces(lines: Iterable[object]) -> Iterator[tuple[str, bool]]:
    """Each with whether it is the last."""
    text = ""
    for line in lines:
        # A lone surrogate can only travel as its escape.
        text += json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace").decode()
        text += "\n"
        whole = len(text) - len(text) % _PIECE_CHARACTERS
        yield from ((text[at : at + _PIECE_CHARACTERS], False) for at in range(0, whole, _PIECE_CHARACTERS))
        text = text[whole:]
    yield text, True


def _progress(label: str, length: int) -> Any:
    return click.progressbar(length=length, label=label, file=sys.stderr, hidden=not sys.stderr.isatty())

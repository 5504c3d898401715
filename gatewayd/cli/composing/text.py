"""A message's text, from the arguments and from stdin."""

import os
import select
import stat
import sys

import click

from gatewayd.cli.display.progress import while_slow
from gatewayd.cli.display.text import tell
from gatewayd.errors import MAX_MESSAGE_BYTES, too_large

_SILENT_PIPE_SECONDS = 3


def message_text(words: tuple[str, ...]) -> str:
    """TEXT, then what is piped in. With no TEXT, or a last word `-`, it waits for stdin however long that takes."""
    waits = words[-1:] in ((), ("-",))
    typed = " ".join(words[:-1] if waits else words).encode(errors="surrogateescape")
    piped = _read_stdin() if waits or _has_piped_data() else b""
    text = "\n\n".join(part for part in map(_decoded, (typed, piped)) if part.strip())
    if not text:
        raise click.UsageError("The message is empty. Give it as TEXT, or on stdin.")
    return text


def _has_piped_data() -> bool:
    """Programs that start this one often leave it a pipe that they never write to, nor close."""
    if stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode):  # a terminal, or /dev/null
        return False
    if select.select([sys.stdin], [], [], _SILENT_PIPE_SECONDS)[0]:
        return True
    tell(
        f"Nothing came on stdin in {_SILENT_PIPE_SECONDS} s, so only TEXT is sent. "
        "End TEXT with `-` to wait for stdin, or add `</dev/null` not to wait at all."
    )
    return False


def _read_stdin() -> bytes:
    if sys.stdin.isatty():
        tell("Type the message, then Ctrl-D on a line of its own.")
        return sys.stdin.buffer.read()
    with while_slow("Waiting for the end of stdin"):
        data = sys.stdin.buffer.read(MAX_MESSAGE_BYTES + 1)
    if len(data) > MAX_MESSAGE_BYTES:
        raise too_large()
    return data


def _decoded(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError as error:
        message = f"The message is not UTF-8 text, from byte {error.start} on. Attach an image or a PDF with --file."
        raise click.UsageError(message) from None

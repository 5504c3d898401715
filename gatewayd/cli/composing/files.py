"""`--file`: each file as the ACP content block that reaches this agent."""

import base64
import os
import re
import stat
from typing import Any, NamedTuple
lazy from pathlib import Path

import click

from gatewayd.client.rpc import RpcClient
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json, dig

_MOST_BYTES = 20 * 2**20  # of all the files together
_EMBEDDED_BYTES = 256 * 2**10  # more would crowd the model's context, where it could read the parts that it needs
_PDF = "application/pdf"
# By content, since a model refuses an image whose declared type is wrong. These are the kinds that models take.
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    _PDF: rb"%PDF-",
}
_NAME_IT = "Name its path on the gateway's machine in the message, so that the agent reads it itself."

file_option = click.option(
    "-f",
    "--file",
    "paths",
    metavar="PATH",
    multiple=True,
    type=click.Path(readable=False),
    help="Attach an image or a file. May be repeated.",
)


class File(NamedTuple):
    path: Path
    data: bytes
    mime_type: str | None
    text: str | None


def read_files(paths: tuple[str, ...]) -> list[File]:
    files: list[File] = []
    for path in paths:
        files.append(_read(path, _MOST_BYTES - sum(len(file.data) for file in files)))
    return files


def send_message(client: RpcClient, files: list[File], *, is_remote: bool, **params: Any) -> Json:
    """`sessions.send`. Only the daemon knows what the agent takes, and it refuses before anything is sent."""

    def send(*, embeds: bool) -> Json:
        blocks = [_block(file, is_remote=is_remote, embeds=embeds) for file in files]
        sent: Json = client.call("sessions.send", attachments=blocks or None, **params)
        return sent

    try:
        return send(embeds=True)
    except GatewayError as error:
        if dig(error.to_wire(), "data", "capability") != "embeddedContext":
            raise
    return send(embeds=False)


def _read(name: str, room: int) -> File:
    path = Path(name)
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise GatewayError("file_unreadable", f"{name} is a directory. Give --file each file in it. Or: {_NAME_IT}")
        if not stat.S_ISREG(mode):  # opening a pipe may never return
            raise GatewayError("file_unreadable", f"{name} is not a regular file. Pipe it to stdin, or save it first.")
        with path.open("rb") as file:
            data = file.read(room + 1)
    except OSError as error:
        message = f"{name} cannot be read: {error.strerror}. --file takes a readable file on this machine."
        raise GatewayError("file_unreadable", message) from None
    if len(data) > room:
        message = f"With {name}, the files are over the limit of {_MOST_BYTES >> 20} MiB. {_NAME_IT}"
        raise GatewayError("file_too_large", message)
    mime_type = next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, data)), None)
    return File(Path(os.path.abspath(name)), data, mime_type, None if mime_type else _as_text(data))


def _as_text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None


def _block(file: File, *, is_remote: bool, embeds: bool) -> Json:
    """A link is no use to a remote agent, and Claude silently skips a blob that is no image or PDF."""
    uri, name = file.path.as_uri(), os.fsencode(file.path.name).decode(errors="replace")
    if file.mime_type not in (None, _PDF):
        return {"type": "image", "mimeType": file.mime_type, "data": base64.b64encode(file.data).decode()}
    if file.text is not None and embeds and (is_remote or len(file.data) <= _EMBEDDED_BYTES):
        return {"type": "resource", "resource": {"uri": uri, "text": file.text}}
    if not is_remote:
        return {"type": "resource_link", "uri": uri, "name": name, "size": len(file.data)}
    if file.text is not None:
        return {"type": "text", "text": f'\n<file uri="{uri}">\n{file.text}\n</file>'}
    if file.mime_type == _PDF and embeds:
        blob = base64.b64encode(file.data).decode()
        return {"type": "resource", "resource": {"uri": uri, "mimeType": _PDF, "blob": blob}}
    message = f"{name} is not text or an image, so this remote agent cannot be sent it. Copy it there. {_NAME_IT}"
    raise GatewayError("unsupported_content", message)

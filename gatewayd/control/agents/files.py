"""ACP's `fs/*` served from the disk, for when no editor is there to serve it."""

import io
import os
import stat
from codecs import BOM_UTF8
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from gatewayd.access.client import READ_FILE
from gatewayd.codec import Model, parse_params
from gatewayd.errors import MAX_MESSAGE_BYTES, GatewayError, InvalidParams, NotFound, Refused
from gatewayd.names import is_within
from gatewayd.own_files import is_own, open_unless_locked, read_unless_locked
from gatewayd.shapes import Json

_MAX_FILE_BYTES = MAX_MESSAGE_BYTES // 2
_Count = Annotated[int, Meta(ge=0, lt=2**32)]


class _Params(Model):
    path: str
    content: str | None = None
    line: _Count | None = None
    limit: _Count | None = None


def serve_from_disk(method: str, params: object, directories: tuple[str, ...], umask: int | None) -> Json:
    """Blocks, so run it in a thread. `umask` is the session's, or None for the daemon's."""
    request = parse_params(params, _Params)
    if not os.path.isabs(request.path) or "\0" in request.path:
        raise InvalidParams("relative_path", f"`path` must be absolute, not {request.path!r}.")
    path = Path(os.path.realpath(request.path))
    if not is_within(str(path), directories):
        message = f"{request.path} is outside the session's directories, and no editor is attached to reach it."
        raise Refused("outside_session", message)
    try:
        if is_own(path):
            raise Refused("gateway_file", f"{request.path} is one of gatewayd's own files, and is not for agents.")
        if path.exists() and not path.is_file():  # opening a FIFO would wait for ever
            raise InvalidParams("not_a_file", f"{request.path} is not a regular file.")
        return _read(path, request) if method == READ_FILE else _write(path, request, umask)
    except FileNotFoundError:
        raise NotFound("file_not_found", f"{request.path} does not exist.") from None
    except (OSError, UnicodeError) as error:
        raise GatewayError("file_failed", f"{request.path}: {error}") from None


def _read(path: Path, request: _Params) -> Json:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise Refused("file_too_large", f"{request.path} is larger than {_MAX_FILE_BYTES >> 20} MiB.")
    start = max((request.line or 1) - 1, 0)
    lines = islice(
        io.BytesIO(read_unless_locked(path)), start, None if request.limit is None else start + request.limit
    )
    return {"content": b"".join(lines).decode()}


def _write(path: Path, request: _Params, umask: int | None) -> Json:
    if request.content is None:
        raise InvalidParams("invalid_params", "A write needs `content`.")
    data = _as_an_editor_would_save(request.content.encode(), path)
    if umask is None:
        path.parent.mkdir(parents=True, exist_ok=True)
    else:
        _create(path, umask)
    _overwrite(path, data)
    return {}


def _overwrite(path: Path, data: bytes) -> None:
    """In place, to keep its links and owner. What needs new space goes first, so a full disk spoils nothing."""
    with open(path, "r+b", buffering=0, opener=_open_or_create) as file:
        size = file.seek(0, os.SEEK_END)
        try:
            _write_all(file, data[size:])
        except OSError:
            file.truncate(size)
            raise
        file.seek(0)
        _write_all(file, data[:size])
        file.truncate(len(data))


def _open_or_create(path: str, flags: int) -> int:
    return open_unless_locked(path, flags | os.O_CREAT)


def _write_all(file: io.FileIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]


def _create(path: Path, umask: int) -> None:
    """What is missing of it. The daemon's own umask is shared by its threads, and cannot be changed for one."""
    for missing in [each for each in (*reversed(path.parents), path) if not each.exists()]:
        mode = (0o666 if missing == path else 0o777) & ~umask
        if missing == path:
            with suppress(FileExistsError):  # exclusively, so that it follows no link that has just been made
                missing.touch(mode, exist_ok=False)
        else:
            missing.mkdir(mode, exist_ok=True)
        missing.chmod(mode | missing.stat().st_mode & stat.S_ISGID)


def _as_an_editor_would_save(data: bytes, path: Path) -> bytes:
    """An editor hands out text with LF and no BOM, and puts back what the file had."""
    old = read_unless_locked(path) if path.exists() and path.stat().st_size <= _MAX_FILE_BYTES else b""
    if 2 * old.count(b"\r\n") > old.count(b"\n") and b"\r\n" not in data:
        data = data.replace(b"\n", b"\r\n")
    return BOM_UTF8 + data if old.startswith(BOM_UTF8) and not data.startswith(BOM_UTF8) else data

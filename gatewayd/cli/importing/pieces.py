"""A sessions.json file as the pieces that `sessions.import` takes. No more than one batch is in memory at a time."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from gatewayd.cli.importing.json_stream import JsonStream
from gatewayd.shapes import Json

# The daemon takes a piece in one step, in which other sessions wait.
_PIECE_CHARACTERS = 64 * 1024
_PIECE_LINES = 64


@contextmanager
def rereadable(file: Path) -> Iterator[int]:
    """Its descriptor, or that of a nameless copy if it is a pipe."""
    with ExitStack() as stack:
        try:
            source = stack.enter_context(file.open("rb"))
            descriptor = source.fileno()
            if not source.seekable():
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(source, copy)
                copy.flush()
                descriptor = copy.fileno()
        except OSError as error:
            raise ValueError(f"It cannot be read: {error.strerror}.") from None
        yield descriptor


def pieces(descriptor: int, on_progress: Callable[[int], object]) -> Iterator[tuple[str, bool]]:
    """Each with whether it is the last. `on_progress` is told how many more bytes have been read."""
    text, count, reported, stream = "", 0, 0, JsonStream(descriptor)
    for line in _lines(JsonStream(descriptor), stream):
        # A lone surrogate can only travel as its escape.
        text += json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace").decode()
        text += "\n"
        count += 1
        if len(text) >= _PIECE_CHARACTERS or count == _PIECE_LINES:
            yield from ((text[at : at + _PIECE_CHARACTERS], False) for at in range(0, len(text), _PIECE_CHARACTERS))
            on_progress(stream.offset - reported)
            text, count, reported = "", 0, stream.offset
    yield text, True


def _lines(ahead: JsonStream, behind: JsonStream) -> Iterator[Json]:
    """An entry is sent before its transcript, but may have fields after it. So one reader goes ahead for those."""
    if ahead.peek() != "{":
        if ahead.peek() != "[":
            ahead.value()  # which says what is wrong, if it is not JSON at all
        raise ValueError("Expected a JSON object from session key to session.")
    for key, _ in zip(ahead.names(), behind.names(), strict=True):
        yield {"key": key, "entry": _without_transcript(ahead, key)}
        yield from ({"batch": batch} for batch in _transcript(behind))
    ahead.finish()


def _without_transcript(stream: JsonStream, key: str) -> Any:
    if stream.peek() != "{":
        return stream.value()  # the daemon refuses it
    entry: Json = {}
    for name in stream.names():
        if name == "transcript" and name in entry:
            raise ValueError(f"Session {key!r}: It has two transcripts.")
        if name == "transcript" and stream.peek() == "[":
            entry[name] = None
            for _ in stream.items():
                pass
        else:
            entry[name] = stream.value()
    if entry.pop("transcript", None) is not None:
        raise ValueError(f"Session {key!r}: Expected `transcript` to be an array.")
    return entry


def _transcript(stream: JsonStream) -> Iterator[Any]:
    if stream.peek() != "{":
        stream.value()
        return
    for name in stream.names():
        if name == "transcript" and stream.peek() == "[":
            yield from stream.items()
        else:
            stream.value()

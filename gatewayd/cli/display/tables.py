"""Data for people on a terminal, and tab-separated lines when piped."""

import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence

import click
lazy from rich.cells import cell_len, set_cell_size
lazy from rich.console import Console
lazy from rich.text import Text

from gatewayd.cli.display.text import one_line, tell

_STATE_STYLES = {
    **dict.fromkeys(("running", "open", "ready"), "green"),
    **dict.fromkeys(("waiting", "closing", "stopping"), "yellow"),
    **dict.fromkeys(("error", "lost"), "red"),
    **dict.fromkeys(("closed", "missing", "asleep"), "dim"),
    "held": "magenta",
    "background": "cyan",
    "stopped": "bright_red",
    "idle": "blue",
}
_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60))
_GAP = 2
_LEAST_LAST_COLUMN = 16


def on_terminal() -> bool:
    return sys.stdout.isatty()


def duration(milliseconds: float) -> str:
    seconds = int(milliseconds / 1000)
    return next((f"{seconds // size}{unit}" for unit, size in _TIME_UNITS if seconds >= size), f"{seconds}s")


def timestamp(epoch_ms: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch_ms / 1000))


def when(epoch_ms: int) -> str:
    if not on_terminal():
        return timestamp(epoch_ms)
    ahead = epoch_ms - time.time() * 1000
    return f"in {duration(ahead)}" if ahead > 1000 else f"{duration(max(0, -ahead))} ago"


def size(byte_count: int) -> str:
    return f"{byte_count / 2**20:.0f} MiB" if on_terminal() else str(byte_count)


def short_path(path: str) -> str:
    home = os.path.expanduser("~")
    return f"~{path.removeprefix(home)}" if on_terminal() and f"{path}/".startswith(f"{home}/") else path


def tree(parents: Mapping[str, str | None]) -> list[tuple[str, str]]:
    """Each name with the guide lines to draw before it, below its parent. One whose parent is absent is a root."""
    children: dict[str | None, list[str]] = {}
    for name, parent in parents.items():
        children.setdefault(parent if parent in parents else None, []).append(name)
    drawn = []
    pending = [(root, "", "") for root in reversed(children.get(None, []))]
    while pending:
        name, guide, below = pending.pop()
        drawn.append((name, guide))
        for index, child in enumerate(reversed(children.get(name, []))):
            pending.append((child, below + ("├─ " if index else "└─ "), below + ("│  " if index else "   ")))
    return drawn


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str, expendable: Sequence[str] = ()
) -> None:
    """Names must stay whole to be copied, so only the last column is cut to fit, or moved to a line of its own.

    The `expendable` columns are left out, in that order, while the others would wrap.
    """
    cells = [["" if cell is None else one_line(cell) for cell in row] for row in rows]
    if not on_terminal():
        click.echo("".join("\t".join(row) + "\n" for row in cells), nl=False)
    elif cells:
        _draw(headers, cells, expendable)
    else:
        tell(if_empty)


def _draw(headers: Sequence[str], rows: list[list[str]], expendable: Sequence[str]) -> None:
    console = Console()
    *widths, last_width = (max(map(cell_len, column)) + _GAP for column in zip(headers, *rows, strict=True))
    room = console.width - sum(widths)
    if room + _GAP < 0 and expendable:
        kept = [index for index, header in enumerate(headers) if header != expendable[0]]
        _draw([headers[index] for index in kept], [[row[index] for index in kept] for row in rows], expendable[1:])
        return
    fits = room >= min(last_width - _GAP, _LEAST_LAST_COLUMN)
    page = Text()  # which, unlike a string, is never read as markup
    for row in (headers, *rows):
        line = Text(style="bold" if row is headers else "")
        for header, cell, width in zip(headers, row, widths, strict=False):
            line.append(set_cell_size(cell, width), _style(header, cell))
        last = Text(row[-1])
        last.truncate(room if fits else console.width - 4, overflow="ellipsis")
        if fits:
            line.append(last)
        line.rstrip()
        if last and not fits and row is not headers:
            line.append(f"\n    {last.plain}", "dim")
        page.append(line).append("\n")
    console.print(page, end="", soft_wrap=True)


def _style(header: str, cell: str) -> str | None:
    if header == "ACTIVE" and cell.startswith("unread"):
        return "bold"
    return _STATE_STYLES.get(cell) if header == "STATE" else None


def print_fields(fields: Mapping[str, object]) -> None:
    """Fields that are None are left out. A list gives a line for each item."""
    width = max(map(len, fields)) + 1
    for name, value in fields.items():
        for item in value if isinstance(value, list) else [value]:
            if item is not None:
                click.echo(f"{click.style(f'{name}:'.ljust(width), bold=True)} {one_line(item)}")

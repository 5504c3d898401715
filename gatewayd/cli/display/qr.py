"""A QR code on a terminal."""

from itertools import zip_longest

import click
lazy import segno

_BLOCKS = " ▄▀█"  # by the upper module and the lower
_BLACK, _WHITE = 16, 231  # beyond the sixteen colours that a theme changes


def print_qr(text: str) -> None:
    """The light modules are drawn, so that without colours it is still right on a dark background."""
    rows = [[not dark for dark in row] for row in segno.make_qr(text).matrix_iter()]
    for upper, lower in zip_longest(rows[::2], rows[1::2], fillvalue=[True] * len(rows)):
        line = "".join(_BLOCKS[2 * above + below] for above, below in zip(upper, lower, strict=True))
        click.secho(line, fg=_WHITE, bg=_BLACK)

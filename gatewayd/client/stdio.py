"""The standard streams of a process whose stdout is a protocol."""

import os
import select
import sys


def write_out(data: bytes) -> None:
    """Ends the process once nobody is reading."""
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(1, view) :]
        except BlockingIOError:
            select.select([], [1], [])
        except OSError:
            os._exit(0)


def warn(text: str) -> None:
    print(f"gatewayd: {text}", file=sys.stderr, flush=True)

"""python -m bench [MEASURE…]: every measure, or those named. The exit status is 1 if a target was missed."""

import os
import platform
import socket
import sys

from bench import console, history, moving, pacing, relaying, report, scale, soak, starting, worktrees

MEASURES = {
    measure.__name__: measure
    for measure in (
        *(relaying.burst, relaying.mixed, relaying.large, starting.recorded, relaying.turn, relaying.streams),
        *(pacing.paced, pacing.restart, relaying.viewers, history.room, history.search, history.search_more),
        *(moving.moving, worktrees.worktrees),
        *(starting.commands, starting.threads, scale.memory, scale.replay, scale.stored, console.console, soak.soak),
    )
}

if unknown := set(sys.argv[1:]) - set(MEASURES):
    sys.exit(f"There is no measure {min(unknown)!r}. The measures are: {', '.join(MEASURES)}.")
if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("Run this with `make bench`, which leaves it only loopback: one of the peers binds every interface.")
print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for name in sys.argv[1:] or MEASURES:
    MEASURES[name]()
sys.exit(f"\nMissed: {'; '.join(report.missed)}" if report.missed else 0)

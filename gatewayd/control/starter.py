"""What a background daemon still has of the process that started it, and so passes on to every agent."""

import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gatewayd import systemd
from gatewayd.checks import Check

USUAL_STACK_BYTES = 8 * 1024 * 1024
USUAL_OOM_SCORES = (0, 100, 200)  # the last two are the floor under a systemd user manager, and its services' own

_REMEDY = "Run `gatewayd stop`, then start it from a plain shell, or as a service (`gatewayd setup`)."
# A hard limit below these is somebody's choice.
_USUAL_HARD_LIMITS = {
    "CPU time": (resource.RLIMIT_CPU, sys.maxsize),
    "file size": (resource.RLIMIT_FSIZE, sys.maxsize),
    "data size": (resource.RLIMIT_DATA, sys.maxsize),
    "address space": (resource.RLIMIT_AS, sys.maxsize),
    "stack size": (resource.RLIMIT_STACK, USUAL_STACK_BYTES),
    "open files": (resource.RLIMIT_NOFILE, 4096),
    "processes": (resource.RLIMIT_NPROC, 1024),
}
_RESTRICTIONS = {"NoNewPrivs": "no_new_privs, under which sudo fails", "Seccomp": "a seccomp filter"}


def check_starter() -> list[Check]:
    """Only warnings. Slow: it may ask logind."""
    checks = []
    if kept := list(_kept()):
        message = f"The daemon and its agents are left with this from what started it: {'; '.join(kept)}. {_REMEDY}"
        checks.append(Check("starter", "warning", message, "starter_state_kept"))
    if unit := systemd.current_unit():
        checks += _check_unit(unit)
    return checks


def _kept() -> Iterator[str]:
    if nice := os.getpriority(os.PRIO_PROCESS, 0):
        yield f"nice {nice}"
    for name, (limit, usual) in _USUAL_HARD_LIMITS.items():
        if (hard := resource.getrlimit(limit)[1]) != resource.RLIM_INFINITY and hard < usual:
            yield f"a hard limit of {hard:,} on {name}"
    if sys.platform == "linux":
        with suppress(OSError):
            yield from _kept_on_linux()


if sys.platform == "linux":

    def _kept_on_linux() -> Iterator[str]:
        if os.sched_getscheduler(0) == os.SCHED_IDLE:
            yield "the idle scheduling policy"
        if (score := int(Path("/proc/self/oom_score_adj").read_text())) > max(USUAL_OOM_SCORES):
            yield f"oom_score_adj {score}"
        # What process 1 has too is the machine's or the container's.
        if (ours := len(os.sched_getaffinity(0))) < (all_cpus := len(os.sched_getaffinity(1))):
            yield f"only {ours} of {all_cpus} CPUs"
        yield from sorted(_restrictions("self") - _restrictions("1"))


def _restrictions(pid: str) -> set[str]:
    fields = (line.partition(":") for line in Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines())
    return {_RESTRICTIONS[name] for name, _, value in fields if name in _RESTRICTIONS and int(value)}


def _check_unit(unit: systemd.Unit) -> Iterator[Check]:
    if unit.is_own:
        if not systemd.lingers():
            message = "The daemon ends with your last log-out. `loginctl enable-linger` keeps it running."
            yield Check("starter", "warning", message, "ends_at_logout")
    elif not unit.is_login_session or systemd.logout_kills():
        message = (
            f"The daemon could not leave {unit.name}, and ends with it. "
            "Run it as a service (`gatewayd setup systemd`), and run `loginctl enable-linger`."
        )
        yield Check("starter", "warning", message, "in_starters_unit")

"""A background daemon serves every client, so it sheds what it inherited from the one that happened to start it.

Each step may be refused. `control/starter.py` tells `doctor` what is left.
"""

import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from gatewayd import systemd
from gatewayd.control.starter import USUAL_OOM_SCORES, USUAL_STACK_BYTES

_USUALLY_AT_HARD_LIMIT = ("CPU", "FSIZE", "DATA", "AS", "RSS", "NPROC", "MEMLOCK", "SIGPENDING", "MSGQUEUE", "RTTIME")
_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}


def shed_process_state() -> None:
    """Before any thread starts: Linux keeps the priorities, the affinity and the signal mask for each thread."""
    os.umask(0o022)
    _reset_signals()
    _reset_limits()
    _close_inherited_descriptors()
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, 0)
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        with suppress(OSError):
            os.sched_setaffinity(0, os.sched_getaffinity(1))  # not every CPU: some may be set aside
        with suppress(OSError, psutil.Error):
            psutil.Process().ionice(psutil.IOPRIO_CLASS_NONE)
        for score in USUAL_OOM_SCORES:
            with suppress(OSError):
                Path("/proc/self/oom_score_adj").write_text(str(score))
                break


def leave_starters_unit() -> None:
    """Only for a scope that lasts longer. Without lingering, the user's manager ends at the last log-out, which a
    system service outlives, and so does a log-in session that logind does not kill.
    """
    unit = systemd.current_unit()
    if unit is None or "INVOCATION_ID" in os.environ:  # no client passes that on, so the unit is meant for us
        return
    if unit.under_user_manager or systemd.lingers() or (unit.is_login_session and systemd.logout_kills()):
        systemd.enter_own_scope()


def _reset_signals() -> None:
    for number in signal.valid_signals() - _IGNORED_BY_PYTHON:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _reset_limits() -> None:
    """The limit on open files is `allow_more_descriptors`'s."""
    wanted = {"STACK": USUAL_STACK_BYTES, "CORE": 0} | dict.fromkeys(_USUALLY_AT_HARD_LIMIT, resource.RLIM_INFINITY)
    for name, soft in wanted.items():
        if (limit := getattr(resource, f"RLIMIT_{name}", None)) is not None:
            hard = resource.getrlimit(limit)[1]
            finite = {soft, hard} - {resource.RLIM_INFINITY}
            with suppress(OSError, ValueError):
                resource.setrlimit(limit, (min(finite, default=hard), hard))


def _close_inherited_descriptors() -> None:
    """A pipe or a lock of the starter's would be held for good. What Python opens itself is not inheritable."""
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):  # the listing's own has been closed
                if descriptor > 2 and os.get_inheritable(descriptor):
                    os.close(descriptor)

"""Which systemd unit this process is in, what a log-out does to it, and a scope of its own."""

import json
import os
import pwd
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path("/")
_PATIENCE_SECONDS = 2
_MANAGER = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")
_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")


class Unit(NamedTuple):
    name: str
    under_user_manager: bool

    @property
    def is_own(self) -> bool:
        return self.name == _own_scope()

    @property
    def is_login_session(self) -> bool:
        return not self.under_user_manager and self.name.startswith("session-") and self.name.endswith(".scope")


def current_unit() -> Unit | None:
    """None where systemd is not in charge: a container may still show its host's units."""
    if not (ROOT / "run/systemd/system").is_dir():
        return None
    with suppress(OSError):
        lines = (ROOT / "proc/self/cgroup").read_text().splitlines()
        paths = dict(line.split(":", 2)[1:] for line in lines)
        units = [
            name
            for name in paths.get("name=systemd", paths.get("", "")).split("/")
            if name.endswith((".scope", ".service")) and name != "init.scope"
        ]
        if units:
            return Unit(units[-1], units[0] == f"user@{os.getuid()}.service")
    return None


def lingers() -> bool:
    """Whether the user's manager outlives their last log-out."""
    return os.path.exists(ROOT / "var/lib/systemd/linger" / _user())


def logout_kills() -> bool:
    """logind.conf(5). Unless told otherwise, logind spares root."""
    names = ("KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
    if "XDG_RUNTIME_DIR" not in os.environ or not (answers := _busctl("--system", "get-property", *_LOGIND, *names)):
        return False
    kills, only, excluded = answers
    return _user() not in (excluded or ["root"]) and (_user() in only if only else bool(kills))


def enter_own_scope() -> None:
    """Ask the user's manager for one, if there is a manager. `current_unit` tells whether it worked."""
    runtime_dir = os.environ.get("XDG_RUNTIME_DIR")
    if not runtime_dir or not os.path.exists(f"{runtime_dir}/bus"):
        return
    properties = [
        ("PIDs", "au", "1", str(os.getpid())),
        ("Description", "s", "gatewayd, started by a client"),
        ("CollectMode", "s", "inactive-or-failed"),
        ("Delegate", "b", "true"),  # implies OOMPolicy=continue, which older managers refuse for a scope
    ]
    words = [_own_scope(), "fail", str(len(properties)), *(word for each in properties for word in each), "0"]
    if _busctl("--user", "call", *_MANAGER, "StartTransientUnit", "ssa(sv)a(sa(sv))", *words):
        # The answer only names a job, and an agent that started before the move would stay behind.
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (unit := current_unit()) and not unit.is_own and time.monotonic() < deadline:
            time.sleep(0.005)


def _own_scope() -> str:
    return f"gatewayd-{os.getpid()}.scope"


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _busctl(*words: str) -> list[Any]:
    """Empty if it fails in any way."""
    command = ["busctl", "--json=short", *words]
    try:
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=_PATIENCE_SECONDS)
        return [json.loads(line)["data"] for line in output.splitlines()]
    except OSError, subprocess.SubprocessError, ValueError:
        return []

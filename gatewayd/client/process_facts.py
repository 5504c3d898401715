"""What a client needs to know of other processes, without psutil, which is slow to load."""

import os
import sys
lazy import subprocess

from gatewayd.paths import Paths

_LEASE_VARIABLE = "OPENCLAW_ACPX_LEASE_ID"


class Process:
    def __init__(self, state: str, parent: int, argv: list[str]) -> None:
        self.state, self.parent, self.argv = state, parent, argv


def look_up(pid: int) -> Process | None:
    if pid <= 0:
        return None
    try:
        return _from_proc(pid) if sys.platform == "linux" else from_ps(pid)
    except OSError, ValueError:
        return None


def _from_proc(pid: int) -> Process:
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat, open(f"/proc/{pid}/cmdline", "rb", buffering=0) as line:
        state, parent = stat.read().rpartition(b")")[2].split()[:2]
        return Process(state.decode(), int(parent), os.fsdecode(line.read()).split("\0")[:-1])


def from_ps(pid: int) -> Process:
    """For macOS. An argument that has spaces comes in pieces."""
    row = subprocess.run(["/bin/ps", "-ww", "-o", "state=,ppid=,command=", "-p", str(pid)], capture_output=True).stdout
    state, parent, *argv = os.fsdecode(row).split()
    return Process(state[0], int(parent), argv)


def inside_agent_tree(paths: Paths) -> bool:
    """Of this state directory's gateway. Ancestry tells where the environment was cleared, as Codex clears an MCP
    server's, and the lease's mark where the ancestors are gone.
    """
    wrappers = os.path.join(paths.state_dir, "wrappers")
    if (lease_id := os.environ.get(_LEASE_VARIABLE)) and os.path.exists(f"{wrappers}/{lease_id}.sock"):
        return True
    wrapper = os.path.realpath(os.path.join(wrappers, "wrapper.py"))
    pid, seen = os.getppid(), set()
    while pid not in seen and (process := look_up(pid)):
        if _runs(process.argv, wrapper):
            return True
        seen.add(pid)
        pid = process.parent
    return False


def _runs(argv: list[str], wrapper: str) -> bool:
    """`PYTHON -I -S WRAPPER …`, where the daemon may have reached the directory by another path."""
    after_options = " ".join(argv).partition(" -I -S ")[2]
    directory, name, _ = after_options.partition("/wrapper.py ")
    return bool(name) and os.path.realpath(f"{directory}/wrapper.py") == wrapper

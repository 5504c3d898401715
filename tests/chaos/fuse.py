"""A patch that has a daemon kill itself a given number of calls and returns after it has begun something.

A kill from outside mostly finds the daemon waiting. This one falls between any two of its system calls.
"""

import os
import signal
import sys
import time

from gatewayd.control.runs.recovery import Recovery
from gatewayd.rpc.channel import LineChannel

ADOPTION = "adoption"
SIGNS = {  # what the daemon reads as each begins
    "flood": b"flood",
    "large line": b"x" * 10_000,
    "prompt": b'"sessions.send"',
    "editor's prompt": b'"session/prompt"',
    "ending": b'"stopReason"',
    "approval": b'"session/request_permission"',
    "approval's answer": b'"optionId": "',
    "file read": b'"fs/read_text_file"',
    "file write": b'"fs/write_text_file"',
    "spawn": b'"sessions.spawn"',
    "agent's start": b'"configOptions": [',
    "child's result": b"child's last words",
}


def fuse(occasion, not_before, steps):
    """The patch. The occasion counts only once the daemon is `not_before` seconds old."""
    return f"from {__name__} import install; install({occasion!r}, {not_before}, {steps})"


def install(occasion, not_before, steps):
    recover, receive, due = Recovery.recover, LineChannel.data_received, time.monotonic() + not_before

    def burn(*_):
        nonlocal steps
        if (steps := steps - 1) <= 0:
            os.kill(os.getpid(), signal.SIGKILL)

    def recover_burning(recovery):
        sys.setprofile(burn)
        return recover(recovery)

    def receive_watching(channel, data):
        if time.monotonic() >= due and SIGNS[occasion] in data:
            sys.setprofile(burn)
        receive(channel, data)

    if occasion == ADOPTION:
        Recovery.recover = recover_burning
    else:
        LineChannel.data_received = receive_watching

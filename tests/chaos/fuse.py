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
READS = {  # what the daemon reads as each begins
    "flood": b"flood",
    "large line": b"x" * 10_000,
    "script's prompt": b'"sessions.send"',
    "editor's prompt": b'"session/prompt"',
    "ending": b'"stopReason"',
    "approval": b'"session/request_permission"',
    "approval's answer": b'"approvals.resolve"',
    "file read": b'"fs/read_text_file"',
    "file write": b'"fs/write_text_file"',
    "spawn": b'"sessions.spawn"',
    "agent's start": b'"configOptions": [',
    "child's result": b"child's last words",
}
WRITES = {  # and what it is about to write
    "prompt to an agent": b'"session/prompt"',
    "answer to an agent": b'"result":{"outcome"',
    "file to an agent": b'"result":{"content"',
    "file to an editor": b'"fs/write_text_file"',
}
# About how many steps the daemon takes over each.
OCCASIONS = {ADOPTION: 30_000} | dict.fromkeys(READS, 1000) | dict.fromkeys(WRITES, 60)


def fuse(occasion, not_before, steps):
    """The patch. The occasion counts only once the daemon is `not_before` seconds old."""
    return f"from {__name__} import install; install({occasion!r}, {not_before}, {steps})"


def install(occasion, not_before, steps):
    recover, receive, send = Recovery.recover, LineChannel.data_received, LineChannel.send
    due = time.monotonic() + not_before

    def burn(*_):
        nonlocal steps
        if (steps := steps - 1) <= 0:
            os.kill(os.getpid(), signal.SIGKILL)

    def recover_burning(recovery):
        sys.setprofile(burn)
        return recover(recovery)

    def receive_watching(channel, data):
        if time.monotonic() >= due and READS[occasion] in data:
            sys.setprofile(burn)
        receive(channel, data)

    def send_watching(channel, messages):
        if time.monotonic() >= due and WRITES[occasion] in messages[0]:
            sys.setprofile(burn)
        send(channel, messages)

    if occasion in READS:
        LineChannel.data_received = receive_watching
    elif occasion in WRITES:
        LineChannel.send = send_watching
    else:
        Recovery.recover = recover_burning

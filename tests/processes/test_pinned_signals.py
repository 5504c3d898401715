"""The one function that signals a process on Linux."""

import os
import signal
import subprocess

import pytest

from gatewayd_wrapper import wrapper


@pytest.mark.parametrize("kernel_pins", [True, False])
def test_only_the_process_with_that_start_time_is_signalled(monkeypatch, kernel_pins):
    monkeypatch.delattr(os, "pidfd_open", raising=False)  # as in conda's Python
    if not kernel_pins:
        monkeypatch.setattr(wrapper, "SYS_PIDFD_OPEN", 9999)
    with subprocess.Popen(["sleep", "20"]) as process:
        start = wrapper.read_process(process.pid).start
        wrapper.send_signal(process.pid, start + 1, signal.SIGKILL)
        wrapper.send_signal(process.pid, start, signal.SIGTERM)
    assert process.returncode == -signal.SIGTERM

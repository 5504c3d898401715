"""Reading real processes, in the ways that macOS needs too."""

import os
import subprocess

import psutil
import pytest

from gatewayd_acpx import process_table
from tests.support.waiting import is_running, until


@pytest.fixture
def bare():
    """A process with an empty environment, which ends when its stdin is closed."""
    with subprocess.Popen(["/bin/cat"], env={}, stdin=-1, stdout=-1, bufsize=0, start_new_session=True) as process:
        process.stdin.write(b"!")
        process.stdout.read(1)
        yield process


async def test_without_proc_a_process_has_a_start_time_that_ignores_the_clock(bare, monkeypatch):
    before = process_table.read_without_proc(bare.pid)
    assert (before.parent, before.group, before.session) == (os.getpid(), bare.pid, bare.pid)
    assert before.start > process_table.read_without_proc(os.getpid()).start

    booted = psutil.boot_time()
    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: booted + 3600)
    assert process_table.read_without_proc(bare.pid).start == before.start

    watched = psutil.Process(bare.pid)
    bare.stdin.close()
    await until(lambda: not is_running(watched))
    assert process_table.read_without_proc(bare.pid) is None


@pytest.mark.parametrize(("on_macos", "marks"), [(False, {}), (True, None)])
def test_on_macos_an_empty_environment_is_an_unknown_one(bare, monkeypatch, on_macos, marks):
    monkeypatch.setattr(process_table, "_EMPTY_MAY_BE_HIDDEN", on_macos)

    assert process_table.read_facts(bare.pid).marks == marks


def test_the_command_is_read_even_if_the_environment_is_refused(bare, monkeypatch):
    def refuse(process):
        raise psutil.AccessDenied(process.pid)

    monkeypatch.setattr(psutil.Process, "environ", refuse)

    facts = process_table.read_facts(bare.pid)
    assert (facts.argv, facts.marks) == (("/bin/cat",), None)

"""`gatewayd setup` for service managers, and the copies of its output in config/."""

import configparser
import os
import plistlib
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest

from gatewayd.cli.commands.service_files import launchd_plist, systemd_unit
from tests.cli.test_setup import AWKWARD, SCRIPT
from tests.cli.test_setup import setup as run_setup
from tests.service.rig import REPOSITORY

needs_systemd = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")


def verify(unit, **env):
    command = ["systemd-analyze", "verify", "--man=no", unit]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_the_launchd_job_has_the_exact_arguments_and_this_shells_path(tmp_path):
    job = plistlib.loads(run_setup(tmp_path, "launchd", "--state-dir", AWKWARD).encode())

    assert job["ProgramArguments"] == [str(SCRIPT), "serve", "--state-dir", str(tmp_path / AWKWARD)]
    assert job["EnvironmentVariables"] == {"PATH": "/usr/bin:/bin"}
    assert list(tmp_path.iterdir()) == []


@needs_systemd
def test_systemd_accepts_the_unit_and_reads_awkward_paths_as_they_are(tmp_path):
    program = tmp_path / "my 100% $é" / "gatewayd"
    program.parent.mkdir()
    program.symlink_to(SCRIPT)
    unit = tmp_path / "gatewayd.service"
    unit.write_text(
        run_setup(tmp_path, "systemd", "--state-dir", f"/{AWKWARD}", program=program, PATH="/a b/%n/$x:/bin")
    )

    assert "gatewayd.service" not in verify(unit)
    loaded = [line.strip() for line in verify(unit, SYSTEMD_LOG_LEVEL="debug").splitlines()]
    for line in ("Type: notify", "KillMode: process", "OOMPolicy: continue", "Environment: PATH=/a b/%n/$x:/bin"):
        assert line in loaded
    # As systemd prints it: quoted for a shell, and before `$$` becomes `$`.
    assert any(line.endswith(r'''"/it's \"a\" 100%h \$\$HOME \\ <é> &\n; dir"''') for line in loaded), loaded


@pytest.mark.parametrize(("name", "render"), [("gatewayd.service", systemd_unit), ("gatewayd.plist", launchd_plist)])
def test_the_files_in_config_are_what_setup_writes(name, render):
    usual = SimpleNamespace(
        argv=["/usr/local/bin/gatewayd", "serve"], search_path="/usr/local/bin:/usr/bin:/bin", home="/Users/you"
    )

    assert (REPOSITORY / "config" / name).read_text() == render(usual)


async def test_the_unit_does_not_retry_beside_a_clients_daemon_nor_for_ever(daemon):
    await daemon.start()
    status, _, _ = await daemon.cli("serve")

    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(run_setup(daemon.root, "systemd"))
    assert unit.getint("Service", "RestartPreventExitStatus") == status
    assert unit.getint("Unit", "StartLimitIntervalSec") / unit.getint("Unit", "StartLimitBurst") >= 10  # s a start


@pytest.mark.parametrize(
    ("result", "manager", "ran"),
    [
        ("success", "77", "--user kill --signal=KILL gatewayd.service\n"),
        ("timeout", "", "kill --signal=KILL gatewayd.service\n"),
        *((crash, "77", "") for crash in ("signal", "core-dump", "exit-code", "oom-kill")),
    ],
)
def test_the_unit_kills_what_is_left_after_a_stop_and_not_after_a_crash(tmp_path, result, manager, ran):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(REPOSITORY / "config/gatewayd.service")
    (systemctl := tmp_path / "systemctl").write_text('#!/bin/sh\necho "$@"\n')
    systemctl.chmod(0o700)
    line = unit["Service"]["ExecStopPost"].removeprefix("-").replace("$$", "$").replace("%n", "gatewayd.service")
    env = {"PATH": str(tmp_path), "SERVICE_RESULT": result, "MANAGERPID": manager}

    assert subprocess.check_output(shlex.split(line), env=env, text=True) == ran

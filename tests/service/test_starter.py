"""A daemon that a client starts keeps as little as it can of that client's process, and `doctor` names the rest."""

import ctypes
import os
import pwd
import resource
import signal
import sys
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, and systemd is Linux's")

USER = pwd.getpwuid(os.getuid()).pw_name
USER_SLICE = f"/user.slice/user-{os.getuid()}.slice"
TERMINAL = f"{USER_SLICE}/user@{os.getuid()}.service/app.slice/terminal.scope"
SESSION, CRON = f"{USER_SLICE}/session-4.scope", "/system.slice/cron.service"
LOWERED = (resource.RLIMIT_CPU, resource.RLIMIT_FSIZE, resource.RLIMIT_AS, resource.RLIMIT_NPROC)
PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS, CAP_SYS_NICE = 24, 38, 23


async def warnings(daemon):
    checks = (await (await daemon.connect()).call("gateway.check"))["checks"]
    return {check["reason"]: check["message"] for check in checks if check["name"] == "starter"}


def peculiar():
    os.umask(0o077)
    for number in (signal.SIGCHLD, signal.SIGUSR1, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGUSR2))
    for limit in LOWERED:
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (2**40 if hard == resource.RLIM_INFINITY else hard - 1, hard))
    resource.setrlimit(resource.RLIMIT_STACK, (2**21, resource.getrlimit(resource.RLIMIT_STACK)[1]))
    os.nice(3)
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    psutil.Process().ionice(psutil.IOPRIO_CLASS_BE, 7)
    Path("/proc/self/oom_score_adj").write_text("900")


async def test_it_sheds_its_starters_process_state(daemon):
    await (await daemon.bridge(preexec_fn=peculiar)).initialize()

    process = daemon.background_process()
    status = dict(line.split(":\t", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    ignored = {number for number in signal.valid_signals() if int(status["SigIgn"], 16) >> (number - 1) & 1}
    assert (status["Umask"], int(status["SigBlk"], 16), ignored) == ("0022", 0, {signal.SIGPIPE, signal.SIGXFSZ})
    assert all(soft == hard for soft, hard in map(process.rlimit, LOWERED))
    assert process.rlimit(resource.RLIMIT_STACK)[0] == 2**23
    assert os.sched_getscheduler(process.pid) == os.SCHED_OTHER
    assert os.sched_getaffinity(process.pid) == os.sched_getaffinity(1)
    assert process.ionice().ioclass == psutil.IOPRIO_CLASS_NONE
    assert int(Path(f"/proc/{process.pid}/oom_score_adj").read_text()) <= 200
    assert (process.nice() == 0) != ("nice" in (await warnings(daemon)).get("starter_state_kept", ""))


async def test_it_holds_no_descriptor_of_its_starters(daemon):
    reader, writer = os.pipe2(os.O_NONBLOCK)
    with open(reader, "rb", buffering=0) as pipe:
        with open(writer, "wb"):
            assert (await daemon.cli("serve", "--background", pass_fds=[writer]))[0] == 0
        assert pipe.read(1) == b""


async def test_a_starter_that_ignores_sigchld_still_hears_why_it_failed(daemon):
    daemon.configure(listen="0.0.0.0:0")  # refused before it is bound, and after the fork

    _, out, _ = await daemon.cli("doctor", preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))

    assert "web.tls_cert" in out


def confined():
    libc = ctypes.CDLL(None)
    libc.prctl(PR_CAPBSET_DROP, CAP_SYS_NICE, 0, 0, 0)  # root too, then, cannot take a nice value back
    libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_NICE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**9, 10**9))
    os.setpriority(os.PRIO_PROCESS, 0, max(2, os.nice(0)))


async def test_doctor_names_what_it_could_not_shed(daemon):
    status, out, _ = await daemon.cli("doctor", preexec_fn=confined)

    assert status == 0
    assert f"nice {max(2, os.nice(0))}; " in out and "a hard limit of 1,000,000,000 on file size" in out
    assert ("no_new_privs" in out) == ("NoNewPrivs:\t0" in Path("/proc/1/status").read_text())


async def test_a_daemon_in_the_foreground_keeps_what_it_was_given(daemon):
    await daemon.start(spawn_options={"preexec_fn": confined, "umask": 0o077})

    assert "Umask:\t0077" in Path(f"/proc/{daemon.process.pid}/status").read_text()
    assert await warnings(daemon) == {}


BUSCTL = """#!{python} -IS
import json, pathlib, signal, sys
if "--system" in sys.argv:
    sys.exit(print(*(json.dumps(dict(data=value)) for value in {logind!r}), sep="\\n"))
name, pid = sys.argv[sys.argv.index("fail") - 1], sys.argv[sys.argv.index("PIDs") + 3]
{manager}
pathlib.Path({cgroup!r}).write_text("0::{manager_path}/" + name)
pathlib.Path({cgroup!r} + ".pid").write_text(pid)
print('{{"type":"o","data":["/org/freedesktop/systemd1/job/1"]}}')
"""
KILLS, SPARES = (True, [], ["somebody else"]), (False, [], [])


async def start_in(daemon, cgroup, *, logind=SPARES, lingers=False, bus=True, booted=True, manager="", env=None):
    """On a make-believe machine, whose `busctl` moves a process by rewriting a file. Returns whether it was moved."""
    root = daemon.root / "machine"
    files = {
        "proc/self/cgroup": f"1:cpu:/other.scope\n0::{cgroup}\n",
        "sitecustomize.py": f"import gatewayd.systemd as s; s.ROOT = s.Path({str(root)!r})",
        "busctl": BUSCTL.format(
            python=sys.executable,
            logind=logind,
            manager=manager,
            cgroup=str(root / "proc/self/cgroup"),
            manager_path=os.path.dirname(TERMINAL),
        ),
    }
    flags = {"run/systemd/system/x": booted, f"var/lib/systemd/linger/{USER}": lingers, "runtime/bus": bus}
    for name, text in (files | {name: "" for name, there in flags.items() if there}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "busctl").chmod(0o755)
    env = {"PYTHONPATH": str(root), "PATH": str(root), "XDG_RUNTIME_DIR": str(root / "runtime"), **(env or {})}
    assert (await daemon.cli("serve", "--background", env=env))[::2] == (0, "")
    moved = root / "proc/self/cgroup.pid"
    return moved.exists() and int(moved.read_text()) == daemon.background_process().pid


UNITS = {
    "a terminal's scope": (TERMINAL, {}, True, "ends_at_logout"),
    "a session that logind kills": (SESSION, {"logind": KILLS}, True, "ends_at_logout"),
    "a session that outlives the user's manager": (SESSION, {}, False, None),
    "a session of a user whom logind spares": (SESSION, {"logind": (True, [], [USER])}, False, None),
    "a system service": (CRON, {}, False, "in_starters_unit"),
    "a system service, with lingering": (CRON, {"lingers": True}, True, None),
    "a unit that runs it itself": (TERMINAL, {"env": {"INVOCATION_ID": "1"}}, False, "in_starters_unit"),
    "no user manager": (SESSION, {"logind": KILLS, "bus": False}, False, "in_starters_unit"),
    "no busctl": (TERMINAL, {"env": {"PATH": "/nonesuch"}}, False, "in_starters_unit"),
    "a manager that refuses": (TERMINAL, {"manager": "sys.exit('no')"}, False, "in_starters_unit"),
    "a manager that hangs": (TERMINAL, {"manager": "signal.pause()"}, False, "in_starters_unit"),
    "a container that shows its host's unit": (TERMINAL, {"booted": False}, False, None),
}


@pytest.mark.parametrize(("cgroup", "machine", "moves", "warning"), UNITS.values(), ids=UNITS)
async def test_it_leaves_its_starters_unit_only_for_one_that_lasts_longer(daemon, cgroup, machine, moves, warning):
    assert await start_in(daemon, cgroup, **machine) == moves
    assert (await warnings(daemon)).keys() - {"starter_state_kept"} == {warning} - {None}


async def test_a_client_tells_it_where_the_user_manager_is(daemon):
    await (await daemon.bridge(env={"XDG_RUNTIME_DIR": str(daemon.root)})).initialize()

    assert daemon.background_process().environ()["XDG_RUNTIME_DIR"] == str(daemon.root)

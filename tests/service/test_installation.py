"""gatewayd as a user gets it: installed outside the checkout, and run by somebody who is not root."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from gatewayd import __version__
from tests.service.rig import REPOSITORY, held_turn
from tests.support import daemon as daemons

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

# Not the link in root's home, which nobody else can read.
PYTHON = os.path.realpath(sys.executable)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, umask=0o022, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def outside():
    with tempfile.TemporaryDirectory(prefix="gwd-") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture(scope="module")
def source(outside):
    """A git repository of the work tree as it is now."""
    source = outside / "source"
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY).split("\0")
    for name in names:
        if (REPOSITORY / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, source / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "core.hooksPath=/dev/null"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All of it"]):
        run(*git, *arguments, cwd=source)
    return source


@pytest.fixture(scope="module")
def wheel(source, outside):
    """By way of the source distribution, so that this too is known to be whole."""
    run(sys.executable, "-m", "build", "--outdir", outside / "dist", source)
    return next((outside / "dist").glob("*.whl"))


def test_the_wheel_has_three_packages_and_the_consoles_files(wheel, source):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())

    top_level = {name.partition("/")[0] for name in names if ".dist-info/" not in name}
    assert top_level == {"gatewayd", "gatewayd_acpx", "gatewayd_wrapper"}
    console = {str(path.relative_to(source)) for path in source.glob("gatewayd/console/static/**/*") if path.is_file()}
    assert "gatewayd/console/static/index.html" in console
    assert console <= names


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_ordinary_user_can_prompt_with_no_config(request, outside, source, origin):
    venv, home = outside / f"{origin} venv", outside / f"{origin} hôme"
    run(PYTHON, "-m", "venv", venv)
    package = request.getfixturevalue("wheel") if origin == "wheel" else f"git+{source.as_uri()}"
    run(venv / "bin/python", "-m", "pip", "install", "--quiet", package)
    home.mkdir()
    user = {}
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        os.chown(home, nobody.pw_uid, nobody.pw_gid)

    def gatewayd(*arguments):
        return run(venv / "bin/gatewayd", *arguments, env={"HOME": str(home), "PATH": str(home)}, cwd=home, **user)

    try:
        assert "hello there" in gatewayd("prompt", "--agent", "demo", "hello there")
        state_dir = Path(json.loads(gatewayd("status", "--json"))["stateDir"])
        assert state_dir.is_relative_to(home)
        assert state_dir.stat().st_uid != 0
        assert json.loads(gatewayd("doctor", "--agent", "demo", "--json"))["ok"]
        servers = json.loads(gatewayd("setup", "zed", "--agent", "demo"))["agent_servers"]
        assert servers["gatewayd (demo)"]["command"] == f"{venv}/bin/gatewayd"
    finally:
        gatewayd("stop")


def wheel_of_version(source, outside, version, spoilt=None):
    """`spoilt` names a module that is not to load."""
    tree = shutil.copytree(source, outside / version, ignore=shutil.ignore_patterns(".git"))
    (init := tree / "gatewayd/__init__.py").write_text(init.read_text().replace(__version__, version))
    if spoilt:
        (tree / spoilt).write_text("import a_library_that_is_missing\n")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tree / "dist", tree)
    return next((tree / "dist").glob(f"*-{version}-*.whl"))


async def test_restart_moves_to_a_newer_wheel_mid_turn_and_not_to_a_broken_one(
    daemon, outside, source, wheel, monkeypatch
):
    broken = wheel_of_version(source, outside, "98.0", "gatewayd/daemon/restarting.py")
    newer = wheel_of_version(source, outside, "99.0")
    run(sys.executable, "-m", "venv", venv := outside / "upgraded venv")
    install = (venv / "bin/python", "-m", "pip", "install", "--quiet")
    run(*install, wheel)
    monkeypatch.setattr(daemons, "GATEWAYD", [venv / "bin/gatewayd"])
    await daemon.start()
    client = await daemon.connect()
    run_id = await held_turn(client, await client.create("a"))

    run(*install, broken)
    status, _, err = await daemon.cli("restart")
    assert status == 1 and "No module named 'a_library_that_is_missing'" in err
    assert (await client.call("gateway.status"))["version"] == __version__

    run(*install, newer)
    assert "`gatewayd restart" in (await daemon.cli("status"))[2]
    status, _, err = await daemon.cli("restart")
    assert (status, err) == (0, f"gatewayd has restarted, and is version 99.0 (it was {__version__}).\n")

    client = await daemon.connect()
    assert (await client.call("gateway.status"))["pid"] == daemon.process.pid
    daemon.release("go")
    outcome = await client.wait(run_id)
    assert (outcome["status"], outcome["text"]) == ("done", "before after")
    assert len({message["pid"] for message in daemon.agent_received()}) == 1

"""Worktrees on a large repository, beside git alone."""

import itertools
import os
import subprocess
import time
from pathlib import Path
from statistics import median

from bench import report, texts
from bench.history import beside_small_turns
from bench.relays import GATEWAYD, Gatewayd
from bench.starting import timed

FILES, ROUNDS = 15_000, 7


def write_project(project, run):
    for number, text in zip(range(FILES), texts.excerpts(4000), strict=False):
        path = project / f"package{number % 30}" / f"part{number % 1000}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, errors="replace")
    run("git", "init", "--quiet")
    run("git", "add", ".")
    run("git", "-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0", "commit", "-qm", "Begin")
    run("git", "gc", "--quiet")


def edit(directory, first):
    """Twenty files, and five new ones."""
    for path in itertools.islice(sorted(directory.glob(f"package{first}/*/*.py")), 20):
        path.write_text(f"{path.read_text()}\n# edited\n")
    for number in range(5):
        (directory / f"new{first}-{number}.py").write_text("print('new')\n")


def worktrees():
    report.heading(f"Worktrees of a repository of {FILES:,} files, with uncommitted changes")
    with Gatewayd() as relay:
        (project := relay.home / "project").mkdir()

        def run(*command, cwd=project):
            subprocess.run(
                command, cwd=cwd, env=relay.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True
            )

        write_project(project, run)
        edit(project, 0)
        rpc, bare, ours = relay.rpc(), [], []
        for number in range(ROUNDS):
            os.sync()  # or each would wait for the other's files
            bare.append(timed(lambda n=number: run("git", "worktree", "add", "--quiet", relay.home / f"bare{n}")))
            os.sync()
            ours.append(
                timed(lambda n=number: rpc.call("sessions.create", cwd=str(project), key=f"t{n}", worktree=True))
            )
        report.figure("git worktree add; sessions.create", f"{median(bare):.2f} s; {median(ours):.2f} s")
        report.target("starting / git worktree add", median(ours) / median(bare), at_most=1.3)

        edit(worktree := Path(rpc.call("sessions.status", key="t0")["cwd"]), 1)
        time.sleep(1.5)  # until then git reads every file that is as young as its index
        os.sync()
        actions = {
            "git status": lambda: run("git", "status", cwd=worktree),
            "gatewayd sessions show, for its start-up": lambda: run(GATEWAYD, "sessions", "show", "t0"),
            "gatewayd sessions diff": lambda: run(GATEWAYD, "sessions", "diff", "t0"),
            "sessions.diff": lambda: rpc.call("sessions.diff", key="t0"),
        }
        runs = [{name: timed(action) for name, action in actions.items()} for _ in range(3 * ROUNDS)]
        status, start_up, diff, _ = medians = [median(each[name] for each in runs) for name in actions]
        for name, seconds in zip(actions, medians, strict=True):
            report.figure(name, f"{seconds * 1e3:.0f} ms")
        report.target("(sessions diff - start-up) / git status", (diff - start_up) / status, at_most=3)

        calls = {"sessions.create": {"cwd": str(project), "worktree": True}}
        calls |= {f"sessions.{verb}": {"key": "t0"} for verb in ("diff", "merge", "discard")}
        for method, params in calls.items():
            os.sync()
            with beside_small_turns(relay, method):
                rpc.call(method, **params)

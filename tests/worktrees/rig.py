"""A user's repository with a daemon beside it, and agents that edit files."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support.waiting import until

LINES = "".join(f"line {number}\n" for number in range(20))
# It notes each start, and goes on at `daemon.release("setup")`.
HELD = "echo >> ~/setups; until [ -e ~/agent/setup ]; do sleep 0.02; done"


def writing(files):
    """A script that writes these, by path."""
    return f"!for name, text in {files!r}.items(): Path(name).write_text(text)"


def files_in(directory):
    paths = (path for path in Path(directory).rglob("*") if ".git" not in path.relative_to(directory).parts)
    return {str(path.relative_to(directory)): path.read_text() for path in paths if path.is_file()}


def changed(result):
    return {file["path"]: file["status"] for file in result["files"]}


class Shop:
    def __init__(self, daemon):
        self.daemon, self.path, self.client = daemon, daemon.cwd, None
        self.root = daemon.root / ".local/share/gatewayd/worktrees"

    def git(self, *words, at=None, stdin=None, check=True):
        who = ["-c", "user.name=User", "-c", "user.email=user@example.com"]
        env = self.daemon.env | {"GIT_CONFIG_NOSYSTEM": "1", "GIT_OPTIONAL_LOCKS": "0"}
        options = {"cwd": at or self.path, "env": env, "input": stdin, "check": check}
        return subprocess.run(["git", *who, *words], capture_output=True, text=True, **options).stdout

    def write(self, files):
        for name, text in files.items():
            (self.path / name).write_text(text)

    def commit(self, files):
        self.write(files)
        self.git("add", *files)
        self.git("commit", "-m", "A commit")

    def init(self):
        self.git("init", "--initial-branch=main")
        self.commit({"calc.py": LINES, "notes": "first\n", ".gitignore": ".env\nbuilt\n"})
        return self

    def leave_work_lying_about(self):
        self.write({"notes": "stashed\n"})
        self.git("stash")
        self.write({"notes": "staged\n"})
        self.git("add", "notes")
        self.write({"notes": "unstaged\n", "draft": "untracked\n"})

    def users_own(self):
        """What gatewayd must never touch."""
        index = (self.path / ".git/index").read_bytes()
        return index, self.git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD"), self.git("stash", "list", "-p")

    def everything(self):
        """All that a refusal must leave as it was."""
        made = sorted(os.listdir(self.root)) if self.root.exists() else []
        return files_in(self.path), self.users_own(), self.git("for-each-ref"), self.git("worktree", "list"), made

    def with_setup(self, setup, **more):
        return {"projects": {"~/project": {"setup": setup, **more}}}

    def held_setup(self):
        return self.with_setup(HELD)

    async def until_setups(self, count):
        await until(lambda: self.setups() >= count)

    def setups(self):
        file = self.daemon.root / "setups"
        return len(file.read_text()) if file.exists() else 0

    def own_git(self):
        """Before the start: the only `git` on PATH, which a test may then remove or replace."""
        (folder := self.daemon.root / "bin").mkdir()
        (folder / "git").symlink_to(shutil.which("git"))
        return folder / "git"

    async def start(self, *setup, **settings):
        await self.daemon.start(*setup, **settings)
        self.client = await self.daemon.connect()
        return self.client

    async def task(self, key, files=None, **params):
        """The directory of a new session's worktree, in which its agent has written these files."""
        row = await self.client.call("sessions.create", cwd=str(self.path), key=key, worktree=True, **params)
        if files:
            await self.client.turn(key, writing(files))
        return Path(row["worktree"]["path"])

    async def do(self, verb, key, **params):
        return await self.client.call(f"sessions.{verb}", key=key, **params)

    async def keys(self, **params):
        return sorted(row["key"] for row in (await self.client.call("sessions.list", **params))["sessions"])

    async def run(self, *words, **options):
        """The stdout and stderr of a command that must succeed."""
        status, out, err = await self.daemon.cli(*words, **options)
        assert status == 0, err
        return out, err

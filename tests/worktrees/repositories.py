"""Real repositories, their files as plain values, and a `git` that can be paused at a chosen call."""

import itertools
import os
import shlex
import shutil
import stat
import subprocess
from pathlib import Path

import psutil

from tests.support.client import refusal
from tests.support.waiting import until

GIT = shutil.which("git")
_CONFIG = "[user]\nname = Someone\nemail = someone@example.invalid\n[init]\ndefaultBranch = main\n[gc]\nauto = 0\n"
_SHIM = """#!/bin/sh
pause() {
    echo $PPID > "$point/draft" && mv "$point/draft" "$point/worker"
    for _ in $(seq 3000); do [ -e "$point/go" ] || [ ! -d "$point" ] && break; sleep 0.02; done
}
[ -e "$point/at" ] || exec "$git" "$@"
read -r when nth words < "$point/at"
case "$*" in *"$words"*) ;; *) exec "$git" "$@" ;; esac
set -C
number=1
until true 2> /dev/null > "$point/call-$number"; do number=$((number + 1)); [ $number -lt 999 ] || exit 1; done
[ $number = "$nth" ] || exec "$git" "$@"
case $when in
before) pause; exec "$git" "$@" ;;
after) "$git" "$@"; status=$?; pause; exit $status ;;
locked) { echo start; cat; echo prepare; until [ -e "$common/packed-refs.lock" ]; do sleep 0.01; done; pause; } |
    "$git" "$@" ;;
esac
"""


def files_in(root):
    """By path: ("file" | "program" | "link", bytes). Without any `.git`."""
    found = {}
    for entry in os.scandir(root):
        if entry.name == ".git":
            continue
        if entry.is_symlink():
            found[entry.name] = "link", os.fsencode(os.readlink(entry))
        elif entry.is_dir():
            found |= {f"{entry.name}/{path}": file for path, file in files_in(entry).items()}
        else:
            found[entry.name] = "program" if entry.stat().st_mode & stat.S_IXUSR else "file", Path(entry).read_bytes()
    return found


def plain(texts):
    return {path: ("file", text.encode()) for path, text in texts.items()}


def changes(result):
    return {file["path"]: file["status"] for file in result["files"]}


class Folder:
    """A checkout. git runs in it with the test's own home directory."""

    def __init__(self, path, home):
        self.path, self.home = Path(path), home

    def __truediv__(self, name):
        return self.path / name

    def at(self, path):
        return Folder(self.path / path, self.home)

    def run(self, *words, stdin=b""):
        env = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "GIT_CONFIG_NOSYSTEM": "1", "GIT_OPTIONAL_LOCKS": "0"}
        return subprocess.run([GIT, *words], cwd=self.path, env=env, input=stdin, capture_output=True)

    def git(self, *words, stdin=b""):
        done = self.run(*words, stdin=stdin)
        assert done.returncode == 0, done
        return os.fsdecode(done.stdout).removesuffix("\n")

    def init(self, texts=None, *options):
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--template=", *options)
        return self.commit(texts) if texts else self

    def write(self, texts):
        for path, text in texts.items():
            (self / path).parent.mkdir(parents=True, exist_ok=True)
            (self / path).write_text(text)
        return self

    def commit(self, texts=None):
        self.write(texts or {}).git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", "Work")
        return self

    def files(self):
        return files_in(self.path)

    def become(self, files):
        """Files that are the same already are left alone."""
        now = self.files()
        for path in now:
            if files.get(path) != now[path]:
                (self / path).unlink()
        for path, (kind, data) in files.items():
            if now.get(path) == (kind, data):
                continue
            if (target := self / path).is_dir():
                shutil.rmtree(target)
            target.parent.mkdir(parents=True, exist_ok=True)
            if kind == "link":
                target.symlink_to(os.fsdecode(data))
            else:
                target.write_bytes(data)
                target.chmod(0o755 if kind == "program" else 0o644)

    def texts_of(self, commit):
        paths = self.git("ls-tree", "-r", "-z", "--name-only", commit).split("\0")[:-1]
        return {path: self.run("cat-file", "blob", f"{commit}:{path}").stdout.decode() for path in paths}

    def refs(self):
        return dict(line.split() for line in self.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines())

    def users_own(self):
        """All that gatewayd must leave as it is, besides files."""
        git_dir = Path(self.git("rev-parse", "--absolute-git-dir"))
        kept = {name: git_dir / name for name in ("index", "HEAD", "config", "logs/HEAD", "logs/refs/stash")}
        refs = {name: commit for name, commit in self.refs().items() if "/gatewayd/" not in name}
        return refs | {name: file.read_bytes() for name, file in kept.items() if file.exists()}


class Task(Folder):
    """A session's worktree."""

    def __init__(self, bench, row):
        super().__init__(row["worktree"]["path"], bench.daemon.root)
        self.bench, self.key, self.cwd, self.branch = bench, row["key"], row["cwd"], row["worktree"]["branch"]

    async def diff(self, **params):
        return await self.bench.client.call("sessions.diff", key=self.key, **params)

    async def merge(self):
        return await self.bench.client.call("sessions.merge", key=self.key)

    async def discard(self):
        return await self.bench.client.call("sessions.discard", key=self.key)


class Bench:
    """A daemon, a client of it, and a project that is not a repository yet."""

    def __init__(self, daemon):
        self.daemon, self.client = daemon, None
        self.project = Folder(daemon.cwd, daemon.root)
        self.worktrees = daemon.root / ".local/share/gatewayd/worktrees"
        self._point = daemon.root / "point"
        self._names = (f"task{number}" for number in itertools.count())
        daemon.env["GIT_CONFIG_NOSYSTEM"] = "1"
        self._env = daemon.env | {"PATH": f"{Path(GIT).parent}:{daemon.env['PATH']}"}
        (daemon.root / ".gitconfig").write_text(_CONFIG)

    async def start(self, **options):
        await self.daemon.start(**options)
        self.client = await self.daemon.connect()
        await self.client.call("gateway.hello", env=self._env)
        return self

    def folder(self, name):
        return Folder(self.daemon.root / name, self.daemon.root)

    async def task(self, directory=None, name=None):
        cwd, label = str(directory or self.project.path), name or next(self._names)
        return Task(self, await self.client.call("sessions.create", cwd=cwd, label=label, worktree=True))

    async def recovered(self):
        """A request for a worktree waits for recovery, also one that is then refused."""
        assert (await refusal(self.task(self.daemon.agent_home))).reason == "not_a_repository"
        assert list(self.daemon.state_dir.glob("scratch/*")) == []

    def with_pausing_git(self):
        """Before `start`."""
        (shim := self.daemon.root / "bin" / "git").parent.mkdir()
        values = {"git": GIT, "point": self._point, "common": self.project / ".git"}
        settings = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())
        shim.write_text(_SHIM.replace("\n", f"\n{settings}", 1))
        shim.chmod(0o755)
        self._env["PATH"] = f"{shim.parent}:{self._env['PATH']}"
        return self

    def pause_git(self, when, words="", nth=1):
        """At the `nth` call from now that has these words: "before" it, "after" it, or with its refs "locked"."""
        shutil.rmtree(self._point, ignore_errors=True)
        self._point.mkdir()
        (self._point / "at").write_text(f"{when} {nth} {words}\n")

    def git_calls(self):
        return len(list(self._point.glob("call-*")))

    async def paused_worker(self):
        await until((self._point / "worker").exists)
        worker = psutil.Process(int((self._point / "worker").read_text()))
        assert self.daemon.process.pid in [parent.pid for parent in worker.parents()]
        return worker

    def resume_git(self):
        (self._point / "go").touch()

    def traces(self):
        """All that gatewayd has in and around the project, but for the snapshots of discarded worktrees."""
        git_dir = self.project / ".git"
        paths = [
            *self.worktrees.glob("*"),
            *self.project.path.glob(".gatewayd*"),
            *git_dir.glob("worktrees/*"),
            *git_dir.rglob("*.lock"),
            *git_dir.glob("*.new"),
        ]
        refs = [name for name in self.project.refs() if "/gatewayd/" in name and "/discarded/" not in name]
        return sorted([*map(str, paths), *refs])

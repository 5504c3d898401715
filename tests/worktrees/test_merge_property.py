"""Random changes on both sides: a merge gives what `git merge` would, or changes nothing and names the conflicts."""

import os
import random
import re
from collections import Counter

import pytest

from tests.support.client import refusal
from tests.worktrees.repositories import Bench

NAMES = [
    *("a", "b.txt", "c.py", "with space", " edge", 'quo"te', "it's", "new\nline", "tab\there", "back\\slash"),
    *("-rf", "--cached", "*", "[ab]", "?.txt", ":(top)a", "café", "日本語", os.fsdecode(b"latin\xe9"), "a~HEAD1"),
]
DIRECTORIES = ["", "", "", "src/", "src/deep/", "ü ber/", "-d/", os.fsdecode(b"\xff/")]
LINE_ENDINGS = ["as they are", "as they are", "autocrlf=true", "autocrlf=input", "text=auto"]


class Changer:
    """Changes a dict of files, as `files_in` gives them."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def changed(self, files, count):
        files = dict(files)
        kinds = [self.edit] * 5 + [self.add] * 2 + [self.delete, self.rename, self.move_folder, self.chmod, self.swap]
        for _ in range(count):
            if paths := sorted(files.keys() - {".gitattributes"}):
                self.random.choice([*kinds, self.overwrite])(files, self.random.choice(paths))
            else:
                self.add(files)
        return files

    def content(self):
        kind = self.random.choice(["text"] * 4 + ["crlf", "crlf", "latin", "binary", "link", "program", "empty"])
        if kind == "link":
            return "link", self.random.choice([b"a", b"src", b"../nowhere", "café".encode()])
        if kind in ("binary", "empty"):
            return "file", b"" if kind == "empty" else b"\0" + self.random.randbytes(200)
        ending = {"crlf": b"\r\n", "latin": b" d\xe9j\xe0\n"}.get(kind, " é\n".encode())
        data = b"".join(b"line %d%b" % (self.random.getrandbits(40), ending) for _ in range(20))
        return "program" if kind == "program" else "file", data[: -1 if self.random.random() < 0.1 else None]

    def put(self, files, path, file):
        """In place of whatever is in its way."""
        for other in [each for each in files if path.startswith(f"{each}/") or each.startswith(f"{path}/")]:
            del files[other]
        files[path] = file

    def name(self):
        return self.random.choice(DIRECTORIES) + self.random.choice(NAMES)

    def add(self, files, _=None):
        self.put(files, self.name(), self.content())

    def overwrite(self, files, path):
        files[path] = self.content()

    def edit(self, files, path):
        kind, data = files[path]
        if kind == "link":
            files[path] = kind, data + b"x"
        else:
            lines = data.split(b"\n")
            number = self.random.randrange(len(lines))
            lines[number] = b"edit %d " % self.random.getrandbits(20) + lines[number]
            files[path] = kind, b"\n".join(lines)

    def delete(self, files, path):
        del files[path]

    def rename(self, files, path):
        self.put(files, self.name(), files.pop(path))

    def move_folder(self, files, path):
        folder, target = f"{os.path.dirname(path)}/", self.random.choice(["moved/", "lib/moved/"])
        for each, file in {each: files.pop(each) for each in sorted(files) if each.startswith(folder)}.items():
            self.put(files, target + each.removeprefix(folder), file)

    def chmod(self, files, path):
        kind, data = files[path]
        files[path] = {"file": "program", "program": "file"}.get(kind, kind), data

    def swap(self, files, path):
        to_file = "/" in path and self.random.random() < 0.5
        self.put(files, os.path.dirname(path) if to_file else f"{path}/inner", self.content())

    def work_in(self, folder, most):
        """Some is committed, some staged, and some neither."""
        for then in ("commit", "stage", None):
            if then is None or self.random.random() < 0.5:
                folder.become(self.changed(folder.files(), self.random.randint(0 if then else 1, most)))
                if then == "commit":
                    folder.commit()
                elif then == "stage":
                    folder.git("add", "--all")


class Oracle:
    """A repository that gatewayd never sees, which is given copies of files."""

    def __init__(self, folder):
        self.folder = folder

    def tree(self, files):
        self.folder.become(files)
        (self.folder / ".git/index").unlink(missing_ok=True)
        self.folder.git("add", "--all")
        return self.folder.git("write-tree")

    def patched(self, tree, patch):
        self.folder.git("read-tree", tree)
        self.folder.git("apply", "--cached", "--allow-empty", stdin=patch.encode())
        return self.folder.git("write-tree")

    def merge(self, base_tree, our_files, their_tree):
        """The merged files, or None and the paths in conflict."""
        git = self.folder.git
        base = git("commit-tree", "-m", "Base", base_tree)
        theirs = git("commit-tree", "-m", "Theirs", "-p", base, their_tree)
        git("update-ref", "HEAD", git("commit-tree", "-m", "Ours", "-p", base, self.tree(our_files)))
        done = self.folder.run("merge", "--no-edit", theirs)
        assert done.returncode in (0, 1), done
        if done.returncode == 0:
            return self.folder.files(), []
        unmerged = [entry.partition("\t")[2] for entry in git("ls-files", "-z", "--unmerged").split("\0")[:-1]]
        git("merge", "--quit")
        paths = {re.sub(rf"~(HEAD|{theirs})(_\d+)?$", "", path) for path in unmerged}
        return None, sorted(os.fsencode(path).decode(errors="backslashreplace") for path in paths)


async def play(bench, seed):
    """The outcome of each merge."""
    changer = Changer(seed)
    project = bench.project = bench.folder(f"project{seed}").init()
    oracle = Oracle(bench.folder(f"oracle{seed}").init())
    setting, _, value = changer.random.choice(LINE_ENDINGS).partition("=")
    if setting == "autocrlf":
        for folder in (project, oracle.folder):
            folder.git("config", "core.autocrlf", value)
    files = {".gitattributes": ("file", b"* text=auto\n")} if setting == "text" else {}
    for _ in range(8):
        changer.add(files)
    project.become(files)
    project.commit().write({"stashed": "for later\n"}).git("stash", "--include-untracked")
    changer.work_in(project, 3)

    ours, own = project.files(), project.users_own()
    task = await bench.task()
    assert (project.files(), project.users_own()) == (ours, own)
    base = oracle.tree(ours)
    assert (oracle.tree(task.files()) == base) if value else (task.files() == ours)
    assert await task.diff() == {"files": [], "patch": "", "truncated": False}

    outcomes = []
    while len(outcomes) < 2 and "conflict" not in outcomes:
        changer.work_in(task, 2)
        changer.work_in(project, 2)
        ours, own, theirs, agents_own = project.files(), project.users_own(), task.files(), task.users_own()
        their_tree, diff = oracle.tree(theirs), await task.diff()
        assert not diff["truncated"]
        assert oracle.patched(base, diff["patch"]) == their_tree
        merged, conflicts = oracle.merge(base, ours, their_tree)
        if merged is None:
            error = await refusal(task.merge())
            assert (error.reason, error.error["data"].get("files")) == ("merge_conflict", conflicts)
            assert project.files() == ours
            assert await task.diff() == diff
        else:
            assert (await task.merge())["files"] == diff["files"]
            assert project.files() == merged
            base = their_tree
        assert (project.users_own(), task.files(), task.users_own()) == (own, theirs, agents_own)
        outcomes.append("conflict" if merged is None else "merged")

    ours, tip = project.files(), task.git("rev-parse", "HEAD")
    discarded = await task.discard()
    assert project.git("rev-parse", f"{discarded['snapshot']}^{{tree}}") == their_tree
    assert project.run("merge-base", "--is-ancestor", tip, discarded["snapshot"]).returncode == 0
    assert (project.files(), project.users_own(), bench.traces()) == (ours, own, [])
    return tuple(outcomes)


async def check(daemon, seeds):
    bench, seen = await Bench(daemon).start(), Counter()
    for seed in seeds:
        try:
            seen[await play(bench, seed)] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    print(dict(seen))
    assert seen.keys() == {("conflict",), ("merged", "conflict"), ("merged", "merged")}


async def test_a_merge_is_what_git_would_make(daemon):
    await check(daemon, range(7))


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("first", range(100, 400, 50))
async def test_a_merge_is_what_git_would_make_for_many_seeds(daemon, first):
    await check(daemon, range(first, first + 50))

"""A directory's files as they are now, in a temporary index. The directory's own index is only read."""

import os
import re
import time
from contextlib import suppress
lazy import shutil

from gatewayd.git.checkout import Checkout, finish, joined, names_in
from gatewayd.git.files import facts_of, is_file_or_link

ABSENT, SUBMODULE = "000000", "160000"  # modes

_UNTRACKED = ("--others", "--exclude-standard", "--")
_RACY_SECONDS = 1.1  # git reads every file that was written in the same second as the index


class Snapshot:
    """All that git does not ignore, and what `base` has even if it is ignored now: that has not been deleted.

    Not `git add`, which runs git in each nested repository, under a config that an agent may have written.
    """

    def __init__(self, checkout: Checkout, base: str, temp: str, *paths: str, cache: str | None = None) -> None:
        index = os.path.join(temp, f"index-{os.urandom(4).hex()}")
        self.git = git = checkout.having(GIT_INDEX_FILE=index)
        _copy_index(git, index, cache)
        listing = git.start("ls-files", "-z", "-v", "--cached", *_UNTRACKED, *paths)
        staged = git.start("diff-index", "-z", "--cached", "--ignore-submodules=none", base, "--", *paths)
        names = names_in(git.run("diff-files", "-z", "--name-only", "--ignore-submodules=all", "--", *paths))
        listed, unindexed = finish(listing), _unindexed(git, finish(staged))
        names += unindexed + _stop_overlooking(git, listed) + _tagged(listed, rb"\?")
        if gone := [name for name in names if not name.endswith("/") and not is_file_or_link(git.directory, name)]:
            git.run("update-index", "--force-remove", "-z", "--stdin", stdin=joined(gone))
        if any(facts_of(git.directory, name) for name in gone):  # a directory, which that entry may have hidden
            names += names_in(git.run("ls-files", "-z", *_UNTRACKED, *paths))
        names = list(dict.fromkeys(names))
        self.repositories = [name.removesuffix("/") for name in names if name.endswith("/")]  # left out
        if present := set(names).difference(gone, (f"{name}/" for name in self.repositories)):
            git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=joined(sorted(present)))

    def tree(self) -> str:
        return self.git.word("write-tree")


def _tagged(listed: bytes, tags: bytes) -> list[str]:
    """From what `ls-files -v` says."""
    return [os.fsdecode(name) for name in re.findall(rb"\0[%b] ([^\0]+)" % tags, b"\0" + listed)]


def _stop_overlooking(git: Checkout, listed: bytes) -> list[str]:
    """The files that git was told not to look at. Those that a sparse checkout lacks stay as the index has them."""
    assumed = _tagged(listed, b"h")
    skipped = [name for name in _tagged(listed, b"Ss") if os.path.lexists(os.path.join(git.directory, name))]
    for option, names in (("--no-assume-unchanged", assumed + skipped), ("--no-skip-worktree", skipped)):
        if names:
            git.run("update-index", option, "-z", "--stdin", stdin=joined(names))
    return assumed + skipped


def _unindexed(git: Checkout, staged: bytes) -> list[str]:
    """What only the base has, and where a repository was staged that is one no longer."""
    words = names_in(staged)
    rows = zip((word[1:].split() for word in words[::2]), words[1::2], strict=True)
    return [
        path
        for (old, new, *_), path in rows
        if new == ABSENT or (new == SUBMODULE != old and not os.path.lexists(os.path.join(git.directory, path, ".git")))
    ]


def _copy_index(git: Checkout, copy: str, cache: str | None) -> None:
    """After a checkout most files are that young, and stay so until the index is written again. `cache` keeps that."""
    index = f"{git.git_dir}/index"
    if not os.path.exists(index):
        return
    for name in os.listdir(git.git_dir):
        if name.startswith("sharedindex."):  # the rest of a split one; under another git directory, git looks here
            with suppress(FileExistsError):
                os.symlink(f"{git.git_dir}/{name}", os.path.join(os.path.dirname(copy), name))
    facts = os.stat(index)
    cached = f"{cache}/index-{facts.st_ino}-{facts.st_size}-{facts.st_mtime_ns}"
    try:
        shutil.copy2(cached if cache else index, copy)  # with its time
        return
    except FileNotFoundError:
        shutil.copy2(index, copy)
    if cache and os.path.isdir(cache) and time.time() - facts.st_mtime > _RACY_SECONDS:
        git.run("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh")
        with suppress(FileNotFoundError):  # another diff is doing the same
            os.replace(shutil.copy2(copy, f"{cached}.{os.getpid()}"), cached)
            for name in os.listdir(cache):
                if name.startswith("index-") and not name.startswith(os.path.basename(cached)):
                    os.unlink(os.path.join(cache, name))

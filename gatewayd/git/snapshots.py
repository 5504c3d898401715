"""A directory's files as they are now, in a temporary index. The directory's own index is only read."""

import os
import time
lazy import shutil

from gatewayd.git.checkout import Checkout, finish, joined, names_in
from gatewayd.git.files import is_file_or_link

_RACY_SECONDS = 1.1  # git reads every file that was written in the same second as the index


class Snapshot:
    """All that git does not ignore, and what `base` has even if it is ignored now: that has not been deleted.

    Not `git add`, which runs git in each nested repository, under a config that an agent may have written.
    """

    def __init__(self, checkout: Checkout, base: str, temp: str, *paths: str, cache: str | None = None) -> None:
        index = os.path.join(temp, f"index-{os.urandom(4).hex()}")
        self.git = git = checkout.having(GIT_INDEX_FILE=index)
        _copy_index(git, index, cache)
        untracked = git.start("ls-files", "-z", "--others", "--exclude-standard", "--", *paths)
        names = names_in(git.run("diff-index", "-z", "--name-only", "--ignore-submodules=all", base, "--", *paths))
        names = list(dict.fromkeys(names + names_in(finish(untracked))))
        self.repositories = [name.removesuffix("/") for name in names if name.endswith("/")]  # left out
        present = [name for name in names if is_file_or_link(git.directory, name)]
        if gone := set(names).difference(present, (f"{name}/" for name in self.repositories)):
            git.run("update-index", "--force-remove", "-z", "--stdin", stdin=joined(gone))
        if present:
            git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=joined(present))

    def tree(self) -> str:
        return self.git.word("write-tree")


def _copy_index(git: Checkout, copy: str, cache: str | None) -> None:
    """After a checkout most files are that young, and stay so until the index is written again. `cache` keeps that."""
    index = f"{git.git_dir}/index"
    if not os.path.exists(index):
        return
    facts = os.stat(index)
    cached = f"{cache}/index-{facts.st_ino}-{facts.st_size}-{facts.st_mtime_ns}"
    try:
        shutil.copy2(cached if cache else index, copy)  # with its time
        return
    except FileNotFoundError:
        shutil.copy2(index, copy)
    if cache and os.path.isdir(cache) and time.time() - facts.st_mtime > _RACY_SECONDS:
        git.run("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh")
        os.replace(shutil.copy2(copy, f"{cached}.{os.getpid()}"), cached)
        for name in os.listdir(cache):
            if name.startswith("index-") and not name.startswith(os.path.basename(cached)):
                os.unlink(os.path.join(cache, name))

"""Locks, and files whose path may lead through a link."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
lazy import shutil


@contextmanager
def locked(directory: str) -> Iterator[None]:
    """It leaves no file behind. Children inherit it, so it lasts until the last of a killed order has gone."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.set_inheritable(descriptor, True)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def parents(path: str) -> list[str]:
    """Of a relative path, the outermost first."""
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def facts_of(root: str, path: str) -> os.stat_result | None:
    """None if nothing is there, or only through a link, which git never follows."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if not any(os.path.islink(os.path.join(root, parent)) for parent in parents(path)):
            return os.lstat(os.path.join(root, path))
    return None


def is_file_or_link(root: str, path: str) -> bool:
    facts = facts_of(root, path)
    return facts is not None and (stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode))


def remove_tree(directory: str) -> None:
    """Also where a build has made directories read-only."""
    shutil.rmtree(directory, ignore_errors=True)
    if os.path.isdir(directory) and not os.path.islink(directory):
        for parent, names, _ in os.walk(directory):
            for name in names:
                if not os.path.islink(inner := os.path.join(parent, name)):
                    os.chmod(inner, 0o700)
        shutil.rmtree(directory)

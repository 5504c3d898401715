"""Replacing some of a directory's files: all of them or none, and none that has changed since it was looked at."""

import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from gatewayd.git.files import facts_of, is_file_or_link, parents

type Signature = list[int]  # of a file; a rename keeps it


class InTheWay(Exception):
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths


class Step(NamedTuple):
    path: str
    before: Signature | None
    after: Signature | None


def _signature(root: str, path: str) -> Signature | None:
    """None for a directory too: git knows only files."""
    facts = facts_of(root, path)
    if facts is None or stat.S_ISDIR(facts.st_mode):
        return None
    return [facts.st_ino, facts.st_mode, facts.st_size, facts.st_mtime_ns]


class Replacement:
    def __init__(self, root: str, staging: str, steps: list[Step]) -> None:
        self.steps = steps
        self.new_files, self._old_files = os.path.join(staging, "new"), os.path.join(staging, "old")
        self._root, self._staging = root, staging

    def begin(self) -> None:
        os.mkdir(self._staging, 0o700)
        with open(os.path.join(self._staging, ".gitignore"), "x") as ignored:
            ignored.write("*\n")
        os.mkdir(self._old_files)

    def prepare(self, changes: Mapping[str, tuple[bool, bool]]) -> None:
        """Whether each path has a file before, and after. Those that it will have must be in `new_files`."""
        deleted = {path for path, (_, stays) in changes.items() if not stays}
        blocked = [
            path
            for path, (existed, _) in changes.items()
            if (not is_file_or_link(self._root, path) if existed else self._is_blocked(path, deleted))
        ]
        if blocked:
            raise InTheWay(blocked)
        for number, path in enumerate(sorted(changes, key=lambda path: path not in deleted)):
            if before := _signature(self._root, path):
                shutil.copy2(os.path.join(self._root, path), self._old(number), follow_symlinks=False)
                if path not in deleted:
                    _keep_permissions(self._old(number), os.path.join(self.new_files, path))
            self.steps.append(Step(path, before, None if path in deleted else _signature(self.new_files, path)))

    def apply(self) -> None:
        """If it raises, or is killed, call `undo`."""
        for path, before, after in self.steps:
            if _signature(self._root, path) != before:
                raise InTheWay([path])
            if after:
                self._put(os.path.join(self.new_files, path), path)
            else:
                os.unlink(os.path.join(self._root, path))
        self._prune([step.path for step in self.steps if not step.after])

    def undo(self) -> None:
        """A file that somebody has changed since stays as they left it."""
        for number, (path, before, after) in reversed(list(enumerate(self.steps))):
            if _signature(self._root, path) != after:
                continue
            if not before:
                os.unlink(os.path.join(self._root, path))
            elif os.path.lexists(self._old(number)):
                with suppress(InTheWay):
                    self._put(self._old(number), path)
        self._prune([step.path for step in self.steps if not step.before])

    def _is_blocked(self, path: str, deleted: set[str]) -> bool:
        """By what git does not see, such as an ignored file."""
        if any(each not in deleted and _signature(self._root, each) for each in (*parents(path), path)):
            return True
        inside = os.walk(os.path.join(self._root, path)) if facts_of(self._root, path) else ()
        files = (os.path.join(folder, name) for folder, _, names in inside for name in names)
        return any(os.path.relpath(file, self._root) not in deleted for file in files)

    def _put(self, file: str, path: str) -> None:
        target = os.path.join(self._root, path)
        if any(_signature(self._root, parent) for parent in parents(path)):
            raise InTheWay([path])
        if os.path.isdir(target) and not os.path.islink(target):
            try:
                for folder, _, _ in os.walk(target, topdown=False):
                    os.rmdir(folder)
            except OSError:
                raise InTheWay([path]) from None
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(file, target)

    def _prune(self, paths: list[str]) -> None:
        """The directories that these have left empty."""
        for folder in sorted({parent for path in paths for parent in parents(path)}, reverse=True):
            if facts_of(self._root, folder):
                with suppress(OSError):
                    os.rmdir(os.path.join(self._root, folder))

    def _old(self, number: int) -> str:
        return os.path.join(self._old_files, str(number))


def _keep_permissions(old: str, new: str) -> None:
    """git knows only whether a file is executable, and a private one must stay private."""
    was, now = os.lstat(old).st_mode, os.lstat(new).st_mode
    if stat.S_ISREG(was) and stat.S_ISREG(now):
        mode = was & 0o777
        if (was ^ now) & stat.S_IXUSR:
            mode = mode | (mode & 0o444) >> 2 if now & stat.S_IXUSR else mode & 0o666
        os.chmod(new, mode)

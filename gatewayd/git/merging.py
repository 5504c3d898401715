"""Merging a worktree into the directory that it was made from. Moving the base is what makes a merge count."""

import json
import os
import re
from contextlib import suppress

from gatewayd.errors import GatewayError, Refused
from gatewayd.git import MERGE_PLAN
from gatewayd.git.checkout import Checkout, finish, joined, names_in
from gatewayd.git.diffing import MAX_FILES, changed_entries, changed_files, shown
from gatewayd.git.files import locked, remove_tree
from gatewayd.git.replacing import InTheWay, Replacement, Step
from gatewayd.git.snapshots import ABSENT, SUBMODULE, Snapshot
from gatewayd.git.worktree import Worktree
from gatewayd.paths import write_private
lazy from gatewayd.shapes import Json

_NAMED_FILES = 20
_NEXT_LOCK_SECONDS = 1.5  # git waits a second for it
_UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}


def merge(temp: str, fields: Json) -> Json:
    worktree = Worktree(fields)
    worktree.base()
    worktree.checkout.check_version()
    with locked(worktree.common_dir):
        undo_unfinished(worktree)
        base, source = worktree.base(), _source(worktree)
        theirs = _work_in(worktree, base, temp)
        if files := changed_files(source, "diff-tree", "-r", base, theirs):
            ours = source.commit(Snapshot(source, base, temp).tree(), "Before a merge", base)
            try:
                _apply(worktree, source, ours, theirs, _merged_tree(source, ours, theirs), temp)
            except InTheWay as error:
                raise _conflict(source, error.paths) from None
            finally:
                undo_unfinished(worktree)
    return {"files": files[:MAX_FILES]}


def settle(temp: str, fields: Json) -> Json:
    """After a crash."""
    with locked((worktree := Worktree(fields)).common_dir):
        undo_unfinished(worktree)
    return {}


def undo_unfinished(worktree: Worktree) -> None:
    """The repository must be locked."""
    if not os.path.exists(worktree.own(MERGE_PLAN)):
        return
    with open(worktree.own(MERGE_PLAN), "rb") as file:
        plan = json.load(file)
    if worktree.base_if_ours() != plan["base"]:
        Replacement(worktree.source, _staging(worktree), [Step(*step) for step in plan["steps"]]).undo()
    remove_tree(_staging(worktree))
    forget_ref_locks(worktree)
    os.unlink(worktree.own(MERGE_PLAN))


def forget_ref_locks(worktree: Worktree) -> None:
    """Those of a git that was killed. Nobody else writes these refs, and the repository is locked."""
    for ref in (worktree.base_ref, worktree.kept_ref):
        if os.path.exists(lock := os.path.join(worktree.common_dir, f"{ref}.lock")):
            _forget_packed_lock(worktree, os.stat(lock).st_mtime)
            os.unlink(lock)


def _forget_packed_lock(worktree: Worktree, locked_at: float) -> None:
    """To delete a ref, git locks that and then all packed refs. A lock from any other time is somebody else's."""
    packed = os.path.join(worktree.common_dir, "packed-refs")
    with suppress(FileNotFoundError):
        if 0 <= os.stat(f"{packed}.lock").st_mtime - locked_at < _NEXT_LOCK_SECONDS:
            if os.path.exists(f"{packed}.new"):
                os.unlink(f"{packed}.new")
            os.unlink(f"{packed}.lock")


def _source(worktree: Worktree) -> Checkout:
    is_ours = worktree.source_ref is None or worktree.repository.commit_of(worktree.source_ref)
    if not (is_ours and os.path.isdir(worktree.source) and os.path.isdir(worktree.source_git_dir)):
        message = f"{worktree.source}, from which this worktree was made, is gone. `sessions diff` gives its changes."
        raise GatewayError("source_missing", message)
    for name, work in _UNDER_WAY.items():
        if os.path.exists(os.path.join(worktree.source_git_dir, name)):
            raise Refused("repository_busy", f"{worktree.source} is in the middle of a {work}. Finish or abort that.")
    return Checkout(worktree.source, worktree.source_git_dir)


def _work_in(worktree: Worktree, base: str, temp: str) -> str:
    """As a commit on the base, which makes that the merge's base too."""
    snapshot = Snapshot(worktree.checkout, base, temp, cache=worktree.own_dir)
    commit = snapshot.git.commit(snapshot.tree(), f"Merged from {worktree.branch}", base)
    if repositories := nested_repositories(snapshot, base, commit):
        message = f"{shown(repositories[0])!r} is a repository of its own, and cannot be merged."
        raise Refused("nested_repository", f"{message} Remove its .git, ignore it, or move it out of {worktree.path}.")
    return commit


def nested_repositories(snapshot: Snapshot, base: str, now: str) -> list[str]:
    """No snapshot has their files."""
    changed = changed_entries(snapshot.git, base, now)
    return snapshot.repositories + [path for path, old, _, new in changed if SUBMODULE in (old, new)]


def _merged_tree(source: Checkout, ours: str, theirs: str) -> str:
    merging = source.start("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, theirs)
    tree, *conflicts = names_in(finish(merging, also_well=1))
    if merging.returncode:  # where a file meets a directory, git adds the commit to its name
        raise InTheWay([re.sub(rf"~({ours}|{theirs})(_\d+)?$", "", path) for path in conflicts])
    return tree


def _apply(worktree: Worktree, source: Checkout, ours: str, theirs: str, merged: str, temp: str) -> None:
    entries, staging = changed_entries(source, ours, merged), _staging(worktree)
    written = [path for path, _, _, mode in entries if mode != ABSENT]
    os.makedirs(worktree.own_dir, mode=0o700, exist_ok=True)
    _record(worktree, theirs, [])
    replacement = Replacement(source.directory, staging, [])
    replacement.begin()
    result = source.having(GIT_INDEX_FILE=os.path.join(temp, "merged"))
    result.run("read-tree", merged)
    if any(os.path.basename(path) == ".gitattributes" for path, *_ in entries):  # git would go by the old files
        os.mkdir(replacement.new_files)
        result = Checkout(replacement.new_files, result.git_dir, **result.variables)
    result.run("checkout-index", f"--prefix={replacement.new_files}/", "-z", "--stdin", stdin=joined(written))
    replacement.prepare({path: (old != ABSENT, new != ABSENT) for path, old, _, new in entries})
    _check_unchanged(source, [entry for entry in entries if entry[1] != ABSENT], temp)
    _record(worktree, theirs, replacement.steps)
    replacement.apply()
    source.run("update-ref", worktree.base_ref, theirs)


def _check_unchanged(source: Checkout, entries: list[tuple[str, str, str, str]], temp: str) -> None:
    """By their content. The snapshot is a moment old, and trusts the sizes and times in an index."""
    expected = source.having(GIT_INDEX_FILE=os.path.join(temp, "expected"))
    lines = (f"{mode} {object_id}\t{path}" for path, mode, object_id, _ in entries)
    expected.run("update-index", "-z", "--index-info", stdin=joined(lines))
    if changed := names_in(expected.run("ls-files", "-z", "--modified")):
        raise InTheWay(changed)


def _staging(worktree: Worktree) -> str:
    """Beside the files, so that one rename puts each in place."""
    return os.path.join(worktree.source, f".gatewayd-{worktree.id}")


def _record(worktree: Worktree, base: str, steps: list[Step]) -> None:
    write_private(worktree.own(MERGE_PLAN), json.dumps({"base": base, "steps": steps}).encode())


def _conflict(source: Checkout, paths: list[str]) -> Refused:
    files = sorted(set(map(shown, paths)))
    more = f" and {len(files) - _NAMED_FILES} more" if len(files) > _NAMED_FILES else ""
    named = ", ".join(map(repr, files[:_NAMED_FILES])) or "a renamed directory"
    message = f"Nothing was merged, as the worktree and {source.directory} conflict in {named}{more}."
    return Refused("merge_conflict", message, files=files[:MAX_FILES])

"""Removing a worktree, and keeping what was in it for a while. After a crash at any step it can be run again."""

import json
import os
from contextlib import suppress

from gatewayd.errors import GatewayError
from gatewayd.git.checkout import Checkout
from gatewayd.git.diffing import MAX_FILES, changed_files, shown
from gatewayd.git.files import locked, remove_tree
from gatewayd.git.merging import forget_ref_locks, nested_repositories, undo_unfinished
from gatewayd.git.snapshots import Snapshot
from gatewayd.git.worktree import MANIFEST, UNFINISHED, Worktree
lazy from gatewayd.shapes import Json

_ASIDE, _KEPT, _TRASH = "aside", "files", "trash"  # where its files go, in its own directory


def unmerged(temp: str, fields: Json) -> Json:
    """The paths that removing it would lose."""
    worktree = Worktree(fields)
    if not os.path.isdir(worktree.path):
        return {"paths": []}
    base = worktree.base()
    snapshot = Snapshot(worktree.checkout, base, temp, cache=worktree.own_dir)
    files = changed_files(snapshot.git, "diff-index", "--cached", base)
    return {"paths": [*(file["path"] for file in files[:MAX_FILES]), *map(shown, snapshot.repositories)]}


def discard(temp: str, own_dir: str, fields: Json | None, always_keep: bool) -> Json:
    """Without `fields`, of one that may be half made. Without `always_keep`, only unmerged work is kept."""
    result: Json = {"files": [], "snapshot": None, "directory": None, "worktree": None}
    if not (fields or os.path.isdir(own_dir)):
        return result
    os.makedirs(own_dir, mode=0o700, exist_ok=True)
    with locked(own_dir):
        if fields := fields or _manifest(own_dir):
            result |= _remove(Worktree(fields), always_keep, temp) | {"worktree": fields}
        aside, kept = os.path.join(own_dir, _ASIDE), os.path.join(own_dir, _KEPT)
        if os.path.isdir(aside):  # no snapshot has them: the repository has gone since an earlier attempt
            os.rename(aside, kept)
        if os.path.isdir(kept):
            result["directory"] = kept
        else:
            remove_tree(own_dir)
    return result


def expire(temp: str, fields: Json) -> Json:
    worktree = Worktree(fields)
    if os.path.isdir(worktree.common_dir):
        with locked(worktree.common_dir):
            forget_ref_locks(worktree)
            worktree.repository.run("update-ref", "-d", worktree.kept_ref)
    remove_tree(worktree.own_dir)
    return {}


def _manifest(own_dir: str) -> Json | None:
    with suppress(FileNotFoundError), open(os.path.join(own_dir, MANIFEST), "rb") as file:
        fields: Json = json.load(file)
        return fields
    return None


def _remove(worktree: Worktree, always_keep: bool, temp: str) -> Json:
    files: list[Json] = []
    if not os.path.isdir(worktree.common_dir):
        return {"directory": worktree.path if os.path.isdir(worktree.path) else None}
    with locked(worktree.common_dir):
        undo_unfinished(worktree)
        forget_ref_locks(worktree)
        if base := worktree.base_if_ours():
            was_used = not os.path.exists(worktree.own(UNFINISHED))
            has_left = any(os.path.lexists(worktree.own(place)) for place in (_ASIDE, _KEPT, _TRASH))
            if os.path.isdir(worktree.path) and not has_left:  # at once, so that nobody finds it half removed
                os.rename(worktree.path, worktree.own(_ASIDE if was_used else _TRASH))
            if was_used:
                files = _keep(worktree, base, always_keep, temp)
            _unregister(worktree)
        snapshot = worktree.repository.commit_of(worktree.kept_ref) and worktree.kept_ref
    left = worktree.path if os.path.isdir(worktree.path) else None
    return {"files": files[:MAX_FILES], "snapshot": snapshot, "directory": left}


def _keep(worktree: Worktree, base: str, always: bool, temp: str) -> list[Json]:
    """A commit of its files, on the base and the agent's own commits. Where that is not all, the files themselves."""
    repository, aside = worktree.repository, worktree.own(_ASIDE)
    if not os.path.isdir(aside) and repository.commit_of(worktree.kept_ref):
        return []
    tips = [repository.commit_of(worktree.branch_ref)]
    tree, is_all = f"{base}^{{tree}}", False
    with suppress(GatewayError, OSError):  # such as a file that cannot be read
        tips.append(Checkout(worktree.own_dir, worktree.git_dir).commit_of("HEAD"))
        snapshot = Snapshot(Checkout(aside, worktree.git_dir), base, temp, cache=worktree.own_dir)
        tree = snapshot.tree()
        is_all = not (nested_repositories(snapshot, base, tree) or _hides_something(aside))
    files = changed_files(repository, "diff-tree", "-r", base, tree)
    commits = [tip for tip in tips if tip and tip != worktree.start]
    if always or files or commits:
        kept = repository.commit(tree, f"Discarded from {worktree.branch}", base, *commits)
        repository.run("update-ref", worktree.kept_ref, kept)
    if os.path.isdir(aside):
        os.rename(aside, worktree.own(_TRASH if is_all else _KEPT))
    return files


def _hides_something(directory: str) -> bool:
    """A repository in place of the `.git` file, or a directory that cannot be read, which git only warns of."""
    errors: list[OSError] = []
    for _ in os.walk(directory, onerror=errors.append):
        pass
    return bool(errors) or os.path.isdir(os.path.join(directory, ".git"))


def _unregister(worktree: Worktree) -> None:
    """Not `git worktree prune`, which would also forget the user's own worktrees on a disk that is not mounted."""
    if not _was_moved(worktree):
        remove_tree(worktree.git_dir)
        with suppress(OSError):
            os.rmdir(os.path.dirname(worktree.git_dir))
    deletions = [worktree.base_ref]
    if not worktree.repository.word("for-each-ref", "--format=%(worktreepath)", worktree.branch_ref):
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(worktree.common_dir, f"{worktree.branch_ref}.lock"))
        deletions.insert(0, worktree.branch_ref)
    worktree.repository.run("update-ref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in deletions).encode())


def _was_moved(worktree: Worktree) -> bool:
    """With `git worktree move`, which makes it the user's."""
    with suppress(FileNotFoundError), open(os.path.join(worktree.git_dir, "gitdir"), "rb") as link:
        target = os.fsdecode(link.read()).removesuffix("\n")
        return bool(target) and os.path.exists(os.path.join(worktree.git_dir, target))
    return False

"""Making a worktree. After a failure at any step, `discarding.discard` removes what there is."""

import glob
import json
import os
import re
import shutil
import subprocess
from contextlib import suppress

from gatewayd.errors import GatewayError, InvalidParams
from gatewayd.git.checkout import Checkout, joined, users_variables
from gatewayd.git.diffing import changed_entries
from gatewayd.git.files import locked
from gatewayd.git.snapshots import ABSENT, SUBMODULE, Snapshot
from gatewayd.git.worktree import MANIFEST, UNFINISHED, Worktree, checkout_of
from gatewayd.paths import write_private
lazy from gatewayd.shapes import Json

_NAME_BYTES = 100
_OUTPUT_BYTES = 2000


def make(
    temp: str,
    own_dir: str,
    name: str,
    directory: str,
    top: str,
    within: Json | None,
    base: str | None,
    beside: bool,
    settings: Json | None,
    taken: list[str],
) -> Json:
    """`settings` are the config's for the nearest project around the directory, which may be another repository.

    One that is `beside` the worktree that it is `within` shares that one's base and source.
    """
    parent = Worktree(within) if within else None
    Checkout("/", None).check_version()
    source, common_dir = checkout_of(directory, top, parent)
    start = _start(source, base)
    worktree = _plan(own_dir, name, source, common_dir, parent, start)
    sibling = parent if beside else None
    if sibling:
        worktree.source, worktree.source_git_dir = sibling.source, sibling.source_git_dir
        worktree.source_ref = sibling.source_ref
    inner = os.path.relpath(os.path.realpath(directory), source.directory)
    _check_place(worktree, inner)
    os.makedirs(os.path.dirname(own_dir), mode=0o700, exist_ok=True)
    os.mkdir(own_dir, 0o700)
    with locked(own_dir):
        with locked(common_dir):
            _check_free(worktree, taken)
            snapshot = _snapshot(source, parent, start, temp) if base is None else None
            tree = snapshot.tree() if snapshot else f"{start}^{{tree}}"
            _refuse_submodules(source, tree)
            base_commit = sibling.base() if sibling else source.commit(tree, f"The start of {worktree.branch}", start)
            _register(worktree, source, base_commit)
        worktree.checkout.run("read-tree", "--reset", "-u", start)
        if snapshot:
            _bring_uncommitted(worktree, snapshot, tree)
        os.makedirs(cwd := os.path.normpath(os.path.join(worktree.path, inner)), exist_ok=True)
        if settings and settings["project"] == worktree.project:
            _set_up(worktree, source.directory, settings["copy"], settings["setup"], temp)
            if not sibling:
                _take_into_base(worktree, base_commit, temp)
        os.unlink(worktree.own(UNFINISHED))
    return {"worktree": vars(worktree), "cwd": cwd, "origin": os.path.normpath(os.path.join(worktree.project, inner))}


def _start(source: Checkout, base: str | None) -> str:
    head = source.head()
    if base is None:
        return head
    if base.startswith("-") or "\0" in base or not (commit := source.commit_of(base)):
        raise InvalidParams("unknown_base", f"{base[:200]!r} is no branch, tag or commit in {source.directory}.")
    return commit


def _slug(name: str) -> str:
    """Fit for a branch, a directory and a command line."""
    return re.sub(r"\W+", "-", name).encode()[:_NAME_BYTES].decode(errors="ignore").strip("-")


def _plan(own_dir: str, name: str, source: Checkout, common_dir: str, parent: Worktree | None, start: str) -> Worktree:
    if name.startswith("-"):
        raise InvalidParams("invalid_name", f"{name!r} would name a branch, and looks like an option. Choose another.")
    root, worktree_id = os.path.dirname(own_dir), os.path.basename(own_dir).lstrip(".")
    project, name = parent.project if parent else source.directory, _slug(name) or worktree_id
    folder = f"{_slug(os.path.basename(project)) or 'project'}-{name}"
    return Worktree(
        {
            "id": worktree_id,
            "path": os.path.join(root, folder),
            "branch": f"gatewayd/{name}",
            "start": start,
            "git_dir": os.path.join(common_dir, "worktrees", folder),
            "common_dir": common_dir,
            "own_dir": own_dir,
            "project": project,
            "source": source.directory,
            "source_git_dir": source.git_dir,
            "source_ref": parent and parent.base_ref,
        }
    )


def _check_place(worktree: Worktree, inner: str) -> None:
    if os.path.commonpath([worktree.path, worktree.project]) == worktree.project:
        message = f"The worktree would be inside its project, {worktree.project}. Set `worktrees.root` outside it."
        raise InvalidParams("bad_worktree_root", message)
    if {"..", ".git"} & set(inner.split("/")):
        raise InvalidParams("not_a_repository", f"The directory is not among the files of {worktree.source}.")


def _check_free(worktree: Worktree, taken: list[str]) -> None:
    """A path that is `taken` stays another session's even if it was deleted: that one's discard would remove ours."""
    advice = "Give the session another name, or remove that."
    for ref in worktree.repository.word("for-each-ref", "--format=%(refname)", "refs/heads/gatewayd").split("\n"):
        ours, theirs = f"{worktree.branch_ref}/".casefold(), f"{ref}/".casefold()
        if ours.startswith(theirs) or theirs.startswith(ours):
            message = f"The branch {ref.removeprefix('refs/heads/')} exists, so {worktree.branch} cannot be made."
            raise InvalidParams("branch_taken", f"{message} {advice}")
    for path in (worktree.path, worktree.git_dir):
        if os.path.lexists(path):
            raise InvalidParams("path_taken", f"{path} exists already. {advice}")
    if worktree.path in taken:
        raise InvalidParams("path_taken", f"{worktree.path} is another session's. Discard that, or use another name.")


def _snapshot(source: Checkout, parent: Worktree | None, head: str, temp: str) -> Snapshot:
    return Snapshot(source, parent.base(), temp, cache=parent.own_dir) if parent else Snapshot(source, head, temp)


def _bring_uncommitted(worktree: Worktree, snapshot: Snapshot, tree: str) -> None:
    """Past the worktree's index, so that it is uncommitted there too."""
    changed = changed_entries(snapshot.git, worktree.start, tree)
    for path in (os.path.join(worktree.path, path) for path, _, _, mode in changed if mode == ABSENT):
        with suppress(OSError):  # a sparse checkout may lack it, and its directory is mostly not empty
            os.unlink(path)
            os.removedirs(os.path.dirname(path))
    written = joined(path for path, _, _, mode in changed if mode != ABSENT)
    git = worktree.checkout.having(**snapshot.git.variables)
    git.run("checkout-index", "--force", "--ignore-skip-worktree-bits", "-z", "--stdin", stdin=written)


def _refuse_submodules(source: Checkout, tree: str) -> None:
    if found := re.search(rb"(?m)^%b .*\t(.*)" % SUBMODULE.encode(), source.run("ls-tree", "-r", "-d", tree)):
        message = f"{source.directory} has a submodule, {found[1].decode(errors='replace')}, which a worktree lacks."
        raise InvalidParams("has_submodules", f"{message} Start the session without a worktree.")


def _register(worktree: Worktree, source: Checkout, base: str) -> None:
    write_private(worktree.own(UNFINISHED), b"")
    write_private(worktree.own(MANIFEST), json.dumps(vars(worktree)).encode())
    source.run("update-ref", worktree.base_ref, base)
    source.run("worktree", "add", "--quiet", "--no-checkout", "-b", worktree.branch, worktree.path, worktree.start)


def _set_up(worktree: Worktree, origin: str, patterns: list[str], command: str | None, temp: str) -> None:
    for pattern in patterns:
        for path in glob.glob(pattern, root_dir=origin, recursive=True, include_hidden=True):
            _copy(origin, worktree.path, os.path.normpath(path))
    if command:
        _run_setup(worktree, command, temp)


def _take_into_base(worktree: Worktree, base: str, temp: str) -> None:
    """What a set-up leaves is not the agent's work."""
    tree = Snapshot(worktree.checkout, base, temp).tree()
    commit = worktree.checkout.commit(tree, f"{worktree.branch}, set up", base)
    worktree.checkout.run("update-ref", worktree.base_ref, commit)


def _copy(origin: str, target: str, path: str) -> None:
    """Never through a link, nor over what git has brought."""
    original, copy = os.path.join(origin, path), os.path.join(target, path)
    folders = os.path.dirname(original), os.path.dirname(copy)
    if ".git" in path.split("/") or any(os.path.realpath(folder) != folder for folder in folders):
        return
    if os.path.isdir(original) and not os.path.islink(original):
        for name in os.listdir(original):
            _copy(origin, target, os.path.normpath(os.path.join(path, name)))
    elif not os.path.lexists(copy) and (os.path.isfile(original) or os.path.islink(original)):
        os.makedirs(folders[1], exist_ok=True)
        shutil.copy2(original, copy, follow_symlinks=False)


def _run_setup(worktree: Worktree, command: str, temp: str) -> None:
    variables = users_variables() | {"GATEWAYD_PROJECT": worktree.project}
    with open(os.path.join(temp, "output"), "w+b") as output:  # a pipe could be held open by what it starts
        status = subprocess.call(
            command,
            shell=True,
            cwd=worktree.path,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        if status:
            output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
            said = output.read(_OUTPUT_BYTES).decode(errors="replace").strip()
            message = f"The set-up command of {worktree.project} exited with status {status}."
            raise GatewayError("setup_failed", f"{message}\n{said}".strip())

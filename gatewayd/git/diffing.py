"""What has changed: in a worktree since its base, and elsewhere since the last commit."""

import os
import re
from contextlib import suppress
from subprocess import Popen

from gatewayd.errors import InvalidParams
from gatewayd.git.checkout import Checkout, finish, names_in
from gatewayd.git.snapshots import Snapshot
from gatewayd.git.worktree import Worktree, checkout_of
lazy from gatewayd.shapes import Json

PATCH_BYTES = 8 * 1024 * 1024
MAX_FILES = 10_000

_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
_SECTION = b"\ndiff --git "


def diff(temp: str, directory: str, top: str, within: Json | None, whole: bool, path: str | None, patch: bool) -> Json:
    """With `whole`, of all the worktree that it is `within`."""
    worktree = Worktree(within) if within else None
    if worktree and whole:
        checkout, common_dir, base, scope = worktree.checkout, worktree.common_dir, worktree.base(), "."
    else:
        checkout, common_dir = checkout_of(directory, top, worktree)
        base, scope = checkout.head(), os.path.relpath(os.path.realpath(directory), checkout.directory)
    paths = _paths(checkout.directory, scope, path)
    cache = worktree.own_dir if worktree else None
    git = Snapshot(_leaving_no_objects(checkout, common_dir, temp), base, temp, *paths, cache=cache).git
    compared = ("diff-index", "--cached", base, "--", *paths)
    listing = _list_changes(git, *compared)
    text, is_whole = _patch(git, compared, temp) if patch else (b"", True)
    files = _files_in(finish(listing))
    return {"files": files[:MAX_FILES], "patch": text, "truncated": not is_whole or len(files) > MAX_FILES}


def changed_files(git: Checkout, command: str, *compared: str) -> list[Json]:
    return _files_in(finish(_list_changes(git, command, *compared)))


def _list_changes(git: Checkout, command: str, *compared: str) -> Popen[bytes]:
    return git.start(command, "-z", "--find-renames", "--raw", "--numstat", *compared)


def _files_in(listed: bytes) -> list[Json]:
    words = iter(names_in(listed))
    files: list[Json] = []
    counted = 0
    for word in words:
        if word.startswith(":"):
            status = _STATUSES.get(word.split()[-1][0], "modified")
            old = {"oldPath": shown(next(words))} if status == "renamed" else {}
            files.append({"path": shown(next(words)), "status": status, **old})
        else:
            added, removed, name = word.split("\t", 2)
            if not name:  # a rename's two follow
                next(words), next(words)
            files[counted] |= {"added": _count(added), "removed": _count(removed)}
            counted += 1
    return files


def changed_entries(git: Checkout, old: str, new: str) -> list[tuple[str, str, str, str]]:
    """Each one's path, its old mode and id, and its new mode."""
    words = names_in(git.run("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new))
    rows = zip((word[1:].split() for word in words[::2]), words[1::2], strict=True)
    return [(path, old_mode, old_id, new_mode) for (old_mode, new_mode, old_id, *_), path in rows]


def shown(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _count(lines: str) -> int | None:
    return None if lines == "-" else int(lines)


def _paths(top: str, scope: str, path: str | None) -> tuple[str, ...]:
    if path is not None:
        chosen = os.path.relpath(os.path.join(top, path), top)
        if "\0" in path or os.path.relpath(os.path.join(top, chosen), os.path.join(top, scope)).split("/")[0] == "..":
            message = f"{path[:200]!r} is not within {os.path.normpath(os.path.join(top, scope))}."
            raise InvalidParams("invalid_path", f"{message} Give a path from the repository's root.")
        scope = chosen
    return () if scope == "." else (scope,)


def _leaving_no_objects(checkout: Checkout, common_dir: str, temp: str) -> Checkout:
    os.makedirs(info := os.path.join(temp, "objects", "info"))
    with open(os.path.join(info, "alternates"), "wb") as alternates:
        alternates.write(os.fsencode(os.path.join(common_dir, "objects")))
    return checkout.having(GIT_OBJECT_DIRECTORY=os.path.dirname(info))


def _patch(git: Checkout, compared: tuple[str, ...], temp: str) -> tuple[bytes, bool]:
    """JSON carries only Unicode, so a file in another encoding goes as a binary one does."""
    text, is_whole = _start_of_patch(git, compared, "--find-renames")
    if _is_unicode(text):
        return text, is_whole
    as_text, is_whole = _start_of_patch(git, compared, "--no-renames")
    as_binary, _ = _start_of_patch(_seeing_only_binaries(git, temp), compared, "--no-renames", "-c", "core.quotePath")
    sections = _sections(as_text)
    binaries = [*_sections(as_binary), *sections[len(_sections(as_binary)) :]]
    chosen = [each if _is_unicode(each) else binary for each, binary in zip(sections, binaries, strict=False)]
    return b"".join(each for each in chosen if _is_unicode(each)), is_whole and all(map(_is_unicode, chosen))


def _seeing_only_binaries(git: Checkout, temp: str) -> Checkout:
    """The same index and objects, in a git directory of its own: only there can attributes overrule the project's."""
    object_format, git_dir = git.word("rev-parse", "--show-object-format"), os.path.join(temp, "binary.git")
    Checkout(temp, None).run("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}", git_dir)
    os.mkdir(os.path.join(git_dir, "info"))
    with open(os.path.join(git_dir, "info", "attributes"), "w") as attributes:
        attributes.write("* -diff\n")
    return Checkout(git_dir, git_dir, **git.variables)  # git would read a checked-out file in place of its blob


def _start_of_patch(git: Checkout, compared: tuple[str, ...], renames: str, *settings: str) -> tuple[bytes, bool]:
    """As many whole files as fit, and whether that is all."""
    process = git.start(*settings, compared[0], renames, "--binary", "--no-ext-diff", "--no-textconv", *compared[1:])
    assert process.stdout is not None
    if len(text := process.stdout.read(PATCH_BYTES + 1)) <= PATCH_BYTES:
        finish(process)
        return text, True
    process.kill()
    process.wait()
    return text[: text.rfind(_SECTION) + 1], False


def _sections(patch: bytes) -> list[bytes]:
    return re.split(rb"(?m)^(?=diff --git )", patch)[1:]


def _is_unicode(text: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        text.decode()
        return True
    return False

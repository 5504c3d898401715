"""What a diff, a merge and a discard give, and how a parent is told of a sub-agent's changes."""

from typing import Literal

from gatewayd.codec import Model

_TOLD_FILES = 50


class ChangedFile(Model, kw_only=True, omit_defaults=True):
    path: str  # from the repository's root
    status: Literal["added", "modified", "deleted", "renamed"]
    added: int | None  # lines; None for a binary file
    removed: int | None
    old_path: str | None = None


class Merged(Model):
    files: list[ChangedFile]


class Diff(Merged):
    patch: str
    truncated: bool


class Discarded(Merged):
    snapshot: str | None  # a ref
    directory: str | None  # where its files are, if a snapshot could not hold them all


def listed(files: list[ChangedFile]) -> str:
    """Names are quoted, as a sub-agent has chosen them."""
    lines = map(_line, files[:_TOLD_FILES])
    more = [f"and {len(files) - _TOLD_FILES} more"] if len(files) > _TOLD_FILES else []
    return "\n".join([*lines, *more]) or "no changes"


def _line(file: ChangedFile) -> str:
    name = repr(file.path) if file.old_path is None else f"{file.old_path!r} -> {file.path!r}"
    return f"{file.status} {name}" + ("" if file.added is None else f" +{file.added} -{file.removed}")


def summary(files: list[ChangedFile]) -> str:
    if not files:
        return "Its worktree has no unmerged changes."
    heading = "Its worktree has these changes, which you can `diff`, `merge` or `discard` with the tool subagents:"
    return f"{heading}\n{listed(files)}"

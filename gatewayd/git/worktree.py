"""What is recorded of a worktree. The daemon stores it, so a new field needs a default."""

import os
from collections.abc import Mapping
lazy from typing import Any

from gatewayd.errors import GatewayError, InvalidParams
from gatewayd.git.checkout import Checkout, discover

MANIFEST = "worktree.json"  # in its own directory, from before anything else is made
UNFINISHED = "unfinished"  # until it has been made: nobody has worked in it


class Worktree:
    id: str
    path: str
    branch: str
    start: str  # the commit at which the branch began
    git_dir: str
    common_dir: str
    own_dir: str  # for gatewayd's files about it
    project: str  # the user's checkout
    source: str  # what it was made from, and is merged into: the project, or another worktree
    source_git_dir: str
    source_ref: str | None  # that other worktree's `base_ref`

    def __init__(self, fields: Mapping[str, Any]) -> None:
        vars(self).update(fields)

    @property
    def base_ref(self) -> str:
        """It is made first and deleted last. Without it, whatever has the path or the branch is not ours."""
        return f"refs/gatewayd/base/{self.id}"

    @property
    def kept_ref(self) -> str:
        return f"refs/gatewayd/discarded/{self.branch.removeprefix('gatewayd/')}-{self.id}"

    @property
    def branch_ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @property
    def repository(self) -> Checkout:
        """For work on refs."""
        return Checkout(self.common_dir, self.common_dir)

    @property
    def checkout(self) -> Checkout:
        return Checkout(self.path, self.git_dir)

    def own(self, name: str) -> str:
        return os.path.join(self.own_dir, name)

    def base_if_ours(self) -> str | None:
        return self.repository.commit_of(self.base_ref) if os.path.isdir(self.common_dir) else None

    def base(self) -> str:
        """Raises if any part of it has gone."""
        for directory in (self.path, self.git_dir):
            if not os.path.isdir(directory):
                raise self._missing(directory)
        if base := self.base_if_ours():
            return base
        raise self._missing(self.base_ref)

    def _missing(self, part: str) -> GatewayError:
        message = f"The worktree cannot be used, as {part} was deleted or moved. Put it back, or discard the worktree."
        return GatewayError("worktree_missing", message)


def checkout_of(directory: str, top: str, within: Worktree | None) -> tuple[Checkout, str]:
    """As `discover` from `top`, which must not be used in a worktree: its agent can write the `.git` file."""
    if not os.path.isdir(directory):
        raise InvalidParams("cwd_missing", f"The directory {directory} no longer exists.")
    if within is None:
        return discover(top)
    within.base()
    return within.checkout, within.common_dir

"""Runs git on one directory, so that no hook runs and nothing in that directory chooses the repository."""

import os
import re
import subprocess
from collections.abc import Iterable

from gatewayd.errors import GatewayError, InvalidParams

OLDEST_VERSION = (2, 38)  # for `merge-tree --write-tree`

_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",  # or a temporary index would leave a part of itself in the repository
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "core.quotePath=false",
    "checkout.workers=0",  # one for each core
)
# A client that was started by a hook has these.
_OF_ANOTHER_COMMAND = re.compile(
    r"GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|PREFIX|DIFF_OPTS"
    r"|\w+_PATHSPECS|(AUTHOR|COMMITTER)_DATE)"
)
_VARIABLES = {"GIT_LITERAL_PATHSPECS": "1", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"} | {
    f"GIT_{who}_{what}": "gatewayd" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
}


def users_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _OF_ANOTHER_COMMAND.fullmatch(name)}


def names_in(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def joined(names: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{name}\0" for name in names))


class Checkout:
    def __init__(self, directory: str, git_dir: str | None, **variables: str) -> None:
        """Without a `git_dir`, git looks for one."""
        self.directory, self.git_dir, self.variables = directory, git_dir, variables

    def having(self, **variables: str) -> Checkout:
        return Checkout(self.directory, self.git_dir, **self.variables | variables)

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        pins = [f"--git-dir={self.git_dir}", f"--work-tree={self.directory}"] if self.git_dir else []
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        command, pipe = ["git", "-C", self.directory, *pins, *settings, *arguments], subprocess.PIPE
        variables = users_variables() | _VARIABLES | self.variables
        try:
            return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=variables, close_fds=False)
        except FileNotFoundError:
            raise GatewayError("git_missing", "This needs git, which was not found on PATH. Install it.") from None

    def run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return finish(self.start(*arguments), stdin)

    def word(self, *arguments: str) -> str:
        return os.fsdecode(self.run(*arguments)).removesuffix("\n")

    def commit_of(self, name: str) -> str | None:
        asking = self.start("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return finish(asking, also_well=1).decode().strip() or None

    def head(self) -> str:
        if commit := self.commit_of("HEAD"):
            return commit
        raise InvalidParams("no_commit", f"The repository at {self.directory} has no commit yet. Make one first.")

    def commit(self, tree: str, message: str, *parents: str) -> str:
        words = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
        return self.word("commit-tree", "--no-gpg-sign", "-m", message, *words, tree)

    def check_version(self) -> None:
        said = self.word("version")
        if tuple(map(int, re.findall(r"\d+", said)[:2])) < OLDEST_VERSION:
            needed = ".".join(map(str, OLDEST_VERSION))
            raise GatewayError("git_too_old", f"This needs git {needed} or later, and PATH has {said}.")


def finish(process: subprocess.Popen[bytes], stdin: bytes = b"", *, also_well: int = 0) -> bytes:
    try:
        output, complaint = process.communicate(stdin)
    except BaseException:  # git removes its locks as it goes
        process.terminate()
        process.wait()
        raise
    if process.returncode < 0:  # no error of the repository's, for which a caller might do without
        raise SystemExit(f"git was ended by signal {-process.returncode}.")
    if process.returncode not in (0, also_well):
        raise GatewayError("git_failed", f"git failed: {complaint.decode(errors='replace').strip()[-2000:]}")
    return output


def discover(directory: str) -> tuple[Checkout, str]:
    """The checkout that holds this directory, and the git directory that all its worktrees share."""
    unpinned = Checkout(directory, None, LC_ALL="C")
    asked = ("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
    try:
        said = unpinned.word("-c", "safe.bareRepository=explicit", *asked)  # any files could pass for a bare one
    except GatewayError as error:
        if re.search("not a git repository|work tree|bare repository", error.message):
            raise InvalidParams("not_a_repository", f"{directory} is not in a git repository's checkout.") from None
        raise
    if said.count("\n") != 2:
        unpinned.check_version()  # an old one repeats the option that it does not know
        raise InvalidParams("git_failed", f"The path of the repository at {directory!r} has a line break in it.")
    top, git_dir, common_dir = said.split("\n")
    return Checkout(top, git_dir), common_dir

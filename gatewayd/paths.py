"""Where gatewayd keeps things. The bridge imports this, so it uses os.path: pathlib is slow to load."""

import errno
import os
import sys
from collections.abc import Callable

_MAX_SOCKET_ADDRESS = 100  # sun_path holds 104 bytes on macOS and 108 on Linux


def _user_directory(variable: str, usual: str) -> str:
    chosen = os.environ.get(variable, "")
    if os.path.isabs(chosen):  # the XDG specification says to ignore relative paths
        return chosen
    return os.path.expanduser("~/Library/Application Support" if sys.platform == "darwin" else usual)


def _chosen(option: str | None, variable: str) -> str | None:
    # Editors start commands without a shell, so nobody else expands the tilde.
    path = option or os.environ.get(variable)
    return os.path.abspath(os.path.expanduser(path)) if path else None


class Paths:
    def __init__(self, state_dir: str | None = None, config: str | None = None) -> None:
        self.state_dir = _chosen(state_dir, "GATEWAYD_STATE_DIR") or os.path.join(
            _user_directory("XDG_STATE_HOME", "~/.local/state"), "gatewayd"
        )
        self.chosen_config = _chosen(config, "GATEWAYD_CONFIG")
        self.config = self.chosen_config or os.path.join(
            _user_directory("XDG_CONFIG_HOME", "~/.config"), "gatewayd", "config.toml"
        )
        self.socket = os.path.join(self.state_dir, "gatewayd.sock")
        self.database = os.path.join(self.state_dir, "gatewayd.db")
        self.token = os.path.join(self.state_dir, "token")
        self.secret = os.path.join(self.state_dir, "secret")
        self.spool = os.path.join(self.state_dir, "spool")
        self.search = os.path.join(self.state_dir, "search")
        self.scratch = os.path.join(self.state_dir, "scratch")
        self.log = os.path.join(self.state_dir, "gatewayd.log")
        self.daemon_lock = os.path.join(self.state_dir, "daemon.lock")
        self.start_lock = os.path.join(self.state_dir, "start.lock")

    def create_state_dir(self) -> None:
        os.makedirs(self.state_dir, mode=0o700, exist_ok=True)
        os.chmod(self.state_dir, 0o700)

    def at_socket(self, bind_or_connect: Callable[[str], None]) -> None:
        at_address(self.socket, bind_or_connect)


def at_address(path: str, bind_or_connect: Callable[[str], None]) -> None:
    """Reach a socket even where its path is too long for a socket address."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_ADDRESS:
        bind_or_connect(path)
        return
    here = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
    try:
        os.chdir(os.path.dirname(path))
        bind_or_connect(os.path.basename(path))
    finally:
        os.fchdir(here)
        os.close(here)


def file_id(file: str | int) -> tuple[int, int]:
    facts = os.stat(file)
    return facts.st_dev, facts.st_ino


def is_gone(path: str, identity: tuple[int, int]) -> bool:
    """Whether the path has stopped leading to that file. An error that may pass proves nothing."""
    try:
        return file_id(path) != identity
    except OSError as error:
        return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)


def open_private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags | os.O_CREAT, 0o600)


def write_private(path: str, data: bytes) -> None:
    """Replace a file in one step, so that nobody reads half of it."""
    draft = f"{path}.new"
    with open(draft, "wb", opener=open_private) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)

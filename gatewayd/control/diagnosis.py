"""Checks of an installation's files. They need no daemon, so they also explain why one does not start."""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator

from gatewayd.checks import Check
from gatewayd.config import Config, load_config
from gatewayd.errors import StartupError
from gatewayd.paths import Paths
from gatewayd.store.damage import find_unreadable
from gatewayd.store.database import find_damage

_LOW_DISK_MIB = 100
_NAMED_RECORDS = 100


def check_files(paths: Paths, in_force: Config | None) -> list[Check]:
    """Slow: it reads the whole database. `in_force` is the running daemon's config."""
    checks = list(_check_config(paths, in_force))
    if os.path.isdir(paths.state_dir):
        private = Check("permissions", "ok", f"only you can read {paths.state_dir}")
        checks += [*(list(_permission_problems(paths)) or [private]), _check_disk(paths)]
    if os.path.exists(paths.database):
        checks.append(_check_database(paths.database))
    return checks


def _check_config(paths: Paths, in_force: Config | None) -> Iterator[Check]:
    try:
        config = load_config(paths)
    except StartupError as error:
        yield Check("config", "failed", error.message, error.reason)
        return
    exists, quoted = os.path.exists(paths.config), shlex.quote(paths.config)
    if in_force is not None and config != in_force:
        message = f"{paths.config} is not what the daemon is using. Run `kill -HUP {os.getpid()}`, and read its log."
        yield Check("config", "warning", message, "config_not_in_force")
    else:
        yield Check("config", "ok", paths.config if exists else f"the defaults, as there is no {paths.config}")
    mode = os.stat(paths.config).st_mode if exists else 0
    if mode & stat.S_IWOTH:
        message = f"Any user can change the config, and so run commands as you. Run `chmod 600 {quoted}`."
        yield Check("config", "failed", message, "config_writable")
    elif mode & stat.S_IROTH and any(agent.env for agent in config.agents.values()):
        message = f"Any user can read the agents' `env`. If it holds keys, run `chmod 600 {quoted}`."
        yield Check("config", "warning", message, "config_readable")
    elif mode & stat.S_IROTH and config.notify.urls:
        message = f"Any user can read `notify.urls`, and so use those services as you. Run `chmod 600 {quoted}`."
        yield Check("config", "warning", message, "config_readable")


def _permission_problems(paths: Paths) -> Iterator[Check]:
    for path in (paths.state_dir, paths.token, paths.secret, paths.database, f"{paths.database}-wal", paths.log):
        try:
            info = os.stat(path)
        except OSError:  # absent, or behind a directory that has just been reported
            continue
        mode, wanted = stat.S_IMODE(info.st_mode), 0o700 if path == paths.state_dir else 0o600
        if info.st_uid != os.geteuid():
            message = f"{path} belongs to another user (uid {info.st_uid}). Run gatewayd as that user, or `chown` it."
            yield Check("permissions", "failed", message, "wrong_owner")
        elif mode & 0o077 or mode & wanted != wanted:
            message = f"{path} has mode {mode:04o}. Run `chmod {wanted:o} {shlex.quote(path)}`."
            yield Check("permissions", "failed", message, "wrong_mode")


def _check_disk(paths: Paths) -> Check:
    free = shutil.disk_usage(paths.state_dir).free >> 20
    if free < _LOW_DISK_MIB:
        return Check("disk", "warning", f"Only {free} MiB are free. Turns fail once the disk is full.", "disk_low")
    return Check("disk", "ok", f"{free:,} MiB free")


def _check_database(path: str) -> Check:
    try:
        damage = find_damage(path)
    except StartupError as error:
        return Check("database", "failed", error.message, error.reason)
    if damage:
        message = "\n".join([f"{path} fails its check. If it is damaged, restore it from a backup.", *damage])
        return Check("database", "failed", message, "database_damaged")
    if unreadable := find_unreadable(path):
        message = (
            f"These records in {path} cannot be read. The rest is whole, and a session still has its history. "
            "Restore a backup to get them back."
        )
        return Check("database", "failed", "\n".join([message, *unreadable[:_NAMED_RECORDS]]), "record_damaged")
    return Check("database", "ok", f"{path} is intact")

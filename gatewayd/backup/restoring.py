"""Puts a backup in the database's place. The next daemon finds it marked, and holds its queues."""

import itertools
import os
import socket
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from gatewayd.backup.checking import check_backup
from gatewayd.backup.drafts import cause_of, draft_beside, sync
from gatewayd.backup.settling import settle
from gatewayd.codec import Model
from gatewayd.daemon.process import take_lock
from gatewayd.errors import GatewayError
from gatewayd.paths import Paths, at_address
from gatewayd.store.copies import discard_derived_files, mark_restored, open_unchanged, write_copy
from gatewayd.store.damage import read_record
from gatewayd.store.records import RunRecord


class NamedToken(Model):
    name: str
    role: str


class Restored(Model):
    file: str
    sessions: int
    held: dict[str, int]  # how many prompts, by session key
    tokens: list[NamedToken]
    replaced: str | None  # where the database from before is now


def restore(paths: Paths, file: str) -> Restored:
    """Takes the daemon's lock, and keeps it until this process ends."""
    place = os.path.realpath(paths.database)
    try:
        if os.path.exists(place) and os.path.exists(file) and os.path.samefile(file, place):
            raise GatewayError("not_a_backup", f"Nothing was restored: {file} is the gateway's own database.")
        check_backup(file)
        take_lock(paths)
        with open_unchanged(file) as backup, draft_beside(place, backup) as draft:
            write_copy(backup, draft.database)
            mark_restored(draft.database)
            sync(draft.database)
            restored = _describe(backup, file)
            _end_what_a_crash_left(paths)
            discard_derived_files(paths)
            restored.replaced = _set_aside(place)
            os.replace(draft.database, place)
        sync(os.path.dirname(place))
    except (OSError, sqlite3.Error) as error:
        message = f"{file} could not be restored to {paths.state_dir}: {cause_of(error)}."
        raise GatewayError("restore_failed", message) from None
    return restored


def _describe(backup: sqlite3.Connection, file: str) -> Restored:
    [sessions] = backup.execute("SELECT count(*) FROM sessions").fetchone()
    runs = (
        read_record(data, RunRecord) for (data,) in backup.execute("SELECT record FROM recent_runs WHERE NOT ended")
    )
    keys = sorted(run.key for run in runs if run and run.state != "running")
    held = {key: len(list(same)) for key, same in itertools.groupby(keys)}
    tokens = backup.execute("SELECT name, role FROM tokens WHERE expires_at IS NULL ORDER BY name")
    return Restored(os.path.abspath(file), sessions, held, list(itertools.starmap(NamedToken, tokens)), None)


def _end_what_a_crash_left(paths: Paths) -> None:
    """On the strength of the database that is being replaced, which also gets what its spools hold.

    The next daemon would not know an agent that survived, and would take it for an operator.
    """
    if os.path.exists(paths.database) and (_waiting_wrappers(paths) or any(Path(paths.spool).glob("*"))):
        with suppress(GatewayError, sqlite3.Error):  # its damage may be the reason for this restore
            settle(paths)
    if _waiting_wrappers(paths):
        raise GatewayError(
            "agents_running",
            f"Nothing was restored: agents of a daemon that crashed are still running, and {paths.database} cannot "
            "prove which they are. They end by themselves after `runtime.adopt_grace` (30 s by default). "
            "Try again then.",
        )


def _waiting_wrappers(paths: Paths) -> bool:
    for address in Path(paths.state_dir, "wrappers").glob("*.sock"):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            at_address(str(address), probe.connect)
            return True
    return False


def _set_aside(database: str) -> str | None:
    """With its WAL, which has the last commits if the daemon crashed."""
    stem = f"{database}.before-restore-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    kept = next(name for name in names if not os.path.exists(name))
    for suffix in ("", "-wal", "-journal"):
        with suppress(FileNotFoundError):
            os.rename(database + suffix, kept + suffix)
    Path(f"{database}-shm").unlink(missing_ok=True)
    return kept if os.path.exists(kept) else None

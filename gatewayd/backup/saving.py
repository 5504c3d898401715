"""A backup is what a daemon would recover after a crash at this instant, so it needs no help from one that runs."""

import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

from gatewayd import own_files
from gatewayd.backup.drafts import cause_of, draft_beside, sync
from gatewayd.backup.settling import settle
from gatewayd.codec import Model
from gatewayd.errors import GatewayError
from gatewayd.paths import Paths
from gatewayd.store.copies import forget_processes, has_live_agents, open_existing, write_copy
from gatewayd.store.database import check_format


class Saved(Model):
    file: str
    bytes: int
    sessions: int


def save(paths: Paths, file: str) -> Saved:
    if not os.path.exists(paths.database):
        raise GatewayError("no_database", f"There is nothing to back up: {paths.database} does not exist.")
    place = os.path.realpath(file)
    try:
        _check_place(paths, file, place)
        check_format(paths.database)
        with open_existing(paths.database) as source, draft_beside(place, source) as draft:
            # Spools first: what is trimmed from one meanwhile has been committed, and so is in the copy.
            _copy_spools(paths, draft)
            write_copy(source, draft.database)
            sessions = _complete(draft)
            sync(draft.database)
            os.replace(draft.database, place)
        sync(os.path.dirname(place))
    except (OSError, sqlite3.Error) as error:
        raise _failed(file, f"{paths.database} could not be copied there: {cause_of(error)}") from None
    return Saved(os.path.abspath(file), os.path.getsize(place), sessions)


def _check_place(paths: Paths, file: str, place: str) -> None:
    own_files.guard(paths)
    if os.path.isdir(place) or file.endswith(os.sep):
        raise _failed(file, "It is a directory; name a file in it")
    if own_files.is_own(Path(place)):
        raise _failed(file, f"It belongs to the state directory {paths.state_dir}; choose a place outside that")
    if os.path.exists(place) and not os.path.isfile(place):
        raise _failed(file, "It is not a regular file")
    if not os.path.isdir(parent := os.path.dirname(place)):
        raise _failed(file, f"There is no directory {parent}")
    if os.path.exists(wal := f"{place}-wal"):  # SQLite would apply it to the backup
        raise _failed(file, f"It is a database that is in use, or was not closed: {wal} exists")


def _copy_spools(paths: Paths, draft: Paths) -> None:
    for directory, _, names in os.walk(paths.spool):
        copy = Path(draft.spool, os.path.relpath(directory, paths.spool))
        copy.mkdir()
        for name in names:
            with suppress(FileNotFoundError):
                shutil.copyfile(Path(directory, name), copy / name)


def _complete(draft: Paths) -> int:
    """Add what only the spools have, and return the number of sessions."""
    with open_existing(draft.database) as copy:
        forget_processes(copy)
        is_behind = has_live_agents(copy)
    if is_behind:  # otherwise it keeps its format, which an older gatewayd may need
        settle(draft)
    with open_existing(draft.database) as copy:
        if has_live_agents(copy):  # recovery outlasts a failing store, and a backup must not
            raise sqlite3.OperationalError("the agents' latest output could not be added; the disk may be full")
        copy.execute("PRAGMA journal_mode = DELETE")  # one file, which `is_copy` knows
        return int(copy.execute("SELECT count(*) FROM sessions").fetchone()[0])


def _failed(file: str, why: str) -> GatewayError:
    return GatewayError("backup_failed", f"No backup was written to {file}. {why}.")

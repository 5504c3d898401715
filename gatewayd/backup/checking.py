"""Whether a file can be restored. It is only read."""

import os
import sqlite3

from gatewayd.errors import GatewayError
from gatewayd.store.copies import is_sqlite, open_unchanged
from gatewayd.store.schema import MIGRATIONS

_IN_EVERY_FORMAT = {"meta", "sessions", "journal", "recent_runs", "leases", "tokens"}


def check_backup(file: str) -> None:
    if not os.path.isfile(file):
        problem = "is not a regular file" if os.path.exists(file) else "does not exist"
        raise _refusal("not_a_backup", file, f"{problem}.")
    if not is_sqlite(file):
        raise _refusal("not_a_backup", file, "is not a database. For an export, use `gatewayd sessions import`.")
    try:
        with open_unchanged(file) as backup:
            _check_format(backup, file)
            [finding] = backup.execute("PRAGMA integrity_check(1)").fetchone()
    except sqlite3.DatabaseError as error:
        finding = str(error)
    if finding != "ok":
        raise _refusal("database_damaged", file, f"is damaged ({' '.join(finding.split())}).")


def _check_format(backup: sqlite3.Connection, file: str) -> None:
    [version] = backup.execute("PRAGMA user_version").fetchone()
    names = {name for (name,) in backup.execute("SELECT name FROM sqlite_master")}
    if version > len(MIGRATIONS) and "sessions" in names:
        problem = f"has format {version}, from a newer gatewayd; this one reads up to {len(MIGRATIONS)}."
        raise _refusal("database_too_new", file, f"{problem} Upgrade gatewayd.")
    if version < 1 or not names >= _IN_EVERY_FORMAT:
        raise _refusal("not_a_backup", file, "is a database, but not one of gatewayd's.")


def _refusal(reason: str, file: str, problem: str) -> GatewayError:
    return GatewayError(reason, f"Nothing was restored: {file} {problem}")

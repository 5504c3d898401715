"""All that a daemon says it has stored, through the public methods."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.chaos.invariants import read_journal

DATABASE = Path(__file__).with_name("format_1.db")
EXPECTED = Path(__file__).with_name("format_1.json")


def copy_as_a_daemon_left_it(path):
    """The file was made with `VACUUM INTO`, and as it is would count as a backup."""
    shutil.copy(DATABASE, path)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")


async def read_contents(daemon, run_ids):
    client, sessions = await daemon.connect(), {}
    for row in (await client.call("sessions.list"))["sessions"]:
        key = row["key"]
        journal = await read_journal(daemon, key)
        sessions[key] = {
            "row": row,
            "usage": (await client.status(key))["usage"],
            "entries": [message["params"] for message in journal.messages("sessions.update")],
            "messages": (await client.call("sessions.get", key=key))["messages"],
            "subagents": (await client.call("subagents.list", requesterSessionKey=key))["subagents"],
        }
    return {
        "sessions": sessions,
        "runs": {name: await client.wait(run_id, timeoutSeconds=0) for name, run_id in run_ids.items()},
        "tokens": (await client.call("tokens.list"))["tokens"],
    }

"""Searching, and databases as the first release wrote them."""

import hashlib
import json
import sqlite3
from contextlib import closing

from gatewayd.store.store import Store
from tests.formats.contents import copy_as_a_daemon_left_it

# For `Daemon.start(patch=…)`: no journal has to rest first.
EAGER = """
from gatewayd.control.history import indexer, packer
from gatewayd.daemon import housekeeping
indexer.REST_SECONDS = packer._SOON = packer._LATER = housekeeping._UPKEEP_SECONDS = 0.02
"""
# For a test that tampers with the journal's rows, or measures memory.
NEVER_PACKS = """
from gatewayd.store.journal import Journal
Journal.unpacked = lambda *_: None
"""


async def matches(client, query, **params):
    """Of all pages, once everything has been indexed."""
    while (page := await client.call("sessions.search", query=query, **params)).get("incomplete"):
        pass
    found = page["matches"]
    while cursor := page.get("nextCursor"):
        page = await client.call("sessions.search", query=query, cursor=cursor, **params)
        found += page["matches"]
    return found


async def excerpts(client, query, **params):
    return [match["excerpt"] for match in await matches(client, query, **params)]


def chunk(text, kind="agent_message_chunk"):
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}}


def write_format_1(path, journals):
    """The fixture, with a session for each key. Its journal is (role, time, updates) for each row."""
    copy_as_a_daemon_left_it(path)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF")
        query = "SELECT agent, cwd, activity, record FROM sessions WHERE key = 'boolean'"
        agent, cwd, activity, model = database.execute(query).fetchone()
        for key, rows in journals:
            record = json.loads(model.replace(b'"boolean"', json.dumps(key).encode())) | {"sessionId": key}
            values = (key, agent, cwd, activity, key, json.dumps(record).encode())
            query = "INSERT INTO sessions VALUES (NULL, ?, NULL, ?, ?, NULL, 'idle', 1, ?, ?, ?)"
            session = database.execute(query, values).lastrowid
            database.execute("INSERT INTO session_ids VALUES (?, ?)", (key, session))
            database.execute("INSERT INTO trees VALUES (?, ?)", (key, session))
            place = session << 36
            for role, at, updates in rows:
                entries = "\n".join(json.dumps(each, separators=(",", ":"), ensure_ascii=False) for each in updates)
                place += len(updates)
                row = (place, role, role == "end", at, entries.encode())
                database.execute("INSERT INTO journal VALUES (?, ?, ?, ?, ?)", row)
        database.executescript("PRAGMA journal_mode = WAL")


def digests(path, keys):
    """Of each journal's batches: seqs, roles, times and bytes. No daemon may be running."""
    store, found = Store(str(path)), {}
    for key in keys:
        session, digest = store.sessions.get(key).id, hashlib.sha256()
        for batches in store.journal.forward(session, 0, store.journal.last_seq(session)):
            for batch in batches:
                digest.update(repr((batch.last_seq, batch.role, batch.mixed, batch.at)).encode())
                digest.update(b"\n".join(batch.entries))
        found[key] = digest.hexdigest()
    store.database.close()
    return found

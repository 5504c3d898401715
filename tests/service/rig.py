"""Looking at a daemon from outside: its HTTP port and its files."""

import asyncio
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from tests.support.waiting import until

REPOSITORY = Path(__file__).parents[2]


async def http_get(address, path, token=None):
    """(status, body)"""
    host, port = address.rsplit(":", 1)
    reader, writer = await asyncio.open_connection(host, int(port))
    authorization = f"Authorization: Bearer {token}\r\n" if token else ""
    writer.write(f"GET {path} HTTP/1.1\r\nHost: {address}\r\n{authorization}\r\n".encode())
    head, _, body = (await reader.read()).decode().partition("\r\n\r\n")
    writer.close()
    return int(head.split()[1]), body


def query(daemon, statement):
    with closing(sqlite3.connect(daemon.state_dir / "gatewayd.db", isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def each_state_file(daemon, look):
    """{path: look(path)}. A running daemon drops spool files at any moment, so look again until none went meanwhile."""
    while True:
        with suppress(FileNotFoundError):
            return {path: look(path) for path in daemon.state_dir.rglob("*") if path.is_file()}


def files_holding(daemon, text):
    return [path.name for path, data in each_state_file(daemon, Path.read_bytes).items() if text.encode() in data]


async def held_turn(client, key, name="go"):
    """The id of a run that is in its agent now, and says "before after" once `daemon.release(name)` lets it."""
    run_id = await client.send_to(key, f"!say('before '); wait_for_file({name!r}); say('after')")

    async def begun():
        return (await client.history(key))[-1] == ("assistant", "before ")

    await until(begun)
    return run_id

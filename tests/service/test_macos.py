"""What macOS does differently, as far as Linux can stand in for it."""

import asyncio
import contextlib
import json
import sys

import pytest

from gatewayd.store.database import Database
from tests.service.rig import held_turn
from tests.support.waiting import until

# XNU's poll: asked about POLLIN or POLLHUP it watches the reading side, and the end of that side is a POLLHUP.
XNU_POLL = """
import select
real_poll = select.poll
class Poll:
    def __init__(self): self.real = real_poll()
    def register(self, file, events):
        self.real.register(file, events | (select.POLLRDHUP if events & (select.POLLIN | select.POLLHUP) else 0))
    def poll(self, timeout):
        return [(fd, e | (select.POLLHUP if e & select.POLLRDHUP else 0)) for fd, e in self.real.poll(timeout)]
select.poll = Poll
"""


async def test_a_client_that_has_finished_sending_is_answered_and_one_that_has_gone_is_dropped(daemon):
    await daemon.start(patch=XNU_POLL if sys.platform == "linux" else "")
    client = await daemon.connect()
    run = await held_turn(client, await client.create("me"))

    async def start_waiting():
        reader, writer = await asyncio.open_unix_connection(daemon.socket)
        for method, params in (("sessions.wait", {"runId": run}), ("gateway.status", {})):
            writer.write(json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}).encode())
            writer.write(b"\n")
        return reader, writer, json.loads(await reader.readline())["result"]["connections"]

    async def connections():
        return (await client.call("gateway.status"))["connections"]

    reader, writer, staying = await start_waiting()
    with contextlib.closing(writer):
        writer.write_eof()
        _, leaver, _ = await start_waiting()
        leaver.close()

        async def dropped():
            return await connections() <= staying

        await until(dropped, 4)  # one that is taken to be listening gets 5 s
        daemon.release("go")
        assert json.loads(await reader.readline())["result"]["text"] == "before after"


@pytest.mark.parametrize("pragma", ["checkpoint_fullfsync", "fullfsync"])
def test_both_connections_sync_past_the_drives_cache(tmp_path, pragma):
    with contextlib.closing(Database(str(tmp_path / "db"))) as database:
        for connection in (database, database._checkpointer):
            assert connection.execute(f"PRAGMA {pragma}").fetchone() == (1,)

"""Packing changes how much room a journal takes, and nothing else."""

import asyncio
import random
import signal
import sqlite3
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gatewayd.control.history import packer
from gatewayd.store import blocks
from gatewayd.store.batch import Batch
from gatewayd.store.store import Store
from tests.chaos.invariants import read_journal
from tests.history.rig import EAGER, chunk, digests, matches, write_format_1
from tests.service.rig import query
from tests.sessions.test_crashes import full_disk, needs_prlimit
from tests.support.waiting import until

WORDS = [f"{stem}{ending}" for stem in ("walk", "talk", "look", "work", "help") for ending in ("", "s", "ed", "ing")]
REPEATING = """!text = ''
for number in range(200):
    text += os.urandom(250).hex()
    update('tool_call_update', toolCallId='a', rawOutput=text)"""


def turns(key, count):
    rng = random.Random(key)
    for turn in range(count):
        at = 1_700_000_000_000 + turn * 1000
        yield "user", at, [chunk(f"question {key} t{turn}", "user_message_chunk")]
        for row in range(20):
            yield "agent", at + row, [chunk(f"{rng.choice(WORDS)} " * 20) for _ in range(rng.randint(1, 8))]
        yield "end", at + 20, [{"sessionUpdate": "_gatewayd/turn_end", "runId": f"run-{turn}", "status": "done"}]


def old_database(daemon, sessions, turns_each):
    """Return the digests of its journals."""
    keys, path = [f"old{number}" for number in range(sessions)], daemon.state_dir / "gatewayd.db"
    daemon.state_dir.mkdir()
    write_format_1(copy := daemon.root / "copy.db", ((key, turns(key, turns_each)) for key in keys))
    path.write_bytes(copy.read_bytes())
    return digests(copy, keys)


def unpacked_rows(daemon):
    where = "role != 'block' AND place >> 36 IN (SELECT id FROM sessions WHERE key LIKE 'old%')"
    return query(daemon, f"SELECT count(*) FROM journal WHERE {where}")[0][0]


async def check_all_is_there(daemon, before, turns_each, patience=30):
    client = await daemon.connect()
    await until(lambda: query(daemon, "SELECT count(DISTINCT place >> 36) FROM journal WHERE role = 'block'")[0][0])
    await until(lambda: unpacked_rows(daemon) < 100 * len(before), patience)
    assert sorted(each["key"] for each in await matches(client, f"question t{turns_each - 1}")) == sorted(before)
    assert len(await matches(client, "question old0", limit=1000)) == turns_each
    await daemon.stop()
    assert query(daemon, "PRAGMA integrity_check") == [("ok",)]
    assert digests(daemon.state_dir / "gatewayd.db", before) == before


@pytest.mark.parametrize(
    ("sessions", "turns_each", "kills"), [(3, 150, 4), pytest.param(60, 1000, 40, marks=pytest.mark.long)]
)
async def test_format_1_serves_while_it_is_packed_and_indexed_and_kills_lose_nothing(
    daemon, sessions, turns_each, kills
):
    before, rng = old_database(daemon, sessions, turns_each), random.Random(1)
    size = (daemon.state_dir / "gatewayd.db").stat().st_size
    assert size > sessions * turns_each * 10**9 / 60_000  # a gigabyte, in the long run
    for _ in range(kills):
        await daemon.start()
        client = await daemon.connect()
        assert (await client.history("old1", limit=2))[0] == ("user", f"question old1 t{turns_each - 1}")
        await asyncio.sleep(rng.random() * sessions / 30)  # not a wait: it picks the instant
        await daemon.stop(signal.SIGKILL)
    await daemon.start()
    await check_all_is_there(daemon, before, turns_each, patience=10 * sessions)
    await daemon.start()
    await until(lambda: (daemon.state_dir / "gatewayd.db").stat().st_size < size / 5)


@needs_prlimit
async def test_a_full_disk_only_puts_it_off(daemon):
    before = old_database(daemon, 2, 150)
    wait_for_the_test = """
import asyncio, os
def held_back(chore):
    async def run(self):
        while not os.path.exists('go'):
            await asyncio.sleep(0.01)
        await chore(self)
    return run
packer.Packer.pack_what_rests = held_back(packer.Packer.pack_what_rests)
indexer.Indexer.index_what_rests = held_back(indexer.Indexer.index_what_rests)
"""
    await daemon.start(patch=EAGER + wait_for_the_test)
    client = await daemon.connect()
    await client.wait((await client.status("busy"))["activeRunId"] or await client.send_to("busy", "hello"))
    with full_disk(daemon, room=daemon.log_file.stat().st_size + 16_384):
        (daemon.cwd / "go").touch()
        await until(lambda: daemon.events("store.failed"))
        assert (await client.call("sessions.search", query="question"))["incomplete"]
        assert (await client.history("old0", limit=2))[0] == ("user", "question old0 t149")
    await check_all_is_there(daemon, before, 150)


async def test_output_that_repeats_takes_little_more_than_its_last_state_and_reads_as_before(daemon):
    await daemon.start(patch=EAGER)
    editor = await daemon.editor()
    session = await editor.new_session(sessionKey="main")
    await editor.prompt(session, REPEATING)
    assert sum(map(len, map(str, editor.updates()))) > 10_000_000
    await until(lambda: query(daemon, "SELECT sum(length(entries)) FROM journal")[0][0] < 250_000)
    assert (await read_journal(daemon, "main")).updates("tool_call_update") == editor.updates("tool_call_update")


@pytest.mark.parametrize("damage", [{"entries": [b"{}", b""]}, {"role": "agemt"}, {"at": "noon"}])
def test_a_damaged_row_is_left_as_it_is(damage):
    rows = [Batch(2 * seq, "agent", False, 1, [b"{}", b"{}"]) for seq in (1, 2, 3)]
    assert len(blocks.pack_blocks(rows)) == 1
    with pytest.raises(sqlite3.DatabaseError):
        blocks.pack_blocks([rows[0], replace(rows[1], **damage), rows[2]])


ROWS = st.lists(st.tuples(st.sampled_from(["agent", "end"]), st.integers(1, 4), st.sampled_from([1, 300])), max_size=40)


@settings(max_examples=40)
@given(rounds=st.lists(ROWS, min_size=1, max_size=3), low=st.integers(0, 200), span=st.integers(1, 200))
def test_any_range_reads_the_same_in_both_directions_however_it_was_packed(tmp_path_factory, rounds, low, span):
    async def check():
        written, rng = [], random.Random(low)
        for rows in rounds:
            for role, count, size in rows:
                entries = [rng.choice([b"x" * size, rng.randbytes(size).hex().encode()]) for _ in range(count)]
                written.append(Batch(store.journal.last_seq(1) + count, role, count == 1, rng.randrange(9), entries))
                store.journal.append(1, written[-1:])
            await packer.Packer(store)._pack(1, 1)
            assert store.journal.unpacked(1, 1) is None
        through = min(low + span, store.journal.last_seq(1))
        wanted = [
            each.between(low, through)
            for each in written
            if low < min(each.last_seq, through) and each.first_seq <= through
        ]
        assert list(chain.from_iterable(store.journal.forward(1, low, through))) == wanted
        assert list(chain.from_iterable(store.journal.backward(1, low, through))) == wanted[::-1]

    store = Store(str(tmp_path_factory.mktemp("packing") / "gatewayd.db"))
    with pytest.MonkeyPatch.context() as small:
        small.setattr(store.sessions, "key_of", str)
        small.setattr(blocks, "_USUAL_BYTES", 2000)
        small.setattr(packer, "_STEP_ENTRIES", 12)
        small.setattr("gatewayd.store.journal._READ_ROWS", 3)
        asyncio.run(check())
    store.database.close()

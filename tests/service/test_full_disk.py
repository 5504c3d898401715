"""Deleting and starting on a disk that is really full: a small tmpfs, in a mount namespace of the test's own."""

import asyncio
import errno
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import daemon as daemons
from tests.support.client import Client
from tests.support.waiting import until

pytestmark = pytest.mark.unforked

MB = 2**20


class SmallDisk:
    """Holds the daemon's state directory. The daemon and its commands run in the namespace, and the test outside."""

    def __init__(self, daemon, holder):
        self._daemon = daemon
        self.path = Path(f"/proc/{holder.pid}/root{daemon.state_dir}")

    @property
    def free(self):
        return shutil.disk_usage(self.path).free

    def fill(self, leave=0):
        with open(self.path / "filler", "ab", buffering=0) as filler:
            try:
                os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, max(1, self.free - leave))
            except OSError as error:  # the daemon wrote meanwhile
                assert error.errno == errno.ENOSPC
        if self.free > leave:
            self.fill(leave)

    async def connect(self):
        streams = await asyncio.open_unix_connection(self.path / "gatewayd.sock", limit=daemons.STREAM_LIMIT)
        return self._daemon._own(Client.on_streams(*streams, self._daemon.cwd))

    async def has_reserve(self):
        reserve, database = self.path / "gatewayd.db-reserve", self.path / "gatewayd.db"
        await until(lambda: reserve.exists() and reserve.stat().st_size >= min(16 * MB, database.stat().st_size / 10))


@pytest.fixture
def small_disk(daemon, monkeypatch):
    holders = []

    def mount(megabytes):
        if not (shutil.which("unshare") and shutil.which("nsenter")):
            pytest.skip("needs util-linux's unshare and nsenter")
        daemon.state_dir.mkdir()
        script = f'mount -t tmpfs -o size={megabytes}m,mode=700 small "$0" && echo mounted && exec cat'
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holders.append(holder := subprocess.Popen(["unshare", "-Urm", "sh", "-c", script, daemon.state_dir], **pipes))
        if not holder.stdout.readline():
            pytest.skip(f"a private mount namespace is not allowed here: {holder.stderr.read().decode()}")
        enter = [shutil.which("nsenter"), "-t", str(holder.pid), "-U", "-m", "--preserve-credentials"]
        monkeypatch.setattr(daemons, "GATEWAYD", [*enter, *daemons.GATEWAYD])
        return SmallDisk(daemon, holder)

    yield mount
    for holder in holders:
        holder.communicate()


async def store(client, key, megabytes):
    """Hexadecimal digits pack to half their length."""
    await client.create(key)
    for _ in range(0, megabytes, 4):
        await client.wait(await client.send_to(key, "!for _ in range(64): say(os.urandom(65_536).hex())"))
    await client.call("sessions.close", key=key)


@pytest.mark.parametrize(
    ("megabytes", "free", "restart"),
    [
        (12, 0, False),
        (12, 0, True),
        pytest.param(240, 50 * MB, True, marks=pytest.mark.long),
        pytest.param(240, 0, False, marks=pytest.mark.long),
    ],
)
async def test_deleting_on_a_full_disk_gives_the_space_back(daemon, small_disk, megabytes, free, restart):
    disk = small_disk(megabytes + 120)
    await daemon.start()
    client = await disk.connect()
    await store(client, "large", megabytes)
    await store(client, "kept", 4)  # behind it in the file, so it has to move
    kept = await client.history("kept")
    await client.call("sessions.delete", key=await client.create())  # which empties the WAL: no room is left in it
    await disk.has_reserve()
    if restart:
        await daemon.stop()
    disk.fill(leave=free)
    if restart:
        await daemon.start()
        client = await disk.connect()

    await client.call("sessions.delete", key="large")

    assert disk.free > free + 0.95 * megabytes * MB
    assert await client.history("kept") == kept
    assert await client.turn("kept", "hello") == "echo: hello"
    checks = (await client.call("gateway.check"))["checks"]
    assert [check["status"] for check in checks if check["name"] == "database"] == ["ok"]


async def test_a_session_that_has_filled_the_disk_can_be_deleted(daemon, small_disk):
    disk = small_disk(40)
    await daemon.start()
    client = await disk.connect()
    await store(client, "flood", 4)
    await disk.has_reserve()
    outcome = await client.wait(await client.send_to("flood", "!while True: say(os.urandom(65_536).hex())"))
    assert outcome["status"] == "failed"

    await client.call("sessions.delete", key="flood")

    assert disk.free > 38 * MB
    assert await client.turn(await client.create(), "hello") == "echo: hello"


@pytest.mark.parametrize("free", [0, 32 * 1024])
@pytest.mark.parametrize("is_new", [False, True], ids=["with history", "for the first time"])
async def test_a_start_on_a_full_disk_serves_history_or_says_that_it_is_full(daemon, small_disk, free, is_new):
    disk = small_disk(8)
    if not is_new:
        await daemon.start()
        client = await disk.connect()
        await client.turn(await client.create("main"), "hello")
        await daemon.stop()
    disk.fill(leave=free)

    try:
        status, out, err = await daemon.cli("sessions", "history", "main")
        _, report, _ = await daemon.cli("doctor", "--json")
    finally:
        await daemon.cli("stop")

    assert "echo: hello" in out if status == 0 else "The disk is full" in err
    assert "Traceback" not in err + report
    assert [check for check in json.loads(report)["checks"] if "damaged" in str(check)] == []
    (disk.path / "filler").unlink()
    await daemon.start()
    assert len((await (await disk.connect()).call("sessions.list"))["sessions"]) == (0 if is_new else 1)

"""`gatewayd sessions export` on a database with one damaged region."""

import json
import re

import pytest

from tests.history.rig import NEVER_PACKS
from tests.service.rig import query

PAGE = 4096
LINES = 600


def line(key, number):
    return f"<{key} {number:04}>" + "." * 200


@pytest.fixture
async def database(daemon, tmp_path):
    """Of a stopped daemon. Its sessions have an entry in each row, and "middle" has many pages of them."""
    await daemon.start(patch=NEVER_PACKS)
    entries = {}
    for key, count in (("first", 40), ("middle", LINES), ("last", 40)):
        contents = ({"type": "text", "text": line(key, number)} for number in range(1, count + 1))
        updates = ({"sessionUpdate": "agent_message_chunk", "content": content} for content in contents)
        transcript = [{"role": "agent", "at": 1, "updates": [{"update": update}]} for update in updates]
        entries[key] = {"sessionId": key, "title": f"title of {key}", "transcript": transcript}
    (tmp_path / "in.json").write_text(json.dumps(entries))
    assert (await daemon.cli("sessions", "import", tmp_path / "in.json"))[0] == 0
    await daemon.stop()
    return daemon.state_dir / "gatewayd.db"


def marks(text):
    return re.findall(r"<(\w+) (\d{4})>", text)


def overwrite(database, start, length):
    """The marks that were there."""
    data = database.read_bytes()
    database.write_bytes(data[:start] + b'"' * length + data[start + length :])
    return marks(data[start : start + length].decode("latin-1"))


async def export_damaged(daemon, file):
    await daemon.start(patch=NEVER_PACKS)
    status, out, err = await daemon.cli("sessions", "export", file, "--json")
    assert (status, "The database is damaged" in err) == (1, True), err
    lost = json.loads(out)["lost"]
    assert all(f"Session {loss['key']!r}: {loss['message']}" in err for loss in lost)
    return lost


@pytest.mark.parametrize(
    ("number", "whole_page"), [(300, True), (LINES, True), (300, False)], ids=["a page", "the last page", "a few bytes"]
)
async def test_every_entry_outside_the_damage_is_exported_and_the_loss_is_named(
    make_daemon, daemon, database, tmp_path, number, whole_page
):
    at = database.read_bytes().index(line("middle", number).encode())
    destroyed = overwrite(database, at // PAGE * PAGE, PAGE) if whole_page else overwrite(database, at, 13)
    file = tmp_path / "out.json"

    lost = await export_damaged(daemon, file)

    everything = marks((tmp_path / "in.json").read_text())
    assert marks(file.read_text()) == [mark for mark in everything if mark not in destroyed]
    gone = sorted(int(number) for key, number in destroyed if key == "middle")
    [message] = [loss["message"] for loss in lost if loss["key"] == "middle"]
    assert f"entries {gone[0]} to {gone[-1]} " in message or f"from {gone[0]} on" in message
    new = await make_daemon().start()
    assert (await new.cli("sessions", "import", file))[0] == 0
    assert ("system", message) in await (await new.connect()).history("middle")


async def test_a_damaged_page_of_sessions_costs_only_those_sessions(daemon, client, tmp_path):
    keys = [await client.create(f"key-{number:02}") for number in range(40)]
    await daemon.stop()
    database = daemon.state_dir / "gatewayd.db"
    [(record,)] = query(daemon, "SELECT record FROM sessions WHERE key = 'key-20'")
    overwrite(database, database.read_bytes().index(record) // PAGE * PAGE, PAGE)

    lost = [loss["key"] for loss in await export_damaged(daemon, tmp_path / "out.json")]

    assert "key-20" in lost
    assert len(lost) < 10
    assert sorted([*lost, *json.loads((tmp_path / "out.json").read_text())]) == keys

"""A database that the first release wrote, and was killed on, opens whole."""

import json

import pytest

from tests.formats.contents import EXPECTED, copy_as_a_daemon_left_it, read_contents
from tests.sessions.rig import prompts_received, statuses

WRITTEN = json.loads(EXPECTED.read_text())
RUN_IDS = WRITTEN["runIds"]
CHANGED_SINCE_NOTED = {
    "busy": ("state", "activeRunId", "lastActivityAt", "lastError", "identity"),  # its runs end at the next start
    "boolean": ("runtimeOptions",),
}


@pytest.fixture
async def opened(daemon):
    daemon.state_dir.mkdir()
    copy_as_a_daemon_left_it(daemon.state_dir / "gatewayd.db")
    await daemon.start()
    client = await daemon.connect()
    assert await statuses(client, RUN_IDS["running"], RUN_IDS["queued"]) == ["interrupted", "done"]
    return client


def has_all_of(found, written, but=()):
    """A later version may add fields."""
    names = written.keys() - set(but)
    return {name: found[name] for name in names} == {name: written[name] for name in names}


async def test_every_session_entry_run_and_token_is_there(daemon, opened):
    found = await read_contents(daemon, RUN_IDS)

    assert found["sessions"].keys() == WRITTEN["sessions"].keys()
    for key, written in WRITTEN["sessions"].items():
        session = found["sessions"][key]
        assert has_all_of(session["row"], written["row"], but=CHANGED_SINCE_NOTED.get(key, ())), key
        assert has_all_of(session, written, but=("row", "entries", "messages")), key
        for part in ("entries", "messages"):
            assert session[part][: len(written[part])] == written[part], key
    assert found["sessions"]["boolean"]["row"]["runtimeOptions"] == {"config": {"careful": True}}
    for name in RUN_IDS.keys() - {"running", "queued"}:
        assert has_all_of(found["runs"][name], WRITTEN["runs"][name]), name
    assert found["tokens"] == WRITTEN["tokens"]


async def test_the_queued_prompt_runs_once_and_the_token_and_idempotency_keys_work(daemon, opened):
    assert prompts_received(daemon) == ["the queued prompt"]
    assert (await opened.wait(RUN_IDS["running"]))["text"] == "before "
    assert await opened.send_to("talk", "hello", idempotencyKey="plain") == RUN_IDS["plain"]
    phone = await daemon.websocket(WRITTEN["madeUpToken"])
    assert (await phone.call("gateway.status"))["role"] == "viewer"
    assert await opened.turn("talk", "!say(MODES['currentModeId'])") == "plan"

"""What is stored reads back, and a record that does not harms no other."""

import json

import msgspec
import pytest

from gatewayd.codec import encode_record
from gatewayd.store.records import RuntimeOptions
from tests.service.rig import held_turn, query
from tests.subagents.support import settled, spawn
from tests.support.waiting import until

BOOLEAN_MODE = (
    "CONFIG.append({'id': 'careful', 'name': 'C', 'type': 'boolean', 'category': 'mode', 'currentValue': False})"
)


def test_a_record_that_would_not_read_back_is_not_written():
    assert encode_record(RuntimeOptions(mode_id="plan")) == b'{"modeId":"plan"}'
    with pytest.raises(msgspec.ValidationError, match="modeId"):
        encode_record(RuntimeOptions(mode_id=True))


async def test_a_boolean_option_of_the_category_mode_is_an_option_and_not_the_mode(daemon):
    await daemon.start(BOOLEAN_MODE)
    editor = await daemon.editor()
    session = await editor.new_session(sessionKey="main")
    await editor.call("session/set_config_option", sessionId=session, configId="careful", type="boolean", value=True)
    await editor.call("session/set_mode", sessionId=session, modeId="plan")
    await held_turn(editor, "main")
    await daemon.crash_with_agents()

    editor = await (await daemon.start()).editor()
    [row] = (await editor.call("sessions.list"))["sessions"]
    assert row["runtimeOptions"] == {"modeId": "plan", "config": {"careful": True}}
    assert len((await editor.call("session/list"))["sessions"]) == 1
    assert await editor.turn("main", "!say([MODES['currentModeId'], CONFIG[1]['currentValue']])") == '["plan", true]'


@pytest.mark.parametrize(
    "damage", ["x'ff00'", """json_set(CAST(record AS TEXT), '$.cwd', 7)"""], ids=["junk", "a wrong type"]
)
async def test_a_damaged_record_harms_no_other_and_doctor_names_it(daemon, client, damage):
    await client.turn(await client.create("whole"), "hello")
    await client.turn(await client.create("hurt", label="Hurt", permissions="approve-all"), "the code word is plum")
    child = await spawn(client, "hurt", "hello")
    await settled(client)
    await until(lambda: not query(daemon, "SELECT 1 FROM recent_runs WHERE NOT ended"))
    await held_turn(client, "whole")
    lost, kept = [await client.send_to("whole", text) for text in ("lost", "kept")]
    await daemon.crash_with_agents()
    query(daemon, f"UPDATE sessions SET record = {damage} WHERE key = 'hurt'")
    query(daemon, f"UPDATE recent_runs SET record = x'ff00' WHERE id = '{lost}'")

    client = await (await daemon.start()).connect()
    assert (await client.wait(kept))["text"] == "echo: kept"
    rows = {row["key"]: row for row in (await client.call("sessions.list"))["sessions"]}
    assert rows.keys() == {"whole", "hurt", child.key}
    assert [rows["hurt"][name] for name in ("name", "activity", "permissions")] == ["Hurt", "error", "ask"]
    status, out, _ = await daemon.cli("doctor", "--json")
    [check] = [each for each in json.loads(out)["checks"] if each.get("reason") == "record_damaged"]
    assert (status, check["message"].splitlines()[1:]) == (1, ["session 'hurt'", f"run {lost}"])

    assert (await client.history("hurt"))[0] == ("user", "the code word is plum")
    assert "plum" in await client.turn("hurt", "!say(params['prompt'][0]['text'])")
    assert await client.turn(child.key, "again") == "echo: again"

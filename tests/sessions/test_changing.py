"""Patch, and the four ways to end a session's work: close, kill, reset and delete."""

from tests.service.rig import files_holding
from tests.sessions.rig import HOLD, agent_process, hold, open_session, prompts_received, settled, statuses
from tests.support.client import refusal
from tests.support.waiting import is_running, until

PROMPTS_KNOWN = "!say(len(history()) - 1)"


async def test_close_kill_and_reset_end_the_runs_and_the_process_and_keep_the_history(daemon, client):
    for method, params, status, remembered in [
        ("sessions.close", {}, "cancelled", "2"),
        ("sessions.kill", {}, "killed", "2"),
        ("sessions.reset", {}, "cancelled", "0"),
        ("sessions.close", {"discardPersistentState": True}, "cancelled", "0"),
    ]:
        key = await client.create()
        agent = await agent_process(client, key)
        runs = await hold(client, key), await client.send_to(key, "queued")
        await client.call(method, key=key, **params)
        assert not is_running(agent)
        assert await statuses(client, *runs) == [status] * 2

        row, history = await client.status(key), await client.history(key)
        assert (row["state"], row["abortedLastRun"]) == ("idle", status == "killed")
        assert history[2:4] == [("user", HOLD), ("assistant", "held")]
        was_reset = remembered == "0"
        assert (row["identity"]["state"] == "pending") == ("was reset" in history[-1][1]) == was_reset
        assert await client.turn(key, PROMPTS_KNOWN) == remembered
    assert "queued" not in prompts_received(daemon)
    assert all(len(message["params"]["prompt"]) == 1 for message in daemon.agent_received("session/prompt"))


async def test_a_tail_never_reaches_back_past_a_reset(daemon, client):
    key = await client.create()
    await client.turn(key, "to be forgotten")
    await client.call("sessions.reset", key=key)
    await client.turn(key, "to be kept")
    await client.call("sessions.close", key=key)
    (daemon.agent_home / (await client.status(key))["identity"]["acpxSessionId"]).unlink()
    await client.turn(key, "hello")
    tail = daemon.agent_received("session/prompt")[-1]["params"]["prompt"][0]["text"]
    assert ("to be kept" in tail, "to be forgotten" in tail) == (True, False)


async def test_delete_erases_the_transcript_and_a_new_session_on_its_key_shares_nothing(daemon, client):
    editor, session = await open_session(daemon)
    await client.call("sessions.patch", key="main", label="work")
    agent = await agent_process(client, "main")
    turn = await editor.start_prompt(session, "!say('confidential'); wait_for_cancel()")
    await until(lambda: editor.text().endswith("confidential"))
    run = await client.send_to("main", "confidential too", idempotencyKey="k")

    assert await client.call("sessions.delete", key="main") == {}
    assert await turn == {"stopReason": "cancelled"}
    assert not is_running(agent)
    assert files_holding(daemon, "confidential") == []

    await client.create("main", label="work")
    assert await client.history("main") == []
    for call in (editor.load(session), editor.prompt(session, "stale"), client.wait(run)):
        assert (await refusal(call)).code == -32002
    assert (await client.wait(await client.send_to("main", PROMPTS_KNOWN, idempotencyKey="k")))["text"] == "0"
    await settled(editor)
    assert editor.text().endswith("confidential")


async def test_patch_changes_only_what_it_is_given_and_null_clears(daemon, client):
    editor, _ = await open_session(daemon)
    await client.create("other", label="taken")
    retitle = "!update('session_info_update', title='By the agent')"

    async def patched(**changes):
        row = await client.call("sessions.patch", key="main", **changes)
        return row["label"], row["title"], row["permissions"]

    assert await patched(label="work", title="Mine", permissions="deny-all") == ("work", "Mine", "deny-all")
    await until(lambda: [update["title"] for update in editor.updates("session_info_update")] == ["Mine"])
    assert (await refusal(patched(label="taken", title="Lost"))).reason == "label_taken"
    await client.turn("main", retitle)
    await daemon.crash()
    await daemon.start()

    client = await daemon.connect()
    assert await patched(permissions=None) == ("work", "Mine", None)
    assert await patched(label=None, title=None) == (None, None, None)
    await client.turn("main", retitle)
    assert await patched() == (None, "By the agent", None)


async def test_a_title_that_the_user_chose_is_also_the_last_that_editors_are_given(daemon, client):
    editor, session = await open_session(daemon)
    await client.call("sessions.patch", key="main", title="Mine")
    await editor.prompt(session, "!update('session_info_update', title='By the agent')")
    loader = await daemon.editor()
    await loader.load(session)
    for each in (editor, loader):
        assert [update["title"] for update in each.updates("session_info_update") if "title" in update][-1] == "Mine"

"""A row's `name` and `activity`, and work outside a turn."""

from typing import get_args

from gatewayd.control.agents.supervisor import QUIET_SECONDS
from gatewayd.control.overview import Activity
from tests.policy.rig import HOUR, after_the_turn, said, used, working
from tests.sessions.rig import approvals
from tests.support.waiting import until

FAILS = "!wait_for_file('fail'); raise Fail(-32603, 'no')"


async def activity(client, key):
    return (await client.status(key))["activity"]


async def becomes(client, key, wanted):
    async def has_it():
        return await activity(client, key) == wanted

    await until(has_it)


async def test_each_activity_is_shown_and_can_be_filtered_by(rig):
    client = await rig.start(runtime={"max_runtimes": 16})
    await client.send_to(await client.create("waiting"), "!ask()")
    await working(rig, client, "running")
    await client.create("held")
    for _ in range(3):
        await client.send_to("held", FAILS)
    await client.send_to(await client.create("error"), FAILS)
    rig.release("fail")
    await used(client, "background", after_the_turn("say('more')"))
    rig.release("later")
    await used(client, "stopped")
    await client.call("sessions.kill", key="stopped")
    await used(client, "idle")
    await client.create("asleep")

    async def keys(**filters):
        pages = [await client.call("sessions.list", limit=2, **filters)]
        while cursor := pages[-1].get("nextCursor"):
            pages.append(await client.call("sessions.list", limit=2, cursor=cursor, **filters))
        return {row["key"] for page in pages for row in page["sessions"]}

    for word in get_args(Activity):
        await becomes(client, word, word)
    assert [await keys(activity=word) for word in get_args(Activity)] == [{word} for word in get_args(Activity)]
    assert await keys(state="running") == {"waiting", "running"}
    assert await keys(state="error") == {"held", "error"}
    assert await keys(state="idle") == {"background", "stopped", "idle", "asleep"}
    assert await keys(state="error", activity="held") == {"held"}
    assert await keys(state="idle", activity="error") == set()


async def test_subscribers_hear_of_each_change_of_activity(rig):
    client = await rig.start()
    await client.call("sessions.subscribe")

    async def hears(word):
        await until(
            lambda: (
                [m["params"]["sessions"][-1]["activity"] for m in client.messages("sessions.changed")][-1:] == [word]
            )
        )

    await used(client, "a", after_the_turn("say('more'), wait_for_file('ask'), ask()"))
    await hears("idle")
    rig.release("later")
    await hears("background")
    await rig.pass_time(QUIET_SECONDS)
    await hears("idle")
    rig.release("ask")
    await hears("waiting")
    await client.call("sessions.close", key="a")
    await hears("asleep")


async def test_a_name_is_the_label_else_a_chosen_key_else_the_title(rig):
    client = await rig.start()
    keys = [await client.create("chosen", label="Label"), await client.create("key"), await client.create()]
    assert [(await client.status(key))["name"] for key in keys] == ["Label", "key", keys[2]]
    for key in keys:
        await client.turn(key, "Fix the parser")
    assert [(await client.status(key))["name"] for key in keys] == ["Label", "key", "Fix the parser"]


async def test_work_outside_a_turn_is_seen_and_an_editors_cancel_stops_it(rig):
    editor = await rig.start()
    session = await editor.new_session(sessionKey="a")
    work = "update('tool_call', toolCallId='t', title='Watch'), wait_for_cancel(), (HOME / 'stopped').touch()"
    await editor.prompt(session, after_the_turn(work))
    rig.release("later")
    await becomes(editor, "a", "background")
    await rig.pass_time(10 * QUIET_SECONDS)  # its command is silent, and still running
    status = await editor.status("a")
    assert (status["activity"], status["state"]) == ("background", "idle")

    await editor.notify("session/cancel", sessionId=session)
    await until((rig.agent_home / "stopped").exists)
    assert await activity(editor, "a") == "idle"
    assert (await editor.history("a"))[-1] == ("tool", "Watch (failed)")
    assert await editor.prompt(session, "next") == "end_turn"


async def test_a_cancel_reaches_an_agent_that_works_in_silence_and_answers_what_it_asked(rig):
    client = await rig.start()
    await used(client, "a", after_the_turn("wait_for_cancel(), say('told'), say(ask(), messageId='m')"))
    rig.release("later")
    assert await client.call("sessions.cancel", key="a") == {"cancelled": False}
    await said(client, "a", "told")
    await until(lambda: approvals(client))
    assert await client.call("sessions.cancel", key="a") == {"cancelled": True}
    await said(client, "a", "cancelled")


async def test_a_held_queue_keeps_no_process(rig):
    client = await rig.start()
    await client.create("a")
    for _ in range(3):
        await client.send_to("a", FAILS)
    rig.release("fail")
    await becomes(client, "a", "held")
    await rig.pass_time(HOUR)
    assert (rig.awake(), await activity(client, "a")) == (set(), "held")

"""A turn that ended with nobody looking."""

import pytest

from tests.sessions.rig import HOLD_UNTIL_GO, hold, open_session
from tests.support.waiting import until


async def row_of(client, key):
    return next(row for row in (await client.call("sessions.list"))["sessions"] if row["key"] == key)


async def ended_alone(client, key):
    async def is_over():
        return (await row_of(client, key))["activeRunId"] is None

    run = await client.send_to(key, "hello")
    await until(is_over)
    return run


@pytest.mark.parametrize("look", ["load", "subscribe", "get", "wait"])
async def test_it_is_unread_over_a_crash_until_a_person_looks(daemon, client, look):
    key = await client.create()
    await client.turn(key, "so that the next turn needs no commit of its own")
    run = await ended_alone(client, key)
    await daemon.crash()
    client = await (await daemon.start()).connect()
    await client.call("sessions.get", key=key, requesterSessionKey=key)
    row = await row_of(client, key)
    assert row["unread"]

    if look == "load":
        await (await daemon.editor()).load(row["sessionId"])
    else:
        await client.call(f"sessions.{look}", **{"runId": run} if look == "wait" else {"key": key})
    assert not (await row_of(client, key))["unread"]


async def test_a_turn_that_was_watched_or_stopped_or_a_sub_agents_is_not(daemon, client):
    editor, session = await open_session(daemon)
    await editor.prompt(session, "hello")
    child = await client.call("sessions.spawn", requesterSessionKey="main", task="hello")
    await client.wait(child["runId"], requesterSessionKey="main")
    stopped = await hold(client, await client.create("stopped"))
    await client.call("sessions.close", key="stopped")
    assert (await client.wait(stopped, requesterSessionKey="stopped"))["status"] == "cancelled"
    assert [row["unread"] for row in (await client.call("sessions.list"))["sessions"]] == [False] * 3


async def test_a_row_says_how_long_its_turn_has_been_silent(daemon, client):
    async def silence():
        return (await row_of(client, key))["silentMs"]

    run = await hold(client, key := await client.create(), HOLD_UNTIL_GO)
    first = await silence()
    await until(lambda: grows(silence, first))
    daemon.release("go")
    await client.wait(run)
    assert await silence() is None


async def grows(value, beyond):
    return await value() > beyond + 20

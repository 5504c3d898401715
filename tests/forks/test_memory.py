"""A fork's agent has the conversation: from its own copy of the thread, or from a recap."""

import pytest

from tests.bare.test_threads import LISTS_THREADS, listed
from tests.chaos.invariants import read_journal
from tests.forks.rig import FORKS, FORKS_WHEN_TOLD, fork, keys, last_recap, notices_in, remembered, talk
from tests.sessions.rig import HOLD_UNTIL_GO, hold
from tests.support.waiting import until

ONE = "user: one\n\nassistant: echo: one"


async def test_the_agents_copy_is_as_of_the_fork_and_survives_a_restart(daemon, client):
    await talk(client, "one", "two")
    row = await fork(client)
    assert (row["forkedFrom"], row["lineage"], row["ownerSessionKey"], row["title"]) == ("main", [], "fork", "one")
    assert await client.history("fork") == await client.history("main")
    await client.turn("main", "three")
    await daemon.restart()
    client = await daemon.connect()

    assert await remembered(client) == ["one", "two"]
    assert last_recap(daemon) is None
    assert await notices_in(client) == []
    assert await remembered(client, "main") == ["one", "two", "three"]


@pytest.mark.parametrize("params", [{}, {"agentId": "other"}])
async def test_the_original_and_its_process_are_left_alone(daemon, client, params):
    async def original():
        row = await client.status("main")
        received = [each for each in daemon.agent_received() if each["pid"] == row["runtime"]["pid"]]
        return row | {"runtime": None}, (await read_journal(daemon, "main")).updates(), received

    await talk(client, "one")
    await client.history("main")  # which marks it as read
    before = await original()
    await fork(client, **params)
    await client.turn("fork", "two")
    await client.call("sessions.delete", key="fork")

    assert await original() == before
    assert before[0]["forkedFrom"] is None


async def test_an_earlier_turn_is_recapped_once_also_from_a_forks_copy(daemon, client):
    first, _ = await talk(client, "one", "two")
    await fork(client, newKey="middle")
    for original in ("main", "middle"):
        key = (await fork(client, original, atRunId=first, newKey=None))["key"]
        assert [role for role, _ in await client.history(key)] == ["user", "assistant", "system"]
        assert await remembered(client, key) == []
        assert last_recap(daemon) == ONE
        await client.turn(key, "again")
        assert last_recap(daemon) is None
    assert len(daemon.agent_received("session/fork")) == 1


async def test_a_running_turn_is_neither_copied_nor_disturbed(daemon, client):
    await talk(client, "one")
    run = await hold(client, "main", HOLD_UNTIL_GO)
    await fork(client)
    await client.turn("fork", "next")
    assert last_recap(daemon) == ONE
    daemon.release("go")
    assert (await client.wait(run))["status"] == "done"
    assert daemon.agent_received("session/fork") == []


@pytest.mark.parametrize(
    ("setup", "why"),
    [
        ("pass", "cannot fork"),
        (FORKS + "def no(params): raise Fail(-32603, 'not today')\nHANDLERS['session/fork'] = no", "not today"),
        (FORKS + "HANDLERS['session/fork'] = lambda params: params", "without a new `sessionId`"),
        (FORKS + "HANDLERS['session/fork'] = lambda params: os._exit(3)", "status 3"),
        (FORKS_WHEN_TOLD, "within 2 s"),
    ],
    ids=["cannot", "refuses", "same-id", "exits", "hangs"],
)
async def test_an_agent_that_does_not_fork_gets_a_recap(daemon, setup, why):
    await daemon.start(setup, runtime={"start_timeout": 2})
    client = await daemon.connect()
    await talk(client, "one")
    await fork(client)

    assert await remembered(client) == []
    assert last_recap(daemon) == ONE
    [notice] = await notices_in(client)
    assert why in notice


async def test_prompts_that_come_while_the_agent_forks_are_served_and_kept_apart(daemon):
    await daemon.start(LISTS_THREADS + FORKS_WHEN_TOLD)
    client = await daemon.connect()
    await talk(client, "one")
    forking = await client.start("sessions.fork", key="main", newKey="fork")
    await until(lambda: daemon.agent_received("session/fork"))
    await client.turn("main", "two")
    run = await client.send_to("fork", "!say(history()[:-1])")
    daemon.release("fork")
    await forking

    assert (await client.wait(run))["text"] == "[]"
    assert last_recap(daemon) == ONE
    assert (await client.call("sessions.threads"))["threads"] == []


async def test_a_crash_while_the_agent_forks_leaves_a_whole_fork_with_a_recap(daemon):
    await daemon.start(FORKS_WHEN_TOLD)
    client = await daemon.connect()
    await talk(client, "one")
    await client.start("sessions.fork", key="main", newKey="fork")
    await until(lambda: daemon.agent_received("session/fork"))
    await daemon.crash_with_agents()
    await daemon.start()
    client = await daemon.connect()

    assert await keys(client) == ["fork", "main"]
    assert await remembered(client) == []
    assert last_recap(daemon) == ONE
    assert len(await notices_in(client)) == 1


async def test_what_a_reset_dropped_before_that_turn_stays_dropped(daemon, client):
    await talk(client, "forgotten")
    await client.call("sessions.reset", key="main")
    await client.turn("main", "one")
    await client.call("sessions.reset", key="main")
    await fork(client)
    await client.turn("fork", "next")
    assert last_recap(daemon) == ONE


async def test_an_adopted_thread_is_forked_and_each_thread_is_listed_once(daemon):
    await daemon.start(LISTS_THREADS + FORKS)
    (daemon.agent_home / "alone-1").write_text('"plum"\n')
    editor = await daemon.editor()
    key = (await editor.call("sessions.adopt", threadId="alone-1"))["key"]
    row = await fork(editor, key)

    assert await editor.history("fork") == await editor.history(key)
    assert sorted(await listed(editor)) == sorted(["alone-1", row["sessionId"]])
    assert await remembered(editor) == ["plum"]

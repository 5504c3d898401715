"""What is told, and what is not."""

import pytest

from tests.notifying.rig import RECORDER, all_told, end_unwatched, recorded, waiting_approval
from tests.service.rig import held_turn
from tests.subagents.support import spawn
from tests.support.waiting import until

NOTIFY = {"command": RECORDER, "delay": 0.3}


async def test_apprise_tells_once_of_what_nobody_saw_and_never_of_what_somebody_did(daemon, receiver):
    await daemon.start(notify={"urls": [receiver.url], "delay": 2})
    client, editor = await daemon.connect(), await daemon.editor()
    assert await editor.prompt(await editor.new_session(), "watched") == "end_turn"
    ending = await client.start("sessions.wait", runId=await client.send_to(await client.create("quick"), "!ask()"))
    await client.call("approvals.resolve", approvalId=await waiting_approval(client), optionId="allow")
    assert (await ending)["status"] == "done"

    await client.send_to(await client.create("asking", label="$(touch x) <b>x</b>"), "!ask()")
    await end_unwatched(client, "detached", label="--help")
    await until(lambda: len(receiver.bodies) >= 2)
    await all_told(daemon)

    link = f"http://{await daemon.address()}/#/session?key="
    assert sorted((body["title"], *body["message"].splitlines()) for body in receiver.bodies) == [
        ("$(touch x) <b>x</b>", "The agent is waiting for your answer.", f"{link}asking"),
        ("--help", "The agent's turn has ended.", f"{link}detached"),
        ("last", "The agent's turn has ended.", f"{link}last"),
    ]
    assert not list(daemon.root.rglob("x"))
    assert "hush-hush" not in daemon.log()


async def test_a_held_queue_is_told_of(daemon):
    await daemon.start(notify=NOTIFY)
    client = await daemon.connect()
    key, failing = await client.create("main"), "!wait_for_file('go'); raise Fail(-32603, 'no')"
    runs = [await client.send_to(key, text) for text in (failing, failing, "held")]
    ending = await client.start("sessions.wait", runId=runs[0])
    await client.status(key)
    daemon.release("go")
    await ending
    await until(lambda: recorded(daemon))

    assert await all_told(daemon) == [("held", "main")]


async def test_a_sub_agents_ending_is_not_told_of(daemon):
    await daemon.start(notify=NOTIFY)
    client = await daemon.connect()
    await held_turn(client, await client.create("main"))
    await spawn(client, "main", "hello")

    async def handed_over():
        return (await client.status("main"))["queue"]

    await until(handed_over)
    assert await all_told(daemon) == []


@pytest.mark.parametrize("how", ["crash", "restart"])
async def test_the_next_daemon_tells_nothing_again(daemon, how):
    await daemon.start(notify=NOTIFY)
    client = await daemon.connect()
    await client.send_to(await client.create("asking"), "!ask()")
    await end_unwatched(client, "detached")
    await until(lambda: len(recorded(daemon)) == 2)

    if how == "crash":
        await daemon.crash()
        await daemon.start()
    else:
        assert (await daemon.cli("restart"))[0] == 0

    assert await waiting_approval(await daemon.connect())
    assert await all_told(daemon) == [("ended", "detached"), ("waiting", "asking")]


@pytest.mark.parametrize("how", ["crash", "restart"])
async def test_a_turn_that_ends_while_its_editor_reconnects_is_not_told_of(daemon, how):
    # The turn ends as the next daemon's interpreter starts, when no daemon serves.
    release = f"import os\nif 'GATEWAYD_BEQUEST_FD' in os.environ: open({str(daemon.agent_home / 'go')!r}, 'w')"
    await daemon.start(notify=NOTIFY, patch=release, spawn_options={})
    editor = await daemon.editor("stdio")
    turn = await editor.start_prompt(await editor.new_session(), "!say('a'); wait_for_file('go')")
    await until(editor.text)

    if how == "crash":
        await daemon.crash()
        daemon.release("go")
        await daemon.start()
    else:
        assert (await daemon.cli("restart"))[0] == 0

    assert (await turn)["stopReason"] == "end_turn"
    assert await all_told(daemon) == []

"""Prompts that are held, dropped or short of room, and work outside a turn."""

import pytest

from tests.cli.terminal import CTRL_C, HOSTILE, assert_harmless
from tests.support.waiting import until

BACKGROUND = """!
def work():
    wait_for_file('work')
    update('tool_call', toolCallId='t', title='build')
threading.Thread(target=work).start()
"""


async def doom(client):
    """Session `s`, whose queue is held once `go` is released."""
    await client.send_to(await client.create("s"), "!wait_for_file('go'); raise Fail(-32603, 'one')")
    await client.send_to("s", "!raise Fail(-32603, 'two')")


async def reaches(client, activity):
    async def is_there():
        return (await client.status("s"))["activity"] == activity

    await until(is_there)


async def test_a_held_queue_is_listed_shown_and_continued(daemon, client, output_of, on_terminal):
    await doom(client)
    await client.create("other")
    dropped, *kept = [await client.send_to("s", text) for text in ("a", f"b\nc{HOSTILE}", "d" * 500)]
    assert f"{dropped} (queued) a\n" in await output_of("sessions", "show", "s")
    daemon.release("go")
    await reaches(client, "held")

    [row] = [line.split("\t") for line in (await output_of("sessions", "list", "--activity", "held")).splitlines()]
    assert (row[0], row[2], row[8]) == ("s", "error", "held")
    terminal = await on_terminal("sessions", "list", "--activity", "held")
    assert await terminal.exit_status() == 0 and terminal.lines[1].split()[:3] == ["s", "scripted", "held"]
    shown = await output_of("sessions", "show", "s")
    assert {("Name:", "s"), ("Activity:", "held")} <= {tuple(line.split()) for line in shown.splitlines()}
    assert f"{kept[0]} (held) b c" in shown and f"{kept[1]} (held) {'d' * 200}…\n" in shown
    assert_harmless(shown)

    _, _, err = await daemon.cli("sessions", "cancel", "s")
    assert err.startswith("Nothing to cancel in s.\nStill held: 3 prompts. `gatewayd sessions continue s")
    assert await daemon.cli("sessions", "cancel", "s", "--run", dropped) == (
        0,
        "",
        f"Dropped {dropped} from the queue of s.\n",
    )
    assert await daemon.cli("sessions", "continue", "s") == (0, "", "Released 2 prompts in s.\n")
    assert (await client.wait(kept[1]))["status"] == "done"
    assert await daemon.cli("sessions", "continue", "s") == (0, "", "Nothing was held in s.\n")
    assert await output_of("sessions", "continue", "s", "--json") == {}
    assert (await daemon.cli("sessions", "continue", "nobody"))[0] == 4


async def test_prompt_and_wait_say_once_that_the_run_is_held_and_go_on_waiting(daemon, client, piped):
    await doom(client)
    run_id = await client.send_to("s", "awaited")
    early = await piped("sessions", "wait", run_id)
    prompt = await piped("prompt", "-s", "s", "mine")
    assert b"queued" in await prompt.stderr.readline()
    daemon.release("go")
    assert b"2 queued prompts are held until `gatewayd sessions continue s`" in await prompt.stderr.readline()
    late = await piped("sessions", "wait", run_id)
    for wait in (early, late):
        assert b"held. Waiting until `gatewayd sessions continue s" in await wait.stderr.readline()
    await client.call("sessions.continue", key="s")
    assert await prompt.communicate() == (b"echo: mine\n", b"")
    for wait in (early, late):
        assert await wait.communicate() == (b"echo: awaited\n", b"")


@pytest.mark.parametrize(("ending", "status"), [("cancelled", 130), ("killed", 137)])
async def test_a_prompt_that_is_dropped_says_so_once(client, piped, ending, status):
    await client.send_to(await client.create("s"), "!wait_for_cancel()")
    prompt = await piped("prompt", "-s", "s", "mine")
    await prompt.stderr.readline()
    if ending == "killed":
        await client.call("sessions.kill", key="s")
    else:
        await client.call("sessions.cancel", runId=(await client.status("s"))["queue"][0]["runId"])
    assert await prompt.communicate() == (
        b"",
        f"[gatewayd] This prompt was {ending} in the queue, and not sent.\n".encode(),
    )
    assert prompt.returncode == status


async def test_a_prompt_says_nothing_of_another_that_is_dropped(daemon, client, piped):
    prompt = await piped("prompt", "-s", "s", "!say('begun\\n'); wait_for_file('go')")
    await prompt.stdout.readline()
    await client.call("sessions.cancel", runId=await client.send_to("s", "another"))
    daemon.release("go")
    assert await prompt.communicate() == (b"", b"")


async def test_a_dropped_prompt_is_one_notice_live_as_in_history(daemon, client, piped, output_of):
    editor = await daemon.editor()
    session_id = await editor.new_session(sessionKey="s")
    run_id = await client.send_to("s", "!say('begun\\n'); wait_for_file('go')")
    attach = await piped("attach", "s")
    seen = await attach.stdout.readuntil(b"\nbegun\n")
    blocks = [{"type": "text", "text": text} for text in ("first", "", "second")]
    await editor.start("session/prompt", sessionId=session_id, prompt=blocks)

    async def queue():
        return (await client.status("s"))["queue"]

    await client.call("sessions.cancel", runId=(await until(queue))[0]["runId"])
    daemon.release("go")
    await client.wait(run_id)
    live = (seen + (await attach.communicate())[0]).decode()
    assert live.endswith("\n[gatewayd] This prompt was cancelled in the queue, and not sent:\nfirst\n\nsecond\n")
    assert live == await output_of("sessions", "history", "s")


async def test_attach_shows_a_held_queue(daemon, client, on_terminal):
    await doom(client)
    await client.send_to("s", "kept")
    terminal = await on_terminal("attach", "s")
    await terminal.shows("working")
    daemon.release("go")
    await terminal.shows("queue held")
    terminal.type(CTRL_C)
    await terminal.shows("the queue stays held")
    await client.call("sessions.continue", key="s")
    await terminal.shows("echo: kept\n idle")


async def test_attach_shows_background_work_and_cancels_it(daemon, client, on_terminal):
    await client.turn(await client.create("s"), BACKGROUND)
    terminal = await on_terminal("attach", "s")
    await terminal.shows("idle")
    daemon.release("work")
    await terminal.shows("working in the background")
    terminal.type(CTRL_C)
    await terminal.shows("stop its background work")
    await terminal.shows("idle")


async def test_cancel_says_whether_it_stopped_a_turn_or_background_work(daemon, client):
    await client.turn(await client.create("s"), BACKGROUND)
    daemon.release("work")
    await reaches(client, "background")
    assert (await daemon.cli("sessions", "cancel", "s"))[2] == "Asked the agent of s to stop its background work.\n"
    await client.send_to("s", "!wait_for_cancel()")
    assert (await daemon.cli("sessions", "cancel", "s"))[2] == "Cancelled the turn of s.\n"


async def test_prompt_and_show_say_that_a_turn_waits_for_room(daemon, piped, output_of):
    await daemon.start(runtime={"max_runtimes": 1})
    client = await daemon.connect()
    await client.turn(await client.create("s"), "first")
    await client.call("sessions.close", key="s")
    await client.send_to(await client.create("busy"), "!wait_for_file('go')")
    await until(lambda: len(daemon.agent_received("session/prompt")) == 2)
    prompt = await piped("prompt", "-s", "s", "mine")
    assert b"Another session is working in this directory" in await prompt.stderr.readline()
    assert b"starts when one is free" in await prompt.stderr.readline()
    assert "waiting for room" in await output_of("sessions", "show", "s")
    assert "waiting for room" not in await output_of("sessions", "show", "busy")
    await client.call("sessions.close", key="busy")
    assert await prompt.communicate() == (b"echo: mine\n", b"")

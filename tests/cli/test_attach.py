import os

from tests.cli.terminal import CTRL_C, CTRL_D, ENTER, HOSTILE, assert_harmless
from tests.reconnecting.rig import impatient
from tests.support.waiting import until


async def test_history_then_live_then_detach_leaves_the_turn_and_the_terminal_as_they_were(client, on_terminal):
    await client.turn(await client.create("work"), "earlier")
    terminal = await on_terminal("attach", "wo")
    await terminal.shows("idle")
    terminal.type(f"hello{ENTER}")
    await terminal.shows("echo: hello")
    run_id = await client.send_to("work", "!say('unfinished'); wait_for_cancel()")
    await terminal.shows("\nunfinished\n working")
    terminal.type(CTRL_D)
    assert await terminal.exit_status() == 0 and terminal.echoes
    assert terminal.lines[:8] == [
        *("> earlier", "echo: earlier", ""),
        *("> hello", "echo: hello", ""),
        *("> !say('unfinished'); wait_for_cancel()", "unfinished"),
    ]
    assert (await client.status("work"))["activeRunId"] == run_id


async def test_a_terminal_that_is_slow_to_report_its_cursor_keeps_the_history_in_view(client, on_terminal):
    await client.turn(await client.create("s"), "earlier")
    terminal, reports = await on_terminal("attach", "s"), []
    terminal.screen.write_process_input = reports.append
    await terminal.shows("idle")
    terminal.type("".join(reports) + "typed")
    await terminal.shows("> typed")
    assert terminal.lines[:2] == ["> earlier", "echo: earlier"]


async def test_output_that_arrives_while_typing_mixes_with_nothing(daemon, client, on_terminal):
    script = "!say('a half'); wait_for_file('go'); say(' line\\nand more'); wait_for_file('end')"
    await client.send_to(await client.create("s"), script)
    terminal = await on_terminal("attach", "s")
    await terminal.shows("\na half\n")
    terminal.type("typed so")
    await terminal.shows("> typed so")
    daemon.release("go")
    await terminal.shows("\na half line\nand more\n working · Ctrl-C cancels · s · scripted\n> typed so")
    terminal.type(f" far\x1b{ENTER}second line{ENTER}")
    await terminal.shows("Queued")
    daemon.release("end")
    await terminal.shows("echo: typed so far\nsecond line")


async def test_ctrl_c_clears_the_line_first_and_then_cancels(client, on_terminal):
    run_id = await client.send_to(await client.create("s"), "!wait_for_cancel()")
    terminal = await on_terminal("attach", "s")
    await terminal.shows("working")
    terminal.type(f"never mind{CTRL_C}later{ENTER}")
    await terminal.shows("Queued")
    assert "never mind" not in terminal.text and (await client.status("s"))["activeRunId"] == run_id
    terminal.type(CTRL_C)
    await terminal.shows("The turn was cancelled.")
    terminal.type(f"/detach{ENTER}")
    assert await terminal.exit_status() == 0
    assert terminal.lines[2:-1] == [
        "[gatewayd] This prompt was cancelled in the queue, and not sent:",
        "later",
        "[gatewayd] The turn was cancelled.",
    ]


async def test_approvals_are_offered_on_attach_and_a_stale_answer_is_dropped(client, on_terminal, next_approval):
    run_id = await client.send_to(await client.create("s"), "!say([ask(), ask(), ask()])")
    await next_approval()
    terminal = await on_terminal("attach", "s")
    await terminal.shows("Answer: [1] Always")
    terminal.type(f"1{ENTER}")
    await until(lambda: terminal.text.count("asks permission") == 2)
    terminal.type("y")
    await terminal.shows("\n> y")
    await client.call("approvals.resolve", approvalId=(await next_approval())["approvalId"], optionId="deny")
    await until(lambda: terminal.text.count("asks permission") == 3)
    terminal.type(f"{ENTER}n{ENTER}")
    assert (await client.wait(run_id))["text"] == '["always", "deny", "deny"]'


async def test_a_sub_agents_approval_is_answered_from_its_parent(client, on_terminal):
    terminal = await on_terminal("attach", await client.create("parent"))
    child = await client.call("sessions.spawn", requesterSessionKey="parent", task="!say(ask())")
    await terminal.shows(f"Sub-agent {child['childSessionKey']} asks")
    terminal.type(f"y{ENTER}")
    assert (await client.wait(child["runId"]))["text"] == "allow"


async def test_hostile_text_stays_text_and_a_lost_daemon_restores_the_terminal(daemon, client, on_terminal):
    await client.turn(await client.create("s"), f"old{HOSTILE}")
    daemon.env |= impatient(daemon, 0.1)
    terminal = await on_terminal("attach", "s")
    await terminal.shows("idle")
    await client.turn("s", f"new{HOSTILE}")
    await terminal.shows("echo: new")
    await daemon.crash()
    assert await terminal.exit_status() == 1 and terminal.echoes
    assert "connection to gatewayd was lost" in terminal.text and terminal.text.count("owned") == 4
    assert_harmless(terminal.raw.decode())


async def test_attaching_in_mid_stream_neither_loses_nor_repeats_a_chunk(daemon, client, piped):
    script = "!n = 0\nwhile not (HOME / 'go').exists(): count(10, 0.001, n); n += 10\ncount(10, 0, n)"
    run_id = await client.send_to(await client.create("s"), script)
    await until(lambda: daemon.agent_received("session/prompt"))
    process = await piped("attach", "s")
    seen = await process.stdout.readuntil(b"0 1 2 ") + await process.stdout.readexactly(200)
    daemon.release("go")
    rest, _ = await process.communicate()
    assert (seen + rest).decode() == f"> {script}\n{(await client.wait(run_id))['text']}\n"


async def test_with_no_terminal_each_line_is_sent_and_answered_before_the_end(client, output_of):
    out = await output_of("attach", await client.create("s"), stdin=b"one\n\ntwo")
    assert [line for line in out.splitlines() if line.startswith("echo")] == ["echo: one", "echo: two"]


async def test_a_closed_stdin_is_an_empty_one(client, piped):
    await client.turn(await client.create("s"), "hello")
    process = await piped("attach", "s", preexec_fn=lambda: os.close(0))
    assert await process.communicate() == (b"> hello\necho: hello\n", b"")


async def test_term_detaches_and_restores_the_terminal(client, on_terminal):
    terminal = await on_terminal("attach", await client.create("s"))
    await terminal.shows("idle")
    assert not terminal.echoes
    terminal.process.terminate()
    assert await terminal.exit_status() == 0 and terminal.echoes


async def test_deleting_the_session_ends_the_attachment(client, on_terminal):
    terminal = await on_terminal("attach", await client.create("s"))
    await terminal.shows("idle")
    await client.call("sessions.delete", key="s")
    assert await terminal.exit_status() == 4 and "was deleted" in terminal.text

import asyncio
import json
import os
import shlex
import signal

from tests.cli.terminal import CTRL_C, ENTER, HOSTILE, assert_harmless
from tests.support.waiting import until


async def test_prompt_starts_a_daemon_and_prints_only_the_answer_on_stdout(daemon):
    script = (
        "!update('agent_thought_chunk', content={'type': 'text', 'text': 'hmm'}); say('one');"
        "update('tool_call', toolCallId='t', title='ls'); update('tool_call_update', toolCallId='t', status='failed');"
        "say('two')"
    )
    assert await daemon.cli("prompt", script) == (0, "one\ntwo\n", "(thinking) hmm\n● ls\n✗ ls\n")
    assert daemon.background_process()


async def test_the_message_is_the_words_or_stdin_and_never_empty(daemon, client, output_of):
    assert await output_of("prompt", "-s", "s", "two", "words") == "echo: two words\n"
    assert await output_of("prompt", "-s", "s", stdin="é\nline\n".encode()) == "echo: é\nline\n"
    for stdin, complaint in ((b" \n", "empty"), (b"caf\xe9", "not UTF-8")):
        status, out, err = await daemon.cli("prompt", "-", stdin=stdin)
        assert (status, out) == (2, "") and complaint in err
    assert len((await client.call("sessions.list"))["sessions"]) == 1


async def test_session_is_joined_by_its_whole_name_or_else_created(daemon, client, output_of):
    await client.create("fix-login", label="Login")
    await output_of("prompt", "--session", "Login", "first")
    await output_of("prompt", "--session", "fix", "--cwd", "..", "second")
    assert await client.history("fix-login") == [("user", "first"), ("assistant", "echo: first")]
    assert (await client.status("fix"))["cwd"] == str(daemon.root)
    for option, value in (("--agent", "demo"), ("--cwd", "/")):
        status, _, err = await daemon.cli("prompt", "--session", "Login", option, value, "third")
        assert status == 1 and f"Leave out {option}" in err
    assert len(await client.history("fix-login")) == 2


async def test_commands_that_race_to_create_a_session_each_get_their_own_answer(client, output_of):
    answers = await asyncio.gather(*(output_of("prompt", "--session", "Shared", str(n)) for n in range(4)))
    assert answers == [f"echo: {n}\n" for n in range(4)]


async def test_exit_status_tells_how_the_turn_ended(daemon, client):
    for words, expected, remark in (
        (["!stop = 'max_tokens'"], 5, "stopped early: max_tokens"),
        (["!raise Fail(-32603, 'no credit')"], 1, "no credit"),
        (["!stop = 'cancelled'"], 130, "cancelled"),
        (["--timeout", "0.1", "!wait_for_cancel()"], 124, "time limit"),
        (["!os._exit(7)"], 1, "7"),
    ):
        status, out, err = await daemon.cli("prompt", "--session", "s", *words)
        assert (status, out) == (expected, "") and remark in err, words
        assert len(set(err.splitlines())) == len(err.splitlines()), err


async def test_a_turn_that_is_ended_from_outside_ends_the_command(daemon, client, piped):
    for end, expected in (
        (lambda: client.call("sessions.kill", key="s"), 137),
        (lambda: client.call("sessions.delete", key="s"), 137),
        (daemon.restart, 6),
    ):
        process = await piped("prompt", "--session", "s", "!say('begun\\n'); wait_for_cancel()")
        assert await process.stdout.readline() == b"begun\n"
        await end()
        _, err = await process.communicate()
        assert process.returncode == expected and b"[gatewayd]" in err


async def test_json_is_the_outcome_and_detach_returns_while_the_turn_runs(daemon, client, output_of):
    outcome = await output_of("prompt", "--json", "hello")
    assert outcome == await client.wait(outcome["runId"]) and outcome["text"] == "echo: hello"

    key = (await output_of("prompt", "--detach", "!wait_for_file('go'); say('late')")).strip()
    run_id = (await client.status(key))["activeRunId"]
    queued = await output_of("prompt", "--detach", "--json", "--session", key, "next")
    assert (queued["key"], queued["status"]) == (key, "queued")
    daemon.release("go")
    assert await output_of("sessions", "wait", run_id) == "late\n"


async def test_a_queued_prompt_shows_nothing_of_the_turns_around_it(daemon, client, piped):
    await client.send_to(await client.create("s"), "!wait_for_file('go'); say('earlier')")
    process = await piped("prompt", "--session", "s", "mine")
    assert b"queued" in await process.stderr.readline()
    await client.send_to("s", "later")
    daemon.release("go")
    assert await process.communicate() == (b"echo: mine\n", b"")


async def test_ctrl_c_on_a_queued_prompt_spares_the_running_turn(client, piped):
    running = await client.send_to(await client.create("s"), "!wait_for_cancel()")
    process = await piped("prompt", "--session", "s", "mine")
    await process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert await process.wait() == 130
    status = await client.status("s")
    assert (status["activeRunId"], status["queued"]) == (running, 0)


async def test_ctrl_c_cancels_and_a_second_one_detaches(daemon, on_terminal):
    await daemon.start(runtime={"cancel_grace": 600})
    client = await daemon.connect()
    terminal = await on_terminal("prompt", "-s", "s", "!say('begun'); wait_for_cancel()")
    await terminal.shows("begun")
    terminal.type(CTRL_C)
    assert await terminal.exit_status() == 130 and "was cancelled" in terminal.text

    terminal = await on_terminal("prompt", "-s", "s", "!say('deaf'); wait_for_file('never')")
    await terminal.shows("deaf")
    terminal.type(CTRL_C)
    await terminal.shows("Cancelling")
    terminal.type(CTRL_C)
    assert await terminal.exit_status() == 130 and "gatewayd attach s" in terminal.text
    assert (await client.status("s"))["state"] == "running"


async def test_without_a_terminal_it_prints_a_command_that_answers_and_waits(daemon, client, piped, output_of):
    process = await piped("prompt", "!say(ask())")
    await process.stderr.readuntil(b"  gatewayd ")
    suggested = shlex.split((await process.stderr.readline()).decode())
    assert suggested[-2:] == ["--state-dir", str(daemon.state_dir)]
    await output_of(*suggested)
    assert await process.stdout.read() == b"allow\n"


async def test_permissions_answers_in_advance_for_a_new_or_an_old_session(client, output_of):
    assert await output_of("prompt", "-s", "s", "--permissions", "approve-all", "!say(ask())") == "allow\n"
    assert await output_of("prompt", "-s", "s", "--permissions", "deny-all", "!say(ask())") == "deny\n"


async def test_on_a_terminal_only_an_answer_typed_after_the_question_counts(daemon, client, on_terminal):
    terminal = await on_terminal("prompt", "!say('begun'); wait_for_file('go'); say('got ' + ask())")
    await terminal.shows("begun")
    terminal.type(f"y{ENTER}")
    await terminal.shows("beguny")
    daemon.release("go")
    await terminal.shows("[1] Always  [2/y] Allow  [3/n] Deny")
    terminal.type(f"what?{ENTER}")
    await terminal.shows("what?\n  [1] Always")
    terminal.type(f"n{ENTER}")
    assert await terminal.exit_status() == 0 and "got deny" in terminal.text


async def test_a_question_goes_away_when_another_client_answers(client, on_terminal, next_approval):
    terminal = await on_terminal("prompt", "!first = ask(); say(first + ' then ' + ask())")
    await terminal.shows("[2/y] Allow")
    await client.call("approvals.resolve", approvalId=(await next_approval())["approvalId"], optionId="deny")
    await until(lambda: terminal.text.count("[2/y] Allow") == 2)
    terminal.type(f"y{ENTER}")
    assert await terminal.exit_status() == 0
    assert "answered elsewhere" in terminal.text and "deny then allow" in terminal.text


async def test_an_agents_control_sequences_never_reach_the_terminal(client, on_terminal):
    script = (
        f"!bad = {HOSTILE!r}; say(bad); call = dict(toolCallId='t', title=bad, rawInput={{'command': bad + '!'}});"
        "update('tool_call', **call); update('plan', entries=[{'content': bad}]);"
        "request('session/request_permission', sessionId=params['sessionId'], toolCall=call,"
        " options=[dict(optionId='a', name=bad, kind='allow_once')]); raise Fail(-32603, bad)"
    )
    terminal = await on_terminal("prompt", script)
    await terminal.shows("[1/y]")
    terminal.type(f"y{ENTER}")
    assert await terminal.exit_status() == 1
    assert terminal.text.count("owned") == 9
    assert_harmless(terminal.raw.decode(), bells=1)


async def test_a_burst_arrives_whole_and_a_closed_pipe_is_quiet(daemon, client, output_of):
    assert (await output_of("prompt", "-s", "s", "!count(100_000)")).split() == list(map(str, range(100_000)))

    reader, writer = os.pipe()
    os.close(reader)
    for words in (("prompt", "-s", "s", "hello"), ("sessions", "history", "s"), ("sessions", "list", "--json")):
        process = await daemon.spawn(*words, stdout=writer, stderr=asyncio.subprocess.PIPE)
        assert await process.communicate() == (None, b"")
    os.close(writer)


async def test_prompt_reaches_a_remote_gateway_and_a_viewer_is_refused(daemon, client, output_of):
    url = f"ws://{await daemon.address()}/acp"
    out = await output_of("prompt", "--url", url, "--json", "far", env={"GATEWAYD_TOKEN": daemon.token})
    assert out["text"] == "echo: far"
    viewer = json.loads((await daemon.cli("token", "create", "v", "--role", "viewer", "--json"))[1])["token"]
    status, _, err = await daemon.cli("prompt", "--url", url, "far", env={"GATEWAYD_TOKEN": viewer})
    assert status == 1 and "operator's token" in err

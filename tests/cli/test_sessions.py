import json
from typing import get_args

import pytest

from gatewayd.cli.commands.sessions import ACTIVITIES
from gatewayd.control.overview import Activity
from tests.cli.terminal import ENTER, HOSTILE, assert_harmless
from tests.support.waiting import until


def keys(page):
    return [row["key"] for row in page["sessions"]]


async def test_list_prints_the_methods_result_and_filters_it(daemon, client, output_of):
    await client.create("a", label="Billing")
    await client.create("b", agentId="demo")
    await client.call("sessions.patch", key="b", title="Fix the\tlogin")
    assert await output_of("sessions", "list", "--json") == await client.call("sessions.list")
    for option, value, expected in (
        ("--search", "bill", ["a"]),
        ("--search", "LOGIN", ["b"]),
        ("--agent", "demo", ["b"]),
        ("--state", "running", []),
        ("--cwd", "..", []),
    ):
        assert keys(await output_of("sessions", "list", option, value, "--json")) == expected
    key, agent, state, _, *rest = (await output_of("sessions", "list", "--search", "bill", "--cwd", ".")).split("\t")
    assert [key, agent, state] == ["a", "scripted", "idle"]
    assert rest == ["", "Billing", str(daemon.cwd), "", (await client.status("a"))["activity"], "Billing", "", "\n"]


async def test_list_says_which_session_needs_a_person(daemon, client, output_of, on_terminal, next_approval):
    async def piped_rows(*options):
        return {
            line.split("\t")[0]: line.split("\t")[8:]
            for line in (await output_of("sessions", "list", *options)).splitlines()
        }

    async def has_finished():
        return (await client.status("done"))["unread"]

    for key, script in (("asks", "!ask()"), ("busy", "!wait_for_cancel()"), ("done", "hello")):
        await client.send_to(await client.create(key), script)
    await next_approval()
    await until(has_finished)
    rows = await piped_rows()
    assert rows["done"] == ["idle", "done", "unread", ""] and rows["busy"][3].isdigit()
    for key, activity in (("asks", "waiting"), ("busy", "running"), ("done", "idle")):
        assert {key: row[0] for key, row in (await piped_rows("--activity", activity)).items()} == {key: activity}

    terminal = await on_terminal("sessions", "list", columns=80)
    assert await terminal.exit_status() == 0
    shown = {line.split()[0]: line.split()[2:5] for line in terminal.lines}
    assert shown["busy"] == ["running", daemon.cwd.name, "silent"]
    assert shown["done"] == ["idle", daemon.cwd.name, "unread"] and shown["asks"][0] == "waiting"
    await output_of("sessions", "history", "done")
    assert (await piped_rows())["done"][2] == ""


def test_list_offers_every_activity():
    assert get_args(Activity) == ACTIVITIES


async def test_list_says_when_there_are_more_and_all_reads_every_page(daemon, client, output_of):
    made = [await client.create(f"s{number}") for number in range(1003)][::-1]
    _, out, err = await daemon.cli("sessions", "list")
    assert len(out.splitlines()) == 100 and "--all" in err
    assert keys(await output_of("sessions", "list", "--all", "--json")) == made
    assert keys(await output_of("sessions", "list", "--limit", "1001", "--json")) == made[:1001]


async def test_on_a_terminal_list_is_a_tree_whose_text_is_never_markup(client, on_terminal, next_approval):
    await client.create("root", label="[red]root[/red] :smile:")
    await client.call("sessions.patch", key="root", title="[link=http://x]t[/link] " + "long " * 30)
    spawn = {"task": "!wait_for_cancel()"}
    first = await client.call("sessions.spawn", requesterSessionKey="root", label="first", **spawn)
    await client.call("sessions.spawn", requesterSessionKey=first["childSessionKey"], label="deep", task="!ask()")
    await next_approval()
    terminal = await on_terminal("sessions", "list")
    assert await terminal.exit_status() == 0
    header, root, child, grandchild = terminal.lines
    assert header.split() == ["SESSION", "AGENT", "STATE", "PROJECT", "ACTIVE", "TITLE"]
    assert root.startswith("[red]root[/red] :smile:") and "[link=http://x]t[/link]" in root and root.endswith("…")
    assert child.startswith("└─ first") and "running" in child
    assert grandchild.startswith("   └─ deep") and "waiting" in grandchild

    narrow = await on_terminal("sessions", "list", columns=58)
    assert await narrow.exit_status() == 0
    assert narrow.lines[1].startswith("[red]root[/red] :smile:") and narrow.lines[2].startswith("    [link=")


async def test_list_as_json_loads_no_heavy_library(daemon, client):
    status, _, err = await daemon.cli("sessions", "list", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in err.splitlines()}
    assert status == 0 and "click" in imported
    assert not imported & {"rich", "asyncio", "msgspec", "structlog", "psutil", "prompt_toolkit", "websockets"}


async def test_history_as_text_markdown_and_json(client, output_of):
    output = [{"type": "content", "content": {"type": "text", "text": "\x1b[32mok\x1b[0m ```"}}]
    script = (
        f"!update('tool_call', toolCallId='t', title='rm *', status='completed', content={output}); say('**done**')"
    )
    await client.turn(await client.create("s"), "first")
    await client.turn("s", script)
    assert await output_of("sessions", "history", "s") == (
        f"> first\necho: first\n\n> {script}\n✓ rm *\n    ok ```\n**done**\n"
    )
    assert await output_of("sessions", "history", "s", "--format", "markdown", "--limit", "2") == (
        "# first\n\n## Assistant\n\n**Tool:** rm \\* (completed)\n\n````\nok ```\n````\n\n**done**\n"
    )
    assert await output_of("sessions", "history", "s", "--json") == await client.call("sessions.get", key="s")


async def test_history_says_how_each_approval_was_answered_and_by_whom(client, output_of, next_approval):
    await client.turn(await client.create("s", permissions="approve-all"), "!ask()")
    await client.call("sessions.patch", key="s", permissions="ask")
    lying = [{"optionId": "no", "name": "*Allow*\nit", "kind": "reject_once"}]
    run_id = await client.send_to("s", f"!ask(options={lying}); ask()")
    await client.call("approvals.resolve", approvalId=(await next_approval())["approvalId"], optionId="no")
    await next_approval()
    text = await output_of("sessions", "history", "s")
    assert "● do it\n  → allowed by policy:approve-all (Allow)\n" in text
    assert text.endswith("● do it\n  → denied by local (*Allow* it)\n● do it\n  → waiting for an answer\n")

    await client.call("sessions.cancel", runId=run_id)
    await client.wait(run_id)
    markdown = await output_of("sessions", "history", "s", "--format", "markdown")
    assert [line for line in markdown.splitlines() if line.startswith("**Approval:**")] == [
        "**Approval:** allowed by policy:approve-all (Allow)",
        r"**Approval:** denied by local (\*Allow\* it)",
        "**Approval:** cancelled by gatewayd",
    ]


async def test_history_joins_every_page_and_a_message_that_spans_pages(client, output_of):
    await client.turn(await client.create("s"), "before")
    await client.turn("s", script := "!for n in range(200): say(f'{n:5}' * 10_000)")
    await client.turn("s", "after")
    long_text = "".join(f"{n:5}" * 10_000 for n in range(200))
    expected = ["before", "echo: before", script, long_text, "after", "echo: after"]
    for limit, texts in (((), expected), (("--limit", "3"), expected[3:])):
        messages = (await output_of("sessions", "history", "s", "--json", *limit))["messages"]
        assert [message["text"] for message in messages] == texts
        assert not any(message.get("partial") for message in messages)


async def test_stored_text_and_errors_never_reach_a_terminal_as_control_sequences(daemon, client, next_approval):
    await client.wait(await client.send_to(await client.create("s"), f"!say({HOSTILE!r})"))
    failed = await client.send_to("s", f"!raise Fail(-32603, {HOSTILE!r})")
    await client.wait(failed)
    option = {"optionId": HOSTILE, "name": HOSTILE, "kind": "allow_always"}
    asking = f"toolCall={{'toolCallId': 't', 'title': {HOSTILE!r}}}, options=[{option!r}]"
    await client.send_to(
        await client.create("t"), f"!request('session/request_permission', sessionId=params['sessionId'], {asking})"
    )
    await next_approval()
    for words in (
        "sessions history s",
        "sessions history s --format markdown",
        "sessions history s --json",
        "sessions show s",
        f"sessions wait {failed}",
        "approvals list",
        "approvals list --verbose",
        "approvals allow t",
        "approvals allow t --always",
    ):
        _, out, err = await daemon.cli(*words.split())
        assert "owned" in out + err, words
        assert_harmless(out + err)


async def test_send_cancel_patch_close_and_reset_act_on_the_session(daemon, client, output_of):
    await client.create("work")
    run_id = (await output_of("sessions", "send", "wo", "!wait_for_cancel()")).strip()
    steer = ("sessions", "send", "work", "--mode", "steer", "--idempotency-key", "k")
    _, queued, err = await daemon.cli(*steer, stdin=b"next")
    assert "follow-up" in err and await output_of(*steer, "next") == queued
    assert run_id in await output_of("sessions", "show", "work")
    assert await output_of("sessions", "cancel", "work", "--json") == {"cancelled": True}
    assert (await daemon.cli("sessions", "wait", run_id))[0] == 130
    assert await output_of("sessions", "wait", queued.strip()) == "echo: next\n"

    row = await output_of("sessions", "patch", "work", "--label", "L", "--title", "", "--mode", "plan", "--json")
    assert (row["label"], row["title"], row["runtimeOptions"]["modeId"]) == ("L", None, "plan")
    await output_of("sessions", "close", "L")
    closed = await output_of("sessions", "show", "L", "--json")
    assert closed["runtime"] is None and closed["identity"]["state"] == "resolved"
    assert (await output_of("sessions", "reset", "L", "--json"))["identity"]["state"] == "pending"


@pytest.mark.parametrize(("command", "result"), [("kill", {"killed": ["important"]}), ("delete", {})])
async def test_kill_and_delete_take_no_prefix(daemon, client, output_of, command, result):
    run_id = await client.send_to(await client.create("important"), "!wait_for_cancel()")
    status, _, err = await daemon.cli("sessions", command, "imp")
    assert status == 4 and "no prefix" in err and "gatewayd sessions list" in err
    assert (await client.status("important"))["activeRunId"] == run_id
    assert await output_of("sessions", command, "important", "--json") == result


async def test_delete_asks_first_on_a_terminal(client, on_terminal):
    await client.create("s")
    for answer, status, left in (("", 1, ["s"]), ("y", 0, [])):
        terminal = await on_terminal("sessions", "delete", "s")
        await terminal.shows("for good?")
        terminal.type(answer + ENTER)
        assert await terminal.exit_status() == status
        assert keys(await client.call("sessions.list")) == left


async def test_approvals_are_answered_by_id_prefix_or_session_and_once_by_default(
    daemon, client, output_of, next_approval
):
    run_id = await client.send_to(await client.create("s"), "!say([ask() for _ in range(4)])")
    first = await next_approval()
    assert await output_of("approvals", "list", "s", "--json") == {"approvals": [first]}
    assert (await output_of("approvals", "list")).startswith(f"{first['approvalId']}\ts\t")
    status, _, err = await daemon.cli("approvals", "deny", "s", "--option", "allow")
    assert status == 1 and "no reject option 'allow'" in err

    await output_of("approvals", "allow", first["approvalId"][:-2])
    for words in (("deny", "s"), ("allow", "s", "--always"), ("allow", "s", "--option", "allow")):
        await next_approval()
        await output_of("approvals", *words)
    assert (await client.wait(run_id))["text"] == '["allow", "deny", "always", "allow"]'
    assert (await daemon.cli("approvals", "allow", first["approvalId"]))[0] == 4


async def test_an_ambiguous_approval_is_not_answered(daemon, client):
    for key in "ab":
        await client.send_to(await client.create(key), "!ask()")

    async def both_wait():
        return len((await client.call("approvals.list"))["approvals"]) == 2

    await until(both_wait)
    status, _, err = await daemon.cli("approvals", "allow", "approval-")
    assert status == 1 and "could be any of" in err and await both_wait()


async def test_wait_takes_a_session_and_gives_its_last_run(daemon, client, output_of, piped):
    await client.create("work")
    assert (await daemon.cli("sessions", "wait", "work"))[0] == 4
    await output_of("sessions", "send", "work", "!wait_for_file('go'); say('first')")
    await output_of("sessions", "send", "work", "second")

    waiting = await piped("sessions", "wait", "wor")
    assert (await output_of("sessions", "show", "work", "--json"))["queued"] == 1
    daemon.release("go")

    assert (await waiting.communicate())[0] == b"echo: second\n"
    assert await output_of("sessions", "wait", "work") == "echo: second\n"


async def test_delete_takes_several_and_erases_none_if_a_name_is_wrong(daemon, client, output_of):
    for key in "abc":
        await client.create(key)
    status, out, _ = await daemon.cli("sessions", "delete", "--json", "c", "typo")
    assert (status, json.loads(out)["error"]["data"]["reason"]) == (4, "session_not_found")

    await output_of("sessions", "delete", "a", "b", "a")

    assert [row["key"] for row in (await client.call("sessions.list"))["sessions"]] == ["c"]


async def test_reset_gives_the_fresh_agent_a_recap_only_if_asked(daemon, client, output_of):
    await client.turn(await client.create("s"), "the word is plum")
    for words, is_told in ((["--recap"], True), ([], False)):
        await output_of("sessions", "reset", "s", *words)
        await client.turn("s", "which word?")
        assert ("plum" in json.dumps(daemon.agent_received("session/prompt")[-1])) == is_told

"""An agent's questions: `approvals answer`, and field by field in `prompt` and `attach`."""

import json
import re
from asyncio.subprocess import PIPE

import pytest

from tests.cli.forms import EVERY_KIND, LINK, asking
from tests.cli.terminal import CTRL_D, ENTER, HOSTILE, assert_harmless

# As Claude's adapter builds it from an AskUserQuestion with two questions.
CLAUDES = {
    "question_0": {
        "type": "string",
        "title": "Database",
        "description": "Which database?",
        "oneOf": [{"const": name, "title": name, "description": f"Use {name}"} for name in ("Postgres", "SQLite")],
    },
    "question_0_custom": {"type": "string", "title": "Other"},
    "question_1": {
        "type": "array",
        "title": "Checks",
        "items": {"anyOf": [{"const": name, "title": name} for name in ("Lint", "Fast, unit tests", "Types")]},
    },
    "question_1_custom": {"type": "string", "title": "Other"},
}


@pytest.fixture
def ask(client, next_approval):
    """Has the session `s` ask. Gives the approval's id, and a way to get what the agent was answered."""

    async def start(*form, **request):
        run_id = await client.send_to(await client.create("s", label="shop"), asking(*form, **request))

        async def answer():
            return json.loads((await client.wait(run_id))["text"])

        return (await next_approval())["approvalId"], answer

    return start


def accepted(**content):
    return {"action": "accept", "content": content}


async def test_the_demo_agents_question_is_listed_answered_and_kept(client, output_of, next_approval):
    await output_of("prompt", "-d", "-a", "demo", "-s", "shed", "/ask")
    approval_id = (await next_approval())["approvalId"]
    listed_id, key, _, message, kind, name, form = (await output_of("approvals", "list")).split("\t")
    assert [listed_id, key, message, kind, name] == [
        approval_id,
        "shed",
        "How shall I paint the shed?",
        "question",
        "shed",
    ]
    assert form.startswith("colour: one of Red (red), Green (green), Blue (blue) | coats: a whole number")
    await output_of("approvals", "answer", "shed", "colour=Green")
    assert await output_of("sessions", "wait", "shed") == 'You answered: {"colour": "green", "coats": 2}\n'
    assert "→ answered by local (colour: green; coats: 2)" in await output_of("sessions", "history", "shed")


async def test_a_script_that_waits_for_its_turn_is_not_asked(output_of):
    assert "I cannot ask" in await output_of("prompt", "-a", "demo", "/ask")


async def test_a_misfit_names_its_field_and_leaves_the_question_open(daemon, ask, output_of):
    approval_id, answer = await ask(EVERY_KIND, required=["name"])
    for pairs, field, advice in (
        (["port=80"], "name", "is required"),
        (["name=a", "name=b"], "name", "more than once"),
        (["name=a", "port=many"], "port", "a whole number; at least 1; at most 65535"),
        (["name=a", "port=0"], "port", "at least 1"),
        (["name=a", "share=nan"], "share", "a number"),
        (["name=a", "tls=perhaps"], "tls", "yes or no"),
        (["name=a", "size=3"], "size", "one of 2, 4, 8"),
        (["name=a", "zones=eu,moon"], "zones", "any of Europe (eu), America (us)"),
        (["name=a", "colour=red"], "colour", "which has: name, port"),
    ):
        status, out, err = await daemon.cli("approvals", "answer", approval_id, *pairs, "--json")
        assert status == 1 and advice in err
        assert json.loads(out)["error"]["data"] == {"reason": "invalid_answer", "field": field}
    assert (await daemon.cli("approvals", "answer", approval_id, "name"))[0] == 2
    pairs = ("name=a=b", "share=0.5", "tls=no", "size=2", "zones=america, 1", "zones=eu")
    await output_of("approvals", "answer", approval_id, *pairs)
    assert await answer() == accepted(name="a=b", port=8080, share=0.5, tls=False, size="2", zones=["us", "eu"])


async def test_claudes_form_is_shown_and_never_answered_with_nothing(daemon, ask, output_of, on_terminal):
    approval_id, answer = await ask(CLAUDES)
    terminal = await on_terminal("approvals", "list", columns=80)
    assert await terminal.exit_status() == 0
    assert terminal.lines[1].split()[:2] == [approval_id, "shop"]
    assert (
        "  question_0: Database (one of these; optional)\n    Which database?\n    [1] Postgres: Use" in terminal.text
    )
    for verb in ("allow", "answer"):
        status, _, err = await daemon.cli("approvals", verb, "shop")
        assert status == 1 and f"gatewayd approvals answer {approval_id} FIELD=VALUE" in err and "[2] SQLite" in err
    await output_of("approvals", "answer", "shop", "database=sqlite", "question_1=Fast, unit tests", "question_1=3")
    assert await answer() == accepted(question_0="SQLite", question_1=["Fast, unit tests", "Types"])


@pytest.mark.parametrize(("verb", "action"), [("allow", "accept"), ("deny", "decline")])
async def test_a_link_is_accepted_or_declined(ask, output_of, verb, action):
    approval_id, answer = await ask(**LINK)
    assert LINK["url"] in await output_of("approvals", "list", "--verbose")
    await output_of("approvals", verb, approval_id)
    assert await answer() == {"action": action}


async def test_a_permission_takes_no_fields(daemon, client, next_approval):
    await client.send_to(await client.create("s"), "!ask()")
    await next_approval()
    status, _, err = await daemon.cli("approvals", "answer", "s", "a=b")
    assert status == 1 and "gatewayd approvals allow" in err


async def test_prompt_asks_field_by_field_even_under_approve_all(client, on_terminal):
    await client.turn(await client.create("s", agentId="demo", questions=True), "wake up, so as to ask at once")
    terminal = await on_terminal("prompt", "-s", "s", "--permissions", "approve-all", "/ask")
    for shown, typed in (
        ("[3] Blue", ""),
        ("is required", "3"),
        ("Coats", "9"),
        ("at most 5.", ""),
        ("Anything", "ok"),
    ):
        await terminal.shows(shown)
        terminal.type(typed + ENTER)
    assert await terminal.exit_status() == 0
    assert 'You answered: {"colour": "blue", "coats": 2, "note": "ok"}' in terminal.text
    assert terminal.raw.count(b"\a") == 1


async def test_a_session_that_prompt_starts_on_a_terminal_may_ask(on_terminal):
    terminal = await on_terminal("prompt", "-a", "demo", "/ask")
    await terminal.shows("[3] Blue")
    terminal.type("/decline" + ENTER)
    assert await terminal.exit_status() == 0 and "You did not answer." in terminal.text


async def test_prompt_with_no_terminal_says_what_to_type_and_waits(piped, output_of):
    process = await piped("prompt", "-s", "s", asking(CLAUDES))
    said = (await process.stderr.readuntil(b"approvals deny")).decode()
    assert "[1] Postgres" in said and "\a" not in said
    await output_of("approvals", "answer", re.search(r"answer (\S+) FIELD", said)[1], "question_0_custom=Redis")
    assert json.loads((await process.communicate())[0]) == accepted(question_0_custom="Redis")


@pytest.mark.parametrize("command", ["prompt", "attach"])
async def test_a_hostile_question_stays_text_and_is_withdrawn(client, on_terminal, output_of, command):
    field = {"type": "string", "title": HOSTILE, "description": HOSTILE, "enum": [HOSTILE, "last choice"]}
    script = asking({HOSTILE: field}, message=HOSTILE) + "; wait_for_cancel()"
    await client.create("s", label="s")
    if command == "attach":
        await client.send_to("s", script)
    terminal = await on_terminal(*(("attach", "s") if command == "attach" else ("prompt", "-s", "s", script)))
    await terminal.shows("[2] last choice")
    terminal.type("nothing" + ENTER)
    await terminal.shows("cannot be 'nothing'")
    assert_harmless(await output_of("approvals", "list", "-v") + await output_of("approvals", "list"))
    await output_of("approvals", "deny", "s")
    await terminal.shows("answered elsewhere")
    assert_harmless(terminal.raw.decode(), bells=1)


async def test_attach_asks_and_puts_a_half_written_message_aside(client, on_terminal):
    terminal = await on_terminal("attach", await client.create("s", permissions="deny-all"))
    await terminal.shows("idle")
    terminal.type("half a thought")
    await terminal.shows("> half a thought")
    run_id = await client.send_to("s", asking(CLAUDES))
    for shown, typed in (("Database ·", "2"), ("Other ·", ""), ("Checks ·", "lint,3"), ("Other ·", "and docs")):
        await terminal.shows(f"Answer: {shown}")
        terminal.type(typed + ENTER)
    answer = accepted(question_0="SQLite", question_1=["Lint", "Types"], question_1_custom="and docs")
    assert json.loads((await client.wait(run_id))["text"]) == answer

    run_id = await client.send_to("s", asking(CLAUDES))
    await terminal.shows("Answer: Database ·")
    terminal.type("/decline" + ENTER)
    assert json.loads((await client.wait(run_id))["text"]) == {"action": "decline"}
    terminal.type(CTRL_D)
    assert await terminal.exit_status() == 0


async def test_a_line_piped_to_attach_is_no_answer(client, ask, piped, output_of):
    approval_id, answer = await ask(CLAUDES)
    process = await piped("attach", "s", stdin=PIPE)
    await process.stdout.readuntil(f"approvals answer {approval_id}".encode())
    process.stdin.write(b"1\n")
    await process.stdout.readuntil(b"Queued")
    await output_of("approvals", "deny", "s")
    assert await answer() == {"action": "decline"}
    process.stdin.close()
    assert b"echo: 1" in (await process.communicate())[0]


async def test_the_bell_rings_when_a_long_turn_ends_and_never_into_a_pipe(client, on_terminal, piped):
    attached = await on_terminal("attach", await client.create("s"))
    await attached.shows("idle")
    quick = await on_terminal("prompt", "-s", "s", "quick")
    assert await quick.exit_status() == 0
    await attached.shows("echo: quick")
    assert b"\a" not in quick.raw + attached.raw

    long_turn = "!import time; time.sleep(10.5); say('at' + ' last')"
    prompted, script = (
        await on_terminal("prompt", "-s", "s", long_turn),
        await piped("prompt", "--cwd", "..", long_turn),
    )
    assert b"".join(await script.communicate()).strip() == b"at last"
    assert await prompted.exit_status() == 0
    await attached.shows("at last")
    await attached.shows("idle")
    assert prompted.raw.count(b"\a") == attached.raw.count(b"\a") == 1

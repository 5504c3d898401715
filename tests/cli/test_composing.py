"""What `prompt` and `sessions send` give the agent: choices, files and stdin; and what they print for scripts."""

import base64
import json
import os
from asyncio.subprocess import PIPE

import pytest

from tests.support.waiting import until

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)
TAKES_ALL = 'INFO["agentCapabilities"]["promptCapabilities"] = {"image": True, "embeddedContext": True}'
HAS_SWITCH = 'CONFIG.append({"id": "fast", "name": "Fast", "type": "boolean", "currentValue": False})'


def last_prompt(daemon):
    return daemon.agent_received("session/prompt")[-1]["params"]["prompt"]


def attach(daemon, **files):
    for name, data in files.items():
        (daemon.cwd / name).write_bytes(data)
    return [word for name in files for word in ("--file", name)]


async def remotely(daemon):
    return "--url", f"ws://{await daemon.address()}", "--token-file", daemon.state_dir / "token"


async def test_model_mode_and_options_are_set_before_the_prompt_and_shown(daemon, output_of):
    await daemon.start(HAS_SWITCH)
    await output_of("prompt", "-s", "s", "--model", "large", "--mode", "plan", "--option", "fast=true", "hello")

    *settings, prompt = (message["params"] for message in daemon.agent_received()[2:])
    assert {each.get("configId"): each.get("value", each.get("modeId")) for each in settings} == {
        "model": "large",
        "fast": True,
        None: "plan",
    }
    shown = dict(map(str.strip, line.split(":", 1)) for line in (await output_of("sessions", "show", "s")).splitlines())
    assert (
        shown.items()
        >= {
            "Model": "large",
            "Models": "small, large",
            "Mode": "plan",
            "Modes": "default, plan",
            "Options": "fast=true (of true, false)",
            "Resume id": prompt["sessionId"],
        }.items()
    )


async def test_what_is_refused_lists_what_works_and_leaves_nothing_behind(daemon, client):
    os.mkfifo(daemon.cwd / "pipe")
    (daemon.cwd / "huge").touch()
    os.truncate(daemon.cwd / "huge", 21 * 2**20)
    for words, expected, advice in (
        (["--model", "huge"], 1, "small, large"),
        (["--mode", "plna"], 1, "default, plan"),
        (["--option", "speed=9"], 1, "options are: model"),
        (["--option", "speed"], 2, "ID=VALUE"),
        (attach(daemon, shot=PNG), 1, "takes no image"),
        (["--file", "absent"], 1, "No such file"),
        (["--file", "."], 1, "is a directory"),
        (["--file", "pipe"], 1, "Pipe it to stdin"),
        (["--file", "huge"], 1, "20 MiB"),
        (["--agent", "typo"], 1, "scripted"),
    ):
        status, out, _ = await daemon.cli("prompt", "--json", *words, "hello")
        assert status == expected and advice in json.loads(out)["error"]["message"], words
    assert daemon.agent_received("session/prompt") == []
    assert await client.call("sessions.list") == {"sessions": []}

    async def all_closed():
        return {lease["state"] for lease in (await client.call("leases.list"))["leases"]} == {"closed"}

    await until(all_closed)


async def test_a_refusal_keeps_a_session_that_was_there_as_it_was(daemon, client):
    await client.create("s")
    status, _, _ = await daemon.cli("prompt", "-s", "s", "--permissions", "approve-all", "--model", "huge", "hello")
    assert (status, (await client.status("s"))["permissions"]) == (1, None)


async def test_patch_checks_a_sleeping_sessions_choices_and_moves_it(daemon, client, output_of):
    await client.create("s")
    status, _, err = await daemon.cli("sessions", "patch", "s", "--mode", "plna")
    assert status == 1 and "default, plan" in err

    await output_of("sessions", "close", "s")
    await output_of("sessions", "patch", "s", "--option", "model=large", "--cwd", "..")

    said = await output_of("prompt", "-s", "s", "!say(os.getcwd() + ' ' + CONFIG[0]['currentValue'])")
    assert said == f"{daemon.root} large\n"


async def test_files_go_as_the_blocks_that_work_for_a_local_agent(daemon, output_of):
    await daemon.start(TAKES_ALL, agents={"plain": daemon.agent()})
    files = attach(daemon, shot=PNG, notes="é\n".encode(), archive=b"PK\0", log=b"x" * 300_000)

    await output_of("prompt", "-s", "s", *files, "look")

    text, image, notes, *links = last_prompt(daemon)
    assert (text["text"], image["mimeType"], base64.b64decode(image["data"])) == ("look", "image/png", PNG)
    assert notes == {"type": "resource", "resource": {"uri": (daemon.cwd / "notes").as_uri(), "text": "é\n"}}
    assert [(link["type"], link["name"]) for link in links] == [("resource_link", "archive"), ("resource_link", "log")]
    await output_of("sessions", "send", "s", "--file", "shot", "again")
    await output_of("sessions", "wait", "s")
    assert last_prompt(daemon) == [{"type": "text", "text": "again"}, image]
    await output_of("prompt", "--agent", "plain", "--file", "notes", "look")
    assert last_prompt(daemon)[1].items() >= {"type": "resource_link", "uri": notes["resource"]["uri"]}.items()


async def test_a_remote_agent_gets_a_files_content_and_never_a_link(daemon, output_of):
    await daemon.start(TAKES_ALL, agents={"plain": daemon.agent()})
    remote = await remotely(daemon)

    await output_of("prompt", *remote, *attach(daemon, log=b"x" * 300_000, paper=b"%PDF-1.7"), "look")
    log, paper = (block["resource"] for block in last_prompt(daemon)[1:])
    assert (log["text"], base64.b64decode(paper["blob"])) == ("x" * 300_000, b"%PDF-1.7")
    await output_of("prompt", *remote, "--agent", "plain", *attach(daemon, notes=b"my notes"), "look")
    assert "\nmy notes\n" in last_prompt(daemon)[1]["text"]
    for words in (attach(daemon, archive=b"PK\0"), ["--agent", "plain", "--file", "paper"]):
        status, _, err = await daemon.cli("prompt", *remote, *words, "look")
        assert status == 1 and "Copy it there" in err
    assert len(daemon.agent_received("session/prompt")) == 2


async def test_piped_input_follows_the_text_and_a_silent_pipe_hangs_nothing(daemon, client, output_of, piped):
    assert await output_of("prompt", "review", stdin=b"+ a line\n") == "echo: review\n\n+ a line\n"

    silent, patient = await piped("prompt", "alone", stdin=PIPE), await piped("prompt", "late", "-", stdin=PIPE)

    assert await silent.stdout.read() == b"echo: alone\n"
    assert b"only TEXT is sent" in await silent.stderr.read()
    assert b"Waiting for the end of stdin" in await patient.stderr.readline()
    assert (await patient.communicate(b"diff"))[0] == b"echo: late\n\ndiff\n"


@pytest.mark.parametrize("words", [[], ["--mode", "plan"]])
async def test_a_slow_start_shows_progress(daemon, piped, words):
    await daemon.start("wait_for_file('go')")
    process = await piped("prompt", *words, "hello")

    assert b"Waiting for scripted to start" in await process.stderr.readline()
    daemon.release("go")
    assert (await process.communicate())[0] == b"echo: hello\n"


async def test_stream_json_prints_each_update_as_it_comes_and_then_the_ending(daemon, client, piped):
    process = await piped("prompt", "--stream-json", "!say('a\\x1b'); wait_for_file('go'); stop = 'max_tokens'")

    while "content" not in (first := json.loads(await process.stdout.readline()))["update"]:
        pass  # the title comes first
    daemon.release("go")
    *_, end = map(json.loads, (await process.communicate())[0].splitlines())

    assert (first["type"], first["update"]["content"]["text"]) == ("update", "a\x1b")
    assert (end["type"], end["runId"], end["text"], end["stopReason"]) == ("end", first["runId"], "a\x1b", "max_tokens")
    assert process.returncode == 5
    status, out, _ = await daemon.cli("prompt", "--stream-json", "--agent", "typo", "hello")
    assert (status, json.loads(out)["type"], json.loads(out)["error"]["data"]["reason"]) == (
        1,
        "error",
        "unknown_agent",
    )

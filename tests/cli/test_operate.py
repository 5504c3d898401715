import json
import re
import signal
from asyncio.subprocess import PIPE, create_subprocess_exec

import psutil
import pytest

from tests.support.daemon import GATEWAYD
from tests.support.waiting import is_running, until


async def complete(daemon, line):
    """What bash is offered at the end of the line."""
    env = {"_GATEWAYD_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    _, out, err = await daemon.cli(env=env | {"GATEWAYD_STATE_DIR": str(daemon.state_dir)})
    assert not err
    return sorted(line.removeprefix("plain,") for line in out.split())


async def test_status_stop_and_completion_start_no_daemon(daemon):
    status, out, err = await daemon.cli("status", "--json")
    assert (status, json.loads(out)["error"]["data"]["reason"]) == (3, "not_running")
    assert "not running" in err and "gatewayd serve" in err
    status, _, err = await daemon.cli("stop")
    assert status == 0 and "not running" in err
    assert await complete(daemon, "gatewayd attach ") == []
    assert not daemon.state_dir.exists()


async def test_status_agents_and_leases_describe_the_daemon(daemon, client, output_of, on_terminal):
    child_pid = await client.turn(await client.create("s"), "!say(child('plain'))")
    assert (await output_of("status", "--json"))["pid"] == daemon.process.pid
    assert re.search(rf"State: +running, pid {daemon.process.pid}\n", await output_of("status"))
    assert (await output_of("agents")).startswith("scripted\tready\task\tdefault,configured\t")
    assert "demo" in [agent["id"] for agent in (await output_of("agents", "--json"))["agents"]]

    (lease,) = (await output_of("leases", "--json"))["leases"]
    assert (await output_of("leases")).startswith(f"{lease['leaseId']}\topen\t{lease['rootPid']}\t")
    terminal = await on_terminal("leases")
    assert await terminal.exit_status() == 0
    assert "scripted: s" in terminal.lines[1] and terminal.lines[2].endswith("└─ wrapper")
    assert terminal.lines[4].split()[0] == child_pid and terminal.lines[4].endswith("      └─ sleep")


@pytest.mark.unforked
async def test_stop_returns_once_the_daemon_and_its_agents_are_gone(daemon, client, output_of):
    await client.turn(await client.create("s"), "!child('deaf')")
    await client.send_to("s", "!wait_for_cancel()")
    root = psutil.Process(daemon.process.pid)
    processes = [root, *root.children(recursive=True)]
    await output_of("stop")
    assert len(processes) == 4 and not any(map(is_running, processes))


@pytest.mark.unforked
async def test_drain_reports_progress_and_lets_the_turn_finish(daemon, client, piped):
    prompt = await piped("prompt", "!say('begun\\n'); wait_for_file('go'); say('finished')")
    await prompt.stdout.readline()
    impatient = await piped("stop", "--drain")
    await impatient.stderr.readline()
    impatient.send_signal(signal.SIGINT)
    assert b"still stopping" in await impatient.stderr.read() and await impatient.wait() == 130

    stop = await piped("stop", "--drain")
    assert await stop.stderr.readline() == b"Waiting for 1 turn to finish.\n"
    daemon.release("go")
    assert (await stop.stderr.read()).endswith(b"gatewayd has stopped.\n") and await stop.wait() == 0
    assert await prompt.stdout.read() == b"finished\n" and await prompt.wait() == 0


async def test_a_token_works_until_it_is_revoked(daemon, client, output_of):
    secret = (await output_of("token", "create", "ci", "--role", "viewer")).strip()
    remote = await daemon.websocket(secret)
    assert (await remote.call("gateway.status"))["role"] == "viewer"
    listed = await output_of("token", "list")
    assert listed.startswith("ci\tviewer\t") and secret not in listed
    assert await complete(daemon, "gatewayd token revoke ") == ["ci"]
    await output_of("token", "revoke", "ci")
    await until(lambda: remote.closed)
    assert (await daemon.cli("token", "revoke", "ci"))[0] == 4


async def test_console_opens_the_browser_at_a_link_that_logs_in(daemon, client, output_of):
    browser, opened = daemon.root / "browser", daemon.root / "opened"
    browser.write_text(f'#!/bin/sh\necho "$1" > {opened}\n')
    browser.chmod(0o700)
    env = {"BROWSER": str(browser)}
    await output_of("console", "--no-browser", env=env)
    assert not opened.exists()
    link = await output_of("console", "--viewer", env=env)
    assert opened.read_text() == link
    remote = await daemon.websocket(link.strip().partition("#code=")[2])
    assert (await remote.call("tokens.exchange"))["role"] == "viewer"

    host = (await daemon.address()).replace("127.0.0.1", "localhost")
    link = await output_of("console", "--json", "--url", f"ws://{host}/acp", env={"GATEWAYD_TOKEN": daemon.token})
    assert link["url"] == f"http://{host}/#code={link['code']}"


async def test_completion_offers_commands_and_only_names_that_are_safe_to_insert(daemon, client):
    await client.create("work")
    await client.create("other", label="$(reboot)")
    unnamed = await client.status(await client.create())
    assert await complete(daemon, "gatewayd a") == ["acp", "agents", "approvals", "attach"]
    assert await complete(daemon, "gatewayd sessions kill w") == ["work"]
    assert await complete(daemon, "gatewayd prompt --session ") == sorted(["other", "work", unnamed["sessionId"]])
    assert await complete(daemon, "gatewayd attach acp:") == [unnamed["key"]]
    assert await complete(daemon, "gatewayd prompt --agent s") == ["scripted"]


async def test_help_lists_every_command_and_bash_accepts_the_completion_script(daemon):
    async def output(*command):
        process = await create_subprocess_exec(*command, stdout=PIPE, env=daemon.env)
        return (await process.communicate())[0].decode()

    listing = await output(*GATEWAYD, "--help")
    assert re.search(r"acp +Speak ACP", listing) and re.search(r"mcp +Serve the session tools", listing)
    script = await output(*GATEWAYD, "completion", "bash")
    assert "_gatewayd_completion gatewayd" in await output("bash", "-c", f"{script}\ncomplete -p gatewayd")
    status, _, err = await daemon.cli("sesions")
    assert status == 2 and "Did you mean 'sessions'" in err


async def test_completion_offers_the_choices_that_the_sessions_agent_has(daemon, client):
    await client.turn(await client.create("s"), "hello")
    assert await complete(daemon, "gatewayd sessions patch s --model ") == ["large", "small"]
    assert await complete(daemon, "gatewayd prompt -s s --mode p") == ["plan"]

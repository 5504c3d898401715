"""An agent has its editor's environment, also when that editor is away; and no key of it is stored."""

import os
import resource

import psutil
import pytest

from tests.bare.rig import command_with, editor_with, leave, value_in
from tests.processes.leases import leases
from tests.service.rig import files_holding
from tests.support.client import refusal
from tests.support.daemon import SCRIPTED_AGENT
from tests.support.waiting import is_running, until

KEY = "made-up-0123456789"
SAYS_ITS_SETTINGS = """!import resource
open('.env', 'w').close()
say([oct(os.stat('.env').st_mode & 0o777), os.nice(0), resource.getrlimit(resource.RLIMIT_NOFILE)[0]])"""


def variables(*names):
    return f"[os.environ.get(name) for name in {names!r}]"


async def test_the_agent_has_its_own_clients_umask_nice_value_and_limits_whoever_started_the_daemon(daemon):
    def as_process(umask, nice, files):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        return lambda: (os.umask(umask), os.nice(nice), resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard)))

    assert (await daemon.cli("sessions", "list", preexec_fn=as_process(0, 2, 500)))[0] == 0
    status, out, err = await daemon.cli("prompt", SAYS_ITS_SETTINGS, preexec_fn=as_process(0o077, 3, 700))
    assert (status, out) == (0, f'["0o600", {os.nice(0) + 3}, 700]\n'), err


async def test_a_passing_command_does_not_replace_what_an_editor_brought(daemon, client):
    editor = await editor_with(daemon, {"FROM_DIRENV": "yes"})
    session = await editor.new_session(sessionKey="main")
    await client.call("sessions.close", key="main")
    shell = await command_with(daemon, {"FROM_SHELL": "yes"})
    await shell.turn("main", "hello")
    assert await value_in(editor, session, variables("FROM_DIRENV", "FROM_SHELL")) == ["yes", None]


@pytest.mark.parametrize("keeps", ["nothing", "a server", "a timer", "always allow"])
async def test_a_returning_editors_values_and_servers_restart_an_agent_that_would_lose_nothing(daemon, client, keeps):
    def opening(port):
        return {"cwd": client.cwd, "mcpServers": [{"type": "http", "name": "ide", "url": f"http://127.0.0.1:{port}"}]}

    first = await editor_with(daemon, {"SSH_AUTH_SOCK": "old"})
    first.handlers["session/request_permission"] = lambda _: {"outcome": {"outcome": "selected", "optionId": "always"}}
    session = (await first.call("session/new", **opening(1)))["sessionId"]
    timer = (
        "update('tool_call', toolCallId='t', status='completed', _meta={'claudeCode': {'toolName': 'ScheduleWakeup'}})"
    )
    await first.prompt(
        session, "!" + {"a server": "child('detached')", "a timer": timer, "always allow": "ask()"}.get(keeps, "1")
    )
    await leave(client, first)

    for socket, port in (("new", 1), ("new", 2)):
        editor = await editor_with(daemon, {"SSH_AUTH_SOCK": socket})
        await editor.call("session/load", sessionId=session, **opening(port))
        assert await value_in(editor, session, variables("SSH_AUTH_SOCK")) == [socket if keeps == "nothing" else "old"]
    ports = [message["params"]["mcpServers"][0]["url"][-1] for message in daemon.agent_received("session/resume")]
    assert ports == (["1", "2"] if keeps == "nothing" else [])


async def test_an_editor_that_comes_back_with_the_same_keeps_its_agent(daemon, client):
    editor = await editor_with(daemon, {"A": "1", "SHLVL": "1"})
    pid = await value_in(editor, session := await editor.new_session(), "os.getpid()")
    again = await editor_with(daemon, {"A": "1", "SHLVL": "2"})
    await again.load(session)
    assert await value_in(again, session, "os.getpid()") == pid


async def after_a_reboot(daemon, had, profile):
    """A remote client, of a daemon that has none of an editor's session's variables."""
    daemon.env |= {"SHELL": "/bin/bash", "ONLY_THE_DAEMON": "1"}
    (daemon.root / ".bash_profile").write_text(f"echo Welcome; read answer; {profile}\n")
    await daemon.start()
    editor = await editor_with(daemon, had, process={"umask": 0o027})
    await editor.prompt(await editor.new_session(sessionKey="main"), "hello")
    await daemon.restart()
    return await daemon.websocket()


async def test_with_no_client_at_hand_it_gets_the_variables_that_it_had_and_no_others(daemon):
    had = {
        "ANTHROPIC_API_KEY": KEY,
        "OPENAI_API_KEY": "",
        "CHANGED": "old",
        "GONE": "x",
        "PATH": "/gone:/usr/bin",
        "TERM": "x",
    }
    profile = f"export ANTHROPIC_API_KEY={KEY} OPENAI_API_KEY=other CHANGED=new EXTRA=1; sleep 300 & echo $! > ~/left"
    phone = await after_a_reboot(daemon, had, profile)
    await phone.call("sessions.subscribe", key="main")

    names = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CHANGED", "GONE", "EXTRA", "ONLY_THE_DAEMON")
    said = await phone.turn("main", f"!say([*{variables(*names)}, '/usr/bin' in os.environ['PATH'], os.umask(0)])")
    assert said == f'["{KEY}", "", null, null, null, null, true, {0o027}]'
    assert phone.notices() == ["environment_missing"]
    assert (await phone.history("main"))[-2][1].endswith(": CHANGED, GONE.")
    assert not psutil.pid_exists(int((daemon.root / "left").read_text()))


async def test_a_variable_that_chooses_the_account_is_never_swapped_or_left_out(daemon):
    phone = await after_a_reboot(daemon, {"ANTHROPIC_API_KEY": KEY}, "export ANTHROPIC_API_KEY=another-account")
    assert files_holding(daemon, KEY) == []
    error = (await phone.wait(await phone.send_to("main", "work")))["error"]
    assert (error["data"]["reason"], "ANTHROPIC_API_KEY" in error["message"]) == ("environment_missing", True)
    assert len(daemon.agent_received("session/prompt")) == 1

    shell = await command_with(daemon, {"ANTHROPIC_API_KEY": KEY, "FROM_SHELL": "1"})
    assert await shell.turn("main", f"!say({variables('ANTHROPIC_API_KEY', 'FROM_SHELL')})") == f'["{KEY}", null]'


async def test_a_refusal_for_want_of_a_log_in_names_what_is_missing_and_a_reset_lets_go_of_it(daemon):
    phone = await after_a_reboot(daemon, {"MY_PROVIDER": KEY}, "")
    error = (await phone.wait(await phone.send_to("main", "!raise Fail(-32000, 'Authentication required')")))["error"]
    assert (error["code"], error["message"].endswith("had before: MY_PROVIDER.")) == (-32000, True)
    await phone.call("sessions.reset", key="main")
    assert await phone.turn("main", f"!say({variables('MY_PROVIDER', 'ONLY_THE_DAEMON')})") == "[null, null]"


@pytest.mark.parametrize("in_profile", [KEY, "another-account"])
async def test_a_reset_keeps_what_can_be_found_again(daemon, in_profile):
    phone = await after_a_reboot(daemon, {"ANTHROPIC_API_KEY": KEY}, f"export ANTHROPIC_API_KEY={in_profile}")
    await phone.call("sessions.reset", key="main")
    said = await phone.turn("main", f"!say([*{variables('ANTHROPIC_API_KEY')}, os.umask(0)])")
    assert said == f'["{in_profile}", {0o027}]'


async def test_a_cloud_profile_chooses_the_account_too(daemon):
    phone = await after_a_reboot(daemon, {"AWS_PROFILE": "client"}, "")
    assert "AWS_PROFILE" in (await phone.wait(await phone.send_to("main", "work")))["error"]["message"]


async def test_a_command_with_another_key_does_not_run_on_the_last_ones(daemon, client):
    await client.create("main")
    pids = []
    for key, other in (("first", "a"), ("second", "a"), ("second", "b")):
        shell = await command_with(daemon, {"ANTHROPIC_API_KEY": key, "OTHER": other})
        said, pid = (await shell.turn("main", "!say(os.environ['ANTHROPIC_API_KEY'] + f' {os.getpid()}')")).split()
        assert said == key
        pids.append(pid)
    assert pids[0] != pids[1] == pids[2]


async def test_a_remote_log_in_does_not_give_a_local_session_its_process(daemon, client):
    editor = await editor_with(daemon, {"ANTHROPIC_API_KEY": KEY})
    await editor.prompt(session := await editor.new_session(sessionKey="main"), "hello")
    await client.call("sessions.close", key="main")
    phone = await daemon.editor("websocket")
    await phone.call("authenticate", methodId="api-key")
    assert await value_in(phone, session, variables("ANTHROPIC_API_KEY")) == [KEY]


async def test_each_queued_prompt_runs_with_what_its_own_editor_brought(daemon, client):
    editors = [await editor_with(daemon, {"ANTHROPIC_API_KEY": key}) for key in ("first", "second")]
    session = await editors[0].new_session(sessionKey="main")
    await client.send_to("main", "!wait_for_file('go')")
    prompts = []
    for editor in editors:
        prompts.append(await editor.start_prompt(session, "!say(os.environ['ANTHROPIC_API_KEY'])"))
        await until(editor.notices)
    daemon.release("go")
    for prompt in prompts:
        await prompt
    assert [text for role, text in await client.history("main") if role == "assistant"] == ["first", "second"]


async def test_a_file_that_is_written_for_no_editor_has_the_sessions_umask(daemon, client):
    editor = await editor_with(daemon, capabilities={"fs": {"writeTextFile": True}}, process={"umask": 0o007})
    await editor.prompt(await editor.new_session(sessionKey="main"), "hello")
    await leave(client, editor)
    path = daemon.cwd / "new/.env"
    await client.turn("main", f"!request('fs/write_text_file', sessionId=session_id, path='{path}', content='x')")
    assert [each.stat().st_mode & 0o777 for each in (path.parent, path)] == [0o770, 0o660]


async def test_a_new_session_on_a_daemon_that_a_client_started_gets_the_login_shells_environment(daemon):
    (daemon.root / ".bash_profile").write_text("export FROM_PROFILE='two\nlines'\n")
    assert (await daemon.cli("sessions", "list", env={"SHELL": "/bin/bash", "FROM_STARTER": "1"}))[0] == 0
    phone = await daemon.websocket()
    said = await phone.turn(await phone.create(), f"!say({variables('FROM_PROFILE', 'FROM_STARTER')})")
    assert said == r'["two\nlines", null]'
    assert [lease["state"] for lease in await leases(phone, agentId="login-shell")] == ["closed"]


@pytest.mark.parametrize("words", [["env", f"API_KEY={KEY}", *SCRIPTED_AGENT], [*SCRIPTED_AGENT, "--api-key", KEY]])
async def test_a_key_in_a_command_reaches_the_agent_and_is_not_stored(daemon, client, words):
    editor = await daemon.bridge("--", *words, env=daemon.agent()["env"])
    await editor.initialize()
    session = await editor.new_session(sessionKey="main")
    has_it = "len(os.environ['API_KEY'] if len(sys.argv) == 1 else sys.argv[-1])"
    await client.call("sessions.close", key="main")
    assert await value_in(editor, session, has_it) == len(KEY)
    agent = psutil.Process((await client.status("main"))["runtime"]["pid"])

    dying = "!print(sys.argv, dict(os.environ), 'sk-' + 'a1' * 12, file=sys.stderr, flush=True); os._exit(1)"
    error = await refusal(editor.prompt(session, dying))
    await until(lambda: not is_running(agent))
    assert "AGENT_HOME" in error.message
    assert files_holding(daemon, KEY) == files_holding(daemon, "a1" * 12) == []


async def test_a_key_in_an_agents_own_error_reaches_the_editor_and_is_not_stored(daemon, client):
    editor = await daemon.editor()
    error = await refusal(
        editor.prompt(await editor.new_session(), "!raise Fail(401, 'Bad key sk-' + 'a1' * 12, ['Bearer ' + 'b2' * 9])")
    )
    assert error.message.endswith("a1" * 12)
    assert files_holding(daemon, "a1" * 12) == files_holding(daemon, "b2" * 9) == []

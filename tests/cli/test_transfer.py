"""`gatewayd sessions export` and `import`."""

import json
import os
import stat

import pytest

from tests.service.rig import query
from tests.support.daemon import SCRIPTED_AGENT

ODD_TEXT = '!say("é 😀 \\u2028 \\x00 \\\\ud83d"); say("\\ud83d"); say("\\ude00"); update("novel", x=[1.5, None, 2**70])'
WITH_META = (
    "!raw(line(method='session/update', params={'sessionId': session_id, '_meta': {'a': 1}, "
    "'update': {'sessionUpdate': 'usage_update', 'used': 5, 'size': 9}}))"
)


async def export(daemon, file, *arguments):
    status, out, err = await daemon.cli("sessions", "export", file, "--json", *arguments)
    assert (status, err) == (0, "")
    return json.loads(out)


async def import_(daemon, file, *arguments):
    status, out, err = await daemon.cli("sessions", "import", file, "--json", *arguments)
    assert (status, err) == (0, "")
    return json.loads(out)


async def everything(daemon):
    """Each session's row, usage, messages, and what an editor is sent when it loads it."""
    client, seen = await daemon.connect(), []
    for row in (await client.call("sessions.list"))["sessions"]:
        editor = await daemon.editor()
        await editor.load(row["sessionId"])
        replay = [message["params"] for message in editor.messages("session/update")]
        history = [each for each in replay if each["update"]["sessionUpdate"].endswith(("chunk", "call", "novel"))]
        usage = (await client.status(row["key"]))["usage"]
        seen.append((row, usage, await client.call("sessions.get", key=row["key"]), history))
    return seen


@pytest.fixture
async def pair(make_daemon):
    """Two gateways with the same agent."""
    old, new = make_daemon(), make_daemon()
    new.cwd, new.agent_home = old.cwd, old.agent_home
    new.configure()
    return await old.start(), await new.start()


async def test_an_import_of_an_export_gives_the_same_rows_and_transcripts(pair, tmp_path):
    old, new = pair
    client = await old.connect()
    options = {"modeId": "plan", "config": {"model": "large"}}
    await client.create("main", label="Büro", runtimeOptions=options)
    for message in ("hello", ODD_TEXT, WITH_META, "!update('tool_call', toolCallId='1', title='ls'); count(3000)"):
        await client.turn("main", message)
    await client.call("sessions.patch", key="main", title="My title")
    child = await client.call("sessions.spawn", requesterSessionKey="main", task="!wait_for_cancel()")
    await client.call("sessions.spawn", requesterSessionKey=child["childSessionKey"], task="!wait_for_cancel()")
    await client.call("sessions.kill", key=child["childSessionKey"])
    await client.wait(await client.send_to(await client.create("failed"), "!raise Fail(-1, 'no')"))
    await client.create("unused", mode="oneshot")
    joined_id = await (await old.editor()).new_session(sessionKey="main")
    await client.call("sessions.close", key="main")
    file, again = tmp_path / "sessions.json", tmp_path / "again.json"

    assert (await export(old, file))["exported"] == 5
    result = await import_(new, file)

    assert (len(result["imported"]), result["notes"]) == (5, [])
    assert query(new, "SELECT count(*) FROM leases") == [(0,)]
    assert await everything(new) == await everything(old)
    await export(new, again)
    assert json.loads(again.read_bytes()) == json.loads(file.read_bytes())
    client = await new.connect()
    assert await client.call("sessions.resolve", sessionId=joined_id) == {"key": "main"}
    assert len((await client.call("sessions.list", requesterSessionKey="main"))["sessions"]) == 3
    assert json.loads(await client.turn("main", "!say([history()[0], MODES['currentModeId']])")) == ["hello", "plan"]


async def test_a_number_too_large_for_python_does_not_block_the_import(pair, tmp_path):
    old, new = pair
    client = await old.connect()
    await client.turn(await client.create("main"), "!raw(chunk_line('kept', size=7).replace(b': 7', b': 1e999'))")
    await export(old, tmp_path / "sessions.json")
    assert "1e999" in (tmp_path / "sessions.json").read_text()

    await import_(new, tmp_path / "sessions.json")

    assert (await (await new.connect()).history("main"))[-1] == ("assistant", "kept")


async def test_an_agent_that_does_not_know_an_imported_session_gets_its_transcript(pair, tmp_path):
    old, new = pair
    client = await old.connect()
    await client.turn(await client.create("main"), "the password is swordfish")
    await export(old, tmp_path / "sessions.json")
    await import_(new, tmp_path / "sessions.json")
    next(old.agent_home.glob("agent-*")).unlink()

    client = await new.connect()
    assert "swordfish" in await client.turn("main", "!say(params['prompt'][0]['text'])")
    assert "system" in dict(await client.history("main"))


@pytest.mark.parametrize("megabytes", [2, pytest.param(60, marks=pytest.mark.long)])
async def test_large_histories_go_to_and_from_a_remote_gateway(pair, tmp_path, megabytes):
    old, new = pair
    client = await old.connect()
    await client.create("main")
    # Quotes and non-ASCII letters grow at each level of JSON, and some are cut between two pieces.
    for _ in range(2):
        await client.wait(await client.send_to("main", f"!say('é\"' * {megabytes} * 125_000); count(10_000)"))
    file = tmp_path / "sessions.json"

    await export(old, file, "--url", f"ws://{await old.address()}", "--token-file", old.state_dir / "token")
    await import_(new, file, "--url", f"ws://{await new.address()}", "--token-file", new.state_dir / "token")

    assert file.stat().st_size > 2 * megabytes * 10**6
    await export(new, tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_bytes()) == json.loads(file.read_bytes())


async def test_the_file_is_private_and_holds_no_secret_or_policy(daemon, tmp_path):
    await daemon.start(agents={"scripted": daemon.agent(env={"API_KEY": "configured-secret"})})
    editor = await daemon.bridge(env={"OTHER_KEY": "inherited-secret"})
    await editor.initialize()
    server = {"name": "db", "command": "db", "args": [], "env": [{"name": "PASSWORD", "value": "server-secret"}]}
    opened = await editor.call("session/new", cwd=editor.cwd, mcpServers=[server], _meta={"sessionKey": "main"})
    await editor.prompt(opened["sessionId"], "hello")
    await editor.call("sessions.patch", key="main", permissions="approve-all")
    file = tmp_path / "sessions.json"
    file.write_text("older")
    file.chmod(0o644)

    await export(daemon, file)

    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert list(tmp_path.iterdir()) == [file]
    text = file.read_text()
    assert "echo: hello" in text
    assert [
        word for word in ("-secret", daemon.token, "approve-all", "scripted_agent.py", 'pid"') if word in text
    ] == []


async def test_a_command_is_not_exported_and_its_editor_brings_it_back(pair, tmp_path):
    old, new = pair
    command, env = ("--", *SCRIPTED_AGENT), {"AGENT_HOME": str(old.agent_home)}
    editor = await old.bridge(*command, env=env)
    await editor.initialize()
    session = await editor.new_session(sessionKey="main")
    await editor.prompt(session, "hello")
    file = tmp_path / "sessions.json"
    await export(old, file)
    assert "scripted_agent.py" not in file.read_text()

    assert [note["keys"] for note in (await import_(new, file))["notes"]] == [["main"]]
    client = await new.connect()
    assert (await client.wait(await client.send_to("main", "hi")))["error"]["data"]["reason"] == "unknown_agent"

    editor = await new.bridge(*command, env=env)
    await editor.initialize()
    await editor.load(session)
    assert await editor.prompt(session, "again") == "end_turn"


async def test_a_failed_export_leaves_what_was_there(daemon, client, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for file, problem in (("pipe", "not a regular file"), ("missing/sessions.json", "No such file or directory")):
        status, _, err = await daemon.cli("sessions", "export", tmp_path / file)
        assert status == 1
        assert problem in err
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]


async def test_import_says_what_it_left_out(daemon, client, tmp_path):
    await client.create("taken")
    meta = {"agent": "scripted", "cwd": "/", "runtimeOptions": {"modeId": "bypassPermissions"}}
    entries = {key: {"sessionId": key, "acp": meta} for key in ("taken", "a", "b", "c", "d")}
    (tmp_path / "sessions.json").write_text(json.dumps(entries), encoding="utf-16")

    status, out, _ = await daemon.cli("sessions", "import", tmp_path / "sessions.json", "--skip-taken")

    assert status == 0
    assert out.splitlines() == [
        "Imported 4 sessions.",
        "Skipped, as the key, label or id is taken: taken",
        "A mode or option that may switch approvals off was left out (--trust keeps it): a, b, c and 1 more",
    ]


async def test_a_bad_file_is_refused_by_name_and_cause(daemon, client, tmp_path):
    file = tmp_path / "sessions.json"
    for content, cause in (
        (b"", "not valid JSON"),
        (b'{"a": {"sessionId": "1"},\n "b": {"sess', "line 2"),
        (b'{"a": {"sessionId": "1", "updatedAt": NaN}}', "NaN is not a JSON value"),
        (b"[]", "Expected a JSON object"),
        (b'{"a": {"sessionId": "1", "label": "\xe9"}}', "not UTF-8"),
        (b'{"a": {"sessionId": "1"}, "a": {"sessionId": "2"}}', "collide"),
        (b'{"a": {"sessionId": "1", "transcript": "a.jsonl"}}', "'a': Expected `transcript` to be an array"),
    ):
        file.write_bytes(content)
        status, out, err = await daemon.cli("sessions", "import", file)
        assert (status, out) == (1, "")
        assert f"Nothing was imported from {file}" in err
        assert cause in err
    assert await client.call("sessions.list") == {"sessions": []}

"""Who answers when an agent asks for a file, a terminal, or the user's input."""

import os

import pytest

from tests.protocol.support import agent_gives, said, start_evaluating, watcher_of
from tests.support.waiting import until

READ, WRITE, ELICIT = "fs/read_text_file", "fs/write_text_file", "elicitation/create"
FS = {"readTextFile": True, "writeTextFile": True}


def asking(method, **params):
    return f"request({method!r}, sessionId=session_id, **{params})"


def reason(response):
    return response["error"]["data"]["reason"]


@pytest.fixture
def notes(daemon):
    (daemon.cwd / "notes").write_bytes("one\r\ntwo\u2028more\nthree\n".encode())
    return daemon.cwd / "notes"


async def test_file_requests_go_to_the_last_local_prompter_that_has_the_capability(daemon, client, notes):
    first = await daemon.editor(fs=FS)
    session = await first.new_session()
    editors = {
        "first": first,
        "second": await watcher_of(daemon, session, "stdio", fs=FS),
        "remote": await watcher_of(daemon, session, "websocket", fs=FS),
        "unable": await watcher_of(daemon, session, fs={"readTextFile": False}),
        "onlooker": await watcher_of(daemon, session, fs=FS),
    }
    for name, editor in editors.items():
        editor.handlers[READ] = lambda params, name=name: {"content": name}
    for prompter, reader in [
        ("first", "first"),
        ("second", "second"),
        ("remote", "second"),
        ("unable", "second"),
        ("first", "first"),
    ]:
        response = await agent_gives(editors[prompter], session, asking(READ, path=str(notes)))
        assert response["result"] == {"content": reader}
    assert first.messages(READ)[0]["params"] == {"sessionId": session, "path": str(notes)}


async def test_with_no_editor_files_come_from_the_disk(daemon, client, notes):
    session = await client.new_session()
    for params, content in [
        ({}, "one\r\ntwo\u2028more\nthree\n"),
        ({"line": 2, "limit": 1}, "two\u2028more\n"),
        ({"line": 3, "limit": None}, "three\n"),
        ({"line": 9}, ""),
    ]:
        response = await agent_gives(client, session, asking(READ, path=str(notes), **params))
        assert response["result"] == {"content": content}
    new = daemon.cwd / "new" / "file"
    assert (await agent_gives(client, session, asking(WRITE, path=str(new), content="é\r\n")))["result"] == {}
    assert new.read_bytes() == "é\r\n".encode()

    os.mkfifo(daemon.cwd / "fifo")
    for method, params, expected in [
        (READ, {"path": str(daemon.cwd / "missing")}, "file_not_found"),
        (READ, {"path": "notes"}, "relative_path"),
        (READ, {"path": str(daemon.cwd / "fifo")}, "not_a_file"),
        (WRITE, {"path": str(new)}, "invalid_params"),
        (WRITE, {"path": str(new), "content": "\ud800"}, "file_failed"),
    ]:
        assert reason(await agent_gives(client, session, asking(method, **params))) == expected
    assert new.read_bytes() == "é\r\n".encode()


async def test_the_disk_is_confined_to_the_sessions_directories(daemon, client):
    outside, extra = daemon.root / "project-other", daemon.root / "extra"
    for directory in (outside, extra):
        directory.mkdir()
        (directory / "file").write_text(directory.name)
    links = {"to-file": outside / "file", "to-directory": outside, "dangling": outside / "new", "to-extra": extra}
    for name, target in links.items():
        (daemon.cwd / name).symlink_to(target)
    session = (await client.call("session/new", cwd=client.cwd, additionalDirectories=[str(extra)]))["sessionId"]

    for path in (outside / "file", "../project-other/file", "to-file", "to-directory/new", "dangling"):
        for method in (READ, WRITE):
            response = await agent_gives(client, session, asking(method, path=str(daemon.cwd / path), content="x"))
            assert reason(response) == "outside_session", (method, path)
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"file": "project-other"}
    response = await agent_gives(client, session, asking(READ, path=str(daemon.cwd / "to-extra/file")))
    assert response["result"] == {"content": "extra"}


async def test_a_read_cut_off_by_a_disconnect_is_retried_on_disk_and_a_write_fails(daemon, client, notes):
    session, responses = await client.new_session(), []
    for method in (READ, WRITE):
        editor = await watcher_of(daemon, session, fs=FS)
        await start_evaluating(editor, session, asking(method, path=str(notes), content="lost", limit=1))
        await editor.message(method)
        await editor.close()
        responses.append((await until(lambda: client.updates("_value")[len(responses) :]))[0]["value"])
    assert responses[0]["result"] == {"content": "one\r\n"}
    assert reason(responses[1]) == "disconnected"
    assert notes.read_text().startswith("one")


async def test_a_terminal_is_refused_even_if_the_editor_has_one(daemon, client):
    editor = await daemon.editor(terminal=True)
    response = await agent_gives(editor, await editor.new_session(), asking("terminal/create", command="true"))
    assert response["error"]["code"] == -32601
    assert editor.messages("terminal/create") == []


async def test_an_elicitation_goes_to_the_clients_that_have_its_mode(daemon, client):
    prompter = await daemon.editor(elicitation={"form": {}})
    session = await prompter.new_session()
    other = await watcher_of(daemon, session, elicitation={"url": {}})
    for mode, asked in (("form", prompter), ("url", other)):
        turn = await start_evaluating(prompter, session, asking(ELICIT, mode=mode))
        await asked.answer(await asked.message(ELICIT), {"action": "accept", "content": {"name": mode}})
        assert (await said(prompter, turn))["result"] == {"action": "accept", "content": {"name": mode}}
        assert [each["params"] for each in asked.messages(ELICIT)] == [{"sessionId": session, "mode": mode}]

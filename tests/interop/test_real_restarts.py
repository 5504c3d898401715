"""A real agent's turn outlives `gatewayd restart` and `kill -9`, and its editor notices nothing."""

import http.client
import socket
import sys
from contextlib import closing, suppress

import pytest

from tests.interop.agents import AGENTS
from tests.interop.editor import (
    PATIENCE,
    REQUEST_PERMISSION,
    allow_once,
    answer_to,
    find_session_tools,
    kill,
    open_editor,
    restart,
)
from tests.interop.schema import problems_of_client
from tests.sessions.rig import WITHDRAWAL, counted
from tests.support.waiting import until


class Thread:
    """Each of its moments has the daemon replaced at that point of a turn."""

    def __init__(self, daemon, editor, session):
        self.daemon, self.editor, self.session = daemon, editor, session

    async def mid_stream(self, replace):
        go, editor = self.daemon.cwd / f"streamed-{replace.__name__}", self.editor
        before, turn = len(editor.text()), await editor.start_prompt(self.session, f"count until {go}")
        await until(lambda: len(editor.text()) > before, PATIENCE)
        await self._replace(replace)
        so_far = editor.text()
        await until(lambda: editor.text() != so_far)
        go.touch()
        *_, count = (answer := await self._answer(turn, before)).split()
        assert answer == f"{counted(int(count))}= {count}"

    async def mid_command(self, replace):
        log, go = (self.daemon.cwd / f"{name}-{replace.__name__}" for name in ("log", "go"))
        command = f"echo began >>{log.name}; until [ -e {go.name} ]; do sleep 0.05; done; echo ended >>{log.name}"
        before, turn = len(self.editor.text()), await self.editor.start_prompt(self.session, f"run: {command}")
        await until(log.exists, PATIENCE)
        await self._replace(replace)
        go.touch()
        assert (await self._answer(turn, before)).count("done: ") == 1
        await until(lambda: "ended" in log.read_text())  # Codex waits only ten seconds for a command
        assert log.read_text() == "began\nended\n"

    async def with_an_approval_open(self, replace):
        editor, log = self.editor, self.daemon.cwd / f"approved-{replace.__name__}"
        del editor.handlers[REQUEST_PERMISSION]
        before, asked = len(editor.text()), len(editor.messages(REQUEST_PERMISSION))
        turn = await editor.start_prompt(self.session, f"run: echo made-$((6 * 7)) | tee -a {log.name}")
        request = await editor.message(REQUEST_PERMISSION, asked)
        await self._replace(replace)
        assert not log.exists()
        await editor.answer(request, allow_once(request["params"]))
        answer = await self._answer(turn, before)
        assert (answer.count("done: "), answer.count("made-42"), log.read_text()) == (1, 1, "made-42\n")
        assert editor.messages(REQUEST_PERMISSION)[asked:] == [request]
        editor.handlers[REQUEST_PERMISSION] = allow_once

    async def while_idle(self, replace):
        await replace(self.daemon)
        assert await answer_to(self.editor, self.session, "say still here") == "still here"

    async def _replace(self, replace):
        starts = len(self.daemon.events("gateway.ready"))
        await replace(self.daemon)
        await until(lambda: len(self.daemon.events("gateway.ready")) > starts)

    async def _answer(self, turn, before):
        assert (await turn)["stopReason"] == "end_turn"
        return self.editor.text()[before:]


async def start_dev_server(editor, session):
    """Its port. The shell waits for it to listen, since Gemini hangs up on what is still starting when that exits."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = f"setsid nohup {sys.executable} -u -m http.server --bind 127.0.0.1 {port} >server.log 2>&1"
    await answer_to(editor, session, f"run: {server} & until grep -qs Serving server.log; do sleep 0.05; done")
    await until(lambda: is_serving(port))
    return port


def is_serving(port):
    with suppress(ConnectionError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("HEAD", "/")
        return connection.getresponse().status == 200
    return False


@pytest.mark.parametrize("agent", AGENTS)
async def test_the_editor_notices_neither_a_restart_nor_a_kill(daemon, real_agents, agent):
    daemon.configure(agents=real_agents)
    editor = await open_editor(daemon, agent)
    await editor.create("stranger")
    thread = Thread(daemon, editor, session := await editor.new_session(sessionKey="main"))
    await find_session_tools(editor, session, agent)
    port, pid = await start_dev_server(editor, session), (await editor.status("main"))["runtime"]["pid"]

    for replace in (restart, kill):
        for moment in (thread.while_idle, thread.mid_stream, thread.mid_command, thread.with_an_approval_open):
            print(replace.__name__, moment.__name__)  # shown on failure
            await moment(replace)
            assert (await editor.status("main"))["runtime"]["pid"] == pid
            listed = await answer_to(editor, session, 'call sessions_list {"limit": 5}')
            assert ('"key":"main"' in listed, "stranger" in listed) == (True, False), listed
            assert is_serving(port)

    assert len(daemon.events("lease.adopted")) == 8
    assert editor.notices() == editor.messages(WITHDRAWAL) == editor.updates("user_message_chunk") == []
    assert problems_of_client(editor) == []
    await editor.call("sessions.close", key="main")
    assert not is_serving(port)

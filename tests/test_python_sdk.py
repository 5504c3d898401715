"""The official Python SDK's client, which checks every message against its own models."""

import asyncio
import logging

import acp
import pytest
from acp.schema import AllowedOutcome, RequestPermissionResponse, TextContentBlock
from acp.ws.client import create_websocket_stream

from tests.support.waiting import until


class Editor:
    def __init__(self):
        self.said = []
        self.asked = []

    async def session_update(self, session_id, update, **_):
        if update.session_update == "agent_message_chunk":
            self.said.append((session_id, update.content.text))

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((session_id, tool_call.title))
        option = next(option for option in options if option.kind == "allow_once")
        return RequestPermissionResponse(outcome=AllowedOutcome(outcome="selected", option_id=option.option_id))


async def on_stdio(daemon, editor):
    bridge = await daemon.spawn("acp", stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE)
    return acp.connect_to_agent(editor, bridge.stdin, bridge.stdout)


async def on_websocket(daemon, editor):
    headers = {"Authorization": f"Bearer {daemon.token}"}
    stream = await create_websocket_stream(f"ws://{await daemon.address()}/acp", headers=headers)
    return acp.connect_to_agent(editor, stream)


@pytest.mark.parametrize("connect", [on_stdio, on_websocket])
async def test_a_permission_request_a_cancel_and_a_load(daemon, connect, caplog, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")  # the SDK's WebSocket would use the environment's proxy, even for loopback
    await daemon.start()
    editor, cwd = Editor(), str(daemon.cwd)
    connection = await connect(daemon, editor)
    async with connection:
        assert (await connection.initialize(protocol_version=acp.PROTOCOL_VERSION)).agent_info.name == "gatewayd"
        session = (await connection.new_session(cwd=cwd, mcp_servers=[])).session_id

        def prompt(text):
            return asyncio.create_task(
                connection.prompt(session_id=session, prompt=[TextContentBlock(type="text", text=text)])
            )

        assert (await prompt("!say(ask())")).stop_reason == "end_turn"
        assert editor.asked == [(session, "do it")]

        turn = prompt("!say('waiting'); wait_for_cancel()")
        said = [(session, "allow"), (session, "waiting")]
        await until(lambda: editor.said == said)
        await connection.cancel(session_id=session)
        assert (await turn).stop_reason == "cancelled"

        await connection.load_session(session_id=session, cwd=cwd, mcp_servers=[])
        await until(lambda: editor.said == [*said, *said, (session, "\n\n[gatewayd] The turn was cancelled.\n\n")])
        [listed] = (await connection.list_sessions(cwd=cwd)).sessions
        assert listed.session_id == session
        [row] = (await connection.ext_method("gatewayd/sessions.list", {}))["sessions"]
        assert row["sessionId"] == session

    # A notification that the SDK refuses is only logged.
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING] == []

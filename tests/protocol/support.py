"""What the protocol tests share."""

import json

from tests.support.waiting import until

TRANSPORTS = ["socket", "websocket", "stdio"]


async def agent_gives(editor, session, expression):
    """The value of a Python expression in the session's agent."""
    return await said(editor, await start_evaluating(editor, session, expression))


async def start_evaluating(editor, session, expression):
    return await editor.start_prompt(session, f"!update('_value', value={expression})")


async def said(editor, turn):
    assert (await turn)["stopReason"] == "end_turn"
    return editor.updates("_value")[-1]["value"]


async def reply_to(client, data):
    """The next response after sending raw bytes."""
    seen = len(client.received)
    await client.write(data)
    return await until(lambda: next((each for each in client.received[seen:] if "method" not in each), None))


def raw_request(request_id, method, params=None):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}).encode()


async def agent_message(daemon, method):
    """The last of that method that an agent got, once there is one."""
    return (await until(lambda: daemon.agent_received(method)))[-1]


async def watcher_of(daemon, session_id, transport="socket", **capabilities):
    """Another editor, which has loaded the session."""
    watcher = await daemon.editor(transport, **capabilities)
    await watcher.load(session_id)
    return watcher

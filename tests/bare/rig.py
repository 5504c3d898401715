"""Editors and commands that bring an environment, as the bridge and the command line do."""

import json

from tests.support.waiting import until

PLAIN = {"PATH": "/usr/bin:/bin"}


async def command_with(daemon, variables=None, **hello):
    client = await daemon.connect()
    await client.call("gateway.hello", env=PLAIN | (variables or {}), cwd=client.cwd, **hello)
    return client


async def editor_with(daemon, variables=None, name="editor", capabilities=None, **hello):
    editor = await command_with(daemon, variables, **hello)
    await editor.call("initialize", protocolVersion=1, clientCapabilities=capabilities or {}, clientInfo={"name": name})
    return editor


async def value_in(editor, session, expression):
    """What a Python expression is in the agent that answers this editor's prompt."""
    before = len(editor.text())
    assert await editor.prompt(session, f"!say(json.dumps({expression}))") == "end_turn"
    return json.loads(editor.text()[before:])


async def leave(client, editor):
    """Return once the daemon has seen it go."""
    connections = (await client.call("gateway.status"))["connections"]
    await editor.close()

    async def has_gone():
        return (await client.call("gateway.status"))["connections"] < connections

    await until(has_gone)

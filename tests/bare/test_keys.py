"""Keys in an agent's command, and in what it answers, reach it and are never stored."""

import hashlib

import pytest

from gatewayd.codec import encode
from tests.bare.rig import editor_with, value_in
from tests.bare.test_threads import listed
from tests.service.rig import files_holding
from tests.support.client import RpcError
from tests.support.daemon import SCRIPTED_AGENT

KEY = "madeupwithnoshape"


async def editor_on(daemon, key, script=""):
    command = ["env", f"ANTHROPIC_API_KEY={key}", *SCRIPTED_AGENT]
    return await editor_with(daemon, daemon.agent(script)["env"], command=command)


async def test_a_new_key_finds_the_old_keys_threads_and_is_used_in_them(daemon):
    await daemon.start()
    editor = await editor_on(daemon, KEY)
    await editor.prompt(session := await editor.new_session(), "hello")
    rotated = await editor_on(daemon, f"{KEY}new")
    assert await listed(rotated) == [session]
    assert await value_in(rotated, session, "os.environ['ANTHROPIC_API_KEY']") == f"{KEY}new"


async def test_sessions_that_were_stored_under_the_whole_commands_id_are_found(daemon):
    await daemon.start()
    command = ["env", f"ANTHROPIC_API_KEY={KEY}", *SCRIPTED_AGENT]
    agent_id = f"env-{hashlib.sha256(encode(command)).hexdigest()[:8]}"
    editor = await editor_with(daemon, daemon.agent()["env"], command=command, agentId=agent_id)
    await editor.prompt(session := await editor.new_session(), "hello")
    assert [await listed(await editor_on(daemon, key)) for key in (KEY, f"{KEY}new")] == [[session], [session]]


async def test_an_editor_with_another_command_does_not_replace_the_key(daemon):
    await daemon.start()
    editor = await editor_on(daemon, KEY)
    await editor.prompt(session := await editor.new_session(), "hello")
    other = await editor_with(daemon, {"ANTHROPIC_API_KEY": "personal-key"})
    assert await value_in(other, session, "os.environ['ANTHROPIC_API_KEY']") == KEY


async def test_a_key_that_the_agent_quotes_is_not_stored(daemon):
    await daemon.start()
    quotes = "INFO['authMethods'] = [{'id': 'a', 'name': os.environ['ANTHROPIC_API_KEY']}]"
    editor = await editor_on(daemon, KEY, quotes)
    with pytest.raises(RpcError, match=r"Incorrect: \[ANTHROPIC_API_KEY\]"):
        await editor.prompt(
            await editor.new_session(), "!raise Fail(-32603, 'Incorrect: ' + os.environ['ANTHROPIC_API_KEY'])"
        )
    assert files_holding(daemon, KEY) == []

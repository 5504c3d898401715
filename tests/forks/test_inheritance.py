"""What a fork has of its original besides the conversation, and what it does not."""

import pytest

from tests.bare.rig import command_with, editor_with
from tests.chaos.invariants import read_journal
from tests.forks.rig import fork, keys, last_recap, talk
from tests.support.client import refusal
from tests.support.daemon import SCRIPTED_AGENT

REPORTS = """!update('available_commands_update', availableCommands=[{'name': 'own', 'description': ''}])
update('current_mode_update', currentModeId='plan'); update('usage_update', used=1, size=2); say('reported')
update('cursor_update', cursorId='a')"""
CHOICES = {"modeId": "plan", "config": {"model": "large"}}
SETTINGS = "!say([MODES['currentModeId'], CONFIG[0]['currentValue']])"


async def kinds_in(daemon, key):
    return {update["sessionUpdate"] for update in (await read_journal(daemon, key)).updates()}


async def test_the_same_agent_keeps_the_choices_and_can_change_its_own(daemon, client):
    await talk(client, REPORTS, runtimeOptions=CHOICES, permissions="deny-all")
    await fork(client)

    assert await client.turn("fork", SETTINGS) == '["plan", "large"]'
    assert await client.turn("fork", "!say(ask())") == "deny"
    assert "cursor_update" in await kinds_in(daemon, "main") - await kinds_in(daemon, "fork")
    await client.call("sessions.patch", key="fork", runtimeOptions={"config": {"model": "small"}})
    assert (await client.status("main"))["runtimeOptions"] == CHOICES


async def test_another_agent_has_nothing_of_the_first_and_no_more_rights(daemon, client):
    await talk(client, REPORTS)
    await client.call("sessions.reset", key="main")
    await client.call("sessions.patch", key="main", runtimeOptions=CHOICES)
    await client.turn("main", "one")
    row = await fork(client, agentId="other")

    assert (row["agentId"], row["runtimeOptions"], row["permissions"]) == ("other", {}, "ask")
    editor = await daemon.editor()
    assert await editor.load(row["sessionId"]) == {}
    assert {each["sessionUpdate"] for each in editor.updates()} == {"user_message_chunk", "agent_message_chunk"}
    assert editor.notices() == ["reset", "fork_recap"]
    assert await client.turn("fork", SETTINGS) == '["default", "small"]'
    assert last_recap(daemon) == "user: one\n\nassistant: echo: one"


@pytest.mark.parametrize("params", [{}, {"agentId": "other"}])
async def test_the_environment_is_the_originals_whoever_forks(daemon, client, params):
    owner = await command_with(daemon, {"COLOUR": "red"})
    await talk(owner, "one")
    await fork(await command_with(daemon, {"COLOUR": "blue"}), **params)
    assert await client.turn("fork", "!say(os.environ['COLOUR'])") == "red"

    await daemon.restart()
    await fork(await command_with(daemon, {"COLOUR": "red", "NEW": "1"}), "fork", newKey="second")
    client = await daemon.connect()
    assert await client.turn("second", "!say([os.getenv('COLOUR'), os.getenv('NEW')])") == '["red", null]'


async def test_only_the_same_agent_gets_the_account(daemon, client):
    editor = await editor_with(daemon)
    await editor.call("authenticate", methodId="key", _meta={"key": "made-up"})
    await editor.prompt(await editor.new_session(sessionKey="main"), "one")
    for key, agent in (("same", "scripted"), ("another", "other")):
        await fork(client, agentId=agent, newKey=key)
        pid = int(await client.turn(key, "!say(os.getpid())"))
        assert (pid in [each["pid"] for each in daemon.agent_received("authenticate")]) == (key == "same")


async def test_an_agent_that_was_given_as_a_command_is_kept(daemon, client):
    editor = await daemon.bridge("--", *SCRIPTED_AGENT, "marker", env=daemon.agent()["env"])
    await editor.initialize()
    await editor.prompt(await editor.new_session(sessionKey="main"), "one")
    await fork(client, agentId=(await client.status("main"))["agentId"])
    assert await client.turn("fork", "!say(sys.argv[1])") == "marker"


async def test_a_fork_stays_in_the_sandbox_and_is_in_no_tree(daemon):
    await daemon.start(agents={"boxed": daemon.agent(sandboxed=True)}, tools={"visibility": "agent"})
    client = await daemon.connect()
    await talk(client, "one", agentId="boxed")
    await client.create("bystander")
    await fork(client, agentId="scripted")

    async def seen_by(key):
        return [row["key"] for row in (await client.call("sessions.list", requesterSessionKey=key))["sessions"]]

    assert (await seen_by("fork"), await seen_by("main")) == (["fork"], ["main"])
    assert (await refusal(fork(client, newKey="x", requesterSessionKey="main"))).reason == "forbidden"
    await client.call("sessions.delete", key="main")
    assert await keys(client) == ["bystander", "fork"]
    assert await client.turn("fork", "two") == "echo: two"


async def test_a_call_that_was_left_open_fails_only_in_the_fork(client):
    await talk(client, "!update('tool_call', toolCallId='a', title='serve', status='in_progress')")
    await fork(client)
    assert (await client.history("fork"))[-1] == ("tool", "serve (failed)")
    assert (await client.history("main"))[-1] == ("tool", "serve (in_progress)")

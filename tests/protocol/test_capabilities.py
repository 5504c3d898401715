"""What each side is told that the other can do, and what a client without a capability is spared."""

from tests.protocol.support import agent_gives, watcher_of
from tests.support.client import refusal
from tests.support.waiting import until

AGENT = {
    "loadSession": False,
    "promptCapabilities": {"image": True},
    "mcpCapabilities": {"http": True, "acp": True},
    "auth": {"logout": {}},
    "sessionCapabilities": {"close": {}, "fork": {}, "additionalDirectories": {}},
}
FS = {"readTextFile": True, "writeTextFile": True}
EVERYTHING = {"plan": {}, "session": {"notices": {}, "compaction": {}, "configOptions": {"boolean": {}}}}
GATED = {"plan_update", "plan_removed", "notice", "compaction_update", "compaction_summary_chunk"}
WITH_BOOLEAN = "CONFIG.append({'id': 'fast', 'name': 'Fast', 'type': 'boolean', 'currentValue': False})"


def kinds(client):
    return {update["sessionUpdate"] for update in client.updates()}


def option_ids(holder):
    return [option["id"] for option in holder["configOptions"]]


async def test_any_version_is_answered_with_1_and_the_agent_is_asked_for_1(daemon, client):
    for version in (0, 1, 2, 65535):
        result = await client.call("initialize", protocolVersion=version, info={"name": "from version 2"})
        assert result["protocolVersion"] == 1
    assert {each["params"]["protocolVersion"] for each in daemon.agent_received("initialize")} == {1}


async def test_an_agent_of_another_version_is_refused_by_name(daemon):
    await daemon.start("INFO['protocolVersion'] = 2")
    error = await refusal((await daemon.editor()).new_session())
    assert error.reason == "agent_protocol"
    assert "version 2" in error.message


async def test_the_agents_capabilities_are_advertised_with_the_gateways_own_and_without_close(daemon):
    await daemon.start(f"INFO['agentCapabilities'] = {AGENT}")
    result = await (await daemon.connect()).initialize()
    assert result["agentInfo"]["name"] == "gatewayd"
    assert result["agentCapabilities"] == AGENT | {
        "loadSession": True,
        "mcpCapabilities": {"http": True},
        "sessionCapabilities": {
            name: {} for name in ("list", "resume", "delete", "title", "fork", "additionalDirectories")
        },
    }


async def test_capabilities_are_probed_once_kept_over_a_restart_and_refreshed_by_a_real_start(daemon):
    await daemon.start("INFO['agentCapabilities']['promptCapabilities'] = {'image': (HOME / 'upgraded').exists()}")

    async def takes_images():
        result = await (await daemon.connect()).initialize()
        return result["agentCapabilities"]["promptCapabilities"]["image"]

    assert not await takes_images()
    daemon.release("upgraded")
    assert not await takes_images()
    await daemon.restart()
    assert not await takes_images()
    assert len(daemon.agent_received("initialize")) == 1
    await (await daemon.editor()).new_session()
    assert await takes_images()


async def test_the_agent_is_offered_no_terminal_and_files_only_by_a_local_client_that_has_them(daemon, client):
    for transport, capabilities, offered in [
        ("socket", {"fs": FS, "terminal": True, "subagents": {}, "plan": {}}, {"fs": FS, "plan": {}}),
        ("stdio", {"fs": FS}, {"fs": FS}),
        ("socket", {}, {}),
        ("websocket", {"fs": FS, "terminal": True}, {}),
    ]:
        editor = await daemon.editor(transport, **capabilities)
        pid = await agent_gives(editor, await editor.new_session(), "os.getpid()")
        [arrived] = [each for each in daemon.agent_received("initialize") if each["pid"] == pid]
        assert arrived["params"]["clientCapabilities"] == offered


async def test_gated_updates_reach_only_clients_that_asked_live_and_in_replay(daemon, client):
    modern = await daemon.editor(**EVERYTHING)
    session = await modern.new_session()
    plain = await watcher_of(daemon, session)
    await modern.prompt(session, f"!for kind in {sorted(GATED)}: update(kind)\nsay('last')")
    await until(plain.text)
    assert kinds(modern) >= GATED
    assert kinds(plain) & GATED == set()
    assert kinds(await watcher_of(daemon, session)) & GATED == set()
    assert kinds(await watcher_of(daemon, session, plan={})) & GATED == {"plan_update", "plan_removed"}
    assert kinds(await watcher_of(daemon, session, **EVERYTHING)) & GATED == GATED - {"notice"}


async def test_boolean_options_reach_only_clients_that_asked(daemon):
    await daemon.start(WITH_BOOLEAN)
    for capabilities, expected in (({}, ["model"]), (EVERYTHING, ["model", "fast"])):
        editor = await daemon.editor(**capabilities)
        opened = await editor.call("session/new", cwd=editor.cwd, mcpServers=[])
        session = opened["sessionId"]
        await editor.prompt(session, "!update('config_option_update', configOptions=CONFIG)")
        holders = [
            opened,
            await editor.call("session/set_config_option", sessionId=session, configId="model", value="large"),
            await editor.call("session/resume", sessionId=session, cwd=editor.cwd),
            await editor.load(session),
            *editor.updates("config_option_update"),
        ]
        assert list(map(option_ids, holders)) == [expected] * 6

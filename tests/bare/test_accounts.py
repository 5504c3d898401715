"""A session runs on the account that its connection chose, or not at all."""

import pytest

from tests.bare.rig import editor_with, leave, value_in
from tests.service.rig import files_holding
from tests.subagents.support import response_to, spawn
from tests.support.client import RpcError, refusal
from tests.support.waiting import is_running, until

# As in Claude, both live only in the process that was told.
ROUTES = """
ROUTE = {'to': 'own account'}
def route(to):
    ROUTE['to'] = to
    return {}
HANDLERS['authenticate'] = lambda params: route(params['_meta']['gateway']['baseUrl'])
HANDLERS['providers/set'] = lambda params: route(params['baseUrl'])
HANDLERS['providers/disable'] = HANDLERS['logout'] = lambda params: route('own account')
HANDLERS['providers/list'] = lambda params: ROUTE
"""
HEADERS = {"Authorization": "made-up-key-1234"}
CHOICES = {
    "authenticate": {"methodId": "gateway", "_meta": {"gateway": {"baseUrl": "chosen", "headers": HEADERS}}},
    "providers/set": {"providerId": "main", "apiType": "anthropic", "baseUrl": "chosen", "headers": HEADERS},
}
each_choice = pytest.mark.parametrize("method", CHOICES)


@pytest.fixture
async def client(daemon):
    await daemon.start(agents={"scripted": daemon.agent(ROUTES, warm=True, watch=[])}, runtime={"max_runtimes": 16})
    return await daemon.connect()


async def route_of(editor, session):
    return await value_in(editor, session, "ROUTE['to']")


@each_choice
async def test_every_process_of_the_connection_uses_it_and_no_other_connections_does(daemon, client, method):
    editor, other = await editor_with(daemon), await editor_with(daemon)
    earlier = [await editor.new_session() for _ in range(2)]
    await editor.call(method, **CHOICES[method])
    later = [await editor.new_session(sessionKey=key) for key in ("main", "second")]
    assert [await route_of(editor, session) for session in earlier + later] == ["chosen"] * 4
    assert await route_of(other, await other.new_session()) == "own account"
    assert [await each.call("providers/list") for each in (editor, other)] == [{"to": "chosen"}, {"to": "own account"}]

    await leave(client, editor)
    await client.call("sessions.close", key="main")
    assert await client.turn("main", "!say(ROUTE['to'])") == "chosen"
    child = await client.call("sessions.spawn", requesterSessionKey="main", task="!say(ROUTE['to'])")
    assert (await client.wait(child["runId"]))["text"] == "chosen"
    await other.load(later[1])
    assert await route_of(other, later[1]) == "chosen"
    assert files_holding(daemon, "made-up-key") == []


@pytest.mark.parametrize(("method", "undo"), [("authenticate", "logout"), ("providers/set", "providers/disable")])
async def test_undoing_it_reaches_every_process_too(daemon, client, method, undo):
    editor = await editor_with(daemon)
    await editor.call(method, **CHOICES[method])
    sessions = [await editor.new_session() for _ in range(2)]
    await editor.call(undo, providerId="main")
    assert [await route_of(editor, session) for session in [*sessions, await editor.new_session()]] == [
        "own account"
    ] * 3
    await daemon.restart()
    assert await route_of(await editor_with(daemon), sessions[0]) == "own account"


@each_choice
async def test_where_it_is_no_longer_known_the_turn_fails_and_says_what_to_do(daemon, client, method):
    editor = await editor_with(daemon)
    session, _ = [await editor.new_session(sessionKey=key) for key in ("main", "second")]
    await editor.call(method, **CHOICES[method])
    await daemon.crash_with_agents()
    await daemon.start()

    editor = await editor_with(daemon)
    error = await refusal(editor.prompt(session, "secret work"))
    assert (error.code, error.reason, "sessions reset --recap main" in error.message) == (
        -32000,
        "account_unknown",
        True,
    )
    child = await editor.call("sessions.spawn", requesterSessionKey="second", task="secret work")
    assert (await editor.wait(child["runId"], requesterSessionKey="second"))["error"]["data"][
        "reason"
    ] == "account_unknown"
    assert daemon.agent_received("session/prompt") == []

    await editor.call("sessions.reset", key="second", recap=True)
    assert await editor.turn("second", "!say(ROUTE['to'])") == "own account"
    await editor.call(method, **CHOICES[method])
    assert await route_of(editor, session) == "chosen"


@each_choice
async def test_the_bridge_brings_it_again_after_a_crash(daemon, method):
    daemon.configure(ROUTES)
    editor = await daemon.editor("stdio")
    await editor.call(method, **CHOICES[method])
    session = await editor.new_session()
    await editor.prompt(session, "hello")
    (victim := daemon.background_process()).kill()
    await until(lambda: not is_running(victim))
    await response_to(editor, "gateway.status", {})  # which fails if the bridge had yet to notice
    assert await route_of(editor, session) == "chosen"


async def test_the_agent_is_told_who_its_client_is(daemon, client):
    editor = await daemon.connect()
    introduction = {"clientInfo": {"name": "zed", "version": "1"}, "_meta": {"vendor": 1}}
    await editor.call("initialize", protocolVersion=1, **introduction)
    pid = await value_in(editor, await editor.new_session(), "os.getpid()")
    [told] = (message["params"] for message in daemon.agent_received("initialize") if message["pid"] == pid)
    assert told == {"protocolVersion": 1, "clientCapabilities": {}, **introduction}


async def test_a_log_in_made_in_a_terminal_is_offered_and_then_works(daemon):
    await daemon.start("""
command = {'terminal-auth': {'command': 'agent', 'args': ['login']}}
INFO['authMethods'] = [{'id': 'tui', 'name': 'TUI', 'type': 'terminal', '_meta': command}]
logged_in_at_start = (HOME / 'logged-in').exists()
def guarded(params):
    if not logged_in_at_start:
        raise Fail(-32000, 'Log in')
    return prompt(params)
HANDLERS['session/prompt'] = guarded
""")
    editor, older = await daemon.connect(), {"_meta": {"terminal-auth": True}}
    [method] = (await editor.initialize(**older))["authMethods"]
    assert method["_meta"]["terminal-auth"]["args"] == ["login"]
    assert (await (await daemon.websocket()).initialize(**older))["authMethods"] == []
    session = await editor.new_session()
    assert (await refusal(editor.prompt(session, "hello"))).code == -32000

    daemon.release("logged-in")
    assert await editor.prompt(session, "hello") == "end_turn"
    assert "context_lost" not in editor.notices()


async def test_an_editor_keeps_its_own_account_when_another_looks_or_takes_a_turn(daemon, client):
    first, other = await editor_with(daemon), await editor_with(daemon)
    session = await first.new_session(sessionKey="main")
    await other.call("providers/set", **CHOICES["providers/set"])
    await other.load(session)
    assert await client.turn("main", "!say(ROUTE['to'])") == "own account"
    assert await route_of(other, session) == "chosen"
    await until(lambda: "chosen" in first.text())
    assert await route_of(first, session) == "own account"


async def test_turning_off_another_provider_does_not_settle_a_lost_one(daemon, client):
    editor = await editor_with(daemon)
    await editor.call("providers/set", **CHOICES["providers/set"])
    await editor.prompt(session := await editor.new_session(), "hello")
    await daemon.restart()
    again = await editor_with(daemon)
    await again.call("providers/disable", providerId="unrelated")
    with pytest.raises(RpcError, match="the provider 'main'"):
        await again.prompt(session, "work")


async def test_the_account_reaches_a_grandchild_through_another_agent(daemon):
    await daemon.start(agents={"scripted": daemon.agent(ROUTES), "other": daemon.agent()})
    client, editor = await daemon.connect(), await editor_with(daemon)
    await editor.call("providers/set", **CHOICES["providers/set"])
    await editor.new_session(sessionKey="main")
    child = await spawn(client, "main", "hello", agentId="other")
    await client.wait(child.run)
    grandchild = await spawn(client, child.key, "!say(ROUTE['to'])", agentId="scripted")
    assert (await client.wait(grandchild.run))["text"] == "chosen"

"""Logging in to an agent through gatewayd."""

import json

from tests.processes.leases import the_lease
from tests.protocol.support import agent_gives
from tests.service.rig import files_holding
from tests.support.client import refusal
from tests.support.daemon import SCRIPTED_AGENT

NEEDED = {"code": -32000, "message": "Log in first", "data": {"hint": "key"}}
# Its log-in lives in the process only.
FORGETFUL = f"""
INFO['authMethods'] = [{{'id': 'key', 'name': 'Key'}}]
logged_in = []
def guarded(handler):
    def check(params):
        if not logged_in:
            raise Fail(*{list(NEEDED.values())})
        return handler(params)
    return check
def authenticate(params):
    if params['methodId'] != 'key' or (HOME / 'revoked').exists():
        raise Fail(-32000, 'Wrong key')
    logged_in.append(True)
    return {{}}
HANDLERS.update({{name: guarded(HANDLERS[name]) for name in ('session/new', 'session/resume', 'session/load')}})
HANDLERS.update(authenticate=authenticate, logout=lambda params: {{}})
"""
WITH_TERMINAL = """
INFO['authMethods'] = [{'id': 'tui', 'name': 'TUI', 'type': 'terminal', 'args': ['--login', '--', 'a b']}]
if '--login' in sys.argv:
    print(json.dumps([sys.argv[1:], input()]))
    sys.exit(7)
"""


async def logged_in_session(daemon):
    await daemon.start(FORGETFUL)
    editor = await daemon.editor()
    await editor.call("authenticate", methodId="key", _meta={"secret": "made-up-key"})
    return editor, await editor.new_session(sessionKey="main")


async def test_authenticate_runs_only_when_asked_and_on_the_process_of_the_next_session(daemon):
    await daemon.start(FORGETFUL)
    editor, other = await daemon.editor(), await daemon.editor()
    assert (await refusal(editor.new_session())).error == NEEDED
    assert daemon.agent_received("authenticate") == []
    assert (await refusal(editor.call("authenticate", methodId="other"))).message == "Wrong key"

    assert await editor.call("authenticate", methodId="key") == {}
    assert (await refusal(other.new_session())).error == NEEDED
    pid = await agent_gives(editor, await editor.new_session(), "os.getpid()")
    assert [each["pid"] for each in daemon.agent_received("authenticate")] == [pid, pid]


async def test_a_log_in_that_worked_is_repeated_on_a_woken_agent_and_is_never_stored(daemon):
    editor, session = await logged_in_session(daemon)
    await editor.prompt(session, "first")
    await editor.call("sessions.close", key="main")
    assert await agent_gives(editor, session, "history()[0]") == "first"
    first, again = daemon.agent_received("authenticate")
    assert first["params"] == again["params"] and first["pid"] != again["pid"]
    assert files_holding(daemon, "made-up-key") == []


async def test_a_repeated_log_in_that_fails_is_tried_once_and_its_error_comes_back(daemon):
    editor, session = await logged_in_session(daemon)
    await editor.call("sessions.close", key="main")
    daemon.release("revoked")
    assert (await refusal(editor.prompt(session, "hello"))).error == {"code": -32000, "message": "Wrong key"}
    assert len(daemon.agent_received("authenticate")) == 2


async def test_after_logout_the_log_in_is_not_repeated(daemon):
    editor, session = await logged_in_session(daemon)
    assert await editor.call("logout") == {}
    await editor.call("sessions.close", key="main")
    assert (await refusal(editor.prompt(session, "hello"))).error == NEEDED
    assert len(daemon.agent_received("authenticate")) == 1


async def test_a_log_in_that_got_no_session_gives_its_process_up_to_a_full_pool_and_is_repeated(daemon):
    await daemon.start(FORGETFUL, runtime={"max_runtimes": 1}, agents={"open": daemon.agent()})
    editor, client = await daemon.editor(), await daemon.connect()
    await editor.call("authenticate", methodId="key")
    assert await client.turn(await client.create(agentId="open"), "hello") == "echo: hello"
    await the_lease(client, closeReason="log-in-unused")

    pid = await agent_gives(editor, await editor.new_session(), "os.getpid()")
    first, again = daemon.agent_received("authenticate")
    assert first["pid"] != again["pid"] == pid


async def test_an_agent_that_wants_a_log_in_is_replaced_at_the_next_prompt_with_what_its_client_brings(daemon, client):
    script = "!if 'API_KEY' not in os.environ: raise Fail(-32000, 'Log in first')"
    keyless, with_key = await daemon.bridge(), await daemon.bridge(env={"API_KEY": "made-up-key"})
    session = await keyless.new_session()
    for _ in range(2):
        assert (await refusal(keyless.prompt(session, script))).code == -32000
    assert await with_key.prompt(session, script) == "end_turn"
    first, second, third = (message["pid"] for message in daemon.agent_received("session/prompt"))
    assert len({first, second, third}) == 3


async def test_an_elicitation_during_a_log_in_names_the_clients_own_request(daemon):
    await daemon.start(
        "HANDLERS['authenticate'] = lambda params: request('elicitation/create', mode='url', requestId=99)['result']"
    )
    editor = await daemon.editor(elicitation={"url": {}})
    logging_in = await editor.start("authenticate", methodId="browser")
    question = await editor.message("elicitation/create")
    assert question["params"] == {"mode": "url", "requestId": logging_in.id}
    await editor.answer(question, {"action": "accept"})
    assert await logging_in == {"action": "accept"}


async def test_a_process_that_is_logging_in_cannot_ask_for_what_it_was_not_offered(daemon):
    methods = ["terminal/create", "fs/read_text_file", "elicitation/create"]
    await daemon.start(f"HANDLERS['authenticate'] = lambda _: {{m: request(m, mode='url') for m in {methods}}}")
    editor = await daemon.editor("websocket", terminal=True, fs={"readTextFile": True})
    editor.handlers = dict.fromkeys(methods, lambda params: {})
    assert list(await editor.call("authenticate", methodId="any")) == methods
    assert [message for message in editor.received if "method" in message] == []


async def test_terminal_log_ins_are_advertised_only_to_a_local_client_that_can_run_them(daemon):
    await daemon.start(WITH_TERMINAL)
    assert (await (await daemon.connect()).initialize())["authMethods"] == []
    assert (await (await daemon.websocket()).initialize(auth={"terminal": True}))["authMethods"] == []
    assert len((await (await daemon.connect()).initialize(auth={"terminal": True}))["authMethods"]) == 1


async def test_the_bridges_command_with_a_terminal_log_ins_arguments_becomes_the_agent(daemon):
    await daemon.start(WITH_TERMINAL)
    env = daemon.agent(WITH_TERMINAL)["env"]
    for arguments, own, options in [([], [], {}), (["--", *SCRIPTED_AGENT, "--acp"], ["--acp"], {"env": env})]:
        editor = await daemon.bridge(*arguments, **options)
        [method] = (await editor.initialize(auth={"terminal": True}))["authMethods"]
        status, out, err = await daemon.cli("acp", after=[*arguments, *method["args"]], stdin=b"typed\n", **options)
        assert (status, err) == (7, "")
        assert json.loads(out) == [[*own, "--login", "--", "a b"], "typed"]

"""An agent's process comes and goes; its session wakes with its context and its options, or says that it could not."""

import psutil
import pytest

from tests.sessions.rig import (
    CANNOT_RESTORE,
    ONLY_LOADS,
    asleep,
    counted,
    open_session,
    prompts_received,
)
from tests.support.client import refusal
from tests.support.waiting import until

FIRST_PROMPT = "!say(history()[0])"
OPTIONS_IN_FORCE = "!say(MODES['currentModeId'] + ' ' + CONFIG[0]['currentValue'])"
REFUSES_TO_RESTORE = """
def refuse(params):
    raise Fail(-32002, 'its files are gone')
HANDLERS['session/resume'] = HANDLERS['session/load'] = refuse
"""
# Choosing a model resets the effort, and the upgraded agent has no effort at all.
HAS_EFFORT = """
CONFIG[0]['category'] = 'model'
effort = {**CONFIG[0], 'id': 'effort', 'category': 'thought_level'}
if not (HOME / 'upgraded').exists():
    CONFIG.append(effort)
def set_option(params):
    if params['configId'] == 'model':
        effort['currentValue'] = 'small'
    return set_config_option(params)
HANDLERS['session/set_config_option'] = set_option
"""
CONFIG_IN_FORCE = "!say(' '.join(option['currentValue'] for option in CONFIG))"


def last_prompt_blocks(daemon):
    return [block["text"] for block in daemon.agent_received("session/prompt")[-1]["params"]["prompt"]]


async def test_an_idle_agent_is_evicted_under_an_attached_client_and_wakes_unseen(daemon):
    await daemon.start(runtime={"idle_ttl": 0.1})
    editor = await daemon.editor()
    servers = [{"name": "docs", "command": "/bin/true", "args": [], "env": []}]
    opening = {"cwd": editor.cwd, "mcpServers": servers, "additionalDirectories": [str(daemon.agent_home)]}
    session = (await editor.call("session/new", **opening, _meta={"sessionKey": "main"}))["sessionId"]
    await editor.prompt(session, "first")
    identity = (await editor.status("main"))["identity"]
    await until(lambda: asleep(editor, "main"))

    await editor.prompt(session, FIRST_PROMPT)
    assert (editor.text(), editor.notices()) == ("echo: firstfirst", [])
    [opened], resumed = daemon.agent_received("session/new"), daemon.agent_received("session/resume")[-1]
    assert resumed["params"]["sessionId"] == identity["acpxSessionId"]
    assert all(resumed["params"][name] == opened["params"][name] for name in opening)
    assert servers[0] in resumed["params"]["mcpServers"]
    assert daemon.agent_received("session/load") == []


async def test_an_agent_that_replays_at_every_wake_changes_no_history(daemon):
    await daemon.start(ONLY_LOADS)
    editor, session = await open_session(daemon)
    for text in ("one", "two", "three"):
        await editor.prompt(session, text)
        await editor.call("sessions.close", key="main")
    assert len(daemon.agent_received("session/load")) == 2
    assert editor.text() == "echo: oneecho: twoecho: three"
    assert editor.updates("user_message_chunk") == []
    texts = [text for _, text in await editor.history("main")]
    assert texts == ["one", "echo: one", "two", "echo: two", "three", "echo: three"]


@pytest.mark.parametrize(
    ("setup", "cause"), [(CANNOT_RESTORE, "supports neither"), (REFUSES_TO_RESTORE, "its files are gone")], ids=range(2)
)
async def test_an_agent_that_cannot_restore_gets_a_bounded_tail_and_the_user_a_notice(daemon, setup, cause):
    await daemon.start(setup)
    editor, session = await open_session(daemon)
    await editor.call("sessions.close", key="main")
    await editor.prompt(session, "the oldest words")
    assert (editor.notices(), last_prompt_blocks(daemon)) == ([], ["the oldest words"])  # there was nothing to lose
    for _ in range(10):
        await editor.prompt(session, "!say('filler ' * 2000)")
    await editor.prompt(session, "the code word is plum")
    lost = (await editor.status("main"))["identity"]["acpxSessionId"]
    await editor.call("sessions.close", key="main")

    await editor.prompt(session, "which word?")
    tail, prompt = last_prompt_blocks(daemon)
    assert prompt == "which word?"
    assert "user: the code word is plum\n\nassistant: echo: the code word is plum" in tail
    assert len(tail) < 25_000
    assert "the oldest words" not in tail
    assert editor.notices() == ["context_lost"]
    assert (await editor.status("main"))["identity"]["acpxSessionId"] not in (lost, None)
    asked, (role, notice), _ = await editor.history("main", limit=3)
    assert (asked, role, cause in notice) == (("user", "which word?"), "system", True)

    await editor.prompt(session, "and now?")
    assert last_prompt_blocks(daemon) == ["and now?"]
    loader = await daemon.editor()
    await loader.load(session)
    assert loader.notices() == ["context_lost"]


async def test_the_tail_is_still_owed_when_the_fresh_agent_sleeps_before_any_prompt(daemon, client):
    editor, session = await open_session(daemon)
    await editor.prompt(session, "the code word is plum")
    await client.call("sessions.close", key="main")
    (daemon.agent_home / (await client.status("main"))["identity"]["acpxSessionId"]).unlink()
    await editor.call("session/set_mode", sessionId=session, modeId="plan")
    await daemon.crash()
    await daemon.start()
    await (await daemon.connect()).turn("main", "which word?")
    assert "plum" in last_prompt_blocks(daemon)[0]


async def test_a_passing_failure_keeps_the_identity(daemon):
    await daemon.start("""
if (HOME / 'crashes').exists():
    os._exit(1)
def logged_out(params):
    raise Fail(-32000, 'Log in')
if (HOME / 'logged-out').exists():
    HANDLERS['session/resume'] = logged_out
""")
    client = await daemon.connect()
    key = await client.create()
    await client.turn(key, "first")
    await client.call("sessions.close", key=key)
    identity = (await client.status(key))["identity"]
    for trouble in ("crashes", "logged-out"):
        daemon.release(trouble)
        assert (await client.wait(await client.send_to(key, "lost")))["status"] == "failed"
        assert (await client.status(key))["identity"] == identity
        (daemon.agent_home / trouble).unlink()
    assert await client.turn(key, FIRST_PROMPT) == "first"


async def test_an_explicit_resume_id_is_restored_or_an_error(daemon, client):
    (daemon.agent_home / "from-a-terminal").write_text('"said elsewhere"\n')
    assert await client.turn(await client.create(resumeSessionId="from-a-terminal"), FIRST_PROMPT) == "said elsewhere"
    outcome = await client.wait(await client.send_to(await client.create(resumeSessionId="unknown"), "hello"))
    assert (outcome["status"], outcome["error"]["data"]["reason"]) == ("failed", "cannot_restore")
    assert daemon.agent_received("session/new") == []


async def test_mode_and_model_are_set_again_after_a_crash_or_the_prompt_is_refused(daemon):
    await daemon.start("if (HOME / 'no-plan').exists(): MODES['availableModes'].pop()")
    editor, session = await open_session(daemon)
    await editor.call("session/set_mode", sessionId=session, modeId="plan")
    await editor.call("session/set_config_option", sessionId=session, configId="model", value="large")
    await refusal(editor.prompt(session, "!os._exit(1)"))
    assert await editor.turn("main", OPTIONS_IN_FORCE) == "plan large"

    daemon.release("no-plan")
    await editor.call("sessions.close", key="main")
    error = await refusal(editor.prompt(session, "edit everything"))
    assert (error.reason, "'plan'" in error.message) == ("options_not_applied", True)
    assert "edit everything" not in prompts_received(daemon)
    await editor.call("session/set_mode", sessionId=session, modeId="default")
    assert await editor.turn("main", OPTIONS_IN_FORCE) == "default large"


async def test_options_come_from_create_patch_or_the_agent_and_outlive_a_restart(daemon, client):
    key = await client.create(runtimeOptions={"modeId": "plan"})
    await client.call("sessions.patch", key=key, runtimeOptions={"config": {"model": "large"}})
    assert await asleep(client, key)
    assert await client.turn(key, OPTIONS_IN_FORCE) == "plan large"
    refused = await refusal(client.call("sessions.patch", key=key, runtimeOptions={"modeId": "unknown"}))
    assert refused.message == "no such mode"
    await client.turn(key, "!update('current_mode_update', currentModeId='default')")

    await daemon.restart()
    client = await daemon.editor()
    loaded = await client.load((await client.status(key))["sessionId"])
    assert (loaded["modes"]["currentModeId"], loaded["configOptions"][0]["currentValue"]) == ("default", "large")
    assert await client.turn(key, OPTIONS_IN_FORCE) == "default large"
    await client.call("sessions.close", key=key)
    await client.call("sessions.patch", key=key, runtimeOptions=None)
    assert await client.turn(key, OPTIONS_IN_FORCE) == "default small"


async def test_the_model_is_set_before_other_options_and_one_that_an_upgrade_removed_is_dropped(daemon):
    await daemon.start(HAS_EFFORT)
    client = await daemon.connect()
    key = await client.create(runtimeOptions={"config": {"effort": "large", "model": "large"}})
    await client.call("sessions.subscribe", key=key)
    assert await client.turn(key, CONFIG_IN_FORCE) == "large large"

    daemon.release("upgraded")
    for _ in range(2):
        await client.call("sessions.close", key=key)
        assert await client.turn(key, CONFIG_IN_FORCE) == "large"
    assert client.notices() == ["option_dropped"]
    assert (await client.status(key))["runtimeOptions"]["config"] == {"model": "large"}

    # Before a session's first turn it is more likely a typing mistake.
    fresh = await client.create(runtimeOptions={"config": {"effort": "large"}})
    assert (await client.wait(await client.send_to(fresh, "hello")))["error"]["data"]["reason"] == "options_not_applied"


async def test_an_editor_that_joins_a_session_before_its_first_start_learns_its_modes(daemon, client):
    await client.create("main")
    editor = await daemon.editor()
    response = await editor.call("session/new", cwd=editor.cwd, mcpServers=[], _meta={"sessionKey": "main"})
    assert [mode["id"] for mode in response["modes"]["availableModes"]] == ["default", "plan"]


async def test_a_oneshot_session_has_a_process_only_for_each_turn(daemon, client):
    key = await client.create(mode="oneshot")
    pid = int(await client.turn(key, "!say(os.getpid())"))
    await until(lambda: not psutil.pid_exists(pid))
    runs = [await client.send_to(key, text) for text in (FIRST_PROMPT, "queued")]
    assert [(await client.wait(run))["text"] for run in runs] == ["!say(os.getpid())", "echo: queued"]
    assert len({message["pid"] for message in daemon.agent_received("session/prompt")}) == 3
    assert await asleep(client, key)


async def test_updates_after_the_turn_are_stored_forwarded_and_keep_the_agent_awake(daemon):
    await daemon.start(runtime={"idle_ttl": 1})
    editor, session = await open_session(daemon)
    await editor.prompt(session, "!threading.Thread(target=count, args=(80, 0.02)).start()")
    await until(lambda: editor.text() == counted(80))
    assert "".join(text for _, text in (await editor.history("main"))[1:]) == counted(80)


async def test_a_value_that_is_on_is_not_set(daemon):
    remembers_and_refuses = """
if (HOME / 'woke').exists():
    MODES['currentModeId'], CONFIG[0]['currentValue'] = 'plan', 'large'
    del HANDLERS['session/set_mode'], HANDLERS['session/set_config_option']
(HOME / 'woke').touch()
"""
    await daemon.start(remembers_and_refuses)
    client = await daemon.connect()
    key = await client.create(mode="oneshot", runtimeOptions={"modeId": "plan", "config": {"model": "large"}})
    assert [await client.turn(key, OPTIONS_IN_FORCE) for _ in range(2)] == ["plan large"] * 2
    assert [len(daemon.agent_received(f"session/set_{what}")) for what in ("mode", "config_option")] == [1, 1]


async def test_the_recap_is_the_conversation_whatever_else_the_last_turn_holds(daemon):
    await daemon.start(CANNOT_RESTORE)
    editor, session = await open_session(daemon)
    await editor.prompt(session, "the code word is plum")
    screenshot = """!image = {'type': 'image', 'mimeType': 'image/png', 'data': 'A' * 400_000}
output = [{'type': 'content', 'content': block} for block in (image, {'type': 'text', 'text': 'noise ' * 50_000})]
update('tool_call', toolCallId='a', title='Look', status='completed', content=output)
update('agent_message_chunk', content=image); say('Done.')"""
    await editor.prompt(session, screenshot)
    await editor.call("sessions.close", key="main")

    await editor.prompt(session, "which word?")
    recap, _ = last_prompt_blocks(daemon)
    assert "<transcript>\nuser: the code word is plum\n\nassistant: echo: the code word is plum" in recap
    assert recap.endswith("tool: Look (completed)\n\nassistant: [image image/png]Done.\n</transcript>")


async def test_the_recap_waits_for_a_prompt_that_is_not_a_slash_command(daemon):
    await daemon.start(CANNOT_RESTORE)
    editor, session = await open_session(daemon)
    await editor.prompt(session, "the code word is plum")
    await editor.call("sessions.close", key="main")

    await editor.prompt(session, "/memory show")
    assert last_prompt_blocks(daemon) == ["/memory show"]
    await editor.prompt(session, "/etc/hosts is wrong")
    recap, _ = last_prompt_blocks(daemon)
    assert "plum" in recap

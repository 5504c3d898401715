"""Real agents wake with their conversation and their settings."""

import shutil

import pytest

from tests.interop.agents import AGENTS
from tests.interop.editor import answer_to, asked_about, open_editor, until_status

# Each agent's name for a mode that it does not start in, and in which `touch` works unasked.
UNASKED = {"claude": "acceptEdits", "opencode": "trusting", "codex": "agent-full-access", "gemini": "yolo"}


async def choose_mode(editor, session, agent):
    if agent == "opencode":  # it has modes only as a config option
        await editor.call("session/set_config_option", sessionId=session, configId="mode", value=UNASKED[agent])
    else:
        await editor.call("session/set_mode", sessionId=session, modeId=UNASKED[agent])


def mode_in(response):
    options = [option["currentValue"] for option in response.get("configOptions", []) if option["id"] == "mode"]
    return {*options, *([response["modes"]["currentModeId"]] if "modes" in response else [])}


def said_in_replay(editor):
    kinds = {"user_message_chunk": "user", "agent_message_chunk": "assistant"}
    chunks = (update for update in editor.updates() if update["sessionUpdate"] in kinds)
    return [(kinds[chunk["sessionUpdate"]], chunk["content"]["text"]) for chunk in chunks]


@pytest.mark.parametrize("agent", AGENTS)
async def test_prompt_and_mode_are_remembered_after_idle_eviction_and_after_a_restart(daemon, real_agents, agent):
    await daemon.start(agents=real_agents, runtime={"idle_ttl": 1})
    editor = await open_editor(daemon, agent)
    session = await editor.new_session(sessionKey="main")
    await choose_mode(editor, session, agent)
    announcements = len(await editor.history("main"))  # Gemini says that its mode changed
    await answer_to(editor, session, "say pineapple")
    prompts = ["say pineapple"]

    async def check_memory(file):
        prompts.extend(["recall", f"sandboxed: touch {file}"])
        assert await answer_to(editor, session, prompts[-2]) == "first: say pineapple"
        await answer_to(editor, session, prompts[-1])
        assert (daemon.cwd / file).exists()
        assert asked_about(editor) == []
        assert editor.notices() == []

    await until_status(editor, "main", lambda status: status["runtime"] is None)
    await check_memory("after-eviction")
    before = await editor.history("main")
    await editor.close()
    await daemon.restart()

    editor = await open_editor(daemon, agent)
    assert mode_in(await editor.load(session)) == {UNASKED[agent]}
    assert said_in_replay(editor) == [message for message in before if message[0] != "tool"]
    await check_memory("after-restart")

    history = await editor.history("main")
    assert history[: len(before)] == before
    assert [text for role, text in history if role == "user"] == prompts
    two_turns = ["user", "assistant", "user", "tool", "assistant"]
    assert [role for role, _ in history[announcements:]] == ["user", "assistant", *two_turns, *two_turns]


@pytest.mark.parametrize("agent", AGENTS)
async def test_a_session_that_never_had_a_turn_wakes_without_a_notice(daemon, real_agents, agent):
    """Three of the four refuse to restore one, each with another error."""
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, agent)
    session = await editor.new_session(sessionKey="main")
    await editor.call("sessions.close", key="main")
    assert await answer_to(editor, session, "recall") == "first: recall"
    assert editor.notices() == []


async def test_the_model_chosen_for_gemini_survives_a_wake(daemon, real_agents):
    """It offers no config option for that, only `session/set_model`."""
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, "gemini")
    session = await editor.new_session(sessionKey="main")
    await editor.call("session/set_model", sessionId=session, modelId="gemini-2.5-pro")
    assert await answer_to(editor, session, "model") == "gemini-2.5-pro"

    await editor.call("sessions.close", key="main")
    assert await answer_to(editor, session, "model") == "gemini-2.5-pro"
    assert (await editor.load(session))["models"]["currentModelId"] == "gemini-2.5-pro"


async def test_after_lost_context_gemini_runs_a_command_and_gets_the_recap_next(daemon, real_agents, model_requests):
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, "gemini")
    session = await editor.new_session(sessionKey="main")
    await answer_to(editor, session, "say pineapple")
    await editor.call("sessions.close", key="main")
    [chats] = (daemon.root / "gemini/.gemini/tmp").glob("*/chats")
    shutil.rmtree(chats)
    model_requests.clear()

    assert "gemini-2.5-flash" in await answer_to(editor, session, "/about")
    assert editor.notices() == ["context_lost"]
    assert model_requests == []

    for word in ("next", "last"):
        assert await answer_to(editor, session, f"say {word}") == word
    [recap, *prompts] = model_requests[-1].prompts
    assert "user: say pineapple\n\nassistant: pineapple" in recap
    assert prompts == ["say next", "say last"]

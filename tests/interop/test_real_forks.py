"""Real agents fork their own memory, and are handed another agent's conversation."""

import pytest

from tests.interop.editor import answer_to, open_editor

FORKING = ["claude", "codex", "opencode"]


async def roles_in(client, key):
    return [role for role, _ in await client.history(key)]


async def check_the_original_is_its_own(client, model_requests, before):
    assert (await client.history("main"))[: len(before)] == before
    assert "system" not in await roles_in(client, "main")
    assert await client.turn("main", "say last") == "last"
    assert model_requests[-1].prompts == [text for role, text in await client.history("main") if role == "user"]


@pytest.mark.parametrize("original", ["awake", "asleep"])
@pytest.mark.parametrize("agent", FORKING)
async def test_the_same_agent_remembers_by_itself_as_of_the_fork(daemon, real_agents, model_requests, agent, original):
    """With a spare, the agent is asked the instant after the turn. Asleep, both also go through a restart."""
    await daemon.start(agents={agent: real_agents[agent] | {"warm": original == "awake", "watch": []}})
    client = await daemon.connect()
    await client.turn(await client.create("main", agentId=agent), "say pineapple")
    await client.turn("main", "say mango")
    if original == "asleep":
        await client.call("sessions.close", key="main")
    before = await client.history("main")

    await client.call("sessions.fork", key="main", newKey="fork")
    assert await client.history("fork") == before
    await client.turn("main", "say plum")
    if original == "asleep":
        await daemon.restart()
        client = await daemon.connect()

    assert await client.turn("fork", "recall") == "first: say pineapple"
    assert model_requests[-1].prompts == ["say pineapple", "say mango", "recall"]
    assert await client.history("fork") == [*before, ("user", "recall"), ("assistant", "first: say pineapple")]
    await check_the_original_is_its_own(client, model_requests, before)
    assert (await client.call("sessions.threads", agentId=agent, cwd=client.cwd))["threads"] == []


async def test_codex_is_sent_the_conversation_that_claude_had(daemon, real_agents, model_requests):
    await daemon.start(agents=real_agents)
    client = await daemon.connect()
    await client.create("main", agentId="claude", runtimeOptions={"modeId": "acceptEdits"})
    await client.turn("main", "say pineapple")
    before = await client.history("main")

    await client.call("sessions.fork", key="main", agentId="codex", newKey="fork")
    assert await client.turn("fork", "say next") == "next"

    recap, prompt = model_requests[-1].prompts
    assert "user: say pineapple\n\nassistant: pineapple" in recap
    assert prompt == "say next"
    assert await roles_in(client, "fork") == ["user", "assistant", "system", "user", "assistant"]
    await check_the_original_is_its_own(client, model_requests, before)


@pytest.mark.parametrize("agent", FORKING)
async def test_an_editor_forks_into_another_directory_and_deletes_the_original(
    daemon, real_agents, model_requests, agent
):
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, agent)
    session = await editor.new_session()
    await answer_to(editor, session, "say pineapple")
    (elsewhere := daemon.root / "elsewhere").mkdir()

    made = await editor.call("session/fork", sessionId=session, cwd=str(elsewhere), mcpServers=[])
    await editor.call("sessions.close", key=made["_meta"]["sessionKey"])
    await editor.call("session/delete", sessionId=session)

    await answer_to(editor, made["sessionId"], "say next")
    assert "say pineapple" in model_requests[-1].prompts[0]
    assert str(elsewhere) in await answer_to(editor, made["sessionId"], "run: pwd")
    assert editor.notices() == (["fork_recap"] if agent == "opencode" else [])


async def test_a_turn_of_claudes_costs_the_same_in_a_fork(daemon, real_agents):
    await daemon.start(agents=real_agents)
    client = await daemon.connect()
    await client.turn(await client.create("main", agentId="claude"), "say hello")
    await client.call("sessions.fork", key="main", newKey="fork")
    await client.turn("fork", "say hello")

    one, other = (await client.call("usage.get", by="session"))["groups"]
    assert one["costs"][0]["amount"] == other["costs"][0]["amount"] > 0
    assert one["totalTokens"] == other["totalTokens"]

"""An agent that forks its own memory, and what the tests of forks ask of it."""

import json

FORKS = """
INFO['agentCapabilities']['sessionCapabilities']['fork'] = {}
def fork(params):
    made = new_session(params)
    (HOME / made['sessionId']).write_text((HOME / params['sessionId']).read_text())
    Turn(made['sessionId']).say('replayed by the agent')
    return made
HANDLERS['session/fork'] = fork
"""
FORKS_WHEN_TOLD = FORKS + "HANDLERS['session/fork'] = lambda params: wait_for_file('fork') or fork(params)"


async def talk(client, *prompts, key="main", **params):
    """The run ids of a new session's turns."""
    await client.create(key, **params)
    return [(await client.wait(await client.send_to(key, prompt)))["runId"] for prompt in prompts]


async def fork(client, key="main", **params):
    return await client.call("sessions.fork", key=key, **{"newKey": "fork", **params})


async def remembered(client, key="fork"):
    """The earlier prompts of its agent's thread."""
    return json.loads(await client.turn(key, "!say(history()[:-1])"))


def last_recap(daemon):
    *before, _ = daemon.agent_received("session/prompt")[-1]["params"]["prompt"]
    return before[0]["text"].partition("<transcript>\n")[2].removesuffix("\n</transcript>") if before else None


async def notices_in(client, key="fork"):
    return [text for role, text in await client.history(key) if role == "system"]


async def keys(client):
    return sorted(row["key"] for row in (await client.call("sessions.list"))["sessions"])

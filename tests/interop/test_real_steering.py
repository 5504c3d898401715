"""`sessions.send` with mode `steer`, while a real agent is in the middle of an answer."""

import pytest

from tests.interop.editor import PATIENCE, until_said


async def start_held_turn(daemon, real_agents, agent):
    await daemon.start(agents=real_agents)
    client = await daemon.connect()
    await client.create("main", agentId=agent)
    await client.call("sessions.subscribe", key="main")
    run = await client.send_to("main", holding(daemon, "first"))
    await until_said(client, "first begins.")
    return client, run


def holding(daemon, name):
    return f"hold {name} until {daemon.agent_home / name}"


@pytest.mark.parametrize("agent", ["claude", "codex"])
async def test_a_steered_run_ends_only_when_the_steered_work_does(daemon, real_agents, agent):
    client, run = await start_held_turn(daemon, real_agents, agent)
    sent = await client.call("sessions.send", key="main", message=holding(daemon, "second"), mode="steer")
    assert sent == {"runId": run, "status": "running", "mode": "steer"}

    daemon.release("first")
    await until_said(client, "second begins.")
    assert (await client.status("main"))["activeRunId"] == run

    daemon.release("second")
    outcome = await client.wait(run, timeoutSeconds=PATIENCE)
    assert (outcome["status"], outcome["stopReason"]) == ("done", "end_turn")
    assert outcome["text"].endswith("second begins. second ends. ")
    prompts = [text for role, text in await client.history("main") if role == "user"]
    assert prompts == [holding(daemon, "first"), holding(daemon, "second")]

    # With no turn to join it is a run of its own, which a late answer to the first must not settle.
    sent = await client.call("sessions.send", key="main", message="say third", mode="steer")
    assert sent["mode"] == "followup"
    assert (await client.wait(sent["runId"], timeoutSeconds=PATIENCE))["text"] == "third"


@pytest.mark.parametrize("agent", ["opencode", "gemini"])
async def test_steer_becomes_a_followup_where_the_agent_has_no_steering(daemon, real_agents, agent):
    client, run = await start_held_turn(daemon, real_agents, agent)
    sent = await client.call("sessions.send", key="main", message="say second", mode="steer")
    assert (sent["mode"], sent["status"]) == ("followup", "queued")
    assert "follow-up" in sent["note"]

    daemon.release("first")
    outcomes = [await client.wait(each, timeoutSeconds=PATIENCE) for each in (run, sent["runId"])]
    assert [(each["status"], each["text"]) for each in outcomes] == [
        ("done", "first begins. first ends. "),
        ("done", "second"),
    ]

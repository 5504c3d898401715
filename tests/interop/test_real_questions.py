"""Real Claude's question waits for a person, however long that takes."""

import pytest

from tests.interop.editor import ASK_A_QUESTION, PATIENCE, answer_from_a_shell, kill, restart
from tests.support.waiting import until


async def kill_and_start(daemon):
    await kill(daemon)
    await daemon.start()


@pytest.mark.parametrize("replace", [restart, kill_and_start])
async def test_it_is_asked_with_nobody_attached_outlives_the_daemon_and_is_answered_from_a_shell(
    daemon, real_agents, model_requests, replace
):
    daemon.configure(agents=real_agents, default_agent="claude")
    status, _, err = await daemon.cli("prompt", "--detach", "--session", "main", ASK_A_QUESTION)
    assert status == 0, err
    client = await daemon.connect()

    async def waiting():
        return (await client.call("approvals.list"))["approvals"]

    [question] = await until(waiting, PATIENCE)
    before = await client.status("main")
    assert (question["kind"], question["message"], before["activity"]) == ("question", "Which colour?", "waiting")

    await replace(daemon)
    client = await daemon.connect()
    assert await until(waiting) == [question]
    assert (await client.status("main"))["runtime"]["pid"] == before["runtime"]["pid"]
    assert [request.outputs for request in model_requests] == [[]]

    await answer_from_a_shell(daemon, "main", "Blue")
    run = await client.wait(before["activeRunId"], timeoutSeconds=PATIENCE)
    [heard] = model_requests[-1].outputs
    assert '"Which colour?"="Blue"' in heard
    assert (run["status"], run["text"], await waiting()) == ("done", f"done: {heard}", [])

"""Which of the real agents' figures are of one turn, and which are running totals."""

import psutil
import pytest

from tests.interop.agents import AGENTS
from tests.interop.editor import answer_to, open_editor, until_status

TOKENS_OF_A_REQUEST = 15  # as the mock model reports them


@pytest.mark.parametrize("agent", AGENTS)
async def test_equal_turns_count_equally_whatever_happens_to_the_agent_between_them(daemon, real_agents, agent):
    await daemon.start(agents=real_agents)
    editor = await open_editor(daemon, agent)
    session = await editor.new_session(sessionKey="main")

    async def kill():
        process = psutil.Process((await editor.status("main"))["runtime"]["pid"])
        for each in (*process.children(recursive=True), process):
            each.kill()
        await until_status(editor, "main", lambda status: status["runtime"] is None)

    reports = []
    for before in (None, None, "sessions.close", None, "kill", "sessions.reset"):
        if before:
            await (kill() if before == "kill" else editor.call(before, key="main"))
        await answer_to(editor, session, "say hello")
        reports += (await editor.call("usage.get"))["groups"]

    assert [report["totalTokens"] for report in reports] == [TOKENS_OF_A_REQUEST * turns for turns in range(1, 7)]
    if agent == "claude":
        costs = [report["costs"][0]["amount"] for report in reports]
        assert costs[0] > 0 and costs == pytest.approx([costs[0] * turns for turns in range(1, 7)])
    else:
        assert reports[-1]["costs"] is None

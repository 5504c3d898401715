"""Real agents edit files in worktrees, and only what is merged reaches the user's checkout."""

import asyncio
import json

from tests.interop.editor import PATIENCE, answer_to, asked_about, open_editor
from tests.support.waiting import until
from tests.worktrees.rig import LINES, Shop, changed, files_in


async def test_three_agents_work_at_once_and_one_result_is_kept(daemon, real_agents, model_requests):
    shop = Shop(daemon).init()
    shop.leave_work_lying_about()
    own, before, agents = shop.users_own(), files_in(shop.path), ("claude", "codex", "opencode")
    await shop.start(agents=real_agents)

    def start(agent):
        task = f"after {daemon.agent_home / 'go'} run: echo {agent} >> calc.py; cat notes draft > by-{agent}"
        return shop.run("prompt", "--worktree", "-a", agent, "-s", agent, "--permissions", "approve-all", task)

    turns = asyncio.gather(*map(start, agents))
    await until(lambda: turns.done() or len({chat.prompts[-1] for chat in model_requests}) == 3, PATIENCE)
    running = await shop.keys(state="running")
    daemon.release("go")
    await turns
    assert (running, files_in(shop.path)) == (list(agents), before)
    for agent in agents:
        assert changed(await shop.do("diff", agent)) == {"calc.py": "modified", f"by-{agent}": "added"}

    await shop.run("sessions", "merge", "codex")
    for agent in ("claude", "opencode"):
        await shop.run("sessions", "discard", agent)
    assert files_in(shop.path) == before | {"calc.py": f"{LINES}codex\n", "by-codex": "unstaged\nuntracked\n"}
    assert shop.users_own() == own
    assert shop.git("branch") == "+ gatewayd/codex\n* main\n"


async def test_claude_hands_two_tasks_to_sub_agents_in_worktrees_and_merges_both(daemon, real_agents, model_requests):
    shop = Shop(daemon).init()
    own, before = shop.users_own(), files_in(shop.path)
    await shop.start(agents=real_agents)
    editor = await open_editor(daemon, "claude")
    session = await editor.new_session(sessionKey="main")

    async def tool(name, **arguments):
        answer = await answer_to(editor, session, f"call {name} {json.dumps(arguments)}")
        return json.loads(answer.removeprefix("done: "))

    tasks = {"claude": "sed -i '1s/.*/top/' calc.py", "codex": "echo bottom >> calc.py"}
    children = [
        await tool(
            "sessions_spawn",
            agentId=agent,
            label=f"by-{agent}",
            worktree=True,
            task=f"after {daemon.agent_home / 'go'} run: {command}",
        )
        for agent, command in tasks.items()
    ]
    daemon.release("go")

    def was_told(change):
        return any(f"modified 'calc.py' {change}" in text for chat in model_requests for text in chat.heard)

    await until(lambda: was_told("+1 -1") and was_told("+1 -0"), PATIENCE)
    await editor.turn("main", "say next")  # it queues behind the hand-overs
    await until(lambda: editor.text().endswith("next"))
    assert files_in(shop.path) == before

    for child in children:
        assert changed(await tool("subagents", action="merge", key=child["childSessionKey"])) == {"calc.py": "modified"}
    assert files_in(shop.path) == before | {"calc.py": LINES.replace("line 0", "top") + "bottom\n"}
    assert {f"Merge the worktree of sub-agent by-{agent}" for agent in tasks} <= set(asked_about(editor))
    assert shop.users_own() == own

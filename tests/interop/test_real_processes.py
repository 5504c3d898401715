"""What a real agent leaves running ends with its session, and when no daemon comes to adopt it."""

import psutil
import pytest

from tests.interop.editor import answer_to, open_editor
from tests.support.waiting import is_running, until


@pytest.mark.parametrize("ending", ["close", "kill -9"])
@pytest.mark.parametrize("agent", ["claude", "opencode", "gemini"])  # Codex ends it by itself
async def test_a_nohup_command_does_not_survive(daemon, real_agents, agent, ending):
    await daemon.start(agents=real_agents, runtime={"adopt_grace": 1})
    editor = await open_editor(daemon, agent)
    session = await editor.new_session(sessionKey="main")
    # Gemini hangs up when the shell exits, so the shell waits until `nohup` has done its work.
    started = 'until [ "$(cat /proc/$!/comm)" = sleep ]; do :; done'
    await answer_to(editor, session, f"run: nohup sleep 300 >/dev/null 2>&1 & echo $! >pid; {started}")

    sleeper = psutil.Process(int((daemon.cwd / "pid").read_text()))
    assert sleeper.cmdline() == ["sleep", "300"]
    assert (await editor.status("main"))["runtime"]["hasBackgroundWork"]
    tree = psutil.Process(daemon.process.pid).children(recursive=True)
    assert sleeper in tree

    if ending == "close":
        await editor.call("sessions.close", key="main")
    else:
        await daemon.crash()
        await until(lambda: not any(map(is_running, tree)))
        assert daemon.background_process() is None  # no new daemon did it
    assert not any(map(is_running, tree))

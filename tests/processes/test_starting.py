"""Starts that fail, and starts that must wait for the process before them."""

import asyncio
import shutil

from tests.processes.faults import NOTES_TERM_AND_STAYS
from tests.processes.leases import leases, the_lease
from tests.support.waiting import is_running, until

LOCKS_AND_EXITS_SLOWLY = f"""
{NOTES_TERM_AND_STAYS}
import fcntl
lock = open(HOME / "lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
"""


async def failure_of(client, key):
    outcome = await client.wait(await client.send_to(key, "hello"))
    assert outcome["status"] == "failed"
    return outcome["error"]["data"]["reason"], outcome["error"]["message"]


async def test_each_reason_why_an_agent_cannot_start_has_its_own_message(daemon):
    scripts = {"direct": "#!/no/such/node\n", "by-env": "#!/usr/bin/env no-such-node\n", "plain": ""}
    for name, text in scripts.items():
        (daemon.root / name).write_text(text)
        (daemon.root / name).chmod(0o700 if text else 0o600)
    agents = {name: daemon.agent(command=[str(daemon.root / name)]) for name in scripts}
    await daemon.start(agents={**agents, "absent": daemon.agent(command=["no-such-agent"])})
    client = await daemon.connect()
    for agent, expected, cause in [
        ("absent", "command_not_found", "'no-such-agent' of agent 'absent' was not found on PATH"),
        ("direct", "interpreter_missing", "its interpreter '/no/such/node' does not"),
        ("by-env", "interpreter_missing", "no-such-node"),
        ("plain", "spawn_failed", "Permission denied"),
    ]:
        reason, message = await failure_of(client, await client.create(agentId=agent))
        assert reason == expected
        assert cause in message
    key = await client.create()
    shutil.rmtree(daemon.cwd)
    assert await failure_of(client, key) == ("cwd_missing", f"The session's directory {daemon.cwd} no longer exists.")
    assert {lease["state"] for lease in await leases(client)} == {"closed"}


async def test_two_racing_wakes_start_one_replacement_after_the_old_process_is_gone(daemon, watch):
    await daemon.start(LOCKS_AND_EXITS_SLOWLY, runtime={"kill_grace": "1h"})
    editor = await daemon.connect()
    session_id = await editor.new_session(sessionKey="a")
    old = watch(await editor.turn("a", "!say(os.getpid())"))
    closing = await editor.start("sessions.close", key="a")
    await the_lease(editor, sessionKey="a", state="closing")
    run_id = await editor.send_to("a", "!say(history()[0])")
    set_mode = await editor.start("session/set_mode", sessionId=session_id, modeId="plan")
    assert await leases(editor, state="open") == []
    assert is_running(old)
    daemon.release("exit")
    await asyncio.gather(closing, set_mode)
    assert (await editor.wait(run_id))["text"] == "!say(os.getpid())"
    assert [lease["state"] for lease in await leases(editor, sessionKey="a")] == ["open", "closed"]
    assert len(daemon.agent_received("session/resume")) == 1


async def test_an_agent_that_never_initialises_is_cleared_with_its_children_when_the_session_closes(daemon, watch):
    hangs = "[child(kind) for kind in CHILDREN]; HANDLERS['initialize'] = lambda params: time.sleep(300)"
    await daemon.start(hangs, runtime={"kill_grace": 0.1})
    client = await daemon.connect()
    key = await client.create()
    await client.send_to(key, "hello")
    await until(lambda: daemon.agent_received("initialize"))
    programs = {each["pid"]: each["program"] for each in (await the_lease(client))["processes"]}
    children = [watch(pid) for pid, program in programs.items() if program == "/bin/sleep"]
    await client.call("sessions.close", key=key)
    assert children
    assert not any(map(is_running, children))
    await the_lease(client, state="closed", closeReason="start-failed")

"""python -m tests.formats.make_format_1: have the first release write a database, and note what it says is in it.

It needs the repository's history. The two files that it makes are committed, and stay as they are.
"""

import asyncio
import json
import subprocess
import tempfile
from pathlib import Path

from tests.formats.contents import DATABASE, EXPECTED, read_contents
from tests.service.rig import REPOSITORY, held_turn, query
from tests.support.daemon import Daemon
from tests.support.waiting import until

RELEASE = "2b71c41"
CWD = "/tmp"  # which exists wherever the database is opened
BOOLEAN_MODE = "CONFIG.append({'id': 'careful', 'name': 'Careful', 'type': 'boolean', 'category': 'mode'})"
VARIED_TURN = """!
update('agent_thought_chunk', content={'type': 'text', 'text': 'Let me look.'})
update('plan', entries=[{'content': 'Read it', 'status': 'completed'}])
update('tool_call', toolCallId='read', title='Read notes.md', status='pending')
output = [{'type': 'content', 'content': {'type': 'text', 'text': 'naïve 日本語'}}]
update('tool_call_update', toolCallId='read', status='completed', content=output)
update('usage_update', used=1200, size=200000)
count(5, 0.002); say('\\ud83d'); say('\\ude00')
"""


async def fill(client):
    """Return the ids of the runs, by name."""
    client.cwd, runs = CWD, {}
    await client.create("talk", label="Café", permissions="approve-reads", runtimeOptions={"modeId": "plan"})
    for name, text in {"plain": "hello", "varied": VARIED_TURN, "failed": "!raise Fail(-32603, 'no credit')"}.items():
        runs[name] = await client.send_to("talk", text, idempotencyKey=name)
        await client.wait(runs[name])

    parent = await client.create("root")
    for name in ("child", "grandchild"):
        spawned = await client.call("sessions.spawn", requesterSessionKey=parent, task=f"{name}'s task", label=name)
        parent, runs[name] = spawned["childSessionKey"], spawned["runId"]

        async def all_done():
            status = await client.call("gateway.status")
            return status["activeRuns"] == status["queuedRuns"] == 0

        await until(all_done)

    await client.turn(await client.create("killed"), "hello")
    await client.call("sessions.kill", key="killed")
    await client.turn(await client.create("boolean", agentId="boolean"), "hello")

    await client.create("busy")
    await client.turn("busy", "an earlier prompt")
    runs["running"] = await held_turn(client, "busy", "never")
    runs["queued"] = await client.send_to("busy", "the queued prompt")
    return runs


async def make(root):
    source = root / "release"
    source.mkdir()
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x"], cwd=source, input=archive, check=True)
    daemon = Daemon(root / "daemon")
    daemon.env["PYTHONPATH"] = ":".join(str(source / name) for name in (".", "adapters", "wrappers"))
    try:
        await daemon.start(agents={"boolean": daemon.agent(BOOLEAN_MODE)})
        client = await daemon.connect()
        runs = await fill(client)
        token = (await client.call("tokens.create", name="phone", role="viewer"))["token"]
        contents = await read_contents(daemon, runs)
        # Last, as that release then stores a record that it cannot read.
        await client.call("sessions.patch", key="boolean", runtimeOptions={"config": {"careful": True}})
        await daemon.crash()
        assert query(daemon, "PRAGMA user_version") == [(1,)]
        DATABASE.unlink(missing_ok=True)
        query(daemon, f"VACUUM INTO '{DATABASE}'")
    finally:
        await daemon.close()
    EXPECTED.write_text(json.dumps({"runIds": runs, "madeUpToken": token, **contents}, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="gwd-") as directory:
        asyncio.run(make(Path(directory)))

"""A process that was started earlier is never staler than one that the editor would start now."""

import shutil

import pytest

from tests.bare.rig import editor_with, leave, value_in
from tests.policy.test_spares import the_spare
from tests.processes.leases import leases
from tests.subagents.support import settled, spawn
from tests.support.daemon import SCRIPTED_AGENT
from tests.support.waiting import until

# It says that it is Codex, and reads its key once.
LIKE_CODEX = """
INFO['agentInfo']['name'] = '@agentclientprotocol/codex-acp'
KEY = Path.home().joinpath('.codex/auth.json').read_text()
INFO['_meta'] = {'version': globals().get('VERSION', 1)}
"""
FACTS = "[KEY, INFO['_meta']['version'], os.stat('.').st_ino]"


@pytest.fixture
async def installed(daemon):
    """The agent is given as `-- COMMAND`, so only its `agentInfo` says which it is."""
    program, key = daemon.root / "agent.py", daemon.root / ".codex/auth.json"
    shutil.copy(SCRIPTED_AGENT[-1], program)
    key.parent.mkdir()
    key.write_text("old key")
    await daemon.start()
    variables = daemon.agent(LIKE_CODEX)["env"] | {"HOME": str(daemon.root)}
    return program, key, lambda: editor_with(daemon, variables, command=[*SCRIPTED_AGENT[:-1], str(program)])


@pytest.mark.parametrize("change", ["nothing", "key", "program", "directory"])
async def test_a_later_editor_gets_what_a_fresh_start_would_in_a_new_thread_and_an_old_one(daemon, installed, change):
    (program, key, open_editor), client = installed, await daemon.connect()
    editor = await open_editor()
    old_thread = await editor.new_session()
    await editor.prompt(old_thread, "hello")
    spare = await the_spare(daemon, client)
    await leave(client, editor)

    if change == "key":
        key.write_text("new key")
    elif change == "program":
        program.write_text(f"VERSION = 2\n{program.read_text()}")
    elif change == "directory":
        daemon.cwd.rename(daemon.root / "project.old")
        daemon.cwd.mkdir()
    else:
        key.write_text("old key")  # written again, as agents do
    now = [key.read_text(), 2 if change == "program" else 1, daemon.cwd.stat().st_ino]

    editor = await open_editor()
    assert editor.received[-1]["result"]["_meta"]["version"] == now[1]
    new_thread = await editor.new_session()
    assert (await value_in(editor, new_thread, "os.getpid()") == spare["agentPid"]) == (change == "nothing")
    await editor.load(old_thread)
    assert [await value_in(editor, thread, FACTS) for thread in (new_thread, old_thread)] == [now, now]


@pytest.mark.parametrize("why", ["an unknown agent", "a key in the keyring", "a launcher"])
async def test_where_a_change_could_not_be_seen_a_spare_serves_only_its_own_connection(daemon, installed, why):
    (program, key, _), client = installed, await daemon.connect()
    command, setup = [*SCRIPTED_AGENT[:-1], str(program)], "" if why == "an unknown agent" else LIKE_CODEX
    if why == "a key in the keyring":
        key.with_name("config.toml").write_text('cli_auth_credentials_store = "keyring"')
    elif why == "a launcher":
        command = ["sh", "-c", '"$@"', "sh", *command]
    editor = await editor_with(daemon, daemon.agent(setup)["env"] | {"HOME": str(daemon.root)}, command=command)
    await editor.prompt(await editor.new_session(), "hello")

    async def one_spare():
        return await leases(client, sessionKey=None, state="open")

    [spare] = await until(one_spare)
    await editor.prompt(await editor.new_session(sessionKey="second"), "hello")
    assert (await client.status("second"))["runtime"]["leaseId"] == spare["leaseId"]
    await until(one_spare)
    await leave(client, editor)
    assert (await client.call("gateway.status"))["spares"] == 0


async def test_a_few_are_kept_and_no_sub_agent_displaces_an_editors(daemon):
    await daemon.start(agents={"scripted": daemon.agent(warm=True, watch=[])}, runtime={"max_runtimes": 32})
    client, editors = await daemon.connect(), [await editor_with(daemon, {"N": str(number)}) for number in range(5)]
    for number, editor in enumerate(editors):
        await editor.prompt(await editor.new_session(sessionKey=str(number)), "hello")

    async def spare_ids():
        found = {lease["leaseId"] for lease in await leases(client, sessionKey=None, state="open")}
        return len(found) == 4 and found

    before = await until(spare_ids)
    await spawn(client, "4", "hello")
    await settled(client)
    assert await until(spare_ids) == before

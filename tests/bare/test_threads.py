"""The agent's own threads are listed, loaded and deleted; and a session that is not lost is not replaced."""

import psutil
import pytest

from tests.bare.rig import editor_with, leave, value_in
from tests.processes.leases import leases
from tests.subagents.support import settled, spawn
from tests.support.client import RpcError, refusal
from tests.support.daemon import SCRIPTED_AGENT
from tests.support.waiting import is_running, until

LISTS_THREADS = """
INFO['agentCapabilities']['sessionCapabilities'] |= {'list': {}, 'delete': {}}
def list_threads(params):
    found = sorted(path.name for path in HOME.iterdir() if path.name.startswith(('agent-', 'alone-')))
    start = int(params.get('cursor', 0))
    cwd = str(HOME.parent / 'project')
    page = [
        {'sessionId': name, 'cwd': cwd, 'title': name, 'updatedAt': f'2020-01-01T00:00:{len(name) % 60:02}Z'}
        for name in found[start : start + 60] if params.get('cwd', cwd) == cwd
    ]
    return {'sessions': page, **({'nextCursor': str(start + 60)} if found[start + 60 :] else {})}
HANDLERS['session/list'] = list_threads
HANDLERS['session/delete'] = lambda params: (HOME / params['sessionId']).unlink() or {}
"""


@pytest.fixture
async def client(daemon):
    await daemon.start(LISTS_THREADS)
    (daemon.agent_home / "alone-1").write_text('"the code word is plum"\n')
    return await daemon.connect()


async def listed(editor, **params):
    pages = [await editor.call("session/list", **params)]
    while cursor := pages[-1].get("nextCursor"):
        pages.append(await editor.call("session/list", cursor=cursor, **params))
    return [info["sessionId"] for page in pages for info in page["sessions"]]


async def test_a_thread_made_alone_is_listed_loads_with_its_history_and_remembers_it(daemon, client):
    editor = await editor_with(daemon)
    assert await listed(editor, cwd=editor.cwd) == ["alone-1"]
    await editor.load("alone-1")
    history = [("user", "the code word is plum"), ("assistant", "replayed by the agent")]
    assert [update["content"]["text"] for update in editor.updates() if "content" in update] == [
        text for _, text in history
    ]
    assert await value_in(editor, "alone-1", "history()[0]") == "the code word is plum"

    await daemon.restart()
    editor = await editor_with(daemon)
    [info] = (await editor.call("session/list", cwd=editor.cwd))["sessions"]
    assert (info["sessionId"], info["title"]) == ("alone-1", "the code word is plum")
    await editor.load("alone-1")
    await editor.prompt("alone-1", "again")
    assert editor.text().count("replayed by the agent") == 1


async def test_each_thread_is_listed_once_and_no_sub_agents_nor_one_that_was_deleted_or_reset(daemon, client):
    alone = {f"alone-{number}" for number in range(1, 230)}
    for name in alone:
        (daemon.agent_home / name).touch()
    editor = await editor_with(daemon)
    ours = await editor.new_session(sessionKey="main")
    await editor.prompt(ours, "hello")
    await spawn(client, "main", "hello")
    await settled(client)
    await client.call("sessions.reset", key="main")
    await editor.prompt(ours, "hello")
    await client.turn(await client.create("doomed"), "hello")
    thread = (await client.status("doomed"))["identity"]["acpxSessionId"]
    await client.call("sessions.delete", key="doomed")

    found = await listed(editor)
    assert (found[0], sorted(found[1:])) == (ours, sorted(alone))
    assert (daemon.agent_home / thread).exists()
    assert (await refusal(editor.load(thread))).code == -32002
    assert (await client.call("sessions.adopt", threadId=thread, cwd=client.cwd))["title"] == "hello"


async def test_acps_delete_reaches_the_agent(daemon, client):
    editor = await editor_with(daemon)
    ours = await editor.new_session(sessionKey="main")
    await editor.prompt(ours, "hello")
    thread = (await client.status("main"))["identity"]["acpxSessionId"]
    for session_id in (ours, "alone-1", ours, "never-was"):
        assert await editor.call("session/delete", sessionId=session_id) == {}
    assert [message["params"]["sessionId"] for message in daemon.agent_received("session/delete")] == [
        thread,
        "alone-1",
    ]
    assert await listed(editor) == []


async def test_an_unknown_id_leaves_nothing_and_a_viewer_starts_nothing(daemon, client):
    editor = await editor_with(daemon)
    error = await refusal(editor.load("no-such"))
    assert (error.code, error.error["data"]["sessionId"]) == (-32002, "no-such")
    assert (await client.call("gateway.status"))["sessions"] == 0

    started = len(daemon.agent_received("initialize"))
    viewer = await daemon.websocket((await client.call("tokens.create", name="v", role="viewer"))["token"])
    await viewer.initialize()
    assert (await listed(viewer), (await refusal(viewer.load("alone-1"))).code) == ([], -32002)
    assert len(daemon.agent_received("initialize")) == started


async def test_a_script_can_list_and_adopt(daemon, client):
    [thread] = (await client.call("sessions.threads"))["threads"]
    assert (thread["threadId"], thread["cwd"]) == ("alone-1", client.cwd)
    rows = [await client.call("sessions.adopt", threadId="alone-1") for _ in range(2)]
    assert (rows[0]["key"], rows[0]["activity"]) == (rows[1]["key"], "asleep")
    assert len(await client.history(rows[0]["key"])) == 2
    assert (await client.call("sessions.threads"))["threads"] == []
    assert (await refusal(client.call("sessions.adopt", threadId="nothing"))).reason == "thread_not_found"


async def test_directories_are_compared_resolved(daemon, client):
    (link := daemon.root / "link").symlink_to(daemon.cwd)
    editor = await editor_with(daemon)
    session = (await editor.call("session/new", cwd=str(link), mcpServers=[]))["sessionId"]
    await editor.prompt(session, "hello")
    assert [await listed(editor, cwd=str(path)) for path in (daemon.cwd, link)] == [[session, "alone-1"]] * 2
    assert len((await client.call("sessions.list", cwd=client.cwd))["sessions"]) == 1


@pytest.mark.parametrize("how", ["patch", "load"])
async def test_a_session_whose_directory_was_renamed_can_be_moved(daemon, client, how):
    editor = await editor_with(daemon)
    session = await editor.new_session(sessionKey="main")
    await editor.prompt(session, "hello")
    editor.cwd = str(daemon.cwd.rename(daemon.root / "renamed"))
    await (client.call("sessions.patch", key="main", cwd=editor.cwd) if how == "patch" else editor.load(session))
    assert await value_in(editor, session, "[os.getcwd(), history()[0]]") == [editor.cwd, "hello"]
    assert daemon.agent_received("session/resume")[-1]["params"]["cwd"] == editor.cwd

    await client.send_to("main", "!wait_for_cancel()")
    assert (await refusal(client.call("sessions.patch", key="main", cwd=str(daemon.root)))).reason == "session_busy"


@pytest.mark.parametrize(
    ("error", "is_lost"),
    [
        ((-32600, "The thread is open in another client; try again"), False),
        ((-32603, "Internal error", {"details": "database is locked"}), False),
        ((-32603, "Failed to resume session: MCP server command not found"), False),
        ((-32603, "Could not load session: gpt-9 does not exist"), False),
        ((-32603, "Session not found"), True),
        ((-32603, "Internal error", {"details": "no rollout found for thread id 1"}), True),
        ((-32603, "Internal error", {"details": 'Invalid session identifier "1".'}), True),
        ((-32603, "Internal error: OpenCode service failure", {"service": "session"}), True),
    ],
)
async def test_only_a_session_that_is_known_to_be_lost_starts_afresh(daemon, error, is_lost):
    await daemon.start(f"""
def refuse(params):
    raise Fail(*{error!r})
if (HOME / 'busy').exists():
    HANDLERS['session/resume'] = HANDLERS['session/load'] = refuse
""")
    client = await daemon.connect()
    await client.turn(await client.create("main", mode="oneshot"), "first")
    daemon.release("busy")
    outcome = await client.wait(await client.send_to("main", "second"))
    (daemon.agent_home / "busy").unlink()
    assert outcome["status"] == ("done" if is_lost else "failed")
    assert is_lost or "gatewayd sessions reset --recap main" in outcome["error"]["message"]
    assert await client.turn("main", "!say(history()[0])") == ("second" if is_lost else "first")


async def test_a_reset_with_a_recap_gives_a_fresh_agent_the_conversation(daemon, client):
    await client.turn(await client.create("main"), "the code word is plum")
    await client.call("sessions.reset", key="main", recap=True)
    await client.call("sessions.subscribe", key="main")
    assert await client.turn("main", "!say([len(history()), 'plum' in params['prompt'][0]['text']])") == "[1, true]"
    assert client.notices() == []


async def test_a_chat_that_was_never_used_goes_with_its_editor_and_can_still_be_used(daemon, client):
    editor = await editor_with(daemon)
    session = await editor.new_session()
    assert len((await client.call("sessions.list"))["sessions"]) == 1
    await leave(client, editor)

    async def no_process():
        return not await leases(client, state="open")

    await until(no_process)
    assert (await client.call("sessions.list"))["sessions"] == []
    editor = await editor_with(daemon)
    mention = {"type": "resource_link", "name": "parser.py", "uri": "file:///parser.py"}
    await editor.call("session/prompt", sessionId=session, prompt=[mention, {"type": "text", "text": " Split this"}])
    assert [row["title"] for row in (await client.call("sessions.list"))["sessions"]] == ["Split this"]


async def test_a_thread_is_still_listed_when_the_same_agent_is_started_by_another_command(daemon, client):
    editor = await editor_with(daemon)
    await editor.prompt(await editor.new_session(), "the code word is pear")
    other = await editor_with(daemon, daemon.agent(LISTS_THREADS)["env"], command=SCRIPTED_AGENT)
    [thread] = set(await listed(other)) - {"alone-1"}
    await other.load(thread)
    assert await value_in(other, thread, "history()[0]") == "the code word is pear"
    assert len((await client.call("sessions.list"))["sessions"]) == 1


async def test_an_entry_with_an_unusable_id_does_not_spoil_the_list(daemon):
    infos = [{"sessionId": each, "cwd": "/"} for each in ("x\ud800", "", "good")]
    await daemon.start(f"{LISTS_THREADS}HANDLERS['session/list'] = lambda params: {{'sessions': {infos!a}}}")
    assert await listed(await editor_with(daemon)) == ["good"]


async def test_with_no_room_a_list_ends_nobodys_server_and_a_delete_can_be_tried_again(daemon):
    await daemon.start(LISTS_THREADS, runtime={"max_runtimes": 1})
    client, editor = await daemon.connect(), await editor_with(daemon)
    await editor.prompt(session := await editor.new_session(sessionKey="main"), "hello")
    thread = daemon.agent_home / (await client.status("main"))["identity"]["acpxSessionId"]
    server = psutil.Process(int(await client.turn(await client.create("serving"), "!say(str(child('detached')))")))

    assert session in await listed(editor)
    with pytest.raises(RpcError, match="max_runtimes"):
        await editor.call("session/delete", sessionId=session)
    assert is_running(server)

    await client.call("sessions.close", key="serving")
    await editor.call("session/delete", sessionId=session)
    assert not thread.exists()


@pytest.mark.parametrize("is_listed", [True, False])
async def test_opencodes_one_error_means_lost_only_if_the_thread_is_not_in_its_list(daemon, is_listed):
    await daemon.start(f"""{LISTS_THREADS}
def refuse(params):
    raise Fail(-32603, 'Internal error: OpenCode service failure', {{'service': 'session'}})
HANDLERS['session/resume'] = HANDLERS['session/load'] = refuse
""")
    client = await daemon.connect()
    await client.turn(await client.create("main", mode="oneshot"), "first")
    if not is_listed:
        (daemon.agent_home / (await client.status("main"))["identity"]["acpxSessionId"]).unlink()
    assert (await client.wait(await client.send_to("main", "second")))["status"] == ("failed" if is_listed else "done")

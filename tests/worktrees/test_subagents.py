"""Sub-agents in worktrees, through the tools that their parent's model has."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.access.support import new_token
from tests.subagents.support import HOLD, as_agent, pending_approval, reason, settled, spawn
from tests.support.client import Client, refusal
from tests.support.daemon import GATEWAYD
from tests.support.waiting import until
from tests.worktrees.rig import changed, files_in, writing

ONE = {"new": "one\n"}


class Tools:
    def __init__(self, server):
        self.server = server

    async def call(self, name, **arguments):
        """The result, or the text of an error."""
        result = await self.server.call("tools/call", name=name, arguments=arguments)
        text = result["content"][0]["text"]
        return text if result["isError"] else json.loads(text)

    async def do(self, action, key, **arguments):
        return await self.call("subagents", action=action, key=key, **arguments)

    async def delegate(self, task, **arguments):
        """What `wait` gives."""
        spawned = await self.call("sessions_spawn", task=task, worktree=True, **arguments)
        return await self.call("subagents", action="wait", runId=spawned["runId"])


@pytest.fixture
async def tools_of(shop):
    """Begins a turn that lasts until it is cancelled. The server runs in it, since only there is it an agent's."""
    servers, connections, address = [], asyncio.Queue(), str(shop.daemon.root / "tools.sock")
    listener = await asyncio.start_unix_server(lambda *streams: connections.put_nowait(streams), address)

    async def start(key):
        command = [*GATEWAYD, "mcp", "--state-dir", str(shop.daemon.state_dir), "--session", key]
        script = (
            f"!link = socket.socket(socket.AF_UNIX); link.connect({address!r}); "
            f"subprocess.Popen({command!r}, stdin=link, stdout=link); wait_for_cancel()"
        )
        await shop.client.send_to(key, script)
        servers.append(Client.on_streams(*await connections.get(), shop.path))
        return Tools(servers[-1])

    yield start
    for server in servers:
        await server.close()
    listener.close()


@pytest.fixture
def parent(shop, tools_of):
    """The tools of a session that is in a turn."""

    async def start(permissions, **settings):
        client = await shop.start(**settings)
        return await tools_of(await client.create("me", permissions=permissions))

    return start


async def answered(shop, call, option, meanwhile=lambda: None):
    """What a person was shown, and the call's result."""
    calling = asyncio.create_task(call)
    approval = await pending_approval(shop.client)
    assert approval["key"] == "me"
    meanwhile()
    await shop.client.call("approvals.resolve", approvalId=approval["approvalId"], optionId=option)
    return f"{approval['toolCall']['title']}\n{approval['toolCall']['content'][0]['content']['text']}", await calling


async def test_a_parent_is_told_in_wait_what_changed_and_merges_or_discards_it(shop, parent):
    shop.write({"draft": "the parent's\n"})
    tools, before = await parent("approve-all"), files_in(shop.path)
    good = await tools.delegate("!Path('new').write_text(Path('draft').read_text())", label="good")
    bad = await tools.delegate(writing({"notes": "worse\n"}))
    assert good["changes"].endswith("\nadded 'new' +1 -0") and bad["changes"].endswith("\nmodified 'notes' +1 -1")
    assert "+the parent's\n" in (await tools.do("diff", good["key"]))["patch"]
    assert files_in(shop.path) == before

    assert changed(await tools.do("merge", good["key"])) == {"new": "added"}
    shop.write({"notes": "better\n"})
    assert "conflict in 'notes'" in await tools.do("merge", bad["key"])
    assert changed(await tools.do("discard", bad["key"])) == {"notes": "modified"}
    assert files_in(shop.path) == before | {"new": "the parent's\n", "notes": "better\n"}
    assert shop.git("branch") == "+ gatewayd/good\n* main\n"


async def test_a_hand_over_tells_the_parents_agent_what_changed(shop):
    client = await shop.start()
    await client.turn(await client.create("me"), "hello")
    for task, ending in ((writing(ONE), "\nadded 'new' +1 -0"), ("look only", "has no unmerged changes.")):
        await spawn(client, "me", task, worktree=True)
        await settled(client)
        result, changes = shop.daemon.agent_received("session/prompt")[-1]["params"]["prompt"]
        assert "with status done" in result["text"] and changes["text"].endswith(ending)


@pytest.mark.parametrize("action", ["merge", "discard"])
async def test_under_ask_a_person_sees_every_file_that_it_touches_and_decides(shop, parent, action):
    tools = await parent("ask")
    key = (await tools.delegate("!os.rename('calc.py', 'moved.py')", label="helper"))["key"]
    before = shop.everything()

    shown, result = await answered(shop, tools.do(action, key), "deny")
    assert shown.startswith(f"{action.title()} the worktree of sub-agent helper")
    assert "renamed 'calc.py' -> 'moved.py'" in shown
    assert "did not allow" in result and shop.everything() == before

    _, result = await answered(shop, tools.do(action, key), "allow")
    assert changed(result) == {"moved.py": "renamed"}
    assert ((shop.path / "moved.py").exists(), (shop.root / "project-helper").exists()) == (action == "merge",) * 2


async def test_what_was_written_after_the_person_was_asked_is_not_merged(shop, parent):
    tools = await parent("ask")
    key = (await tools.delegate(writing(ONE), label="helper"))["key"]
    file = shop.root / "project-helper/new"

    _, result = await answered(shop, tools.do("merge", key), "allow", lambda: file.write_text("two\n"))
    assert "has changed since the user was asked" in result
    assert "new" not in files_in(shop.path)


async def test_under_ask_a_setup_runs_only_once_it_is_allowed(shop, parent):
    tools = await parent("ask", worktrees=shop.with_setup("echo >> ~/setups"))
    for option, setups in (("deny", 0), ("allow", 1)):
        shown, _ = await answered(shop, tools.call("sessions_spawn", task=HOLD, worktree=True), option)
        assert shown == "Set up a worktree for a sub-agent\necho >> ~/setups"
        assert (shop.setups(), len(await shop.keys(spawnedBy="me"))) == (setups, setups)


async def test_under_deny_all_it_may_only_look(shop, parent):
    tools = await parent("deny-all", worktrees=shop.with_setup("echo >> ~/setups"))
    child = await spawn(shop.client, "me", writing(ONE), worktree=True)  # a person's
    await shop.client.wait(child.run)
    before = shop.everything()

    assert changed(await tools.do("diff", child.key)) == {"new": "added"}
    for call in (
        tools.do("merge", child.key),
        tools.do("discard", child.key),
        tools.call("sessions_spawn", task=HOLD, worktree=True),
    ):
        assert "did not allow" in await call
    assert (shop.everything(), shop.setups()) == (before, 1)


async def test_an_agent_reviews_only_its_descendants(shop):
    client = await shop.start(tools={"visibility": "agent"})
    await shop.task("me", ONE, permissions="approve-all")
    await shop.task("neighbour", ONE)
    before = shop.everything()

    calls = [(f"sessions.{verb}", {"key": key}) for verb in ("diff", "merge", "discard") for key in ("me", "neighbour")]
    assert list(map(reason, await as_agent(client, "me", *calls))) == ["not_descendant"] * 6
    assert shop.everything() == before


async def test_a_grandchild_starts_from_its_parents_worktree_and_is_merged_into_that(shop, parent, tools_of):
    tools, before = await parent("approve-all", worktrees=shop.with_setup("echo >> ~/setups")), files_in(shop.path)
    child = (await tools.delegate(writing(ONE)))["key"]
    childs_tools = await tools_of(child)
    grandchild = (await childs_tools.delegate("!Path('copy').write_text(Path('new').read_text())"))["key"]
    assert (await shop.client.status(grandchild))["worktree"]["project"] == str(shop.path)

    assert changed(await childs_tools.do("merge", grandchild)) == {"copy": "added"}
    assert files_in(shop.path) == before
    await shop.do("cancel", child)
    await settled_but_for_the_parent(shop)
    assert changed(await tools.do("merge", child)) == {"new": "added", "copy": "added"}
    assert (files_in(shop.path), shop.setups()) == (before | ONE | {"copy": "one\n"}, 2)


async def settled_but_for_the_parent(shop):
    async def only_it_runs():
        return await shop.keys(state="running") == ["me"]

    await until(only_it_runs)


async def test_a_child_whose_parents_worktree_is_gone_keeps_its_changes(shop):
    client = await shop.start()
    await shop.task("me")
    child = await spawn(client, "me", writing(ONE), worktree=True)
    await settled(client)
    await shop.do("discard", "me")

    status, _, err = await shop.daemon.cli("sessions", "merge", child.key)
    assert status == 1 and "`sessions diff` gives its changes" in err
    shop.git("apply", stdin=(await shop.do("diff", child.key))["patch"])
    assert files_in(shop.path) == files_in(Path((await client.status(child.key))["cwd"]))


async def test_a_parent_that_is_killed_while_the_worktree_is_made_gets_no_child(shop):
    client, before = await shop.start(worktrees=shop.held_setup()), shop.everything()
    await client.create("me")
    spawning = await client.start("sessions.spawn", requesterSessionKey="me", task=HOLD, worktree=True)
    await shop.until_setups(1)
    await shop.do("kill", "me")
    shop.daemon.release("setup")

    assert (await refusal(spawning)).reason == "requester_killed"
    assert (shop.everything(), await shop.keys()) == (before, ["me"])


async def test_git_runs_in_a_repository_further_down_only_if_a_person_allows_it(shop, parent):
    tools, inner, ran = await parent("ask"), shop.path / "inner", shop.daemon.root / "ran"
    inner.mkdir()
    shop.git("init", at=inner)
    shop.git("commit", "--allow-empty", "-m", "A commit", at=inner)
    shop.git("config", "filter.own.clean", f"touch {ran}; cat", at=inner)
    (inner / ".gitattributes").write_text("* filter=own\n")
    child = (await tools.call("sessions_spawn", task="hello", cwd=str(inner)))["childSessionKey"]
    viewer = await shop.daemon.websocket(await new_token(shop.client, "guest", "viewer"))

    assert (await refusal(viewer.call("sessions.diff", key=child))).reason == "forbidden"
    for call in (tools.do("diff", child), tools.call("sessions_spawn", task="hello", cwd=str(inner), worktree=True)):
        _, result = await answered(shop, call, "deny")
        assert "did not allow" in result
    assert not ran.exists()

    _, result = await answered(shop, tools.do("diff", child), "allow")
    assert changed(result) == {".gitattributes": "added"}
    assert ran.exists()

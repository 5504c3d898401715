"""A worktree is made once, and goes only when nothing would be lost."""

import asyncio
from pathlib import Path

from tests.forks.rig import FORKS_WHEN_TOLD
from tests.processes.faults import TIDIES_OFTEN
from tests.service.test_storage import A_DAY_HAS_PASSED
from tests.support.client import refusal
from tests.support.waiting import until
from tests.worktrees.rig import HELD, Shop, changed, files_in, writing

ONE = {"new": "one\n"}
DIES_BEFORE_LETTING_GO = """
import os
from gatewayd.control.worktrees.registry import Worktrees
Worktrees.let_go = lambda *_: os._exit(1)
"""
SHORT_WAIT_FOR_A_RESTART = "from gatewayd.control import succession; succession._WAIT_SECONDS = 0.1"


def hours_later(hours):
    return f"""
from gatewayd.control.worktrees import registry
registry.now_ms = lambda now_ms=registry.now_ms: now_ms() + {hours} * 3600_000
"""


async def test_a_repeat_gets_the_same_worktree_while_it_is_being_made_and_afterwards(shop):
    client, other = await shop.start(worktrees=shop.held_setup()), await shop.daemon.connect()
    params = {"cwd": client.cwd, "key": "fix", "worktree": True, "idempotencyKey": "once"}
    first = await client.start("sessions.create", **params)
    await shop.until_setups(1)
    second = await other.start("sessions.create", **params)
    await other.call("gateway.status")
    shop.daemon.release("setup")

    assert await first == await second == await client.call("sessions.create", **params)
    assert (shop.setups(), await shop.keys()) == (1, ["fix"])


async def test_a_client_that_leaves_meanwhile_leaves_nothing_and_can_repeat_at_once(shop):
    client, before = await shop.start(worktrees=shop.held_setup()), shop.everything()
    params = {"cwd": client.cwd, "key": "fix", "worktree": True, "idempotencyKey": "once"}

    async def begin_and_leave(nth):
        leaving = await shop.daemon.connect()
        await leaving.start("sessions.create", **params)
        await shop.until_setups(nth)
        await leaving.close()

    await begin_and_leave(1)
    await until(lambda: shop.daemon.events("worktree.discarded"))
    assert (shop.everything(), await shop.keys()) == (before, [])

    await begin_and_leave(2)
    repeat = await client.start("sessions.create", **params)
    await shop.until_setups(3)
    shop.daemon.release("setup")
    assert (await repeat)["worktree"]["branch"] == "gatewayd/fix"
    assert shop.git("worktree", "list").count("\n") == 2


async def test_delete_refuses_unmerged_work_and_removes_a_clean_worktree(shop):
    await shop.start()
    _, *rest = shop.everything()
    path = await shop.task("fix", ONE)
    shop.git("add", "new", at=path)
    shop.git("commit", "-m", "Committed is not merged", at=path)

    error = await refusal(shop.do("delete", "fix"))
    assert (error.reason, error.error["data"]["files"]) == ("unmerged_changes", ["new"])
    editor = await shop.daemon.editor()
    session_id = (await shop.client.status("fix"))["sessionId"]
    assert (await refusal(editor.call("session/delete", sessionId=session_id))).reason == "unmerged_changes"

    shop.git("reset", "HEAD~", at=path)
    await shop.do("merge", "fix")
    await shop.do("delete", "fix")
    files, *after = shop.everything()
    assert (files["new"], after, await shop.keys()) == ("one\n", rest, [])


async def test_retention_spares_unmerged_work_until_it_is_merged(shop):
    await shop.start()
    unmerged, clean = await shop.task("unmerged", ONE), await shop.task("clean")
    await shop.daemon.stop()
    await shop.start(patch=TIDIES_OFTEN + A_DAY_HAS_PASSED, sessions={"retention": "24h"})

    await until(lambda: shop.daemon.events("worktree.discarded"))
    assert (await shop.keys(), unmerged.exists(), clean.exists()) == (["unmerged"], True, False)
    await shop.do("merge", "unmerged")
    await until(lambda: not unmerged.exists())
    assert files_in(shop.path)["new"] == "one\n"


async def test_a_snapshot_expires_after_a_week_and_its_session_stays_under_the_project(shop):
    await shop.start()
    await shop.task("old")
    await shop.task("young")
    old = (await shop.do("discard", "old"))["snapshot"]
    await shop.daemon.stop()
    await shop.start(patch=hours_later(2))
    young = (await shop.do("discard", "young"))["snapshot"]
    await shop.daemon.stop()
    await shop.start(patch=hours_later(7 * 24 + 1))

    await until(lambda: old not in shop.git("for-each-ref"))
    await shop.daemon.stop()
    assert shop.git("for-each-ref", "--format=%(refname)", "refs/gatewayd") == f"{young}\n"
    await shop.start()
    assert await shop.keys(cwd=str(shop.path)) == ["old", "young"]


async def test_a_fork_that_shares_the_worktree_inherits_it(shop):
    await shop.start()
    path = await shop.task("fix", ONE)
    row = await shop.do("fork", "fix", newKey="fork")
    assert (row["cwd"], row["worktree"]) == (str(path), None)

    await shop.do("delete", "fix")
    assert (await refusal(shop.do("delete", "fork"))).reason == "unmerged_changes"
    assert changed(await shop.do("merge", "fork")) == {"new": "added"}


async def test_it_inherits_it_even_if_the_daemon_dies_as_the_original_is_deleted(shop):
    await shop.start(patch=DIES_BEFORE_LETTING_GO)
    await shop.task("fix", ONE)
    await shop.do("fork", "fix", newKey="fork")
    await refusal(shop.do("delete", "fix"))
    await shop.daemon.process.wait()

    await shop.start()
    assert changed(await shop.do("merge", "fork")) == {"new": "added"}
    assert await shop.keys() == ["fork"]


async def test_a_fork_with_a_worktree_is_a_sibling_of_an_original_that_has_one(shop):
    client, before = await shop.start(), files_in(shop.path)
    original = await shop.task("fix", ONE)
    assert (await shop.run("sessions", "fork", "fix", "--worktree", "-s", "fork"))[0] == "fork\n"
    await client.turn("fork", writing({"other": "two\n"}))
    assert files_in(original) == before | ONE

    await shop.do("discard", "fix")
    assert changed(await shop.do("merge", "fork")) == {"new": "added", "other": "added"}
    assert files_in(shop.path) == before | ONE | {"other": "two\n"}


async def test_a_fork_of_a_session_in_the_checkout_begins_as_that_stands(shop):
    client = await shop.start()
    await client.turn(await client.create("plain"), writing(ONE))
    row = await shop.do("fork", "plain", newKey="fork", worktree=True)
    assert files_in(Path(row["cwd"])) == files_in(shop.path)
    assert (row["worktree"]["branch"], changed(await shop.do("diff", "fork"))) == ("gatewayd/fork", {})


async def test_a_forks_worktree_may_be_discarded_while_its_agent_starts(shop):
    client = await shop.start(FORKS_WHEN_TOLD)
    await client.turn(await client.create("plain"), "hello")
    release = shop.daemon.release

    forking = await client.start("sessions.fork", key="plain", newKey="fork", worktree=True)
    await until(lambda: shop.daemon.agent_received("session/fork"))
    discarding = await client.start("sessions.discard", key="fork")
    await client.call("gateway.status")
    release("fork")
    await discarding
    assert (await forking)["worktree"] is None


async def test_a_restart_waits_for_a_worktree_that_is_being_made(shop):
    client = await shop.start(worktrees=shop.held_setup(), spawn_options={})
    prompting = asyncio.create_task(shop.run("prompt", "-w", "-s", "fix", writing(ONE)))
    await shop.until_setups(1)
    await client.start("gateway.restart")
    await until(lambda: shop.daemon.events("gateway.restarting"))
    shop.daemon.release("setup")

    await prompting
    await until(lambda: client.closed)
    assert (await shop.run("sessions", "merge", "fix"))[1] == "Merged 1 file.\n"
    assert shop.setups() == 1


async def test_a_restart_waits_for_a_merge(shop):
    client = await shop.start(spawn_options={})
    await shop.task("fix", ONE)
    shop.git("config", "filter.slow.smudge", f"{HELD}; cat")
    (shop.path / ".git/info/attributes").write_text("new filter=slow\n")
    merging = asyncio.create_task(shop.run("sessions", "merge", "fix"))
    await shop.until_setups(1)
    await client.start("gateway.restart")
    await until(lambda: shop.daemon.events("gateway.restarting"))
    shop.daemon.release("setup")

    assert (await merging)[1] == "Merged 1 file.\n"
    await until(lambda: client.closed)
    assert (await shop.run("sessions", "merge", "fix"))[1] == "Nothing to merge.\n"
    assert files_in(shop.path)["new"] == "one\n"


async def test_a_setup_that_outlasts_a_restart_is_run_again(shop):
    await shop.start(worktrees=shop.held_setup(), spawn_options={}, patch=SHORT_WAIT_FOR_A_RESTART)
    prompting = asyncio.create_task(shop.run("prompt", "-w", "-s", "fix", writing(ONE)))
    await shop.until_setups(1)
    await shop.run("restart")
    await shop.until_setups(2)
    shop.daemon.release("setup")

    await prompting
    assert files_in(shop.root / "project-fix")["new"] == "one\n"
    assert shop.git("for-each-ref", "refs/gatewayd").count("\n") == 1


async def test_a_restore_has_the_worktrees_that_are_still_there_and_leaves_newer_ones_alone(shop):
    await shop.start()
    await shop.task("kept", ONE)
    await shop.task("reused")
    backup = str(shop.daemon.root / "backup.db")
    await shop.run("backup", backup)
    await shop.do("delete", "reused")
    newer = await shop.task("reused", {"newer": "two\n"})
    await shop.daemon.stop()
    await shop.run("restore", backup)
    await shop.start()

    assert changed(await shop.do("merge", "kept")) == {"new": "added"}
    assert (await refusal(shop.do("merge", "reused"))).reason == "worktree_missing"
    await shop.do("discard", "reused")
    assert shop.git("status", "--short", "--branch", at=newer) == "## gatewayd/reused\n?? newer\n"


async def test_an_imported_session_does_not_own_the_worktree(shop, make_daemon):
    await shop.start()
    path = await shop.task("fix", ONE)
    file, elsewhere = str(shop.daemon.root / "sessions.json"), Shop(make_daemon())
    await shop.run("sessions", "export", file)
    client = await elsewhere.start()
    await elsewhere.run("sessions", "import", file)

    row = await client.status("fix")
    assert (row["cwd"], row["worktree"]) == (str(path), None)
    await elsewhere.do("delete", "fix")
    assert changed(await shop.do("merge", "fix")) == {"new": "added"}

"""Each gets a clear error, and changes nothing."""

import os
import shutil

from tests.subagents.support import HOLD, prompted, spawn
from tests.support.client import refusal
from tests.worktrees.rig import Shop, changed


async def check_refused(shop, call, reason, words):
    before = shop.everything(), await shop.keys()
    error = await refusal(call)
    assert error.reason == reason and words in error.message, error
    assert (shop.everything(), await shop.keys()) == before


async def test_no_repository_and_no_commit_yet(daemon):
    shop = Shop(daemon)
    await shop.start()
    for words in ("is not in a git repository", "has no commit yet"):
        status, _, err = await daemon.cli("prompt", "--worktree", "hello")
        assert status == 1 and words in err
        assert await shop.keys() == [] and not shop.root.exists()
        shop.git("init")


async def test_no_git_and_too_old_a_one(shop):
    git, usual = shop.own_git(), shop.daemon.env["PATH"]
    shop.daemon.env["PATH"] = str(git.parent)
    client = await shop.start()
    shop.daemon.env["PATH"] = usual  # for the test's own git
    await shop.task("fix", {"new": "one\n"})
    real = os.readlink(git)

    git.unlink()
    await check_refused(shop, client.create(worktree=True), "git_missing", "Install it")
    for verb in ("diff", "merge", "discard", "delete"):
        await check_refused(shop, shop.do(verb, "fix"), "git_missing", "Install it")

    git.write_text(f'#!/bin/sh\ncase "$*" in *" version") echo git version 2.34.1;; *) exec {real} "$@";; esac\n')
    git.chmod(0o755)
    for call in (client.create(worktree=True), shop.do("merge", "fix")):
        await check_refused(shop, call, "git_too_old", "2.38 or later")
    assert changed(await shop.do("diff", "fix")) == {"new": "added"}


async def test_a_name_or_a_base_that_is_taken_unknown_or_like_an_option(shop):
    client = await shop.start()
    await client.create("session")
    shop.git("branch", "gatewayd/branch")
    (shop.root / "project-path").mkdir(parents=True)
    for params, reason, words in (
        ({"key": "branch"}, "branch_taken", "gatewayd/branch exists"),
        ({"key": "path"}, "path_taken", "project-path exists"),
        ({"key": "session"}, "key_taken", "session"),
        ({"key": "--force"}, "invalid_name", "looks like an option"),
        ({"label": "-b"}, "invalid_name", "looks like an option"),
        ({"base": "--all"}, "unknown_base", "'--all' is no branch"),
        ({"base": "nowhere"}, "unknown_base", "'nowhere' is no branch"),
        ({"agentId": "nobody"}, "unknown_agent", "nobody"),
        ({"base": "main", "worktree": False}, "invalid_params", "only with `worktree`"),
    ):
        await check_refused(shop, client.create(**{"worktree": True, **params}), reason, words)
    status, _, err = await shop.daemon.cli("prompt", "--base", "main", "hello")
    assert status == 2 and "only with --worktree" in err


async def test_a_merge_or_discard_during_a_turn_in_that_worktree(shop):
    client = await shop.start()
    await shop.task("fix", {"new": "one\n"})
    run = await client.send_to("fix", HOLD)
    await prompted(shop.daemon, 2)
    for verb in ("merge", "discard"):
        await check_refused(shop, shop.do(verb, "fix"), "session_busy", "An agent is working in")
    assert changed(await shop.do("diff", "fix")) == {"new": "added"}

    await spawn(client, "fix", HOLD)  # which shares it
    await client.call("sessions.cancel", runId=run)
    await client.wait(run)
    await check_refused(shop, shop.do("merge", "fix"), "session_busy", "An agent is working in")


async def test_a_merge_while_the_project_is_mid_rebase(shop):
    await shop.start()
    await shop.task("fix", {"new": "one\n"})
    shop.commit({"notes": "on main\n"})
    shop.git("switch", "-c", "topic", "HEAD~")
    shop.commit({"notes": "on topic\n"})
    shop.git("rebase", "main", check=False)

    await check_refused(shop, shop.do("merge", "fix"), "repository_busy", "in the middle of a rebase")
    shop.git("rebase", "--abort")
    assert changed(await shop.do("merge", "fix")) == {"new": "added"}


async def test_a_worktree_that_someone_deleted_can_only_be_discarded_or_deleted(shop):
    await shop.start()
    for key in ("one", "two"):
        shutil.rmtree(await shop.task(key))
    for verb in ("diff", "merge"):
        await check_refused(shop, shop.do(verb, "one"), "worktree_missing", "was deleted or moved")

    await shop.do("discard", "one")
    await shop.do("delete", "two")
    assert shop.git("branch") == "* main\n" and shop.git("worktree", "list").count("\n") == 1


async def test_a_setup_that_fails_is_quoted(shop):
    client = await shop.start(worktrees=shop.with_setup("touch half built; echo no such package >&2; exit 3"))
    await check_refused(shop, client.create("fix", worktree=True), "setup_failed", "status 3.\nno such package")


async def test_a_prompt_that_is_refused_leaves_no_worktree(shop):
    await shop.start()
    before = shop.everything()
    status, _, err = await shop.daemon.cli("prompt", "--worktree", "--model", "huge", "hello")
    assert status == 1 and "small" in err
    assert (shop.everything(), await shop.keys()) == (before, [])


async def test_a_deleted_worktree_keeps_its_name_until_it_is_discarded(shop):
    await shop.start()
    path = await shop.task("fix a")
    shop.git("worktree", "remove", str(path))
    shop.git("branch", "-D", "gatewayd/fix-a")

    assert (await refusal(shop.task("fix-a"))).reason == "path_taken"
    await shop.do("discard", "fix a")
    assert await shop.task("fix-a") == path

"""Starting a task in a worktree, reading its changes, and keeping or dropping them."""

import json
import subprocess

from tests.cli.terminal import HOSTILE, Terminal, assert_harmless
from tests.subagents.support import HOLD, prompted, spawn
from tests.support.client import refusal
from tests.worktrees.rig import LINES, changed, files_in, writing


async def test_from_the_command_line_a_task_is_started_read_and_merged_twice(shop):
    shop.leave_work_lying_about()
    own, before = shop.users_own(), files_in(shop.path)
    client = await shop.start()
    work = {"calc.py": LINES + "more\n", "new": "one\n"}

    _, hint = await shop.run("prompt", "--worktree", "-s", "fix", writing(work))
    path = shop.root / "project-fix"
    assert str(path) in hint and "sessions diff fix" in hint
    assert (await client.status("fix"))["worktree"] == {
        "path": str(path),
        "branch": "gatewayd/fix",
        "project": str(shop.path),
    }
    assert shop.daemon.agent_received("session/new")[0]["params"]["cwd"] == str(path)
    assert (files_in(path), files_in(shop.path)) == (before | work, before)

    stat, _ = await shop.run("sessions", "diff", "fix", "--stat")
    assert stat.split() == ["modified", "+1", "-0", "calc.py", "added", "+1", "-0", "new"]
    patch, _ = await shop.run("sessions", "diff", "fix")
    assert shop.git("apply", "--check", "--numstat", stdin=patch) == "1\t0\tcalc.py\n1\t0\tnew\n"

    shop.write({"calc.py": "mine\n" + LINES})
    assert await shop.run("sessions", "merge", "fix") == (stat, "Merged 2 files.\n")
    assert await shop.run("sessions", "merge", "fix") == ("", "Nothing to merge.\n")
    await client.turn("fix", writing({"new": "two\n"}))
    assert changed(json.loads((await shop.run("sessions", "merge", "fix", "--json"))[0])) == {"new": "modified"}
    assert files_in(shop.path) == before | {"calc.py": f"mine\n{LINES}more\n", "new": "two\n"}
    assert shop.users_own() == own


async def test_a_conflict_names_its_files_and_merges_once_the_two_agree(shop):
    client = await shop.start()
    await shop.task("fix", {"notes": "theirs\n", "new": "harmless\n"})
    shop.write({"notes": "mine\n"})
    before = shop.everything()

    status, out, err = await shop.daemon.cli("sessions", "merge", "fix", "--json")
    assert (status, json.loads(out)["error"]["data"]) == (1, {"reason": "merge_conflict", "files": ["notes"]})
    assert "conflict in 'notes'" in err
    assert shop.everything() == before

    await client.turn("fix", writing({"notes": "both\n"}))
    shop.write({"notes": "both\n"})
    await shop.do("merge", "fix")
    assert files_in(shop.path) == before[0] | {"notes": "both\n", "new": "harmless\n"}


async def test_the_command_that_discard_prints_brings_the_work_back_whatever_gits_config(shop):
    shop.git("config", "diff.noprefix", "true")
    shop.git("config", "color.ui", "always")
    client, before = await shop.start(), files_in(shop.path)
    work = {"notes": "second\n", "picture": "\0\1\2"}
    path = await shop.task("fix", work)

    _, said = await shop.run("sessions", "discard", "fix")
    assert not path.exists() and files_in(shop.path) == before
    assert shop.git("branch", "--format=%(refname:short)") == "main\n"
    assert (await client.status("fix"))["worktree"] is None
    assert "refs/gatewayd/discarded/fix-" in (await client.history("fix"))[-1][1]

    subprocess.run(said.rpartition(": ")[2], shell=True, check=True, cwd=shop.path, env=shop.daemon.env)
    assert files_in(shop.path) == before | work


async def test_a_discarded_session_says_so_and_goes_on_once_it_is_moved(shop):
    client = await shop.start()
    await shop.task("fix")
    assert "git apply" not in (await shop.run("sessions", "discard", "fix"))[1]  # which refuses an empty patch

    for verb in ("diff", "merge", "discard"):
        error = await refusal(shop.do(verb, "fix"))
        assert (error.reason, error.message) == ("no_worktree", "The worktree of session 'fix' was discarded.")
    await shop.do("patch", "fix", cwd=str(shop.path))
    assert await client.turn("fix", "!say(os.getcwd())") == str(shop.path)


async def test_with_a_base_it_starts_at_that_commit_and_merges_only_its_own_changes(shop):
    shop.git("tag", "v1")
    old = files_in(shop.path)
    shop.commit({"notes": "second\n"})
    shop.write({"draft": "untracked\n"})
    await shop.start()

    await shop.run("prompt", "-w", "--base", "v1", "-s", "fix", writing({"new": "one\n"}))
    assert files_in(shop.root / "project-fix") == old | {"new": "one\n"}
    await shop.do("merge", "fix")
    assert files_in(shop.path) == old | {"notes": "second\n", "draft": "untracked\n", "new": "one\n"}


async def test_without_a_worktree_a_diff_has_the_uncommitted_changes(shop):
    client = await shop.start()
    await client.turn(await client.create("plain"), writing({"notes": "second\n", "new": "one\n"}))

    assert changed(await shop.do("diff", "plain")) == {"notes": "modified", "new": "added"}
    assert changed(await shop.do("diff", "plain", path="new")) == {"new": "added"}
    assert (await refusal(shop.do("diff", "plain", path="../config.toml"))).reason == "invalid_path"
    assert (await refusal(shop.do("merge", "plain"))).reason == "no_worktree"
    assert (await client.status("plain"))["worktree"] is None


async def test_asking_for_a_worktree_never_prompts_a_session_that_works_in_the_checkout(shop):
    client = await shop.start()
    await client.create("plain")
    await shop.task("moved")
    await shop.do("patch", "moved", cwd=str(shop.path))

    for key in ("plain", "moved"):
        status, _, err = await shop.daemon.cli("prompt", "-w", "-s", key, "hello")
        assert status == 1 and "does not work in a worktree of its own" in err
    assert shop.daemon.agent_received("session/prompt") == []


async def test_it_is_listed_found_and_loaded_under_the_project_and_the_worktree(shop):
    client = await shop.start()
    path = await shop.task("fix")
    await client.turn("fix", "marzipan")

    for cwd, keys in ((shop.path, ["fix"]), (path, ["fix"]), (shop.daemon.root, [])):
        assert await shop.keys(cwd=str(cwd)) == keys
        found = await client.call("sessions.search", query="marzipan", cwd=str(cwd))
        assert sorted({match["key"] for match in found["matches"]}) == keys

    editor = await shop.daemon.editor()
    [listed] = (await editor.call("session/list", cwd=editor.cwd))["sessions"]
    await editor.load(listed["sessionId"])
    await editor.prompt(listed["sessionId"], "!say(os.getcwd())")
    assert editor.text() == f"echo: marzipan{path}"


async def test_a_viewer_may_only_diff(shop):
    client = await shop.start()
    await shop.task("fix", {"new": "one\n"})
    viewer = await shop.daemon.websocket((await client.call("tokens.create", name="wall", role="viewer"))["token"])
    before = shop.everything()

    assert "+one\n" in (await viewer.call("sessions.diff", key="fix"))["patch"]
    for method in ("sessions.merge", "sessions.discard"):
        assert (await refusal(viewer.call(method, key="fix"))).reason == "forbidden"
    assert (await refusal(viewer.create(worktree=True))).reason == "forbidden"
    assert shop.everything() == before


async def test_control_characters_reach_a_pipe_exactly_and_never_a_terminal(shop):
    await shop.start()
    name = f"name{HOSTILE}\nforged"
    await shop.task("fix", {name: f"text{HOSTILE}\n"})
    assert f"+text{HOSTILE}\n" in (await shop.run("sessions", "diff", "fix"))[0]

    async def check(expected_status, shown, *words):
        terminal = Terminal(200)
        try:
            await terminal.start(shop.daemon, "sessions", *words)
            assert await terminal.exit_status() == expected_status
        finally:
            terminal.close()
        assert_harmless(terminal.raw.decode())
        assert shown in terminal.text
        assert not any(line.startswith("forged") for line in terminal.lines)

    await check(0, "+text", "diff", "fix")
    await check(0, "forged", "diff", "fix", "--stat")
    await check(1, "unmerged changes in", "delete", "--yes", "fix")
    await check(0, "Merged 1 file", "merge", "fix")


async def test_a_turn_beside_another_top_level_session_says_so_once(shop):
    client, editor = await shop.start(), await shop.daemon.editor()
    session = await editor.new_session(sessionKey="second")
    await client.turn(await client.create("first"), "done before it")
    await editor.prompt(session, "alone")
    assert editor.notices() == []

    await client.send_to("first", HOLD)
    child = await spawn(client, "first", HOLD)
    await prompted(shop.daemon, 4)
    await shop.task("apart", {"new": "one\n"})
    for text in ("in company", "again"):
        await editor.prompt(session, text)

    assert editor.notices() == ["shared_directory"]
    for key in ("first", "apart", child.key):
        assert "system" not in dict(await client.history(key))

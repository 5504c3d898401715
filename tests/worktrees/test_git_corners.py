"""Repositories, settings and files that are out of the ordinary."""

import asyncio
import os
import shutil
import stat

import pytest

from tests.support.client import refusal
from tests.worktrees.repositories import Bench, changes, plain

LINES = "".join(f"line {number}\n" for number in range(10))
FILES = {"a": LINES, "src/b": "b\n", "docs/c": "c\n", ".gitignore": "*.log\n"}
# Root may read and write anything, unless CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH are dropped (PR_CAPBSET_DROP).
HEEDING_PERMISSIONS = """
import ctypes, os
if os.getuid() == 0:
    assert [ctypes.CDLL(None).prctl(24, capability, 0, 0, 0) for capability in (1, 2)] == [0, 0]
"""


@pytest.fixture
async def bench(daemon):
    bench = await Bench(daemon).with_pausing_git().start(patch=HEEDING_PERMISSIONS)
    bench.project.init(FILES)
    return bench


@pytest.fixture
def project(bench):
    return bench.project


@pytest.fixture
async def task(bench):
    return await bench.task()


async def conflicts(task):
    """Of a merge, which must change nothing."""
    before = task.bench.project.files()
    error = await refusal(task.merge())
    assert (error.reason, task.bench.project.files()) == ("merge_conflict", before)
    return error.error["data"]["files"]


async def round_trip(bench, project):
    """Each operation on an edit and a file that is not UTF-8."""
    before, own = project.files(), project.users_own()
    task = (await bench.task(project.path)).write({"a": "new\n"})
    (task / "latin").write_bytes(b"d\xe9j\xe0\n")
    diff, work = await task.diff(), {"a": ("file", b"new\n"), "latin": ("file", b"d\xe9j\xe0\n")}
    assert changes(diff) == {"a": "modified", "latin": "added"}
    project.git("apply", "--check", stdin=diff["patch"].encode())
    assert diff["patch"].count("diff --git") == 2
    await task.merge()
    snapshot = (await task.discard())["snapshot"]
    assert project.git("show", f"{snapshot}:a") == "new"
    assert (project.files(), project.users_own()) == (before | work, own)


async def test_a_session_in_a_subdirectory_has_the_whole_repository(bench, project):
    task = await bench.task(project / "src")
    assert (task.cwd, task.files()) == (str(task / "src"), plain(FILES))
    task.write(work := {"src/b": "inside\n", "a": "outside\n"})
    assert changes(await task.diff()) == changes(await task.merge()) == dict.fromkeys(work, "modified")
    assert project.files() == plain(FILES | work)


async def test_a_project_that_is_a_linked_worktree(bench, project):
    project.git("worktree", "add", "../linked")
    await round_trip(bench, bench.folder("linked").write({"src/b": "uncommitted\n"}))
    assert project.files() == plain(FILES)
    assert bench.traces() == [str(project / ".git/worktrees/linked")]


async def test_a_linked_worktree_of_a_bare_repository(bench, project):
    project.git("clone", "--bare", ".", "../bare.git")
    bench.folder("bare.git").git("worktree", "add", "../linked")
    await round_trip(bench, bench.folder("linked"))


async def test_a_sha256_repository(bench):
    await round_trip(bench, bench.folder("sha256").init(FILES, "--object-format=sha256"))


@pytest.mark.parametrize("setting", ["core.splitIndex", "core.ignoreStat", "feature.manyFiles", "diff.noprefix"])
async def test_a_setting_of_the_users(bench, project, setting):
    project.git("config", setting, "true")
    await round_trip(bench, project.commit({"a": "written under that setting\n"}))


@pytest.mark.parametrize("committed", [True, False])
async def test_submodules_are_refused(bench, project, committed):
    library = bench.folder("library").init({"code": "code\n"})
    project.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.path), "vendor/library")
    if committed:
        project.commit()
    error = await refusal(bench.task())
    assert (error.reason, "vendor/library" in error.message, bench.traces()) == ("has_submodules", True, [])


async def test_the_users_nested_repository_is_left_alone(bench, project):
    project.at("nested").init({"code": "code\n"})
    task = await bench.task()
    assert task.files() == plain(FILES)
    await task.write({"a": "new\n"}).merge()
    assert project.files() == plain(FILES | {"a": "new\n", "nested/code": "code\n"})


@pytest.mark.parametrize(("path", "staged"), [("nested", False), ("nested", True), ("a", False)])
async def test_the_agents_nested_repository_blocks_a_merge_and_outlives_a_discard(project, task, path, staged):
    (task / path).unlink(missing_ok=True)
    commit = task.at(path).init({"code": "code\n"}).git("rev-parse", "HEAD")
    if staged:
        task.git("add", path)
    assert (await refusal(task.merge())).reason == "nested_repository"
    assert project.files() == plain(FILES)
    kept = project.at((await task.discard())["directory"]).at(path)
    assert (kept.files(), kept.git("rev-parse", "HEAD")) == (plain({"code": "code\n"}), commit)


async def test_a_committed_nested_repository_is_merged_once_its_git_directory_is_removed(project, task):
    task.at("nested").init({"code": "code\n"})
    shutil.rmtree(task.commit() / "nested/.git")
    assert changes(await task.merge()) == {"nested/code": "added"}
    assert project.files() == plain(FILES | {"nested/code": "code\n"})


async def test_a_worktree_that_was_made_a_repository_of_its_own_outlives_a_discard(project, task):
    (task / ".git").unlink()
    commit = task.init({"a": "new\n"}).git("rev-parse", "HEAD")
    assert changes(await task.diff()) == {"a": "modified"}
    assert project.at((await task.discard())["directory"]).git("log", "--format=%H") == commit


@pytest.mark.parametrize("place", ["shared config", "rewritten .git", "nested repository"])
async def test_no_program_that_the_agent_has_set_up_runs(bench, project, task, place):
    tools = bench.folder("tools")
    for name in ("program", "reference-transaction", "post-index-change", "post-checkout", "post-merge"):
        tools.write({name: f'#!/bin/sh\necho "$0" >> {tools / "ran"}\n'})
        (tools / name).chmod(0o755)
    settings = ["core.fsmonitor", "diff.external", "diff.own.command", "diff.own.textconv"]
    attributes, configured = {".gitattributes": "* diff=own filter=own\n"}, task
    if place != "shared config":
        settings += ["filter.own.clean", "filter.own.smudge"]
        configured = (task.at("nested") if place == "nested repository" else bench.folder("other")).init(
            FILES | attributes
        )
    if place == "nested repository":
        task.git("add", "nested")
        configured.write({"a": LINES.upper()})
    for setting in settings:
        configured.git("config", setting, str(tools / "program"))
    configured.git("config", "core.hooksPath", str(tools.path))
    if place == "rewritten .git":
        task.write({".git": f"gitdir: {configured / '.git'}\n"})
    task.write(attributes | {"a": LINES.upper()})

    assert "+LINE 0\n" in (await task.diff())["patch"]
    if place == "nested repository":
        assert (await refusal(task.merge())).reason == "nested_repository"
    else:
        await task.merge()
        assert (await bench.task(task.path)).files() == project.files() == task.files()
    discarded = await task.discard()

    assert not (tools / "ran").exists()
    if place == "nested repository":
        configured = project.at(discarded["directory"]).at("nested")
    (project if place == "shared config" else configured).run("status")  # as plain git would have
    assert (tools / "ran").exists()


@pytest.mark.parametrize(
    ("ignored", "added"), [("x.log", "x.log"), ("x.log", "x.log/inner"), ("out/x.log", "out"), ("docs/x.log", "docs")]
)
async def test_an_ignored_file_in_the_way_is_a_conflict(project, task, ignored, added):
    project.write({ignored: "the user's\n"})
    shutil.rmtree(task / added, ignore_errors=True)
    task.write({added: "the agent's\n"}).git("add", "--force", added)
    assert await conflicts(task) == [added]


async def test_a_file_that_the_agent_ignores_is_not_deleted(bench, project):
    project.write({"notes": "untracked\n"})
    task = (await bench.task()).write(work := {".gitignore": "notes\na\n", "notes": "edited\n"})
    task.git("rm", "--cached", "a")
    assert changes(await task.merge()) == dict.fromkeys(work, "modified")
    await task.write({"notes": "again\n"}).merge()
    assert project.files() == plain(FILES | work | {"notes": "again\n"})


async def test_a_deleted_file_that_an_index_still_has_does_not_come_back(bench, project):
    (project / "a").unlink()
    task = await bench.task()
    (task.commit({"draft": "draft\n"}) / "draft").unlink()
    assert changes(await task.diff()) == {}
    assert changes(await (await bench.task()).merge()) == {}
    assert not (project / "a").exists()


async def test_an_index_with_conflicts(bench, project):
    project.write({"a": "stashed\n"}).git("stash")
    (project / "a").unlink()
    assert project.commit().run("stash", "pop").returncode == 1
    (project / "a").unlink()
    assert (await bench.task()).files() == project.files()


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
async def test_edits_that_an_index_overlooks_are_seen(project, task, flag):
    for folder, line in ((project, "line 0"), (task, "line 9")):
        folder.git("update-index", flag, "a")
        folder.write({"a": LINES.replace(line, "edited")})
    own = project.users_own()
    assert changes(await task.merge()) == {"a": "modified"}
    assert (project / "a").read_text() == LINES.replace("line 0", "edited").replace("line 9", "edited")
    task.write({"a": "last\n"})
    assert project.texts_of((await task.discard())["snapshot"])["a"] == "last\n"
    assert project.users_own() == own


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
async def test_what_a_sparse_checkout_lacks_is_not_deleted(bench, project, index):
    project.git("switch", "--create", "ahead")
    project.commit({"docs/c": "ahead\n"}).git("switch", "main")
    project.git("sparse-checkout", "set", "--cone", index, "src")
    task = await bench.task()
    assert task.files() == project.files() == plain({name: FILES[name] for name in FILES.keys() - {"docs/c"}})
    own = project.users_own()
    assert changes(await task.write({"src/b": "new\n", "outside/d": "d\n"}).merge()) == {
        "src/b": "modified",
        "outside/d": "added",
    }
    assert (project.files(), project.users_own()) == (task.files(), own)
    task.git("merge", "ahead")
    assert changes(await task.diff()) == {"docs/c": "modified"}
    assert await conflicts(task) == ["docs/c"]
    assert project.texts_of((await task.discard())["snapshot"])["docs/c"] == "ahead\n"


@pytest.mark.parametrize("attributes_by", ["user", "agent"])
async def test_the_users_filter_is_applied_both_ways(bench, project, attributes_by):
    project.git("config", "filter.wrap.clean", "sed s/^/stored:/")
    project.git("config", "filter.wrap.smudge", "sed s/^stored://")
    attributes = {".gitattributes": "*.big filter=wrap\n"}
    project.commit(attributes | {"old.big": "old\n"} if attributes_by == "user" else {".gitattributes": "*.py text\n"})
    task = await bench.task()
    assert task.files() == project.files()
    await task.write(work := attributes | {"old.big": "edited\n", "new.big": "new\n"}).merge()
    assert project.files() == plain(FILES | work)
    assert project.texts_of((await task.discard())["snapshot"])["new.big"] == "stored:new\n"


async def test_a_filter_that_fails_changes_nothing(bench, project, task):
    for name, value in {"clean": "cat", "smudge": "false", "required": "true"}.items():
        project.git("config", f"filter.broken.{name}", value)
    task.write({".gitattributes": "z filter=broken\n", "a": "new\n", "z": "z\n"})
    assert (await refusal(task.merge())).reason == "git_failed"
    assert project.files() == plain(FILES)


async def test_a_private_file_stays_private(project, task):
    for path in ("a", "src/b"):
        (project / path).chmod(0o600)
    (task.write({"a": "new\n"}) / "src/b").chmod(0o755)
    await task.merge()
    assert [stat.S_IMODE((project / path).stat().st_mode) for path in ("a", "src/b")] == [0o600, 0o700]
    assert (project / "a").read_text() == "new\n"


async def test_a_read_only_directory_undoes_the_merge(bench, project, task):
    (task.write({"a": "new\n", "added/file": "new\n", "src/b": "new\n"}) / "docs/c").unlink()
    (project / "src").chmod(0o555)
    traces = bench.traces()
    assert (await refusal(task.merge())).message == f"{project / 'src/b'}: Permission denied."
    assert (project.files(), bench.traces(), (project / "added").exists()) == (plain(FILES), traces, False)
    (project / "src").chmod(0o755)
    await task.merge()
    assert project.files() == task.files()


async def test_a_worktree_with_a_read_only_directory_is_discarded(bench, project, task):
    (task.write({"cache/file": "built\n"}) / "cache").chmod(0o555)
    assert project.texts_of((await task.discard())["snapshot"]) == FILES | {"cache/file": "built\n"}
    assert bench.traces() == []


@pytest.mark.parametrize("closed", ["new/file", "new", "src"])
async def test_what_cannot_be_read_outlives_a_discard(project, task, closed):
    (task.write(work := {"new/file": "work\n", "src/b": "work\n"}) / closed).chmod(0)
    kept = project.at((await task.discard())["directory"])
    (kept / closed).chmod(0o700 if (kept / closed).is_dir() else 0o600)
    assert kept.files() == plain(FILES | work)


@pytest.mark.parametrize("after", ["merge-tree", "--modified"])
@pytest.mark.parametrize("path", ["src/b", "docs/c", "src/new"])
async def test_a_file_that_the_user_writes_during_a_merge_is_kept(bench, project, task, after, path):
    (task.write({"a": "new\n", "src/b": "new\n", "src/new": "new\n"}) / "docs/c").unlink()
    bench.pause_git("after", after)
    merging = asyncio.ensure_future(refusal(task.merge()))
    await bench.paused_worker()
    project.write({path: "u\n"})
    bench.resume_git()
    assert (await merging).error["data"] == {"reason": "merge_conflict", "files": [path]}
    assert project.files() == plain(FILES | {path: "u\n"})


async def test_a_worktree_that_the_user_has_moved_is_theirs(bench, project, task):
    task.commit({"a": "committed\n"}).write({"new": "untracked\n"})
    project.git("worktree", "move", str(task.path), "../moved")
    assert (await refusal(task.merge())).reason == "worktree_missing"
    await task.discard()
    moved = bench.folder("moved")
    assert moved.files() == plain(FILES | {"a": "committed\n", "new": "untracked\n"})
    assert moved.git("status", "--short", "--branch") == f"## {task.branch}\n?? new"


async def test_a_worktree_outlives_its_repository(project, task):
    task.write({"a": "the only copy\n"})
    shutil.rmtree(project.path)
    assert [(await refusal(call())).reason for call in (task.diff, task.merge)] == ["worktree_missing"] * 2
    assert await task.discard() == {"files": [], "snapshot": None, "directory": str(task.path)}
    assert task.files() == plain(FILES | {"a": "the only copy\n"})


async def test_a_patch_over_the_limit_has_whole_files_and_the_merge_has_all(project, task):
    task.write({"a": "new\n", "huge": ("x" * 1023 + "\n") * 9000, "last": "last\n"})
    diff = await task.diff()
    assert (diff["truncated"], changes(diff)) == (True, {"a": "modified", "huge": "added", "last": "added"})
    assert project.git("apply", "--numstat", "--check", stdin=diff["patch"].encode()) == "1\t10\ta"
    assert not (await task.diff(path="last"))["truncated"]
    await task.merge()
    assert project.files() == task.files()


async def test_an_edit_that_keeps_size_and_time_is_seen_through_the_cached_index(task):
    index = task.git("rev-parse", "--path-format=absolute", "--git-path", "index")
    written = (task / "src/b").stat()
    os.utime(index, (written.st_mtime - 10,) * 2)
    assert changes(await task.diff()) == {}
    assert len(list(task.bench.worktrees.glob(".*/index-*"))) == 1
    os.utime(task.write({"src/b": "B\n"}) / "src/b", ns=(written.st_atime_ns, written.st_mtime_ns))
    assert changes(await task.diff()) == {"src/b": "modified"}


async def test_a_patch_of_latin_text_has_it_as_git_stores_it(project, task):
    project.git("config", "core.autocrlf", "true")
    (task / "latin").write_bytes(b"d\xe9j\xe0\r\n")
    os.utime(task / "latin", (1e9, 1e9))  # old enough for git to trust the index about it
    project.git("apply", "--cached", stdin=(await task.diff())["patch"].encode())
    assert project.run("cat-file", "blob", ":latin").stdout == b"d\xe9j\xe0\n"

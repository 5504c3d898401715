"""`kill -9` while a worktree is made, merged or discarded loses no file, and leaves nothing that nobody owns."""

import asyncio
import contextlib
import os
import shutil
import signal
import time

import psutil
import pytest

from tests.support.client import refusal
from tests.support.waiting import PATIENCE, is_running, until
from tests.worktrees.repositories import Bench, changes, plain

VICTIMS = ["daemon", "all", "worker"]
COMMITTED = {"edited": "old\n", "deleted": "old\n", "swapped": "a file\n", "folder/inner": "old\n", "mine": "old\n"}
OURS = COMMITTED | {"mine": "unstaged\n", "staged": "staged\n", "untracked": "untracked\n"}
THEIRS = {name: OURS[name] for name in ("mine", "staged", "untracked")} | {
    "edited": "new\n",
    "swapped/inner": "now in a directory\n",
    "folder": "now a file\n",
    "added/deep/file": "added\n",
}


@pytest.fixture
async def bench(daemon):
    bench = await Bench(daemon).with_pausing_git().start()
    bench.project.init(COMMITTED).write({"staged": OURS["staged"]}).git("add", "staged")
    bench.project.write(OURS)
    return bench


async def kill(bench, victim, worker, request, meanwhile=lambda: None):
    """Returns once recovery has ended. A daemon that has lost only its worker is not restarted."""
    doomed = [worker, *worker.children(recursive=True)]
    started = psutil.Process(bench.daemon.process.pid).children(recursive=True)
    if victim == "worker":
        worker.kill()
        assert (await refusal(request)).reason == "git_failed"
    else:
        if victim == "all":
            bench.daemon.process.send_signal(signal.SIGSTOP)  # so that it does nothing about the others' end
            for process in doomed:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        await bench.daemon.stop(signal.SIGKILL)
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.resume()
        assert (await refusal(request)).reason == "test_client_closed"
        meanwhile()
        await bench.start()
        await bench.recovered()
    await until(lambda: not any(map(is_running, started)))


async def interrupt(bench, operation, victim, point, **options):
    bench.pause_git(*point)
    request = asyncio.ensure_future(operation)
    await kill(bench, victim, await bench.paused_worker(), request, **options)


async def worked_in(bench):
    task = await bench.task()
    task.commit({"edited": "committed by the agent\n"}).become(plain(THEIRS))
    return task


async def crash_create(bench, victim, point):
    own, refs, name = bench.project.users_own(), bench.project.refs(), "-".join(map(str, ("crash", *point)))
    await interrupt(bench, bench.task(name=name), victim, point)
    assert (bench.traces(), bench.project.refs()) == ([], refs)
    task = await bench.task(name=name)
    assert task.files() == bench.project.files() == plain(OURS)
    await task.discard()
    assert (bench.traces(), bench.project.users_own()) == ([], own)


async def crash_merge(bench, victim, point):
    """Whether the merge that was killed counts."""
    task = await worked_in(bench)
    own, traces = bench.project.users_own(), bench.traces()
    await interrupt(bench, task.merge(), victim, point)
    assert bench.project.files() in (plain(OURS), plain(THEIRS))
    assert (bench.traces(), task.files()) == (traces, plain(THEIRS))
    counts = bench.project.files() == plain(THEIRS)
    assert (changes(await task.merge()) == {}) == counts
    assert bench.project.files() == plain(THEIRS)
    await task.discard()
    assert (bench.traces(), bench.project.users_own()) == ([], own)
    bench.project.become(plain(OURS))
    return counts


async def crash_discard(bench, victim, point):
    task = await worked_in(bench)
    own, refs, tip = bench.project.users_own(), bench.project.refs(), task.git("rev-parse", "HEAD")
    await interrupt(bench, task.discard(), victim, point)
    await bench.recovered()
    if victim == "worker" and (await bench.client.status(task.key))["worktree"]:  # it had yet to change anything
        assert task.files() == plain(THEIRS)
        await task.discard()
    (snapshot,) = bench.project.refs().keys() - refs.keys()
    assert bench.project.texts_of(snapshot) == THEIRS
    assert tip in bench.project.git("rev-list", snapshot).split()
    assert (await bench.client.status(task.key))["worktree"] is None
    assert (bench.traces(), bench.project.files(), bench.project.users_own()) == ([], plain(OURS), own)


@pytest.mark.parametrize(
    ("victim", "point"),
    [("all", ("after", "update-ref")), ("daemon", ("after", "worktree add")), ("worker", ("after", "--reset -u"))],
)
async def test_a_killed_create_leaves_nothing(bench, victim, point):
    await crash_create(bench, victim, point)


@pytest.mark.parametrize(
    ("victim", "point", "counts"),
    [
        ("worker", ("after", "checkout-index"), False),
        ("daemon", ("before", "update-ref"), False),
        ("all", ("after", "update-ref"), True),
    ],
)
async def test_a_killed_merge_is_all_or_nothing(bench, victim, point, counts):
    assert await crash_merge(bench, victim, point) == counts


@pytest.mark.parametrize(
    ("victim", "point"),
    [
        ("daemon", ("before", "write-tree")),
        ("worker", ("after", "update-ref")),
        ("all", ("locked", "update-ref --stdin")),
    ],
)
async def test_a_killed_discard_is_finished(bench, victim, point):
    await crash_discard(bench, victim, point)


@pytest.mark.parametrize("victim", ["all", *(pytest.param(each, marks=pytest.mark.long) for each in VICTIMS[::2])])
async def test_a_merge_that_is_killed_among_its_files_is_undone(bench, victim):
    paths = [f"{'d/' * 20}{number:03}" for number in range(200)]  # each takes longer to replace at this depth
    project = bench.project.commit(dict.fromkeys(paths, "old\n"))
    task = (await bench.task()).write(dict.fromkeys(paths, "new\n"))
    ours, traces = project.files(), bench.traces()
    bench.pause_git("after", "--modified")
    request = asyncio.ensure_future(task.merge())
    worker = await bench.paused_worker()
    bench.resume_git()
    deadline = time.monotonic() + PATIENCE
    while (project / paths[5]).read_text() == "old\n":
        assert time.monotonic() < deadline
    worker.suspend()
    await until(lambda: worker.status() == psutil.STATUS_STOPPED)
    assert [(project / path).read_text() for path in (paths[0], paths[-1])] == ["new\n", "old\n"]
    later = {paths[1]: "the user's, on a merged file\n", paths[-2]: "the user's, on another\n"}
    project.write(later)

    await kill(bench, victim, worker, request)

    assert (project.files(), bench.traces()) == (ours | plain(later), traces)
    project.become(ours)
    assert changes(await task.merge()) == dict.fromkeys(paths, "modified")
    assert project.files() == task.files()


async def test_files_are_kept_if_the_repository_goes_during_a_discard(bench):
    task = await worked_in(bench)
    point = ("before", "write-tree")
    await interrupt(bench, task.discard(), "all", point, meanwhile=lambda: shutil.rmtree(bench.project.path / ".git"))
    (event,) = bench.daemon.events("worktree.discarded")[:1]
    assert bench.project.at(event["left"]).files() == plain(THEIRS)


@pytest.mark.parametrize("point", [("before", "write-tree"), ("before", "for-each-ref")])
async def test_a_directory_that_appears_at_the_path_does_not_replace_the_snapshot(bench, point):
    task = await worked_in(bench)
    await interrupt(bench, task.discard(), "all", point, meanwhile=lambda: task.write({"server.log": "still up\n"}))
    (snapshot,) = [name for name in bench.project.refs() if "/gatewayd/" in name]
    assert bench.project.texts_of(snapshot) == THEIRS
    assert task.files() == plain({"server.log": "still up\n"})


async def test_the_lock_of_another_git_is_left_alone(bench):
    task, lock = await worked_in(bench), bench.project / ".git/packed-refs.lock"

    def lock_a_minute_later():
        os.utime(lock, (lock.stat().st_mtime + 60,) * 2)

    await interrupt(bench, task.discard(), "all", ("locked", "update-ref --stdin"), meanwhile=lock_a_minute_later)
    assert "packed-refs.lock" in bench.daemon.events("worktree.not_cleared")[0]["error"]
    lock.unlink()
    await bench.daemon.stop()
    await (await bench.start()).recovered()
    assert bench.traces() == []


async def calls_of(bench, operation):
    task = None if operation == "create" else await worked_in(bench)
    bench.pause_git("before", nth=0)
    result = await (getattr(task, operation)() if task else bench.task())
    calls = bench.git_calls()
    if operation != "discard":
        await (task or result).discard()
    bench.project.become(plain(OURS))
    return calls


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("victim", VICTIMS)
@pytest.mark.parametrize("operation", ["create", "merge", "discard"])
async def test_a_kill_at_every_call_of_git(bench, operation, victim):
    crash = {"create": crash_create, "merge": crash_merge, "discard": crash_discard}[operation]
    calls = await calls_of(bench, operation)
    assert calls > 10
    outcomes = [await crash(bench, victim, (when, "", nth + 1)) for nth in range(calls) for when in ("before", "after")]
    print(f"{len(outcomes)} points")
    if operation == "merge":
        assert outcomes == sorted(outcomes) and set(outcomes) == {False, True}

import contextlib
import json

import psutil
import pytest

from tests.support.waiting import is_running, until


class Tree(dict):
    """psutil processes by name: "wrapper", "agent", and the four kinds of child."""

    key = run_id = None

    def running(self):
        return {name for name, process in self.items() if is_running(process)}

    def pids(self):
        return {process.pid for process in self.values()}

    async def gone(self):
        await until(lambda: not self.running())


@pytest.fixture
def watch():
    """A pid that the test caused, as a psutil process. If it outlives the test it is killed."""
    watched = []

    def watch(pid):
        watched.append(psutil.Process(int(pid)))
        return watched[-1]

    yield watch
    for process in filter(is_running, watched):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def grow(watch):
    """Start a turn that leaves one child of each kind. It does `then` and ends at `daemon.release(tree.key)`."""

    async def grow(daemon, client, then="", **params):
        tree = Tree()
        tree.key = key = await client.create(**params)
        pids = "{'wrapper': os.getppid(), 'agent': os.getpid(), **{kind: child(kind) for kind in CHILDREN}}"
        tree.run_id = await client.send_to(key, f"!say({pids}); wait_for_file({key!r}); {then}")

        async def answers():
            return [text for role, text in await client.history(key) if role == "assistant"]

        [answer] = await until(answers)
        tree.update({name: watch(pid) for name, pid in json.loads(answer).items()})
        assert tree.running() == {"wrapper", "agent", "plain", "deaf", "detached", "bare"}
        return tree

    return grow

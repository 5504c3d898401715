"""KeyedAsyncQueue: one at a time for a key, in parallel across keys."""

import asyncio

import pytest

from gatewayd.control.agents.keyed_queue import KeyedAsyncQueue
from tests.policy.rig import used, working


class Operations:
    """Each is named by its key and a number, and runs until the test ends it."""

    def __init__(self):
        self.queue = KeyedAsyncQueue()
        self.began = []
        self.tasks = {}
        self.outcomes = {}

    async def submit(self, *names):
        for name in names:
            self.outcomes[name] = asyncio.Future()
            self.tasks[name] = asyncio.create_task(self._run(name))
        await asyncio.sleep(0)

    async def finish(self, name):
        self.outcomes[name].set_result(None)
        await self.ended(name)

    async def ended(self, name):
        await asyncio.wait([self.tasks[name]])
        await asyncio.sleep(0)  # for the next in line to begin

    async def _run(self, name):
        async with self.queue.slot(name[0]):
            self.began.append(name)
            await self.outcomes[name]


@pytest.fixture
def operations():
    return Operations()


async def test_one_key_runs_in_order_while_other_keys_run_beside_it(operations):
    await operations.submit("a1", "a2", "b1", "a3", "b2")
    assert operations.began == ["a1", "b1"]
    for name in ("b1", "b2", "a1"):
        await operations.finish(name)
    assert operations.began == ["a1", "b1", "b2", "a2"]
    await operations.submit("a4")
    for name in ("a2", "a3", "a4"):
        await operations.finish(name)
    assert operations.began[4:] == ["a3", "a4"]


async def test_a_failure_reaches_its_caller_and_does_not_block_the_next(operations):
    await operations.submit("a1", "a2")
    operations.outcomes["a1"].set_exception(failure := OSError())
    await operations.ended("a1")
    assert operations.tasks["a1"].exception() is failure
    assert operations.began == ["a1", "a2"]
    await operations.finish("a2")
    assert len(operations.queue) == 0


@pytest.mark.parametrize(
    ("cancelled", "began"),
    [(["a1"], ["a1", "a2"]), (["a2"], ["a1"]), (["a1", "a2"], ["a1", "a3"])],
    ids=["running", "waiting", "both at once"],
)
async def test_a_cancelled_operation_neither_blocks_the_next_nor_lets_it_jump_in(operations, cancelled, began):
    await operations.submit("a1", "a2", "a3")
    for name in cancelled:
        operations.tasks[name].cancel()
    for name in cancelled:
        await operations.ended(name)
    assert operations.began == began
    for name in sorted(operations.tasks.keys() - cancelled):
        await operations.finish(name)
    assert operations.began[-1] == "a3"
    assert len(operations.queue) == 0


async def test_idle_keys_are_forgotten(operations):
    await operations.submit("a1", "a2", "b1")
    sizes = [len(operations.queue)]
    for name in ("a1", "b1", "a2"):
        await operations.finish(name)
        sizes.append(len(operations.queue))
    assert [*sizes, len(operations.queue)] == [2, 2, 1, 0, 0]


async def test_a_sessions_turns_keep_their_order_while_another_session_works(rig):
    client = await rig.start()
    await working(rig, client, "slow")
    queued = [await client.send_to("slow", text) for text in ("second", "!raise Fail(1, 'third')", "fourth")]
    assert await used(client, "other") == "echo: hello"
    assert (await client.status("slow"))["queued"] == 3
    rig.release("slow")
    assert [(await client.wait(run_id))["status"] for run_id in queued] == ["done", "failed", "done"]
    prompts = [message["params"]["prompt"][0]["text"] for message in rig.agent_received("session/prompt")]
    assert prompts[1:] == ["hello", "second", "!raise Fail(1, 'third')", "fourth"]

"""A daemon is stopped, or killed, at each step of a run and of a hand-over. What counts is what the agent was sent."""

import itertools
import signal
from typing import NamedTuple

import pytest

from tests.sessions.instants import Trace
from tests.sessions.rig import prompts_received
from tests.subagents.support import prompted, say_after, spawn
from tests.support.client import RpcError
from tests.support.waiting import pauses, until

HAND_OVER = "[gatewayd] Sub-agent"
THE_END = "the end of the scene"


class End(NamedTuple):
    number: signal.Signals
    runtime: dict


STOP = End(signal.SIGTERM, {})
KILL = End(signal.SIGKILL, {})  # the next daemon adopts the agents
KILL_ALL = End(signal.SIGKILL, {"adopt_grace": 0})  # it finds only their spools

AGENT = """
import contextlib, signal
signal.signal(signal.SIGTERM, lambda *_: None)  # it goes at the end of stdin, so it records all that it was sent
reading = threading.Lock()

def on_stdin_closed():
    with reading:
        os._exit(0)

def answer(message, answer=answer):
    if (HOME / ("gate-" + message["method"].replace("/", "-"))).exists():
        (HOME / "at-gate").touch()
        wait_for_file("restarted")
    answer(message)

def read_result(run):
    '''It gives up if the daemon goes, and so is still owed the result.'''
    with reading, socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(OSError, ValueError):
        connection.connect(os.environ["AGENT_GATEWAY_SOCKET"])
        wait = line(id=1, method="sessions.wait", params={"runId": run})
        connection.sendall(wait + line(id=2, method="sessions.list", params={}))
        answers = connection.makefile("rb")
        answers.readline()  # to the second request, so the first is waiting
        (HOME / "waiting").touch()
        (HOME / "read").write_text(json.loads(answers.readline())["result"]["status"])
"""


class Scene:
    """`prepare` is undisturbed. `play` is cut short, and done again with the next daemon, so it may be repeated."""

    runtime = None
    order = ("first", "second", "third")  # in which the session "main" must get them

    def __init__(self, daemon):
        self.daemon = daemon
        self.client = None
        self.prompts = {}  # name -> (session's key, text)
        self.runs = {}  # name -> runId
        self.child = None

    async def prepare(self):
        """Asleep, with a session to restore and a mode to set."""
        (self.daemon.agent_home / "earlier").touch()
        await self.client.create("main", resumeSessionId="earlier")
        await self.client.call("sessions.patch", key="main", runtimeOptions={"modeId": "plan"})

    def order_after(self, stored, end):
        return self.order

    async def send(self, name, script="pass", key="main"):
        self.prompts[name] = key, f"!{script}  # {name}"
        run = await self.client.send_to(*self.prompts[name], idempotencyKey=name)
        assert self.runs.setdefault(name, run) == run, "an accepted prompt was forgotten"

    async def spawn_child(self):
        count = len(prompts_received(self.daemon))
        self.child = await spawn(self.client, "main", say_after("child"))
        self.prompts["task"], self.runs["task"] = (self.child.key, say_after("child")), self.child.run
        await prompted(self.daemon, count + 1)

    async def main_is(self, condition):
        """Or has nothing left to do, as it may when the scene is played again."""

        async def reached():
            status = await self.client.status("main")
            return condition(status) or not (status["activeRunId"] or status["queue"])

        await until(reached)

    async def finish(self):
        async def nothing_is_left():
            if (await self.client.status("main"))["activity"] == "held":
                await self.client.call("sessions.continue", key="main")
            status = await self.client.call("gateway.status")
            return status["activeRuns"] == status["queuedRuns"] == 0

        await until(nothing_is_left)


class Waking(Scene):
    """The first wakes the agent. The others queue, and find it ready."""

    async def play(self):
        await self.send("first", "say('begun'); wait_for_file('go')")
        await self.send("second")
        await self.send("third")
        self.daemon.release("go")


class Ready(Scene):
    """Each finds the agent idle, so it begins and ends in the spool."""

    order = ("earlier", "first", "second")

    async def prepare(self):
        await super().prepare()
        await self.send("earlier")
        await self.finish()

    async def play(self):
        for name in ("first", "second"):
            await self.send(name)
            await self.finish()


class Held(Scene):
    order = ("fails", "fails again", "first", "second")

    async def play(self):
        await self.send("fails", "wait_for_file('go'); raise Fail(1, 'no')")
        await self.send("fails again", "raise Fail(1, 'no')")
        await self.send("first")
        await self.send("second")
        self.daemon.release("go")


class NoRoom(Scene):
    runtime = {"max_runtimes": 1}  # noqa: RUF012
    order = ("first", "second")

    async def prepare(self):
        await super().prepare()
        await self.send("other", "wait_for_file('go')", key=await self.client.create("other"))
        await prompted(self.daemon, 1)

    async def play(self):
        await self.send("first")
        await self.main_is(lambda status: status["waitingForRoom"])
        await self.send("second")
        self.daemon.release("go")


class ParentAsleep(Scene):
    order = ("result",)

    async def prepare(self):
        await super().prepare()
        await self.spawn_child()

    async def play(self):
        self.daemon.release("child")


class ParentBusy(Scene):
    order = ("first", "result", "second")

    async def prepare(self):
        await super().prepare()
        await self.send("first", "wait_for_file('go')")
        await prompted(self.daemon, 1)
        await self.spawn_child()

    async def play(self):
        self.daemon.release("child")
        await self.main_is(lambda status: status["queue"])
        await self.send("second")
        self.daemon.release("go")


class ParentWaiting(Scene):
    order = ("first", "second", "result")

    def order_after(self, stored, end):
        """A prompt that was not stored is sent again only after the start has queued a lost child's result."""
        return self.order if "second" in stored or end == KILL else ("first", "result", "second")

    async def prepare(self):
        await super().prepare()
        await self.spawn_child()
        await self.send("first", f"read_result({self.child.run!r})")
        await until((self.daemon.agent_home / "waiting").exists)

    async def play(self):
        await self.send("second")
        self.daemon.release("child")


class Step(NamedTuple):
    scene: type
    instant: str | int | None = None  # inside the daemon; see instants.py
    gate: str | None = None  # or the request that the agent leaves unanswered


async def end_at(daemon, step, end):
    """Play the scene until the daemon has ended at that step, or to its end if the step never comes."""
    scene, trace = step.scene(daemon), Trace(daemon.root, step.instant, end.number)
    daemon.forked = True  # in the long run too, which starts hundreds
    await daemon.start(AGENT, patch=trace.patch, runtime=(scene.runtime or {}) | end.runtime)
    scene.client = await daemon.connect()
    await scene.prepare()
    trace.arm()
    if step.gate:
        daemon.release(f"gate-{step.gate.replace('/', '-')}")
        await scene.play()
        await until((daemon.agent_home / "at-gate").exists)
        await pauses(daemon.process.pid)
    else:
        try:
            await scene.play()
            await scene.finish()
        except RpcError, ConnectionError:
            assert trace.reached
    if not trace.reached:
        daemon.process.send_signal(end.number)
    assert await daemon.process.wait() == (0 if end == STOP else -end.number)
    return scene, trace


async def start_again(scene, stored, end):
    daemon = scene.daemon
    daemon.release("restarted")
    await daemon.start()
    scene.client = await daemon.connect()
    held = [scene.runs[name] for name, states in stored.items() if states[-1] == "held"]
    if held or end != KILL:  # an adopted agent may have failed once more by now
        assert [run["runId"] for run in (await scene.client.status("main"))["queue"] if run["held"]] == held
    await scene.play()
    await scene.finish()


async def user_messages(client, key):
    return [each for each in (await client.call("sessions.get", key=key))["messages"] if each["role"] == "user"]


async def find_hand_over(scene, stored):
    """Add it to the scene's prompts, unless the parent has read the result itself."""
    client, read = scene.client, scene.daemon.agent_home / "read"
    status = (await client.wait(scene.child.run))["status"]
    turns = [each for each in await user_messages(client, "main") if each["text"].startswith(HAND_OVER)]
    if stored.get("result", [None])[-1] == "cancelled":
        assert read.exists(), "it was withdrawn, though the parent never had the answer"
        assert (read.read_text(), status, turns) == ("done", "done", [])
        return
    [turn] = turns
    assert f"ended {scene.child.run} with status {status}." in turn["text"]
    assert turn["text"].endswith("\n\nchild") or status != "done"
    scene.prompts["result"], scene.runs["result"] = ("main", turn["text"]), turn["messageId"]


def expected(name, text, trace, end):
    """The run's status, and how often an agent was sent its prompt."""
    states, reached = trace.states().get(name, []), trace.reached or ""
    if end != STOP and name == trace.last_begun:  # only a note after the write says that the prompt went whole
        if reached == "before write session/prompt" or (reached.startswith("after") and f"{name} running" in reached):
            return "interrupted", 0
        if reached == "after write session/prompt":
            return "interrupted", 1
    if end == STOP and states[-2:] == ["running", "interrupted"]:
        return "interrupted", 1
    if end == KILL_ALL and states[-1:] == ["running"] and text not in trace.answered:
        return "interrupted", 1
    return "failed" if "Fail" in text else "done", 1


async def check(scene, trace, end):
    stored = trace.states()
    if scene.child:
        await find_hand_over(scene, stored)
    client, received = scene.client, prompts_received(scene.daemon)
    names = {text: name for name, (_, text) in scene.prompts.items()}
    assert set(received) <= names.keys()
    for name, (key, text) in scene.prompts.items():
        status = (await client.wait(scene.runs[name]))["status"]
        right = [expected(name, text, trace, end)]
        if end == KILL_ALL and right == [("interrupted", 1)] and not (scene.daemon.agent_home / "at-gate").exists():
            right.append(("done", 1))  # it may end its turn before its wrapper ends it, which keeps the answer
        assert (status, received.count(text)) in right, name
        assert [each["text"] for each in await user_messages(client, key)].count(text) == 1, name
    for texts in (received, [each["text"] for each in await user_messages(client, "main")]):
        order = [names[text] for text in texts if names[text] in scene.order]
        assert order == sorted(order, key=scene.order_after(stored, end).index)


async def survives(daemon, step, end):
    """Return whether the step came."""
    scene, trace = await end_at(daemon, step, end)
    reached, stored = step.gate or trace.reached or THE_END, trace.states()
    print(f"{step.scene.__name__} ended at {reached!r}, having stored {stored}")  # shown on failure
    await start_again(scene, stored, end)
    await check(scene, trace, end)
    return reached != THE_END or step.instant == THE_END


def steps(table, quick_with):
    """A step is in the quick suite for the ends that its row names."""
    return [
        pytest.param(step, id=name, marks=() if quick_with in quick else pytest.mark.long)
        for name, (step, *quick) in table.items()
    ]


# A stop takes effect a turn of the loop later, so for it the two sides of a commit are much the same step.
STEPS = {
    "run: not yet stored": (Step(Waking, "before first starting"),),
    "run: start stored": (Step(Waking, "after first starting"),),
    "run: not yet queued": (Step(Waking, "before second queued"),),
    "run: queued, sender not told": (Step(Waking, "after second queued"), KILL),
    "run: not yet held": (Step(Held, "before fails again failed, first held, second held"), KILL),
    "run: held": (Step(Held, "after fails again failed, first held, second held"), STOP, KILL_ALL),
    "run: not yet released": (Step(Held, "before first queued, second queued"),),
    "run: released": (Step(Held, "after first queued, second queued"),),
    "run: waiting for room": (Step(NoRoom, "after second queued"), STOP, KILL),
    "run: process starting": (Step(Waking, gate="initialize"), KILL_ALL),
    "run: restoring": (Step(Waking, gate="session/resume"), STOP),
    "run: setting options": (Step(Waking, gate="session/set_mode"), STOP, KILL),
    "run: running not yet stored": (Step(Waking, "before first running"), STOP, KILL_ALL),
    "run: running stored": (Step(Waking, "after first running"), KILL),
    "run: prompt not yet written": (Step(Waking, "before write session/prompt"),),
    "run: prompt written": (Step(Waking, "after write session/prompt"), KILL),
    "run: mid-turn, others queued": (Step(Waking, gate="session/prompt"), STOP, KILL, KILL_ALL),
    "run: answer read, not yet looked at": (Step(Waking, "after read answer"), STOP, KILL_ALL),
    "run: ended, the next not yet stored": (Step(Waking, "before second running"), KILL),
    "run: ending stored, with the next": (Step(Waking, "after second running"),),
    "run: ended, and only the spool says so": (Step(Waking, THE_END),),
    "ready: start not yet spooled": (Step(Ready, "before second running"),),
    "ready: start spooled": (Step(Ready, "after second running"), KILL),
    "ready: prompt written": (Step(Ready, "after write session/prompt"),),
    "ready: whole turns only in the spool": (Step(Ready, THE_END), KILL, KILL_ALL),
    "hand-over: child's ending not yet stored": (Step(ParentAsleep, "before task done, result queued"), KILL, KILL_ALL),
    "hand-over: child's ending stored": (Step(ParentAsleep, "after task done, result queued"), STOP, KILL),
    "hand-over: behind a busy parent": (Step(ParentBusy, "after second queued"), STOP, KILL),
    "hand-over: start not yet stored": (Step(ParentAsleep, "before result starting"),),
    "hand-over: start stored": (Step(ParentAsleep, "after result starting"),),
    "hand-over: process starting": (Step(ParentAsleep, gate="initialize"), STOP),
    "hand-over: restoring": (Step(ParentAsleep, gate="session/resume"), KILL_ALL),
    "hand-over: setting options": (Step(ParentAsleep, gate="session/set_mode"),),
    "hand-over: running not yet stored": (Step(ParentAsleep, "before result running"), KILL),
    "hand-over: running stored": (Step(ParentAsleep, "after result running"), KILL_ALL),
    "hand-over: mid-turn": (Step(ParentAsleep, gate="session/prompt"), STOP),
    "hand-over: ended, and only the spool says so": (Step(ParentAsleep, THE_END),),
    "wait: child still working": (Step(ParentWaiting, "after second queued"), STOP),
    "wait: answer not yet written": (Step(ParentWaiting, "before write outcome"), KILL),
    "wait: not yet withdrawn": (Step(ParentWaiting, "before result cancelled"), KILL_ALL),
    "wait: withdrawn": (Step(ParentWaiting, "after result cancelled"), KILL),
}


@pytest.mark.parametrize("step", steps(STEPS, STOP))
async def test_a_stop_at_this_step_loses_and_repeats_no_prompt(daemon, step):
    assert await survives(daemon, step, STOP), "the step never came"


@pytest.mark.parametrize("step", steps(STEPS, KILL))
async def test_a_kill_at_this_step_loses_and_repeats_no_prompt(daemon, step):
    assert await survives(daemon, step, KILL), "the step never came"


@pytest.mark.parametrize("step", steps(STEPS, KILL_ALL))
async def test_nor_does_one_that_leaves_no_agent_to_adopt(daemon, step):
    assert await survives(daemon, step, KILL_ALL), "the step never came"


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("end", [STOP, KILL, KILL_ALL], ids=["stop", "kill", "kill all"])
@pytest.mark.parametrize("scene", Scene.__subclasses__())
async def test_nor_does_one_around_any_commit_or_write(make_daemon, scene, end):
    for count in itertools.count():
        daemon = make_daemon()
        if not await survives(daemon, Step(scene, count), end):
            break
        await daemon.stop()
    assert count >= 10, "the patch no longer sees the commits"

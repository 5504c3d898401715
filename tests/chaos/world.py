"""Users who act at random, and at the same time, on the same few sessions of one real daemon."""

import asyncio
import itertools
import math
import random
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
from websockets.exceptions import WebSocketException

from tests.support.client import Client, RpcError
from tests.support.waiting import is_running, until

LOST = (OSError, WebSocketException, RpcError)  # what any step may meet while others delete, kill and crash
LIVE_KEYS = 4
AGENT_SETUP = """
import signal
signal.signal(signal.SIGTERM, lambda *_: None)  # it goes at the end of stdin, so it records all that it was sent
HANDLERS['_exit'] = lambda params: os._exit(3)

def delegate(params, wait):
    task = 'for ' + params['prompt'][-1]['text']
    run = gateway('sessions.spawn', task=task).get('result', {}).get('runId')
    if run and wait:
        status = gateway('sessions.wait', runId=run, timeoutSeconds=0.5).get('result', {}).get('status')
        if status not in (None, 'queued', 'running'):
            (HOME / f'read-{run}').touch()
"""
FAILS = "raise Fail(1, 'no')"
# Each script ends by itself, except that `ask` waits for an answer.
SCRIPTS = {
    "pass": 4,
    "count(200)": 3,
    "count(20, 0.01)": 4,
    "say(ask())": 4,
    "cancelled.wait(0.5)": 2,
    "time.sleep(0.6)": 1,  # deaf to a cancel for longer than `cancel_grace`
    "threading.Timer(0.05, count, [5]).start()": 1,
    "child('deaf'); child('detached')": 1,
    "delegate(params, wait=False)": 1,
    "delegate(params, wait=True)": 1,
    FAILS: 2,
    "count(5); os._exit(3)": 1,
}
STEPS = {
    "create": 2,
    "attach": 6,
    "drop": 1,
    "watch": 2,
    "prompt": 10,
    "send": 6,
    "fail_twice": 1,
    "continue_queue": 2,
    "withdraw": 1,
    "cancel": 3,
    "approve": 5,
    "spawn": 2,
    "set_mode": 1,
    "kill": 1,
    "close": 1,
    "reset": 1,
    "delete": 0.4,
    "crash_agent": 0.5,
}


def pick(rng, weights):
    return rng.choices(list(weights), list(weights.values()))[0]


def agent_processes(daemon):
    """Agents and their children all have this daemon's AGENT_HOME."""
    home, found = str(daemon.agent_home), psutil.process_iter(["environ"])
    return [each for each in found if (each.info["environ"] or {}).get("AGENT_HOME") == home and is_running(each)]


@dataclass(eq=False)
class Viewer:
    client: Client
    key: str
    session_id: str | None = None  # of an editor
    attached: bool = False


@dataclass
class Span:
    """When a request about a session was under way, in the journal's milliseconds."""

    key: str
    with_descendants: bool
    began: float
    ended: float = math.inf


@contextmanager
def noted_in(spans, key, *, with_descendants=False):
    spans.append(span := Span(key, with_descendants, time.time() * 1000 - 1))
    try:
        yield
    finally:
        span.ended = time.time() * 1000 + 1


class World:
    """The daemon, and the record of what was done to it."""

    def __init__(self, daemon, first_number):
        self.daemon = daemon
        self.keys = []  # those that users act on
        self.deleted = set()  # a later session may have the same key and another history
        self.clients = []
        self.editors = []
        self.subscribers = []
        self.prompts = {}  # the text of each that was tried -> its session's key, if that is known
        self.parents = {}  # the text of a user's `sessions.spawn` -> the parent's key
        self.accepted = set()  # those that gatewayd is known to have taken
        self.began = time.time() * 1000  # the journals also have the turns of earlier worlds
        self.closings = []  # a span for each close, reset, kill and delete
        self.exits = []  # and for each agent that was told to exit
        self.runs = {}  # runId -> key
        self.stop_reasons = {}  # a prompt's text -> what its editor was told
        self.interrupted = set()  # runIds, once the journals have been checked; those of earlier worlds too
        self.calls = set()
        self.numbers = itertools.count(first_number)  # for names and prompts that are never used twice

    async def start_daemon(self):
        """As editors do, so that it is no error if a bridge gets there first."""
        status, _, err = await self.daemon.cli("acp")
        assert status == 0, err

    async def crash_daemon(self):
        process = await until(self.daemon.background_process)
        self.daemon.remember_tree(process.pid)
        process.kill()
        await until(lambda: not is_running(process))
        await self.start_daemon()

    async def stop_daemon(self):
        process = self.daemon.background_process()
        process.terminate()
        await until(lambda: not is_running(process))

    async def connect(self, transport="socket"):
        daemon = self.daemon
        client = await {"socket": daemon.connect, "websocket": daemon.websocket, "stdio": daemon.bridge}[transport]()
        write = client.write

        async def write_unless_closed(data):
            if client.closed:  # the write could succeed, and its answer would be awaited for ever
                raise ConnectionResetError
            await write(data)

        client.write = write_unless_closed
        self.clients.append(client)
        await client.initialize()
        return client

    def launch(self, call):
        """Nobody waits for it before taking the next step."""

        async def run():
            with suppress(*LOST):
                await call

        self.calls.add(asyncio.create_task(run()))

    def add_key(self, key):
        self.keys = [*self.keys, key][-LIVE_KEYS:]
        return key


class User:
    """The seed fixes what each user tries; how the users interleave is up to the machine."""

    def __init__(self, world, seed, transport):
        self.world = world
        self.rng = random.Random(seed)
        self.transport = transport
        self.api = None
        self.editor = None

    async def act(self, steps):
        for _ in range(steps):
            step, rng = pick(self.rng, STEPS), random.Random(self.rng.random())
            await asyncio.sleep(self.rng.choice([0, 0, 0.005, 0.03, 0.15]))
            while self.api is None or self.api.closed:
                with suppress(*LOST):
                    self.api = await self.world.connect()
                await asyncio.sleep(0.02)
            if step == "prompt" and not (self.editor and not self.editor.client.closed):
                step = "attach"
            call = getattr(self, step)(rng, rng.choice(self.world.keys))
            if step == "attach":
                with suppress(*LOST):
                    await call
            else:
                self.world.launch(call)

    def script(self, rng, key, body=None):
        text = f"!say('<{next(self.world.numbers)}>'); {body or pick(rng, SCRIPTS)}"
        self.world.prompts[text] = key
        return text

    async def send_text(self, key, text, **options):
        self.world.runs[await self.api.send_to(key, text, **options)] = key
        self.world.accepted.add(text)

    async def create(self, rng, _):
        key = f"session-{next(self.world.numbers)}"
        self.world.add_key(await self.api.create(key, mode=rng.choice(["persistent", "persistent", "oneshot"])))

    async def attach(self, rng, key):
        viewer = Viewer(await self.world.connect(self.transport), key)
        self.world.editors.append(viewer)
        if rng.random() < 0.5:
            viewer.session_id = await viewer.client.new_session(sessionKey=key)
        else:
            viewer.session_id = (await viewer.client.status(key))["sessionId"]
            await viewer.client.load(viewer.session_id)
        viewer.attached, self.editor = True, viewer

    async def watch(self, rng, key):
        viewer = Viewer(await self.world.connect(rng.choice(["socket", "websocket"])), key)
        self.world.subscribers.append(viewer)
        await viewer.client.call("sessions.subscribe", key=key, afterSeq=0)
        viewer.attached = True

    async def drop(self, rng, _):
        viewers = [each for each in self.world.editors + self.world.subscribers if each.attached]
        if viewers and (client := rng.choice(viewers).client).process:
            client.process.kill()
        elif viewers:
            await client.close()

    async def prompt(self, rng, _):
        text = self.script(rng, self.editor.key)
        self.world.stop_reasons[text] = await self.editor.client.prompt(self.editor.session_id, text)
        self.world.accepted.add(text)

    async def send(self, rng, key):
        options = {"mode": rng.choice(["followup", "interrupt", "steer"]), "timeoutSeconds": rng.choice([0.1, 60, 60])}
        await self.send_text(key, self.script(rng, key), **options)

    async def fail_twice(self, rng, key):
        """Which holds whatever is queued behind."""
        await asyncio.gather(*(self.send_text(key, self.script(rng, key, body)) for body in (FAILS, FAILS, None)))

    async def continue_queue(self, _, key):
        queue = (await self.api.status(key))["queue"]  # the only sign that a prompt whose editor then leaves was taken
        self.world.accepted |= {run["text"] for run in queue} & self.world.prompts.keys()
        await self.api.call("sessions.continue", key=key)

    async def withdraw(self, rng, _):
        client = rng.choice(self.world.clients)
        if asked := [message["id"] for message in client.sent if "method" in message and "id" in message]:
            await client.notify("$/cancel_request", requestId=asked[-1])

    async def cancel(self, rng, key):
        if self.editor and rng.random() < 0.5:
            await self.editor.client.notify("session/cancel", sessionId=self.editor.session_id)
        else:
            await self.api.call("sessions.cancel", key=key)

    async def approve(self, rng, _):
        if self.editor and (asked := self.editor.client.messages("session/request_permission")):
            await self.editor.client.choose(asked[-1], "deny")
        for approval in (await self.api.call("approvals.list"))["approvals"]:
            await self.api.call("approvals.resolve", approvalId=approval["approvalId"], optionId="allow")

    async def spawn(self, rng, key):
        task = self.script(rng, None)
        self.world.parents[task] = key
        spawned = await self.api.call("sessions.spawn", requesterSessionKey=key, task=task)
        child = self.world.add_key(spawned["childSessionKey"])
        self.world.runs[spawned["runId"]] = self.world.prompts[task] = child
        self.world.accepted.add(task)

    async def set_mode(self, rng, key):
        await self.api.call("sessions.patch", key=key, runtimeOptions={"modeId": rng.choice(["plan", "default"])})

    async def kill(self, _, key):
        with noted_in(self.world.closings, key, with_descendants=True):
            await self.api.call("sessions.kill", key=key)

    async def close(self, _, key):
        with noted_in(self.world.closings, key):
            await self.api.call("sessions.close", key=key)

    async def reset(self, _, key):
        with noted_in(self.world.closings, key):
            await self.api.call("sessions.reset", key=key)

    async def delete(self, _, key):
        self.world.deleted.add(key)
        with noted_in(self.world.closings, key, with_descendants=True):
            await self.api.call("sessions.delete", key=key)

    async def crash_agent(self, _, key):
        with noted_in(self.world.exits, key):
            await self.api.call("_exit", sessionId=(await self.api.status(key))["sessionId"])

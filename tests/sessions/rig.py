"""Scripts and small queries that the session tests share."""

import asyncio

import psutil
import pytest

from tests.support.waiting import until

MIB = 2**20

APPROVAL = "session/request_permission"
WITHDRAWAL = "$/cancel_request"

HOLD = "!say('held'); wait_for_cancel()"
HOLD_UNTIL_GO = "!say('held'); wait_for_file('go')"
CANNOT_RESTORE = "INFO['agentCapabilities'] = {}"
ONLY_LOADS = "INFO['agentCapabilities'] = {'loadSession': True}"


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def counted(n):
    """What the scripted agent's `count(n)` says."""
    return "".join(f"{number} " for number in range(n))


async def open_session(daemon, transport="socket", key="main"):
    """An editor, and its id for the session with this key."""
    editor = await daemon.editor(transport)
    return editor, await editor.new_session(sessionKey=key)


async def agent_process(client, key):
    return psutil.Process(int(await client.turn(key, "!say(os.getpid())")))


async def hold(client, key, script=HOLD, **params):
    """Start a turn that says "held", and return its run's id once it has."""
    run = await client.send_to(key, script, **params)

    async def held():
        return (await client.wait(run, timeoutSeconds=0))["text"] == "held"

    await until(held)
    return run


async def statuses(client, *runs):
    """How each run ends."""
    return [(await client.wait(run))["status"] for run in runs]


async def approvals(client, **params):
    return (await client.call("approvals.list", **params))["approvals"]


async def asleep(client, key):
    return (await client.status(key))["runtime"] is None


async def settled(client):
    """Return once a client that is keeping up has all that the daemon sent it so far."""
    await client.call("gateway.status")


def prompts_received(daemon):
    """The last block of each prompt that reached an agent."""
    return [message["params"]["prompt"][-1]["text"] for message in daemon.agent_received("session/prompt")]


def answers_received(daemon):
    return [message for message in daemon.agent_received() if "method" not in message]


def said(client, kind):
    return [update["content"]["text"] for update in client.updates(kind)]


class PeakMemory:
    """How far a process's resident memory rises during a `with` block."""

    def __init__(self, process):
        self.growth = 0
        self._process = process

    def __enter__(self):
        self._before = self._process.memory_info().rss
        self._sample()
        return self

    def __exit__(self, *_):
        self._timer.cancel()

    def _sample(self):
        self.growth = max(self.growth, self._process.memory_info().rss - self._before)
        self._timer = asyncio.get_running_loop().call_later(0.01, self._sample)

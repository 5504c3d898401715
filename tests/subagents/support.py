"""Spawning, calling from inside an agent, and stored families of sessions."""

import json
import signal
from contextlib import contextmanager
from typing import NamedTuple

import psutil

from gatewayd.control.sessions.registry import Sessions
from gatewayd.store.store import Store
from tests.support.client import RpcError
from tests.support.waiting import until

HOLD = "!wait_for_cancel()"
ROOMY = {"max_runtimes": 64}


class Child(NamedTuple):
    key: str
    run: str


def say_after(name):
    """A script that says `name` once the test has released it."""
    return f"!wait_for_file({name!r}); say({name!r})"


async def spawn(client, parent, task, **params):
    spawned = await client.call("sessions.spawn", requesterSessionKey=parent, task=task, **params)
    return Child(spawned["childSessionKey"], spawned["runId"])


def calling(*calls):
    """A script that makes each (method, params) call from inside the agent's tree, and says the responses."""
    return f"!say([gateway(method, **arguments) for method, arguments in {calls!r}])"


async def as_agent(client, key, *calls):
    return json.loads(await client.turn(key, calling(*calls)))


def reason(response):
    """None if it succeeded."""
    return response["error"]["data"]["reason"] if "error" in response else None


async def response_to(client, method, params):
    """The whole response, without its id."""
    try:
        return {"result": await client.call(method, **params)}
    except RpcError as error:
        return {"error": error.error}


async def prompted(daemon, count):
    """Wait until the agents have had this many prompts between them."""
    await until(lambda: len(daemon.agent_received("session/prompt")) >= count)


async def settled(client):
    """Wait until no run is active or queued."""

    async def nothing_runs():
        status = await client.call("gateway.status")
        return status["activeRuns"] == status["queuedRuns"] == 0

    await until(nothing_runs)


async def handed_over(client, key):
    """The results that a session got as follow-up turns."""
    return [text for role, text in await client.history(key) if role == "user" and text.startswith("[gatewayd]")]


async def pending_approval(client):
    async def approvals():
        return (await client.call("approvals.list"))["approvals"]

    [approval] = await until(approvals)
    return approval


async def processes_of(client, *keys):
    leases = (await client.call("leases.list", limit=0))["leases"]
    return [
        psutil.Process(each["pid"]) for lease in leases if lease["sessionKey"] in keys for each in lease["processes"]
    ]


async def reconfigure(daemon, **settings):
    reloads = len(daemon.events("config.reloaded"))
    daemon.configure(**settings)
    daemon.process.send_signal(signal.SIGHUP)
    await until(lambda: len(daemon.events("config.reloaded")) > reloads)


@contextmanager
def stored_sessions(daemon):
    """Before the daemon starts: a function that stores a session, without the agent that spawning would start."""
    daemon.state_dir.mkdir(exist_ok=True)
    store = Store(str(daemon.state_dir / "gatewayd.db"))
    sessions = Sessions(store, "acpx")

    def add(key, agent="scripted", parent=None, **fields):
        return sessions.create(agent, str(daemon.cwd), key=key, parent=sessions.get(parent), **fields).record

    with store.database:
        yield add
    store.database.close()

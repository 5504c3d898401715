"""Notifiers that record what they get."""

import json
import sys

import psutil

from tests.support.waiting import until

RECORDER = ["/bin/sh", "-c", "cat >> told"]  # a notifier runs in the home directory, which is `daemon.root`
HANGS = ["/bin/sh", "-c", "trap '' TERM; setsid sleep 300 & echo $$ $! >> pids; wait"]


def lines(path):
    return path.read_text().split("\n")[:-1] if path.exists() else []


def recorded(daemon):
    return [json.loads(line) for line in lines(daemon.root / "told")]


async def end_unwatched(client, key, **params):
    await client.send_to(await client.create(key, **params), "hello")


async def all_told(daemon):
    """(event, key) of each. One more turn ends last, so whatever was due before it has been sent by then."""
    client = await daemon.connect()
    await end_unwatched(client, "last")
    await until(lambda: any(event["session"] == "last" for event in daemon.events("notify.sent")))
    await until(lambda: no_notifier_runs(client))
    return sorted((each["event"], each["key"]) for each in recorded(daemon) if each["key"] != "last")


async def no_notifier_runs(client):
    leases = (await client.call("leases.list"))["leases"]
    return all(lease["settledAt"] for lease in leases if lease["agentId"] == "notifier")


async def hanging(daemon):
    """The processes of the first `HANGS`."""
    return [psutil.Process(int(pid)) for pid in (await until(lambda: lines(daemon.root / "pids")))[0].split()]


async def waiting_approval(client):
    async def approvals():
        return (await client.call("approvals.list"))["approvals"]

    return (await until(approvals))[0]["approvalId"]


def fake_desktop_program(daemon, name):
    """Returns a function that gives the arguments and the bus address of each call."""
    calls, program = daemon.root / "shown", daemon.root / "bin" / name
    program.parent.mkdir()
    call = "json.dumps([sys.argv[1:], os.environ.get('DBUS_SESSION_BUS_ADDRESS')])"
    program.write_text(f"#!{sys.executable}\nimport json, os, sys\nprint({call}, file=open({str(calls)!r}, 'a'))\n")
    program.chmod(0o755)
    daemon.env["PATH"] = f"{program.parent}:{daemon.env['PATH']}"
    return lambda: [json.loads(line) for line in lines(calls)]

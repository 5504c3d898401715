"""Waiting for conditions."""

import asyncio
import inspect
import time

import psutil

PATIENCE = 30


async def until(condition, seconds=PATIENCE):
    """The first truthy value of a function, plain or async."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"still false after {seconds} s: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.01)


def is_running(process):
    """Of a psutil.Process, which knows when its pid has been reused."""
    try:
        return process.is_running() and process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.NoSuchProcess:
        return False


async def pauses(pid):
    """An agent can act on a prompt before its daemon has noted it as sent; a kill in between interrupts the turn."""
    process = psutil.Process(pid)
    await until(lambda: process.status() not in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP))

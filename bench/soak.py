"""Ten minutes of sessions, clients and agents coming and going. Nothing may creep up."""

import contextlib
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import psutil

from bench import report
from bench.relays import GATEWAYD, Gatewayd
from bench.wire import Stdio
from gatewayd.client.link import SocketLink
from gatewayd.client.rpc import RpcClient

WORKERS = 4


def one_life(relay, rpc, chance):
    """A client comes, works, and leaves in one of several ways; its session ends in one of several more."""
    wire = chance.choice([relay.connect, relay.local, lambda: Stdio([GATEWAYD, "acp"], env=relay.env)])()
    with contextlib.closing(wire):
        wire.initialize().new_session(relay.home)
        key = rpc.call("sessions.resolve", sessionId=wire.session_id)["key"]
        for _ in range(chance.randint(1, 5)):
            wire.turn(f"burst {chance.choice([1, 100, 5000])}")
        if chance.random() < 0.5:
            wire.write(wire.prompt("paced 10 100"))  # and hang up in the middle of it
    child = rpc.call("sessions.spawn", requesterSessionKey=key, task="burst 50") if chance.random() < 0.3 else None
    ending = chance.choice(["close", "kill", "reset", "crash", "evict"])
    if ending == "evict":
        time.sleep(2)
    elif ending != "crash":
        rpc.call(f"sessions.{ending}", key=key)
    elif runtime := rpc.call("sessions.status", key=key)["runtime"]:
        os.kill(runtime["pid"], signal.SIGKILL)
    rpc.call("sessions.wait", runId=rpc.call("sessions.send", key=key, message="burst 10")["runId"])
    for doomed in [child["childSessionKey"], key] if child else [key]:
        rpc.call("sessions.delete", key=doomed)


def work(relay, seed, deadline):
    lives, chance = 0, random.Random(seed)
    while time.monotonic() < deadline:
        with contextlib.closing(SocketLink(relay.paths)) as link:
            one_life(relay, RpcClient(link), chance)
        lives += 1
    return lives


def soak(seconds=600):
    report.heading(f"A soak of {seconds} s: the median of the second fifth, and of the last")
    with Gatewayd("runtime.idle_ttl = 1") as relay, ThreadPoolExecutor(WORKERS) as pool:
        rpc, process, deadline = relay.rpc(), psutil.Process(relay.process.pid), time.monotonic() + seconds
        gauges = {  # each with the rise that still counts as flat
            "memory, MB": (relay.rss_mb, 3),
            "file descriptors": (process.num_fds, 10),
            "tasks": (lambda: rpc.call("gateway.status")["tasks"], 10),
            "processes": (lambda: len(process.children(recursive=True)), 4),
            "WAL, MB": (relay.wal_mb, 8),
        }
        workers = [pool.submit(work, relay, seed, deadline) for seed in range(WORKERS)]
        samples = []
        while time.monotonic() < deadline:
            samples.append({name: read() for name, (read, _) in gauges.items()})
            time.sleep(0.5)
        report.figure("sessions that came and went", f"{sum(worker.result() for worker in workers):,}")
        report.target("processes left at the end", len(process.children(recursive=True)), at_most=0, unit="")
    fifth = len(samples) // 5
    for name, (_, slack) in gauges.items():
        early, late = (
            median(sample[name] for sample in part) for part in (samples[fifth : 2 * fifth], samples[-fifth:])
        )
        report.figure(name, f"{early:.1f}, {late:.1f}; peak {max(sample[name] for sample in samples):.1f}")
        report.target(f"rise in {name}", late - early, at_most=slack, unit="")

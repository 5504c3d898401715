"""Memory and speed as history and the number of sessions grow."""

import multiprocessing
import time
from statistics import median

import psutil

from bench import report
from bench.relays import Gatewayd
from bench.starting import timed
from bench.wire import numbers


def create_sessions(relay, count):
    rpc = relay.rpc()
    return [rpc.call("sessions.create", cwd=str(relay.home)) for _ in range(count)]


def memory():
    report.heading("The daemon's resident memory")
    with Gatewayd() as relay:
        time.sleep(1)
        idle = relay.rss_mb()
        wire = relay.own(relay.local()).initialize()
        for row in create_sessions(relay, 5000):  # resuming keeps each in memory, attached, with its ACP id
            wire.exchange(wire.request("session/resume", sessionId=row["sessionId"], cwd=str(relay.home)))
        report.target("idle", idle, at_most=45, unit=" MB")
        report.target("more with 5,000 attached sessions", relay.rss_mb() - idle, at_most=20, unit=" MB")


def small_turns(relay, started, stop, results):
    wire, process = relay.open(), psutil.Process(relay.process.pid)
    slowest = peak = 0
    started.set()
    while not stop.is_set():
        slowest, peak = max(slowest, wire.turn("burst 1")[0]), max(peak, process.memory_info().rss / 1e6)
        time.sleep(0.005)
    results.put((slowest, peak))


def replay(count=1_000_000):
    report.heading(f"Replay of {count:,} updates, while another session has small turns")
    with Gatewayd() as relay:
        wire = relay.open()
        live, _ = wire.turn(f"burst {count}")
        relay.stop()
        relay.start()  # so that the memory is not what streaming left behind
        context = multiprocessing.get_context("fork")
        started, stop, results = context.Event(), context.Event(), context.SimpleQueue()
        other = context.Process(target=small_turns, args=(relay, started, stop, results), daemon=True)
        other.start()
        started.wait()
        loader, before = relay.own(relay.connect()).initialize(), relay.rss_mb()
        request = loader.request("session/load", sessionId=wire.session_id, cwd=str(relay.home), mcpServers=[])
        began = time.perf_counter()
        received = loader.exchange(request)
        replayed = time.perf_counter() - began
        stop.set()
        slowest, peak = results.get()
        other.join()
    assert numbers(received) == list(range(count)), "the replay lost updates"
    report.figure("live, replayed", f"{live:.2f} s, {replayed:.2f} s")
    report.target("live / replayed", live / replayed, at_least=1)
    report.target("more memory", peak - before, at_most=30, unit=" MB")
    report.target("the other session's slowest turn", slowest * 1e3, at_most=50, unit=" ms")


def stored():
    report.heading("With 5,000 and with 50,000 stored sessions")
    with Gatewayd() as small, Gatewayd() as large:
        times = {}
        for relay, count in ((small, 5000), (large, 50_000)):
            create_sessions(relay, count // 2)
            rpc = relay.rpc()
            rpc.call("sessions.create", cwd=str(relay.home), key="main", label="work")
            for _ in range(150):
                rpc.call("sessions.wait", runId=rpc.call("sessions.send", key="main", message="burst 20")["runId"])
            rpc.call("sessions.close", key="main")
            create_sessions(relay, count // 2 - 1)
        calls = {
            "list": ("sessions.list", {}),
            "list, as a session sees it": ("sessions.list", {"requesterSessionKey": "main"}),
            "resolve": ("sessions.resolve", {"label": "work"}),
            "status": ("sessions.status", {"key": "main"}),
            "newest page of get": ("sessions.get", {"key": "main"}),
        }
        clients = [small.rpc(), large.rpc()]
        for name, call in calls.items():
            times[name] = [
                [timed(lambda c=client, call=call: c.request(*call)) for client in clients] for _ in range(300)
            ]
        times["start-up"] = [[relay.stop() or timed(relay.start) for relay in (small, large)] for _ in range(7)]
    for name, runs in times.items():
        fewer, more = map(median, zip(*runs, strict=True))
        report.figure(name, f"{fewer * 1e3:>9.2f} ms, {more * 1e3:.2f} ms")
        report.target(f"{name}: 50,000 / 5,000", more / fewer, at_most=1.5)

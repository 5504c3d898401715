"""Relay rate and delay, beside the peers."""

import os
import select
import time
from contextlib import ExitStack
from statistics import median, quantiles

from bench import report
from bench.relays import OURS, PEERS, Gatewayd, NoRelay
from bench.wire import READ_BYTES, numbers

ROUNDS = 9


def rate(relay, kind, count, argument=""):
    """(updates a second, the share that was lost)"""
    wire = relay.open()
    wire.turn(f"{kind} 0 {argument}")  # the agent builds its updates outside the clock
    seconds, received = wire.turn(f"{kind} {count} {argument}")
    seen = numbers(received + wire.drain(0.2))
    assert seen == list(range(count)) or not isinstance(relay, OURS), f"{relay.name} lost or reordered updates"
    return len(seen) / seconds, 1 - len(seen) / count


def compare_rates(title, kind, count, argument="", *, targets):
    """The relays take turns, round after round, so that a slow spell of the machine falls on all of them.

    `targets` has the least ratio to the fastest peer, for those of our transports that have one.
    """
    report.heading(title)
    with ExitStack() as stack:
        relays = [stack.enter_context(make()) for make in (NoRelay, *PEERS, *OURS)]
        results = {relay: [] for relay in relays}
        for _ in range(ROUNDS):
            for relay in list(results):
                try:
                    results[relay].append(rate(relay, kind, count, argument))
                except AssertionError, OSError:
                    if not isinstance(relay, PEERS):
                        raise
                    report.figure(relay.name, "failed")
                    del results[relay]
    rates = {type(relay): median(speed for speed, _ in runs) for relay, runs in results.items()}
    for relay, runs in results.items():
        lost = max(share for _, share in runs)
        report.figure(
            relay.name, f"{rates[type(relay)]:>9,.0f} updates/s" + (f", lost up to {lost:.0%}" if lost else "")
        )
    fastest = max(rates.get(peer, 0) for peer in PEERS)
    for ours in OURS:
        if ours in targets:
            report.target(f"{kind}: {ours.name} / fastest peer", rates[ours] / fastest, at_least=targets[ours])
        else:
            report.figure(f"=> {kind}: {ours.name} / fastest peer", f"{rates[ours] / fastest:.2f}x")


def burst():
    compare_rates("A burst of 100,000 text chunks", "burst", 100_000, targets=dict.fromkeys(OURS, 3) | {Gatewayd: 9.2})


def mixed():
    title = "20,000 mixed updates: chunks, non-ASCII text, tool calls, 2 KB outputs, 1 MB diffs"
    compare_rates(title, "mixed", 20_000, targets={Gatewayd: 4})


def large():
    compare_rates("50 updates of 1 MB", "large", 50, targets={Gatewayd: 1.5})


def turn():
    report.heading("One small turn: a prompt answered with one chunk")
    with ExitStack() as stack:
        wires = {make: stack.enter_context(make()).open() for make in (NoRelay, *PEERS, *OURS)}
        times = {make: [] for make in wires}
        for _ in range(10):
            for make, wire in wires.items():
                times[make] += [wire.turn("burst 1")[0] for _ in range(300)]
    medians = {make: median(seconds) for make, seconds in times.items()}
    for make, seconds in medians.items():
        report.figure(make.name, f"{seconds * 1e6:>9,.0f} µs")
    report.target("turn: gatewayd / fastest peer", medians[Gatewayd] / min(map(medians.get, PEERS)), at_most=1.75)


def read_all(wires, done):
    """Yield (wire, bytes, when) until `done` has held for the last bytes of each."""
    owners = {descriptor: wire for wire in wires for descriptor in wire.inputs}
    tails, waiting = dict.fromkeys(owners, b""), set(wires)
    with select.epoll() as poller:
        for descriptor in owners:
            poller.register(descriptor, select.EPOLLIN)
        while waiting:
            ready = poller.poll(60)
            assert ready, f"{len(waiting)} clients were left waiting"
            for descriptor, _ in ready:
                data = os.read(descriptor, READ_BYTES)
                assert data, "a connection closed"
                yield owners[descriptor], data, time.monotonic_ns()
                tails[descriptor] = (tails[descriptor] + data[-400:])[-400:]
                if done(tails[descriptor]):
                    waiting.discard(owners[descriptor])


def delay_p99(wires, seconds=4, per_second=50):
    for wire in wires:
        wire.write(wire.prompt(f"paced {seconds * per_second} {per_second}"))
    arrivals = [(data, now) for _, data, now in read_all(wires, lambda tail: b"stopReason" in tail)]
    delays = sorted((sent, (now - sent) / 1e6) for data, now in arrivals for sent in numbers(data))
    assert len(delays) >= 0.99 * len(wires) * seconds * per_second, "updates were lost"
    edge = len(delays) // 16  # while a hundred turns begin and end at once, which `turn` measures
    return quantiles([delay for _, delay in delays[edge:-edge]], n=100)[98]


def streams():
    report.heading("100 sessions, each streaming 50 updates a second: p99 delay")
    delays = {make: [] for make in (NoRelay, *PEERS, Gatewayd)}
    for _ in range(5):
        for make in delays:
            with make() as relay:
                delays[make].append(delay_p99([relay.open() for _ in range(100)]))
    p99 = {make: median(runs) for make, runs in delays.items()}
    for make, delay in p99.items():
        report.figure(make.name, f"{delay:>9.2f} ms  (rounds: {', '.join(f'{run:.2f}' for run in delays[make])})")
    added = {make: max(delay - p99[NoRelay], 0.001) for make, delay in p99.items()}
    report.target("added delay, gatewayd / best peer", added[Gatewayd] / min(map(added.get, PEERS)), at_most=2)


def deliveries(relay, viewer_count, count=100_000):
    wires = [relay.open()]
    while len(wires) < viewer_count:
        wire = relay.own(relay.connect()).initialize()
        wire.exchange(wire.request("session/resume", sessionId=wires[0].session_id, cwd=str(relay.home)))
        wires.append(wire)
    received, last = {wire: [] for wire in wires}, b"#%d#" % (count - 1)
    started = time.perf_counter()
    wires[0].write(wires[0].prompt(f"burst {count}"))
    for wire, data, _ in read_all(wires, lambda tail: last in tail):
        received[wire].append(data)
    seconds = time.perf_counter() - started
    assert all(numbers(b"".join(pieces)) == list(range(count)) for pieces in received.values()), "a viewer lost updates"
    return viewer_count * count / seconds


def viewers():
    report.heading("One session with many viewers, none of which may lose anything")
    with Gatewayd() as relay:
        rates = {count: median(deliveries(relay, count) for _ in range(3)) for count in (1, 20)}
    for count, speed in rates.items():
        report.figure(f"{count} viewers", f"{speed:>9,.0f} deliveries/s")
    report.target("20 viewers / one", rates[20] / rates[1], at_least=1)

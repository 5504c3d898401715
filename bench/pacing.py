"""Sessions that stream at a real model's pace."""

import subprocess
import time
from pathlib import Path
from statistics import median

from bench import report
from bench.relaying import ROUNDS, read_all
from bench.relays import GATEWAYD, Acpremote, Gatewayd, GatewaydStdio
from bench.starting import timed
from bench.wire import numbers

SESSIONS, PER_SECOND = 20, 50
PACED_SECONDS, RESTART_SECONDS = 6, 6
LATE_WORK_SECONDS = 1.5  # what a relay stores after it has sent it counts too; packing and indexing come later


def stream(wires, seconds):
    """Yield (wire, bytes, when) through one turn of each wire."""
    for wire in wires:
        wire.write(wire.prompt(f"paced {seconds * PER_SECOND} {PER_SECOND}"))
    received = {wire: [] for wire in wires}
    for wire, data, now in read_all(wires, lambda tail: b"stopReason" in tail):
        received[wire].append(data)
        yield wire, data, now
    for pieces in received.values():
        times = numbers(b"".join(pieces))
        assert times == sorted(set(times)), "updates were repeated or reordered"
        assert len(times) == seconds * PER_SECOND, "updates were lost"


def spent(pid):
    """(µs of CPU in all its threads, bytes for storage, bytes given to any `write`)"""
    io = dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
    cpu_clock = ~pid << 3 | 2  # clock_getcpuclockid(3); /proc/PID/stat counts in steps of 10 ms
    return time.clock_gettime_ns(cpu_clock) / 1e3, int(io["write_bytes"]), int(io["wchar"])


def cost_of_an_update(relay, wires, seconds):
    before = spent(relay.process.pid)
    for _ in stream(wires, seconds):
        pass
    time.sleep(LATE_WORK_SECONDS)
    updates = len(wires) * seconds * PER_SECOND
    return [(after - earlier) / updates for earlier, after in zip(before, spent(relay.process.pid), strict=True)]


def cost_in_a_new_relay(make):
    """Our client answers no pings, so acpremote would hang up on it between rounds."""
    with make() as relay:
        wires = [relay.open() for _ in range(SESSIONS)]
        cost_of_an_update(relay, wires, 1)  # so that opening the sessions is paid for
        return cost_of_an_update(relay, wires, PACED_SECONDS)


def paced():
    report.heading(f"{SESSIONS} sessions, each streaming {PER_SECOND} updates a second: what an update costs the relay")
    relays = (Acpremote, Gatewayd)
    rounds = [list(map(cost_in_a_new_relay, relays)) for _ in range(ROUNDS)]
    medians = []
    for relay, costs in zip(relays, zip(*rounds, strict=True), strict=True):
        cpu, stored, written = map(median, zip(*costs, strict=True))
        each = ", ".join(f"{cost[0]:.0f}" for cost in costs)
        report.figure(relay.name, f"{cpu:>9.1f} µs of CPU  (rounds: {each})")
        report.figure("", f"{stored:>9,.0f} bytes to storage  (wchar: {written:,.0f})")
        medians.append((cpu, stored))
    (their_cpu, _), (our_cpu, our_bytes) = medians
    assert our_bytes, "nothing was counted as written to storage: set TMPDIR to a directory on a disk"
    report.target("CPU an update, gatewayd / acpremote", our_cpu / their_cpu, at_most=0.8)
    report.target("written to storage an update", our_bytes, at_most=800, unit=" bytes")


def pause_at_a_restart(relay, wires):
    """The longest that any editor went without an update."""
    longest, last, command, began = 0, {}, None, time.monotonic()
    for wire, data, now in stream(wires, RESTART_SECONDS):
        if numbers(data):
            longest, last[wire] = max(longest, now - last.get(wire, now)), now
        if command is None and len(last) == len(wires) and time.monotonic() > began + 1:
            command = subprocess.Popen([GATEWAYD, "restart"], env=relay.env, stderr=subprocess.DEVNULL)
    assert command.poll() == 0, "the restart failed, or outlasted the turns"
    return longest / 1e9


def restart():
    report.heading(f"`gatewayd restart` while {SESSIONS} agents stream to editors on the stdio bridge")
    with GatewaydStdio() as relay, Gatewayd() as idle:
        wires = [relay.open() for _ in range(SESSIONS)]
        rounds = [(idle.stop() or timed(idle.start), pause_at_a_restart(relay, wires)) for _ in range(ROUNDS)]
    columns = dict(zip(("a cold start", "the longest pause"), zip(*rounds, strict=True), strict=True))
    for name, runs in columns.items():
        report.figure(name, f"{median(runs) * 1e3:>9,.0f} ms  (rounds: {', '.join(f'{s * 1e3:.0f}' for s in runs)})")
    cold, pause = map(median, columns.values())
    report.target("pause at a restart / cold start", pause / cold, at_most=2)

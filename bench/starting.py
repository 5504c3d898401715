"""How long people wait for a command or a new thread."""

import json
import subprocess
import sys
import time
from statistics import median

from bench import report
from bench.relaying import compare_rates
from bench.relays import GATEWAYD, Gatewayd, Relay
from bench.wire import Stdio
from tests.interop.agents import agent_command, mock_model

REAL_AGENTS = ("claude", "codex", "gemini", "opencode")
SETTLING_SECONDS = 6


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def until_answered(command, steps, **options):
    started = time.perf_counter()
    wire = Stdio(command, **options)
    try:
        steps(wire)
        return time.perf_counter() - started
    finally:
        wire.close()


def commands():
    report.heading("Commands, with the daemon up and 100 sessions stored")
    with Gatewayd() as relay:
        rpc, env = relay.rpc(), relay.env
        for _ in range(100):
            rpc.call("sessions.create", cwd=str(relay.home))

        def whole(*command):
            return lambda: timed(lambda: subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True))

        actions = {
            "python -c pass": whole(sys.executable, "-c", "pass"),
            "gatewayd acp, to initialize answered": lambda: until_answered(
                [GATEWAYD, "acp"], Stdio.initialize, env=env
            ),
            "gatewayd sessions list --json": whole(GATEWAYD, "sessions", "list", "--json"),
            "gatewayd prompt, one chunk": whole(GATEWAYD, "prompt", "--session", "small", "burst 1"),
        }
        runs = [{name: action() for name, action in actions.items()} for _ in range(31)]
        flood = median(whole(GATEWAYD, "prompt", "--session", "large", "burst 100000")() for _ in range(3))
        history = whole(GATEWAYD, "sessions", "history", "large")()
    bare, bridge, listing, _ = medians = [median(run[name] for run in runs) for name in actions]
    others = {"gatewayd prompt, 100,000 chunks": flood, "gatewayd sessions history, 300,000 chunks": history}
    for name, seconds in (dict(zip(actions, medians, strict=True)) | others).items():
        report.figure(name, f"{seconds * 1e3:>9.1f} ms")
    report.target("gatewayd acp / bare Python", bridge / bare, at_most=3)
    report.target("sessions list / bare Python", listing / bare, at_most=10)


def wait_until_quiet(rpc):
    """A person opens the next thread some time after the last: the spare has started, and the machine is idle."""
    time.sleep(SETTLING_SECONDS)
    assert rpc.call("gateway.status")["spares"] >= 1


def further_threads(command, options):
    """Milliseconds to `session/new` on a connection that has a thread. Zed keeps one agent process for a project."""
    wire = Stdio(command, **options)
    try:
        wire.initialize().new_session(options["cwd"])
        times = []
        for _ in range(3):
            time.sleep(SETTLING_SECONDS)
            times.append(timed(lambda: wire.new_session(options["cwd"])))
        return median(times) * 1e3
    finally:
        wire.close()


def threads():
    report.heading("Another thread in the same project: launch to session/new answered")
    for name in REAL_AGENTS:
        with mock_model() as port, Gatewayd() as relay:
            command, env = agent_command(name, relay.home / "home", port)
            options = {"env": relay.env | env, "cwd": relay.home}
            rpc, direct, through = relay.rpc(), [], []

            def open_thread(wire, home=relay.home):
                wire.initialize().new_session(home)

            for _ in range(6):
                through.append(until_answered([GATEWAYD, "acp", "--", *command], open_thread, **options))
                wait_until_quiet(rpc)
                direct.append(until_answered(command, open_thread, **options))
                time.sleep(2)
            on_its_process = further_threads(command, options)
            on_the_bridge = further_threads([GATEWAYD, "acp", "--", *command], options)
        directly, warm = median(direct[1:]), median(through[1:])
        report.figure(name, f"{directly * 1e3:>9,.0f} ms directly, {warm * 1e3:,.0f} ms through gatewayd")
        report.figure(
            f"{name}, with its editor connected",
            f"{on_its_process:>9,.0f} ms directly, {on_the_bridge:,.0f} ms through gatewayd",
        )
        report.target(f"{name}: directly / through gatewayd", directly / warm, at_least=2)


def recorded():
    with mock_model() as port, Relay() as scratch:
        command, env = agent_command("claude", scratch.home / "home", port)
        wire = scratch.own(Stdio(command, env=env, cwd=scratch.home)).initialize().new_session(scratch.home)
        wire.exchange(wire.request("session/set_mode", sessionId=wire.session_id, modeId="acceptEdits"))
        prompts = ("say " + "Some words of an answer. " * 4, "run: seq 1 400", "recall", "run: echo done")
        lines = b"".join(wire.turn(text)[1] + wire.drain(0.5) for text in prompts).splitlines()
        updates = [json.loads(line)["params"]["update"] for line in lines if b'"session/update"' in line]
        (record := scratch.home / "record.json").write_text(json.dumps(updates))
        title = f"20,000 updates from a record of the real Claude agent's turns ({len(updates)} updates, repeated)"
        compare_rates(title, "recorded", 20_000, record, targets={Gatewayd: 3})

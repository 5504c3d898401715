"""History in bulk: the memory of `history`, `export` and `import`, and what they and `delete` cost another session."""

import json
import multiprocessing
import os
import subprocess
import time

from bench import report
from bench.relays import GATEWAYD, Gatewayd
from bench.scale import small_turns

AT = 1_770_000_000_000
SHAPES = {"one session of 5,000 turns": (1, 5000), "5,000 sessions of one turn": (5000, 1)}


def turn(number):
    """A prompt, 48 KB of tool output that packs to no less than half, and an answer in 50 chunks."""

    def chunk(kind, text):
        return {"update": {"sessionUpdate": kind, "content": {"type": "text", "text": text}}}

    output = {"type": "content", "content": {"type": "text", "text": os.urandom(24_000).hex("\n", 40)}}
    call = {"sessionUpdate": "tool_call", "toolCallId": f"call-{number}", "title": "Read", "status": "completed"}
    answer = [{"update": call | {"content": [output]}}, *[chunk("agent_message_chunk", "and then ")] * 50]
    yield {"role": "user", "at": AT, "updates": [chunk("user_message_chunk", f"question {number}")]}
    yield {"role": "agent", "at": AT, "updates": answer}


def write_export(path, sessions, turns):
    with open(path, "w") as file:
        for session in range(sessions):
            file.write(f'{"," if session else "{"}"s{session}":{{"sessionId":"id-{session}","transcript":[')
            for number in range(turns):
                file.write(("," if number else "") + ",".join(map(json.dumps, turn(number))))
            file.write("]}")
        file.write("}")


def beside_small_turns(relay, *words):
    """(seconds, the command's peak MB, the daemon's peak MB, the other session's slowest turn in ms)"""
    context = multiprocessing.get_context("fork")
    started, stop, results = context.Event(), context.Event(), context.SimpleQueue()
    other = context.Process(target=small_turns, args=(relay, started, stop, results), daemon=True)
    other.start()
    started.wait()
    time.sleep(0.5)
    began, client_mb = time.perf_counter(), 0
    command = subprocess.Popen([GATEWAYD, "sessions", *words], env=relay.env, cwd=relay.home, stdout=subprocess.DEVNULL)
    while command.poll() is None:
        client_mb = max(client_mb, peak_mb(command.pid))
        time.sleep(0.02)
    seconds = time.perf_counter() - began
    stop.set()
    slowest, _ = results.get()
    other.join()
    assert command.returncode == 0, words
    return seconds, client_mb, peak_mb(relay.process.pid), slowest * 1e3


def peak_mb(pid):
    """Not `ru_maxrss`, which would count this process's memory from before the exec."""
    with open(f"/proc/{pid}/status") as status:
        return next((int(line.split()[1]) * 1024 / 1e6 for line in status if line.startswith("VmHWM")), 0)


def moving():
    for shape, (sessions, turns) in SHAPES.items():
        with Gatewayd() as relay:
            file = relay.home / "sessions.json"
            write_export(file, sessions, turns)
            report.heading(f"{file.stat().st_size / 1e6:.0f} MB in {shape}, while another session has small turns")
            os.sync()  # or the daemon's first fsync would wait for this file
            commands = [("import", file)]
            if sessions == 1:
                commands += [("history", "s0"), ("history", "s0", "--json")]
            commands += [("export", file), *([("delete", "s0")] if sessions == 1 else [])]
            for words in commands:
                name = " ".join(word for word in words if word not in (file, "s0"))
                seconds, client_mb, daemon_mb, slowest = beside_small_turns(relay, *words)
                report.figure(name, f"{seconds:.1f} s; the command {client_mb:.0f} MB, the daemon {daemon_mb:.0f} MB")
                report.target(f"{name}: memory", max(client_mb, daemon_mb), at_most=150, unit=" MB")
                if name in ("import", "delete"):
                    report.target(f"{name}: the other session's slowest turn", slowest, at_most=50, unit=" ms")

"""How much room history takes, and how fast it is searched."""

import itertools
import json
import multiprocessing
import os
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

from bench import report, texts
from bench.pacing import spent
from bench.relays import Gatewayd, Relay
from bench.scale import small_turns
from bench.starting import timed
from bench.wire import Stdio
from tests.history.rig import chunk, write_format_1
from tests.interop.agents import agent_command, mock_model

SCALES = (1, 10)


def play(relay, wire, updates):
    """One turn. Return the bytes that were relayed."""
    (file := relay.home / "turn.json").write_text(json.dumps(list(updates)))
    return len(wire.turn(f"file 0 {file}")[1])


def wait_for_upkeep(relay):
    """Until everything is packed and indexed, which a start sets off."""
    rpc, began = relay.rpc(), time.time() * 1000
    while rpc.call("sessions.search", query="the").get("incomplete"):
        pass
    query = f"""
        SELECT 1 FROM journal WHERE role != 'block' GROUP BY place >> 36
        HAVING sum(length(entries)) > 10000 AND max(at) < {began}"""
    with closing(sqlite3.connect(relay.paths.database)) as database:
        while database.execute(query).fetchall() or database.execute("PRAGMA freelist_count").fetchone()[0] > 25:
            time.sleep(1)


def room_taken(relay):
    """In MB, at rest, with the index."""
    relay.stop()
    relay.start()
    wait_for_upkeep(relay)
    time.sleep(2)
    relay.stop()
    return sum(path.stat().st_size for path in Path(relay.paths.state_dir).rglob("*.db*")) / 1e6


def recorded_turn():
    with mock_model() as port, Relay() as scratch:
        command, env = agent_command("claude", scratch.home / "home", port)
        wire = scratch.own(Stdio(command, env=env, cwd=scratch.home)).initialize().new_session(scratch.home)
        wire.exchange(wire.request("session/set_mode", sessionId=wire.session_id, modeId="acceptEdits"))
        (scratch.home / "file").write_text(texts.OUTPUT)
        turns = [wire.turn(text)[1] + wire.drain(0.5) for text in ("say hello", "run: cat file", f"say {texts.PROSE}")]
    updates = [json.loads(line)["params"]["update"] for line in b"".join(turns[1:]).splitlines() if b"/update" in line]
    return [each for each in updates if texts.OUTPUT not in str(each) or "toolCallId" in each]


def a_day(relay, scale, recorded):
    prose, code, relayed = texts.paragraphs(), texts.excerpts(4000), 0
    for _ in range(10 * scale):
        wire = relay.open()
        for _ in range(30):
            answer = "\n\n".join(itertools.islice(prose, 5))
            relayed += play(relay, wire, texts.turn_like(recorded, answer, next(code)))
    return relayed / 1e6


def chunks(relay, scale):
    words = (each for paragraph in texts.paragraphs() for each in texts.in_chunks(f"{paragraph} ", words=1))
    wire = relay.open()
    for _ in range(scale):
        play(relay, wire, map(chunk, itertools.islice(words, 100_000)))


def repeating(relay, scale):
    """Return how many times its last states the replay is."""
    wire, last_states = relay.open(), 0
    for number, output in zip(
        range(scale), ("".join(texts.sources()[n::50])[:200_000] for n in range(50)), strict=False
    ):
        call = {"sessionUpdate": "tool_call_update", "toolCallId": f"call{number}"}
        states = [{"type": "text", "text": output[:end]} for end in range(0, len(output) + 1, 665)]
        updates = [call | {"content": [{"type": "content", "content": state}]} for state in states]
        play(
            relay,
            wire,
            [call | {"sessionUpdate": "tool_call", "title": "make"}, *updates, call | {"status": "completed"}],
        )
        last_states += len(json.dumps(updates[-1]))
    loader = relay.own(relay.connect()).initialize()
    replay = loader.exchange(
        loader.request("session/load", sessionId=wire.session_id, cwd=str(relay.home), mcpServers=[])
    )
    return len(replay) / last_states


def room():
    recorded = recorded_turn()
    for scale in SCALES:
        report.heading(f"What stays on disk, with the index, at {scale} times the usual size")
        with Gatewayd() as relay:
            relayed, stored = a_day(relay, scale, recorded), room_taken(relay)
        report.figure(f"{300 * scale:,} turns: relayed, stored", f"{relayed:.2f} MB, {stored:.2f} MB")
        report.target("stored / relayed", stored / relayed, at_most=0.2)
        with Gatewayd() as relay:
            chunks(relay, scale)
            report.target(f"{100_000 * scale:,} chunks", room_taken(relay), at_most=scale, unit=" MB")
        with Gatewayd() as relay:
            report.target("replay of repeating output / its last state", repeating(relay, scale), at_most=3)
            report.target(f"{32 * scale} MB of repeating output", room_taken(relay), at_most=scale / 2, unit=" MB")


@contextmanager
def beside_small_turns(relay, what):
    context = multiprocessing.get_context("fork")
    started, stop, results = context.Event(), context.Event(), context.SimpleQueue()
    other = context.Process(target=small_turns, args=(relay, started, stop, results), daemon=True)
    other.start()
    started.wait()
    began = time.monotonic()
    yield
    stop.set()
    slowest, peak = results.get()
    other.join()
    report.figure(what, f"{time.monotonic() - began:.1f} s, at most {peak:.0f} MB")
    report.target(f"{what}: another session's slowest turn", slowest * 1e3, at_most=50, unit=" ms")


def journal(session, messages, text_file, prose, words):
    for number in range(0, messages, 2):
        at, (question, *answer) = 1_700_000_000_000 + session * 10**7 + number * 5000, itertools.islice(prose, 4)
        print(question, " ".join(answer), sep="\n", file=text_file)
        yield "user", at, [chunk(question, "user_message_chunk")]
        yield "agent", at + 1000, list(map(chunk, texts.in_chunks(" ".join(answer), words)))
        yield "end", at + 2000, [{"sessionUpdate": "_gatewayd/turn_end", "runId": f"run-{at}", "status": "done"}]


def search(sessions=1000, messages_each=500, words_in_a_chunk=2):
    report.heading(f"{sessions * messages_each:,} messages in a database of the first release")
    with Gatewayd() as relay:
        relay.stop()
        prose, text = texts.paragraphs(), relay.home / "messages.txt"
        with text.open("w", errors="replace") as file:
            journals = (
                (f"old{each}", journal(each, messages_each, file, prose, words_in_a_chunk)) for each in range(sessions)
            )
            write_format_1(relay.paths.database, journals)
        os.sync()
        report.figure(
            "text, database",
            f"{text.stat().st_size / 1e6:.0f} MB, {os.path.getsize(relay.paths.database) / 1e6:.0f} MB",
        )
        report.figure("start", f"{timed(relay.start):.2f} s")
        with beside_small_turns(relay, "packing and indexing"):
            wait_for_upkeep(relay)
        report.figure("CPU for that", f"{spent(relay.process.pid)[0] / 1e6:.0f} s")
        rpc, queries = relay.rpc(), ("palindrome", "zipimporter", "the", "file object", '"if it is"')
        for query in queries:
            ours = median(timed(lambda q=query: rpc.call("sessions.search", query=q)) for _ in range(9))
            grep = ["grep", "-i", "-c", query.strip('"'), text]
            theirs = median(
                timed(lambda g=grep: subprocess.run(g, env=relay.env, capture_output=True)) for _ in range(3)
            )
            report.figure(f"{query}: search, grep", f"{ours * 1e3:.1f} ms, {theirs * 1e3:.0f} ms")
            if '"' not in query:  # the target is for words
                report.target(f"{query}: grep / search", theirs / ours, at_least=10)
        play(relay, relay.open(), [chunk("the flux capacitor is miswired")])
        began = time.monotonic()
        assert rpc.call("sessions.search", query="miswired")["matches"]
        report.target("from a turn's end until it is found", time.monotonic() - began, at_most=2, unit=" s")
        with beside_small_turns(relay, "searching"):
            for query in queries:
                rpc.call("sessions.search", query=query, limit=1000)
        with beside_small_turns(relay, "deleting a session"):
            rpc.call("sessions.delete", key="old7")
        report.figure("stored at rest", f"{room_taken(relay):.0f} MB")


def search_more():
    """Ten times the messages, in longer chunks, or the database would take 12 GB."""
    search(sessions=10_000, words_in_a_chunk=200)

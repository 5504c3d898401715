"""The agent behind every relay: it does nothing but write updates, one write each. Standard library only.

Each update holds `#N#`, so that a client can tell that none was lost. The prompts are:

    burst COUNT            short text chunks
    mixed COUNT            chunks, non-ASCII text, tool calls, 2 KB outputs, and a 1 MB diff in each thousand
    large COUNT            1 MB diffs
    recorded COUNT FILE    the updates in FILE, over and over
    file 0 FILE            the updates in FILE, once and with no numbers
    paced COUNT RATE       chunks at RATE a second, each holding the time at which it was written
"""

import itertools
import json
import os
import random
import sys
import time

SOURCE = 'def greet(name):\n    return {"text": f"Hello, {name}!", "tags": [1, 2, 3]}  # \\ é\n'


def chunk(text):
    return {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}


def tool_output(content):
    return {"sessionUpdate": "tool_call_update", "toolCallId": "call#@#", "status": "completed", "content": [content]}


def diff():
    return tool_output({"type": "diff", "path": "/src/greet.py", "newText": SOURCE * (2**20 // len(SOURCE))})


def mixed():
    call = {"sessionUpdate": "tool_call", "toolCallId": "call#@#", "title": "Read greet.py", "kind": "read"}
    output = tool_output({"type": "content", "content": {"type": "text", "text": SOURCE * (2048 // len(SOURCE))}})
    usage = {"sessionUpdate": "usage_update", "used": 1000, "size": 200000, "_meta": {"n": "#@#"}}
    updates = [chunk("#@# and then")] * 600 + [chunk("#@# привет, 世界 🌍")] * 290 + [call, output] * 52 + [usage] * 5
    updates.append(diff())
    random.Random(1).shuffle(updates)
    return updates


def recorded(path):
    with open(path) as file:
        return [{**update, "_meta": {**update.get("_meta", {}), "n": "#@#"}} for update in json.load(file)]


def write(data):
    while data:
        data = data[os.write(1, data) :]


def encode(**message):
    return json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


def templates(session_id, updates):
    lines = {
        id(each): encode(method="session/update", params={"sessionId": session_id, "update": each}) for each in updates
    }
    halves = {key: line.replace(b"#@#", b"#\0#").split(b"\0") for key, line in lines.items()}
    return itertools.cycle([halves[id(each)] for each in updates])


def prompt(session_id, text, prepared):
    kind, count, *rest = text.split()
    if kind == "file":
        with open(*rest) as file:
            for update in json.load(file):
                write(encode(method="session/update", params={"sessionId": session_id, "update": update}))
        return
    if (session_id, kind) not in prepared:
        make = {"mixed": mixed, "large": lambda: [diff()], "recorded": lambda: recorded(*rest)}
        prepared[session_id, kind] = templates(session_id, make.get(kind, lambda: [chunk("#@# ")])())
    lines = zip(range(int(count)), prepared[session_id, kind], strict=False)
    if kind != "paced":
        for number, (before, after) in lines:
            write(b"%b%d%b" % (before, number, after))
        return
    interval = 1 / float(rest[0])
    start = time.monotonic() + random.random() * interval
    for number, (before, after) in lines:
        time.sleep(max(0, start + number * interval - time.monotonic()))
        write(b"%b%d%b" % (before, time.monotonic_ns(), after))


def main():
    prepared = {}
    for line in sys.stdin.buffer:
        message = json.loads(line)
        method, params, result = message.get("method"), message.get("params"), {}
        if method == "initialize":
            result = {"protocolVersion": 1, "agentCapabilities": {"sessionCapabilities": {"resume": {}}}}
        elif method == "session/new":
            result = {"sessionId": os.urandom(18).hex()}
        elif method == "session/prompt":
            prompt(params["sessionId"], params["prompt"][0]["text"], prepared)
            result = {"stopReason": "end_turn"}
        if method and "id" in message:
            write(encode(id=message["id"], result=result))


if __name__ == "__main__":
    main()

"""An ACP agent that does what a test tells it to, however wrong. Standard library only.

A prompt whose last text block starts with `!` is Python, run with this module's names and the methods of `Turn` in
scope: `!say("a"); ask(); wait_for_cancel()`. Setting `stop` there changes the stop reason. Any other prompt is echoed.

$AGENT_SETUP is Python that runs first, and may change `INFO`, `MODES`, `CONFIG` and `HANDLERS`.
$AGENT_HOME gets `received.jsonl` (each message, with the receiver's `pid`) and the sessions' histories.
"""

import itertools
import json
import os
import queue
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

HOME = Path(os.environ["AGENT_HOME"])
INFO = {
    "protocolVersion": 1,
    "agentCapabilities": {"loadSession": True, "sessionCapabilities": {"resume": {}}},
    "agentInfo": {"name": "scripted", "version": "1"},
    "authMethods": [],
}
MODES = {"currentModeId": "default", "availableModes": [{"id": name, "name": name} for name in ("default", "plan")]}
CONFIG = [
    {
        "id": "model",
        "name": "Model",
        "type": "select",
        "currentValue": "small",
        "options": [{"value": name, "name": name} for name in ("small", "large")],
    }
]
OPTIONS = [
    {"optionId": "always", "name": "Always", "kind": "allow_always"},
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
]
# Each prints the pid that is left behind, once that process is ready for signals.
SLEEP = "echo $$; exec /bin/sleep 300 >/dev/null"
CHILDREN = {
    "plain": ["/bin/sh", "-c", SLEEP],
    "deaf": ["/bin/sh", "-c", f"trap '' TERM; {SLEEP}"],
    "detached": ["/bin/sh", "-c", f"setsid /bin/sh -c '{SLEEP}' &"],
    "bare": ["/bin/sh", "-c", f"setsid env -i /bin/sh -c '{SLEEP}' &"],
}

writing = threading.Lock()
request_ids = itertools.count()
answers = {}
turns = {}


class Fail(Exception):
    """raise Fail(code, message) or Fail(code, message, data)"""


def raw(data):
    with writing:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


def send(**message):
    raw(line(**message))


def request(method, /, **params):
    """The whole response: it has `result` or `error`."""
    request_id = next(request_ids)
    answer = answers[request_id] = queue.SimpleQueue()
    send(id=request_id, method=method, params=params)
    return answer.get()


def child(kind):
    process = subprocess.Popen(
        CHILDREN[kind], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    return int(process.stdout.readline())


def gateway(method, /, **params):
    """Call the daemon from inside this agent's process tree; the whole response."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["AGENT_GATEWAY_SOCKET"])
        connection.sendall(line(id=1, method=method, params=params))
        return json.loads(connection.makefile("rb").readline())


def wait_for_file(name):
    """Until the test calls `daemon.release(name)`."""
    while not (HOME / name).exists():
        time.sleep(0.005)


class Turn:
    def __init__(self, session_id, request_id=None):
        self.session_id = session_id
        self.request_id = request_id
        self.cancelled = threading.Event()

    def update_line(self, kind, /, **fields):
        update = {"sessionUpdate": kind, **fields}
        return line(method="session/update", params={"sessionId": self.session_id, "update": update})

    def chunk_line(self, text, **fields):
        return self.update_line("agent_message_chunk", content={"type": "text", "text": text}, **fields)

    def update(self, kind, /, **fields):
        raw(self.update_line(kind, **fields))

    def say(self, text, **fields):
        raw(self.chunk_line(text if isinstance(text, str) else json.dumps(text), **fields))

    def count(self, n, pause=0, start=0):
        """Chunks "0 ", "1 ", …, until cancelled."""
        before, after = self.chunk_line("@").split(b"@")
        for number in range(start, start + n):
            if self.cancelled.wait(pause) if pause else self.cancelled.is_set():
                return
            raw(b"%b%d %b" % (before, number, after))

    def ask(self, kind="execute", options=OPTIONS):
        """The chosen option's id, "cancelled", or the error."""
        call = {"toolCallId": uuid.uuid4().hex, "title": "do it", "kind": kind}
        self.update("tool_call", status="pending", **call)
        response = request("session/request_permission", sessionId=self.session_id, toolCall=call, options=options)
        outcome = response.get("result", {}).get("outcome", {})
        return outcome.get("optionId") or outcome.get("outcome") or response["error"]

    def wait_for_cancel(self):
        self.cancelled.wait()

    def history(self):
        """The prompts that this agent session has had, in any process."""
        return [json.loads(text) for text in (HOME / self.session_id).read_text().splitlines()]


def new_session(params):
    session_id = f"agent-{uuid.uuid4().hex}"
    (HOME / session_id).touch()
    return {"sessionId": session_id, "modes": MODES, "configOptions": CONFIG}


def resume(params):
    if not (HOME / params["sessionId"]).exists():
        raise Fail(-32002, "no such session")
    return {"modes": MODES, "configOptions": CONFIG}


def load(params):
    response, turn = resume(params), Turn(params["sessionId"])
    for text in turn.history():
        turn.update("user_message_chunk", content={"type": "text", "text": text})
        turn.say("replayed by the agent")
    return response


def prompt(params):
    turn = turns[params["sessionId"]]
    text = next((block["text"] for block in reversed(params["prompt"]) if block["type"] == "text"), "")
    with open(HOME / turn.session_id, "a") as history:
        print(json.dumps(text[:1000]), file=history)
    names = {**globals(), **{name: getattr(turn, name) for name in dir(turn) if name[0] != "_"}, "params": params}
    if text.startswith("!"):
        exec(text[1:], names)
    else:
        turn.say(f"echo: {text}")
    return {"stopReason": names.get("stop") or ("cancelled" if turn.cancelled.is_set() else "end_turn")}


def set_mode(params):
    if all(mode["id"] != params["modeId"] for mode in MODES["availableModes"]):
        raise Fail(-32602, "no such mode")
    MODES["currentModeId"] = params["modeId"]
    return {}


def set_config_option(params):
    for option in CONFIG:
        if option["id"] == params["configId"]:
            option["currentValue"] = params["value"]
            return {"configOptions": CONFIG}
    raise Fail(-32602, "no such option")


HANDLERS = {
    "initialize": lambda params: INFO,
    "authenticate": lambda params: {},
    "session/new": new_session,
    "session/resume": resume,
    "session/load": load,
    "session/prompt": prompt,
    "session/set_mode": set_mode,
    "session/set_config_option": set_config_option,
}


def answer(message):
    try:
        if message["method"] not in HANDLERS:
            raise Fail(-32601, "Method not found")
        send(id=message["id"], result=HANDLERS[message["method"]](message.get("params")))
    except Fail as failure:
        send(id=message["id"], error=dict(zip(("code", "message", "data"), failure.args, strict=False)))
    except Exception as error:
        send(id=message["id"], error={"code": -32603, "message": f"the script failed: {error!r}"})


def on_stdin_closed():
    os._exit(0)


def main():
    log = os.open(HOME / "received.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    exec(os.environ.get("AGENT_SETUP", ""), globals())
    for text in sys.stdin.buffer:
        try:
            message = json.loads(text)
        except ValueError:  # the line that a killed daemon had half written, which the real agents skip too
            continue
        os.write(log, json.dumps({**message, "pid": os.getpid()}).encode() + b"\n")
        method, session_id = message.get("method"), (message.get("params") or {}).get("sessionId")
        if method is None:
            answers.pop(message["id"], queue.SimpleQueue()).put(message)
        elif method == "session/cancel" and session_id in turns:
            turns[session_id].cancelled.set()
        elif "id" in message:
            if method == "session/prompt":
                turns[session_id] = Turn(session_id, message["id"])
            threading.Thread(target=answer, args=(message,), daemon=True).start()
    on_stdin_closed()


if __name__ == "__main__":
    main()

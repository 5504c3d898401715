"""The `demo` agent: real ACP and no model, so that every feature can be tried with no key and no network.

    python demo.py DIRECTORY

It keeps each session's count of turns in DIRECTORY, which is all that it needs to show that it was resumed.
"""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

COMMANDS = {
    "run": "run a shell command, once you allow it",
    "ask": "ask you a question, which waits until you answer",
    "slow": "count for a minute, so that you can cancel, or disconnect and come back",
    "plan": "show a thought, a plan and a diff",
    "spawn": "hand the rest of the line to a sub-agent",
    "recall": "say how many turns this session has had",
}
MODES = [
    {"id": "ask", "name": "Ask", "description": "Ask before running a command"},
    {"id": "trust", "name": "Trust", "description": "Run commands without asking"},
]
FORM = {
    "type": "object",
    "properties": {
        "colour": {
            "type": "string",
            "title": "Colour",
            "oneOf": [{"const": name.lower(), "title": name} for name in ("Red", "Green", "Blue")],
        },
        "coats": {"type": "integer", "title": "Coats of paint", "minimum": 1, "maximum": 5, "default": 2},
        "note": {"type": "string", "title": "Anything else"},
    },
    "required": ["colour"],
}
OUTPUT_BYTES = 16 * 1024


class Failure(Exception):
    """The arguments are a JSON-RPC code and a message."""


class Client:
    """The editor's end of stdio."""

    def __init__(self) -> None:
        self._writing = threading.Lock()
        self.shows_forms = False
        self.answers: dict[str, queue.SimpleQueue[Json]] = {}

    def send(self, **message: Any) -> None:
        with self._writing:
            print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    def ask(self, method: str, **params: Any) -> Json:
        request_id = uuid.uuid4().hex
        answer = self.answers[request_id] = queue.SimpleQueue()
        self.send(id=request_id, method=method, params=params)
        return answer.get()


class Session:
    def __init__(self, client: Client, session_id: str, params: Json) -> None:
        self.client = client
        self.id = session_id
        self.cwd = params["cwd"]
        self.tools = next((server for server in params.get("mcpServers", []) if server["name"] == "gatewayd"), None)
        self.file = os.path.join(sys.argv[1], os.path.basename(session_id))
        self.mode = "ask"
        self.turns = 0
        self.cancelled = threading.Event()

    def opened(self) -> Json:
        commands = [{"name": name, "description": text} for name, text in COMMANDS.items()]
        self.update("available_commands_update", availableCommands=commands)
        return {"modes": {"currentModeId": self.mode, "availableModes": MODES}}

    def update(self, kind: str, /, **fields: Any) -> None:
        params = {"sessionId": self.id, "update": {"sessionUpdate": kind, **fields}}
        self.client.send(method="session/update", params=params)

    def say(self, text: str, pause: float = 0.004, kind: str = "agent_message_chunk") -> None:
        first, *rest = text.split(" ")
        for chunk in (first, *(f" {word}" for word in rest)):
            if self.cancelled.wait(pause):
                return
            self.update(kind, content={"type": "text", "text": chunk})

    def prompt(self, blocks: list[Json]) -> Json:
        self.turns += 1
        os.makedirs(os.path.dirname(self.file), mode=0o700, exist_ok=True)
        with open(os.open(self.file, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write(str(self.turns))
        text = next((block["text"] for block in reversed(blocks) if block.get("type") == "text"), "").strip()
        word, _, rest = text.partition(" ")
        name = word.removeprefix("/").removesuffix(":")
        if name in COMMANDS and (name != word or not rest):
            getattr(self, name)(rest)
        else:
            self.introduce(text)
        return {"stopReason": "cancelled" if self.cancelled.is_set() else "end_turn"}

    def introduce(self, text: str) -> None:
        self.say("I am gatewayd's demo agent. I have no model, so I can only repeat what you said:")
        self.update("agent_message_chunk", content={"type": "text", "text": f"\n\n> {text[:2000]}\n"})
        if self.turns == 1:
            self.say("\nTry:\n\n" + "".join(f"- `/{name}`: {what}\n" for name, what in COMMANDS.items()))

    def recall(self, _: str) -> None:
        self.say(f"This is turn {self.turns} of this session, and I am process {os.getpid()}.")

    def ask(self, message: str) -> None:
        if not self.client.shows_forms:
            self.say("I cannot ask: this session's client has not said that it can show a question.")
            return
        form = {"mode": "form", "message": message or "How shall I paint the shed?", "requestedSchema": FORM}
        answer = self.client.ask("elicitation/create", sessionId=self.id, **form)
        if answer.get("action") == "accept":
            self.say(f"You answered: {json.dumps(answer.get('content'), ensure_ascii=False)}")
        else:
            self.say("You did not answer.")

    def slow(self, _: str) -> None:
        self.say(" ".join(map(str, range(1, 241))), pause=0.25)

    def plan(self, _: str) -> None:
        self.say("With no model to think with, I will make up a plan.", kind="agent_thought_chunk")
        steps = {"Read the greeting": "completed", "Make it friendlier": "in_progress", "Run the tests": "pending"}
        self.update("plan", entries=[{"content": s, "priority": "medium", "status": steps[s]} for s in steps])
        diff = {"type": "diff", "path": os.path.join(self.cwd, "greet.py")}
        diff |= {"oldText": 'def greet():\n    print("hi")\n', "newText": 'def greet(name):\n    print("Hi,", name)\n'}
        call = {"toolCallId": uuid.uuid4().hex, "title": "Edit greet.py", "kind": "edit", "status": "completed"}
        self.update("tool_call", content=[diff], **call)
        self.say("That is what an edit looks like. **No file was changed.**")

    def run(self, command: str) -> None:
        command = command or "uname -a"
        call = {"toolCallId": uuid.uuid4().hex, "title": command, "kind": "execute", "rawInput": {"command": command}}
        self.update("tool_call", status="pending", **call)
        if not self.allowed(call):
            self.update("tool_call_update", toolCallId=call["toolCallId"], status="failed")
            self.say("I did not run it.")
            return
        status, output = self.execute(command)
        content = [{"type": "content", "content": {"type": "text", "text": output}}]
        outcome = "failed" if status else "completed"
        self.update("tool_call_update", toolCallId=call["toolCallId"], status=outcome, content=content)
        self.say(f"The command exited with status {status}.")
        if output.strip():
            self.update("agent_message_chunk", content={"type": "text", "text": f"\n\n```\n{output.rstrip()}\n```\n"})

    def allowed(self, call: Json) -> bool:
        if self.mode == "trust":
            return True
        options = [
            {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
            {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
        ]
        answer = self.client.ask("session/request_permission", sessionId=self.id, toolCall=call, options=options)
        return bool(answer.get("outcome", {}).get("optionId") == "allow")

    def execute(self, command: str) -> tuple[int, str]:
        """As real agents do it: in a kernel session of its own, without waiting for what it leaves running."""
        with tempfile.TemporaryFile() as output:
            shell = subprocess.Popen(
                ["/bin/sh", "-c", command],
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            while shell.poll() is None:
                if self.cancelled.wait(0.01):
                    os.killpg(shell.pid, signal.SIGKILL)
                    shell.wait()
            return shell.returncode, os.pread(output.fileno(), OUTPUT_BYTES, 0).decode(errors="replace")

    def spawn(self, task: str) -> None:
        if self.tools is None:
            self.say("I was given no session tools: `tools.enabled` is off.")
            return
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "demo", "version": "1"}}
        call = {"name": "sessions_spawn", "arguments": {"task": task or "/slow"}}
        command = [self.tools["command"], *self.tools["args"]]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
            assert server.stdin and server.stdout
            for method, params in (("initialize", hello), ("tools/call", call)):
                request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
                print(json.dumps(request), file=server.stdin, flush=True)
                answer = json.loads(server.stdout.readline())
        self.say(f"I called `sessions_spawn`, and it said: `{answer['result']['content'][0]['text']}`")


class Agent:
    def __init__(self) -> None:
        self.client = Client()
        self.sessions: dict[str, Session] = {}

    def serve(self) -> None:
        for line in sys.stdin.buffer:
            message = json.loads(line)
            method, params = message.get("method"), message.get("params") or {}
            session = self.sessions.get(params.get("sessionId", ""))
            if method is None:
                self.client.answers.pop(message["id"]).put(message.get("result") or {})
            elif method == "session/cancel" and session:
                session.cancelled.set()
            elif "id" in message:
                if method == "session/prompt" and session:
                    session.cancelled.clear()  # here and not in the thread, or it could undo a quick cancel
                threading.Thread(target=self.answer, args=(message["id"], method, params), daemon=True).start()

    def answer(self, request_id: object, method: str, params: Json) -> None:
        handlers: dict[str, Callable[[Json], Json]] = {
            "initialize": self.initialize,
            "session/new": self.new_session,
            "session/resume": self.resume,
            "session/set_mode": self.set_mode,
            "session/prompt": lambda params: self.sessions[params["sessionId"]].prompt(params["prompt"]),
        }
        try:
            if method not in handlers:
                raise Failure(-32601, f"The demo agent has no method {method}.")
            self.client.send(id=request_id, result=handlers[method](params))
        except Exception as error:
            code, text = error.args if isinstance(error, Failure) else (-32603, repr(error))
            self.client.send(id=request_id, error={"code": code, "message": text})

    def initialize(self, params: Json) -> Json:
        elicitation = (params.get("clientCapabilities") or {}).get("elicitation") or {}
        self.client.shows_forms = elicitation.get("form") is not None
        return {
            "protocolVersion": 1,
            "agentCapabilities": {"sessionCapabilities": {"resume": {}}},
            "agentInfo": {"name": "demo", "title": "Demo (no model)", "version": "1"},
        }

    def new_session(self, params: Json) -> Json:
        session = Session(self.client, str(uuid.uuid4()), params)
        self.sessions[session.id] = session
        return {"sessionId": session.id, **session.opened()}

    def resume(self, params: Json) -> Json:
        session = Session(self.client, params["sessionId"], params)
        with contextlib.suppress(OSError, ValueError), open(session.file) as file:
            session.turns = int(file.read())
        if not session.turns:
            raise Failure(-32002, f"The demo agent has no session {session.id}.")
        self.sessions[session.id] = session
        return session.opened()

    def set_mode(self, params: Json) -> Json:
        if not any(mode["id"] == params["modeId"] for mode in MODES):
            raise Failure(-32602, f"The demo agent has no mode {params['modeId']!r}; it has ask and trust.")
        self.sessions[params["sessionId"]].mode = params["modeId"]
        return {}


if __name__ == "__main__":
    Agent().serve()
    os._exit(0)  # a turn may still be writing, and nobody is left to read it

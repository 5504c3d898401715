"""The whole "model" that real agents get in these tests. The newest user prompt picks the reply:

say TEXT              answers TEXT
run: COMMAND          calls the agent's shell tool, then answers "done: OUTPUT"
sandboxed: COMMAND    the same, but Codex does not ask to leave its sandbox
call TOOL JSON        calls the offered tool whose name ends with TOOL, then answers "done: OUTPUT"
delegate AGENT: TASK  calls sessions_spawn, waits for that run, then answers "done: OUTPUT"
report: COMMAND       says REPORT and calls the shell tool, both in one reply, then answers LAST_WORDS
background: COMMAND   has Claude run it in the background; told that it has ended, says "on and on " until cut off
hold NAME until FILE  answers "NAME begins. ", and "NAME ends. " once FILE exists
count until FILE      answers "0 1 2 ", and so on, and "= " with how many there were once FILE exists
after FILE PROMPT     says nothing until FILE exists, then replies as to PROMPT
recall                answers "first: " and the conversation's first prompt
model                 answers with the name of the model that the agent asked for
search QUERY          calls Codex's tool_search, which makes the tools it finds available, then answers "done: "
tools                 answers with the names of the tools that the agent offered
anything else         answers "ok"
"""

import json
import os
import re
import time
import uuid
from dataclasses import dataclass, field, replace

# The argument that holds the command line.
SHELL_TOOLS = {"Bash": "command", "bash": "command", "exec_command": "cmd", "run_shell_command": "command"}
# Agents add context of their own as user text, which starts with one of these.
INJECTED = ("<", "[Request interrupted", "# AGENTS.md")
HOLD_SECONDS = 120
CHUNK_SECONDS = 0.02  # the pace of an endless reply
REPORT = " ".join(f"Finding {number} is sound." for number in range(200))
LAST_WORDS = "See above."

REQUESTS = []  # every Conversation that the script has replied to


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


def texts(content):
    return [content] if isinstance(content, str) else [part["text"] for part in content or [] if "text" in part]


@dataclass
class Conversation:
    """What the script needs of a request, whichever API it came through."""

    model: str
    tools: list
    prompts: list = field(default_factory=list)
    outputs: list = field(default_factory=list)  # of the tools called since the newest prompt
    heard: list = field(default_factory=list)  # all user text and tool output, with what the agent injected
    cut_off: bool = False  # the agent hung up on an endless reply

    def add_user(self, content):
        for text in map(str.strip, texts(content)):
            self.heard.append(text)
            if text and not text.startswith(INJECTED):
                self.prompts.append(text)
                self.outputs.clear()

    def add_output(self, content):
        self.outputs.append("".join(texts(content)))
        self.heard.append(self.outputs[-1])


@dataclass
class ToolCall:
    name: str
    arguments: dict
    preface: str = ""  # said before the call; only Claude's and Codex's APIs pass it on
    id: str = field(default_factory=lambda: new_id("call"))


def reply_to(chat):
    """A ToolCall, or chunks of text."""
    if not chat.tools or not chat.prompts:  # the agent's housekeeping, such as naming the session
        return ['{"title": "Mock title"}']
    REQUESTS.append(chat)
    verb, _, rest = chat.prompts[-1].partition(" ")
    if verb == "after":
        file, verb, rest = rest.split(" ", 2)
        has_appeared(file)
    match verb, chat.outputs:
        case "delegate", []:
            agent, _, task = rest.partition(": ")
            return call(chat, "sessions_spawn", {"agentId": agent, "task": task})
        case "delegate", [*_, last] if (run := re.search(r'"runId":"(.+?)"', last)) and not has_ended(last):
            return call(chat, "subagents", {"action": "wait", "runId": run[1]})
        case "report:", []:
            return replace(shell_call(chat, rest, escalate=False), preface=REPORT)
        case "report:", _:
            return [LAST_WORDS]
        case "background:", []:
            return call(chat, "Bash", {"command": rest, "run_in_background": True})
        case "background:", _ if any("<task-notification>" in text for text in chat.heard):
            return go_on(chat)
        case _, [*_, last]:
            return ["done: ", last[:2000]]
        case "run:" | "sandboxed:", _:
            return shell_call(chat, rest, escalate=verb == "run:")
        case "call", _:
            tool, _, arguments = rest.partition(" ")
            return call(chat, tool, json.loads(arguments))
        case "search", _:
            return call(chat, "tool_search", {"query": rest, "limit": 20})
        case "model", _:
            return [chat.model]
        case "say", _:
            return [rest]
        case "hold", _:
            return hold(*rest.split(" until "))
        case "count", _:
            return count(rest.removeprefix("until "))
        case "recall", _:
            return ["first: ", chat.prompts[0]]
        case "tools", _:
            return [" ".join(chat.tools)]
    return ["ok"]


def has_ended(output):
    return re.search(r'"status":"(?!queued|running)', output)


def call(chat, ending, arguments):
    name = min((tool for tool in chat.tools if tool.endswith(ending)), key=len, default=None)
    return ToolCall(name, arguments) if name else [f"no tool {ending} among ", " ".join(chat.tools)]


def shell_call(chat, command, escalate):
    name = next(tool for tool in chat.tools if tool in SHELL_TOOLS)
    arguments = {SHELL_TOOLS[name]: command}
    if name == "exec_command" and escalate:  # Codex asks for permission only to leave its sandbox
        arguments |= {"sandbox_permissions": "require_escalated", "justification": "Run the test's command?"}
    return ToolCall(name, arguments)


def go_on(chat):
    """A write to a closed connection fails, and the server then drops this generator."""
    deadline = time.monotonic() + HOLD_SECONDS
    try:
        while time.monotonic() < deadline:
            yield "on and on "
            time.sleep(CHUNK_SECONDS)
    except GeneratorExit:
        chat.cut_off = True
        raise


def count(file):
    number, deadline = 0, time.monotonic() + HOLD_SECONDS
    while not os.path.exists(file) and time.monotonic() < deadline:
        yield f"{number} "
        number += 1
        time.sleep(CHUNK_SECONDS)
    yield f"= {number}"


def hold(name, file):
    yield f"{name} begins. "
    if has_appeared(file):
        yield f"{name} ends. "


def has_appeared(file):
    deadline = time.monotonic() + HOLD_SECONDS
    while not os.path.exists(file) and time.monotonic() < deadline:
        time.sleep(0.02)
    return os.path.exists(file)

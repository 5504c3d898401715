"""Takes out of a record what differs between two direct plays as well: ids, times, places and chunk boundaries."""

import copy
import itertools
import json
import re

from gatewayd.shapes import dig
from tests.support.tool_calls import apply_to_call

CHUNKS = ("user_message_chunk", "agent_message_chunk", "agent_thought_chunk")
# An agent sends these when it likes, often after its answer, so they belong to no one step.
REPORTED_KINDS = ("available_commands_update", "session_info_update", "usage_update")
REPORTED_METHODS = ("auth/status_update", "_auth/status_update", "quota/status_update")

_ID = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?<=call_)[0-9a-f]{16}|(?<=fc_)[0-9a-f]{16}|(?<=msg_)[0-9a-zA-Z]{16,}|(?<=prt_)[0-9a-zA-Z]{16,}"
    r"|ses_[0-9a-zA-Z]{26}|(?<=_)\d{13}_\d+|\b([0-9a-f]{32}){1,2}\b"
)
_VARYING = {
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|\+00:00)": "<time>",
    r'(?<=": )\d{10}(\d{3})?(\.\d+)?\b': '"<time>"',
    r"(?<=Wall time: )[\d.]+": "<seconds>",
    r'(?<="timeUsedSeconds": )\d+': '"<seconds>"',
    r'(?<="exit_code": )137\b': "-1",  # Codex gives either for a task that it has stopped
    r"(?<=Chunk ID: )\w+": "<id>",
    r'(?<=_unix_ms\\":)\d+': "<time>",
    r"(?<=PGID: )\d+|(?<=session ID )\d+|(?<=<command_sessions>running )\d+": "<id>",
    r'(?<="amount": )[\d.e-]+': '"<cost>"',  # it includes whichever chores had ended by then
    r"(?<=/plans/)[\w-]+(?=\.md)": "<name>",
}


def normalised(record, agent, threads, root, url):
    """Each step's "editor", "asked" and "model", and under "reports" each distinct report, by thread and kind."""
    text = json.dumps(record).replace(url.removeprefix("http://"), "<server>")
    text = text.replace(root, "<root>").replace(root[1:], "<root>").replace(re.sub(r"[\W_]", "-", root), "<root>")
    for task in set(re.findall(r'(?<="asyncTaskId": ")b\w{8}(?=")', text)):
        text = text.replace(task, "<task>")
    for pattern, placeholder in _VARYING.items():
        text = re.sub(pattern, placeholder, text)
    steps, reports = json.loads(text), {}
    for step_name, step in steps.items():
        sent = json.dumps(step["editor"])
        for name, session_id in threads.items():
            sent = sent.replace(session_id, f"<{name} thread>")
        # Codex may report that a thread has closed while it deletes that thread, as both of these steps do.
        messages = list(_conversation(json.loads(sent), {} if step_name in ("fork", "delete") else reports))
        step["editor"] = joined(_with_whole_calls([message for message in messages if not _is_asking(message)]))
        step["asked"] = json.loads(_ID.sub("<id>", json.dumps(list(filter(_is_asking, messages)))))
        step["model"] = json.loads(_ID.sub("<id>", json.dumps(step["model"])))
    if agent == "claude":  # it sends its own estimate of the context only if that is ready before the next prompt
        reports = {about: [each for each in sent if each.get("used", 0) < 1000] for about, sent in reports.items()}
    return {**steps, "reports": reports}


def with_numbered_ids(messages):
    """The same id gets the same number, so an update still has to be about the right call or message."""
    numbers = {}
    return json.loads(_ID.sub(lambda id_: f"<id {numbers.setdefault(id_[0], len(numbers))}>", json.dumps(messages)))


def _conversation(messages, reports):
    asked, calls = {}, []
    for message in messages:
        update = dig(message, "params", "update")
        kind = update["sessionUpdate"] if update else message.get("method")
        if kind in REPORTED_KINDS + REPORTED_METHODS:
            about = f"{kind} of {message['params']['sessionId']}" if update else kind
            report = json.loads(_ID.sub("<id>", json.dumps(update or message["params"])))
            if kind == "available_commands_update":  # Claude sends its list again at some point, changed in detail
                report = {"names": sorted(command["name"] for command in report["availableCommands"])}
            if report not in reports.setdefault(about, []):
                reports[about].append(report)
            continue
        plain = {name: value for name, value in message.items() if name not in ("jsonrpc", "id")}
        if "method" in message and "id" in message:
            asked[message["id"]] = len(asked)
            about = dig(message, "params", "toolCall", "toolCallId")
            plain["follows"] = calls.index(about) if about in calls else None
        elif kind == "tool_call":
            calls.append(update["toolCallId"])
        elif kind == "$/cancel_request":
            plain["params"] = {"requestId": asked[message["params"]["requestId"]]}
        yield plain


def _is_asking(message):
    """These race with the updates of a turn, so they are listed apart. A request names the call that it followed."""
    is_steering = message.get("answers") == "_session/steering"
    return is_steering or "follows" in message or message.get("method") == "$/cancel_request"


def _with_whole_calls(messages):
    """Claude puts a call's input in the call, or in an update straight after it, as its own streams happen to race."""
    whole = []
    for message in messages:
        update, call = (dig(each, "params", "update") or {} for each in (message, whole and whole[-1]))
        adds_input = (
            update.get("sessionUpdate") == "tool_call_update" and "rawInput" in update and "status" not in update
        )
        if adds_input and (call.get("sessionUpdate"), call.get("toolCallId")) == ("tool_call", update["toolCallId"]):
            apply_to_call(call, update)
        else:
            whole.append(message)
    return whole


def joined(messages):
    """Text chunks that follow each other, and differ in nothing else, as one."""

    def apart_from_text(message):
        update = dig(message, "params", "update") or {}
        if update.get("sessionUpdate") not in CHUNKS or update["content"]["type"] != "text":
            return object()
        return {**message["params"], "update": {**update, "content": {**update["content"], "text": ""}}}

    whole = []
    for _, (first, *rest) in itertools.groupby(messages, apart_from_text):
        first = copy.deepcopy(first)
        for message in rest:
            first["params"]["update"]["content"]["text"] += message["params"]["update"]["content"]["text"]
        whole.append(first)
    return whole


def merged(messages):
    """Each tool call as an editor has it in the end, at the place where it began."""
    whole, calls = [], {}
    for message in copy.deepcopy(messages):
        update = dig(message, "params", "update") or {}
        if update.get("sessionUpdate") not in ("tool_call", "tool_call_update"):
            whole.append(message)
            continue
        if update["sessionUpdate"] == "tool_call" or update["toolCallId"] not in calls:
            calls[update["toolCallId"]] = message["params"]["update"] = {"sessionUpdate": update["sessionUpdate"]}
            whole.append(message)
        apply_to_call(calls[update["toolCallId"]], update)
    return whole

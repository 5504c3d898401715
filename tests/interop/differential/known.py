"""The rows of "Differences from the bare agent" in docs/acp.md.

Each has a function of the same name here, which takes just that difference out of the two records. Whatever still
differs afterwards is a fault.
"""

import json
import re
from pathlib import Path

from gatewayd import __version__
from gatewayd.shapes import dig
from tests.interop.differential.comparing import differences
from tests.interop.differential.normalising import joined, merged
from tests.interop.differential.script import UNASKED
from tests.support.client import is_notice

MANUAL = Path(__file__).resolve().parents[3] / "docs/acp.md"
RULES = {}


def documented():
    """By each row's name, the words that it has in backticks."""
    section = MANUAL.read_text().partition("\n## Differences from the bare agent\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `([a-z-]+)` \|(.+)\|.+\|$", section, re.MULTILINE)
    return {name: set(re.findall(r"`([^`]+)`", what)) for name, what in rows}


def set_aside(bare, through):
    """Take the documented differences out of both records, and return the names of those that were there."""
    rows, occurred = documented(), set()
    for name, undo in RULES.items():
        if name in rows:
            before = json.dumps([bare, through])
            undo(bare, through, rows[name])
            if json.dumps([bare, through]) != before:
                occurred.add(name)
    return occurred


def rule(function):
    RULES[function.__name__.replace("_", "-")] = function
    return function


def _steps(record):
    return [step for name, step in record.items() if name != "reports"]


def _results(record, *methods):
    messages = (message for step in _steps(record) for message in step["editor"])
    return [message["result"] for message in messages if message.get("answers") in methods and "result" in message]


def _both(bare, through, *methods):
    return zip(_results(bare, *methods), _results(through, *methods), strict=False)


def _update(message):
    return dig(message, "params", "update") or {}


def _remove(items, unwanted):
    items[:] = [item for item in items if not unwanted(item)]


def _rewrite(holder, name, pattern, replacement):
    holder[name] = json.loads(re.sub(pattern, replacement, json.dumps(holder[name])))


def _remove_meta(holder, name):
    if name in holder.get("_meta", {}):
        del holder["_meta"][name]
        if not holder["_meta"]:
            del holder["_meta"]


def _forget_step(name, *records):
    for record in records:
        record[name] = {"editor": [], "asked": [], "model": []}


# What `initialize` answers. Only the capabilities that a row names are taken out.


def _withhold(bare, through, names):
    for own, told in _both(bare, through, "initialize"):
        for path in (("agentCapabilities", "sessionCapabilities"), ("agentCapabilities", "mcpCapabilities")):
            for name in set(dig(own, *path) or ()) - set(dig(told, *path) or ()):
                if f"{path[1]}.{name}" in names:
                    del dig(own, *path)[name]
        if "_meta.sessionRead" in names and dig(told, "_meta", "sessionRead") is None:
            _remove_meta(own, "sessionRead")
        air, kept = (dig(each, "_meta", "jetbrains", "air", "capabilities") or [] for each in (own, told))
        air[:] = [name for name in air if name in kept or name not in names]


for _row in ("no-close", "no-mcp-over-acp", "no-rewind", "no-native-subagents", "no-read", "no-status", "no-options"):
    RULES[_row] = _withhold


@rule
def no_ephemeral(bare, through, _):
    for own, told in _both(bare, through, "initialize"):
        has, given = (each["agentCapabilities"].get("sessionCapabilities", {}) for each in (own, told))
        if dig(given, "_meta", "ephemeral") is None:
            _remove_meta(has, "ephemeral")


@rule
def no_session_index(bare, through, names):
    _withhold(bare, through, names)
    for page in _results(bare, "session/list"):
        for thread in page["sessions"]:
            _remove_meta(thread, "jetbrains")


@rule
def agent_info(bare, through, _):
    for own, told in _both(bare, through, "initialize"):
        title = own["agentInfo"].get("title") or own["agentInfo"]["name"].lower()
        if told["agentInfo"] == {"name": "gatewayd", "title": f"{title} (through gatewayd)", "version": __version__}:
            told["agentInfo"] = own["agentInfo"]


@rule
def terminal_log_in(_, through, words):
    for told in _results(through, "initialize"):
        for method in told["authMethods"]:
            if method.get("type") == "terminal" and method["args"][0] in words:
                del method["args"][0]


@rule
def provided(bare, through, names):
    """The script has checked that they work."""
    steps = {"list": "list_threads", "resume": "resume", "delete": "delete", "title": "rename", "fork": "fork"}
    for own, told in _both(bare, through, "initialize"):
        has, given = (each["agentCapabilities"].setdefault("sessionCapabilities", {}) for each in (own, told))
        for name in set(given) - set(has):
            if f"sessionCapabilities.{name}" in names:
                del given[name]
                _forget_step(steps[name], bare, through)
    if not bare["rename"]["editor"]:
        _remove(through["reports"]["session_info_update of <first thread>"], lambda each: each.get("title"))


@rule
def own_fork(bare, through, _):
    """The script has checked that both remember."""
    _forget_step("fork", bare, through)
    for record in (bare, through):
        record["reports"] = {about: sent for about, sent in record["reports"].items() if "<fork thread>" not in about}


# Threads


@rule
def session_key(_, through, __):
    listed = [thread for page in _results(through, "session/list") for thread in page["sessions"]]
    for holder in (*_results(through, "session/new"), *listed):
        _remove_meta(holder, "sessionKey")


@rule
def list_entries(bare, through, _):
    for own, told in _both(bare, through, "session/list"):
        if own.get("nextCursor", "") is None:
            del own["nextCursor"]
        for thread, entry in zip(own["sessions"], told["sessions"], strict=False):
            if "additionalDirectories" not in thread and entry.get("additionalDirectories") == ["<root>/extra"]:
                del entry["additionalDirectories"]


@rule
def unknown_thread(bare, through, _):
    for own, told in zip(bare["delete"]["editor"][-1:], through["delete"]["editor"][-1:], strict=False):
        if "error" in own and dig(told, "error", "data", "reason") == "session_not_found":
            own["error"] = told["error"]


@rule
def follow(bare, through, _):
    for about, reports in through["reports"].items():
        if about.startswith("available_commands_update"):
            assert all(report["names"].count("follow") == 1 for report in reports), reports
            for report in reports:
                report["names"].remove("follow")
            reports[:] = [each for each in reports if each["names"] or each in bare["reports"].get(about, [])]


@rule
def second_prompt(bare, through, _):
    ends = [dig(message, "result", "stopReason") for message in dig(through, "second_prompt", "editor") or ()]
    if list(filter(None, ends)) == ["cancelled", "end_turn"]:
        _forget_step("second_prompt", bare, through)


@rule
def withdrawn_requests(bare, through, _):
    def is_withdrawal(message):
        return message.get("method") == "$/cancel_request"

    if not any(map(is_withdrawal, bare["cancel_while_asked"]["asked"])):
        _remove(through["cancel_while_asked"]["asked"], is_withdrawal)


# Loading and waking


def _is_history(message):
    controls = ("current_mode_update", "config_option_update", "notice", "user_message_chunk")
    return _update(message) and _update(message)["sessionUpdate"] not in controls and not is_notice(_update(message))


@rule
def replay(bare, through, _):
    """Only if it is what the editor was sent at the time, which is itself compared with the bare agent's."""
    names = list(through)
    live = [message for name in names[: names.index("load")] for message in through[name]["editor"]]
    shown, again = (merged(joined(list(filter(_is_history, each)))) for each in (live, through["load"]["editor"]))
    for record in (bare, through):
        _remove(record["load"]["editor"], _update)
    if shown != again:
        lines = differences(*({"replay": {"editor": each}, "reports": {}} for each in (shown, again)))
        through["load"]["editor"].append({"is not what was sent live": lines[:3]})


@rule
def load_answer(bare, through, _):
    for own, told in _both(bare, through, "session/load", "session/resume"):
        if "sessionId" not in told:
            own.pop("sessionId", None)


@rule
def replay_end(bare, through, _):
    own, told = (each["reports"].get("session_info_update of <first thread>", []) for each in (bare, through))
    _remove(told, lambda report: report not in own and dig(report, "_meta", "jetbrains", "air", "loadReplayEnd"))


@rule
def kept_choices(bare, through, _):
    for own, told in _both(bare, through, "session/load", "session/resume"):
        modes = [(own.get("modes"), told.get("modes"), "currentModeId")]
        options = zip(own.get("configOptions", []), told.get("configOptions", []), strict=False)
        modes += [(forgotten, kept, "currentValue") for forgotten, kept in options if kept["id"] == "mode"]
        for forgotten, kept, field in modes:
            if forgotten and kept and kept[field] in UNASKED.values():
                forgotten[field] = kept[field]


@rule
def wake(bare, through, _):
    """Codex reports its goal and a change of model, which is then set back. Gemini announces its mode."""

    def is_of_resuming(update):
        no_goal = dig(update, "_meta", "jetbrains", "air") == {"version": 1, "goal": None}
        return no_goal or "but is resuming with" in json.dumps(update)

    for about, reports in through["reports"].items():
        own = bare["reports"].get(about, [])
        reports[:] = [report for report in reports if report in own or not is_of_resuming(report)]
    for name in {"gateway_log_in", "provider"} & set(through):
        options = _results({name: bare[name]}, "session/new")[-1].get("configOptions")
        through[name]["editor"] = [
            message
            for message in through[name]["editor"]
            if not (is_of_resuming(_update(message)) or _update(message).get("configOptions", ()) == options)
        ]
        for request in through[name]["model"]:
            _rewrite(request, "body", r'(?<=history_initialization\\":\\")\w+', "new")
    if "[MODE_UPDATE]" not in json.dumps(through["prompt_after_load"]["editor"]):
        _remove(bare["prompt_after_load"]["editor"], lambda message: "[MODE_UPDATE]" in json.dumps(message))


# These change what `replay` compares, so they come after it.


@rule
def session_ids(bare, through, _):
    either = r"(<first thread>|[0-9a-f-]{36})"
    places = {
        "background_task": rf"(?<=/){either}(?=/tasks/)",
        "second_writer": rf'(?<=session ){either}|(?<="sessionId": "){either}',
    }
    for name, pattern in places.items():
        for record in (bare, through) if name in bare else ():
            _rewrite(record[name], "editor", pattern, "<thread>")


@rule
def session_tools(bare, through, _):
    for request in (request for step in _steps(through) for request in step["model"]):
        tools = request["body"].get("tools", [])
        for offered in (tools, *(group.get("functionDeclarations", []) for group in tools)):
            _remove(offered, lambda tool: "gatewayd" in tool.get("function", tool).get("name", ""))
        _rewrite(request, "body", r"- (mcp__)?gatewayd\\n", "")
    for own, told in zip(
        *(each["reports"].get("usage_update of <first thread>", []) for each in (bare, through)), strict=False
    ):
        if own["used"] > 1000 and 0 < told["used"] - own["used"] < 10:  # Codex's estimate counts the server's name
            told["used"] = own["used"]

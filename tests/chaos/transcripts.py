"""What must be true of a `Crowd`'s sessions after any number of kills: the agents' own records say what happened."""

import json
import operator
from collections import Counter, defaultdict
from itertools import takewhile

from tests.chaos.delivery import HAND_OVER, turns_in
from tests.chaos.invariants import APPROVAL_ANSWERED, check_nothing_is_open, check_responses, endings_in
from tests.sessions.rig import prompts_received


def author(update):
    return (update.get("_meta") or {}).get("by")


def pid_of(process):
    return int(process.partition("-")[0])


def check_equal(found, wanted, what):
    """pytest's own comparison of such lists would take minutes."""
    for index, (one, other) in enumerate(zip(found, wanted, strict=False)):
        if one != other:
            raise AssertionError(f"{what}, at {index}: {str(one)[:400]} instead of {str(other)[:400]}")
    lengths = len(found), len(wanted)
    assert lengths[0] == lengths[1], what


def check_viewers(crowd, journals):
    for key, journal in journals.items():
        entries = [message["params"] for message in journal.messages("sessions.update")]
        assert [entry["seq"] for entry in entries] == list(range(1, len(entries) + 1))
        for subscriber in crowd.subscribers:
            check_equal(subscriber.seen[key], entries, f"a subscriber of {key}")
    for key, editor in crowd.editors.items():
        check_equal(*(list(filter(author, each.updates())) for each in (editor, journals[key])), f"the editor of {key}")
        check_responses(editor)


def check_output(daemon, journals, killed_pids, given_up_pids):
    """Of an agent that was lost, the journal has the beginning."""
    stored = defaultdict(list)
    for journal in journals.values():
        for update in filter(author, journal.updates()):
            stored[author(update)].append(update)
    for record in daemon.agent_home.glob("wrote-*"):
        process, messages = record.name.removeprefix("wrote-"), map(json.loads, record.read_bytes().split(b"\n")[:-1])
        wrote = [message["params"]["update"] for message in messages if message.get("method") == "session/update"]
        kept = stored[process]
        if pid_of(process) in given_up_pids:
            kept, wrote = without_last_calls(kept, wrote)
        if pid_of(process) in killed_pids | given_up_pids:
            del wrote[len(kept) :]
        check_equal(kept, wrote, f"the output of {process}")


def without_last_calls(kept, wrote):
    """What is left of both from where they part. An agent that is being closed can no longer report on tool calls."""
    same = sum(1 for _ in takewhile(bool, map(operator.eq, kept, wrote, strict=False)))
    return kept[same:], [update for update in wrote[same:] if "toolCallId" not in update]


def check_turns(crowd, journals, killed_pids):
    """Return how many ended in each way."""
    daemon, outcomes = crowd.daemon, Counter()
    received = Counter(prompts_received(daemon))
    pids = {each["params"]["prompt"][-1]["text"]: each["pid"] for each in daemon.agent_received("session/prompt")}
    turns = [turn for journal in journals.values() for turn in endings_in(journal).values()]
    statuses = {text: ending["status"] for text, ending in turns}
    assert len(statuses) == len(turns), "a prompt had two turns"
    for text, ending in turns:
        if ending["status"] == "interrupted":
            assert received[text] <= 1, text
            outcomes["in doubt"] += pids.get(text) not in killed_pids
        elif "cancelled" in text:
            assert (ending["status"], received[text] <= 1) == ("cancelled", True), (text, ending)
        else:
            assert (ending["status"], received[text]) == ("done", 1), (text, ending)
        outcomes[ending["status"]] += 1
    assert received.keys() <= statuses.keys()
    assert {text: (told, statuses.get(text)) for text, told in crowd.told.items() if statuses.get(text) != told} == {}
    return outcomes


def check_requests(crowd, journals):
    """An agent gets the answer that the transcript has, and no write is made twice."""
    for journal in journals.values():
        check_nothing_is_open(journal)
        answers = {each["toolCall"]["toolCallId"]: each for each in journal.updates(APPROVAL_ANSWERED)}
        assert len(answers) == len(journal.updates(APPROVAL_ANSWERED)), "a request became two approvals"
        for answer in answers.values():
            chosen = (answer["option"] or {}).get("optionId")
            assert crowd.choices.get(answer["approvalId"], chosen) == chosen
        for update in (each for each in journal.updates("tool_call_update") if "rawOutput" in each):
            chosen = answers[update["toolCallId"]]["option"]["optionId"]
            assert update["rawOutput"] == {"outcome": {"outcome": "selected", "optionId": chosen}}
    assert set(crowd.writes.values()) == {1}


def check_results(journals):
    """The parent is told once of each child, and has one for each spawn that it saw through."""
    turns = turns_in(journals["parent"])
    news = [turn.text.partition("\n")[0] for turn in turns if turn.text.startswith(HAND_OVER)]
    tasks = [turn for key, journal in journals.items() if key.startswith("subagent:") for turn in turns_in(journal)]
    for task in tasks:
        assert sum(f"ended {task.run_id} with status {task.ending['status']}." in each for each in news) == 1
    assert len(news) == len(tasks)
    for turn in turns:
        if "'spawn'" in turn.text and turn.ending["status"] == "done":
            name = turn.text.split("'")[-2]
            assert sum(f"'for-{name}'" in task.text for task in tasks) == 1

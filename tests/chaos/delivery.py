"""Exactly once, as the agents saw it: the prompts that were accepted, and the results that parents were owed."""

import json
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

from gatewayd.store.blocks import Block
from tests.sessions.rig import prompts_received
from tests.support.client import is_notice

HAND_OVER = "[gatewayd] Sub-agent"
HELD = "has its queue held"
DELEGATED = "for "  # how an agent's task begins; the rest is the prompt that it had itself


@dataclass
class Turn:
    run_id: str
    text: str
    said_unsent: bool = False
    ending: dict | None = None


def turns_in(journal):
    turns = []
    for update in journal.updates():
        if update["sessionUpdate"] == "user_message_chunk":
            turns.append(Turn(update["messageId"], update["content"]["text"]))
        elif update["sessionUpdate"] == "_gatewayd/turn_end":
            turns[-1].ending = update
        elif is_notice(update) and update["content"]["text"].endswith("Its prompt was not sent.\n\n"):
            turns[-1].said_unsent = True
    return turns


def dropped_in(journal):
    """The prompts that never left the queue, as notices quote them."""
    notices = defaultdict(str)
    for update in filter(is_notice, journal.updates()):
        if update["_meta"]["gatewayd"]["notice"] == "not_sent":
            notices[update["messageId"]] += update["content"]["text"]
    return [text.partition("not sent:")[2].strip() for text in notices.values()]


def must_arrive(world, key, turn, times):
    began, ended = times["user", turn.run_id], times["end", turn.run_id]
    if turn.ending["status"] == "done":
        return True
    # An agent that exits leaves in the pipe what was written meanwhile.
    exited = any(each.key == key and each.began <= ended and began <= each.ended for each in world.exits)
    return began >= world.began and not (turn.said_unsent or exited or turn.ending["status"] == "interrupted")


def check_prompts(world, journals):
    received, times = Counter(prompts_received(world.daemon)), times_of(world.daemon)
    turns = [(key, turn) for key, journal in journals.items() for turn in turns_in(journal)]
    dropped = [text for journal in journals.values() for text in dropped_in(journal)]
    written = Counter([turn.text for _, turn in turns] + dropped)
    at_least = Counter(turn.text for key, turn in turns if must_arrive(world, key, turn, times))
    at_most = Counter(turn.text for _, turn in turns if not turn.said_unsent)
    taken = world.accepted | (received.keys() & world.prompts.keys())
    faults = {
        # Only the news that a queue is held can come twice in the same words.
        "repeated": [text for text, count in (received | written).items() if count > 1 and HELD not in text],
        "never reached an agent": [text for text in written if received[text] < at_least[text]],
        "said to be unsent, but sent": [text for text in written if received[text] > at_most[text]],
        "in no transcript": [
            (text, key) for text in taken - written.keys() if (key := world.prompts[text]) not in {None, *world.deleted}
        ],
    }
    assert not any(faults.values()), faults


def check_results(world, journals):
    """Each is a turn of the parent, which `check_prompts` follows to the agent. Return how many had to be."""
    turns, times = {key: turns_in(journal) for key, journal in journals.items()}, times_of(world.daemon)
    homes = {turn.text: key for key in turns for turn in turns[key]}
    owed = 0
    for child_turns in filter(None, turns.values()):
        task = child_turns[0].text
        # Not the session's row: deleting a parent gives its children to another.
        parent = world.parents.get(task) or (homes.get(task[len(DELEGATED) :]) if is_delegated(world, task) else None)
        if parent is None or parent in world.deleted:
            continue
        for turn in child_turns:
            if turn.text != task and not turn.text.startswith(HAND_OVER):
                continue
            status, ended_at = turn.ending["status"], times["end", turn.run_id]
            news = f"ended {turn.run_id} with status {status}."
            given = [each for each in turns[parent] if news in each.text.partition("\n")[0]]
            closings = [each for each in world.closings if may_close(each, parent)]
            if status in ("cancelled", "killed"):
                assert given == [], f"{parent} was woken: {news}"
            elif any(news in text for text in dropped_in(journals[parent])) or any(e.said_unsent for e in given):
                assert any(each.ended >= ended_at for each in closings), f"{parent} dropped: {news}"
            elif (world.daemon.agent_home / f"read-{turn.run_id}").exists():
                assert len(given) <= 1, news  # a crash may come between the answer and the withdrawal
            elif not was_closed(closings, [times["user", each.run_id] for each in turns[parent]], ended_at):
                assert len(given) == 1, f"{parent} was told {len(given)} times: {news}"
                owed += 1
    return owed


def is_delegated(world, task):
    """In this world, as the closings of earlier ones are forgotten."""
    return task.startswith(DELEGATED) and task[len(DELEGATED) :] in world.prompts


def may_close(closing, key):
    return closing.key == key or (closing.with_descendants and key.startswith("subagent:"))


def was_closed(closings, turns_began, at):
    """Whether it may have been. A session's next turn opens it again."""
    return any(each.began <= at and not any(each.ended < began < at for began in turns_began) for each in closings)


def times_of(daemon):
    """("user" or "end", runId) -> when it was journalled. No method says when a turn ended."""
    with closing(sqlite3.connect(f"file:{daemon.state_dir}/gatewayd.db?mode=ro", uri=True)) as database:
        rows = database.execute(
            "SELECT role, entries, at FROM journal WHERE role IN ('user', 'end', 'block')"
        ).fetchall()
    batches = chain(*(Block(data).batches(0, 2**36, newest_first=False) for role, data, _ in rows if role == "block"))
    rows += [(batch.role, batch.entries[0], batch.at) for batch in batches]
    names = {"user": "messageId", "end": "runId"}
    return {(role, json.loads(entry)[names[role]]): at for role, entry, at in rows if role in names}

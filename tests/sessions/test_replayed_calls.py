"""A replay sends each tool call once, in its last state, where it began."""

import json
import random
from contextlib import closing

import pytest

from gatewayd.acp.replay import history
from gatewayd.codec import encode
from gatewayd.control.transcript.feed import Feed
from gatewayd.store.store import Store
from tests.sessions.rig import MIB, open_session
from tests.support.tool_calls import on_screen
from tests.support.waiting import until

TERMINALS = {"_meta": {"terminal_output": True}}
IN_A_TERMINAL = """!
def meta(name, **fields): return {name: {'terminal_id': 't', **fields}}
terminal = [{'type': 'terminal', 'terminalId': 't'}]
update('tool_call', toolCallId='a', title='make', content=terminal, _meta=meta('terminal_info'))
for name, data in [('output', 'one \\ud83d'), ('output', '\\ude00 '), ('input', 'y'), ('output', 'two')]:
    update('tool_call_update', toolCallId='a', _meta=meta(f'terminal_{name}', data=data))
update('tool_call_update', toolCallId='a', status='completed', _meta=meta('terminal_exit', exit_code=0))
"""


def calls_sent(editor):
    return [update for update in editor.updates() if "toolCallId" in update]


async def loaded(daemon, session, **capabilities):
    editor = await daemon.editor(**capabilities)
    await editor.load(session)
    return editor


async def test_calls_that_overlap_and_reuse_ids_come_once_each_where_they_began(daemon, client):
    editor, session = await open_session(daemon)
    script = """!
for name in 'ab':
    update('tool_call', toolCallId=name, title=f'{name}{len(history())}', _meta={'claudeCode': {'toolName': 'Bash'}})
    say(f'after {name} ')
for name in 'ba':
    update('tool_call_update', toolCallId=name, status='completed', title=None, rawOutput=len(history()))
    update('tool_call_update', toolCallId=name, _meta={'claudeCode': {'toolResponse': name}})
"""
    for _ in range(2):
        await editor.prompt(session, script)
    loader = await loaded(daemon, session)
    assert on_screen(loader.updates()) == on_screen(editor.updates())
    assert calls_sent(loader) == [
        {"sessionUpdate": "tool_call", "toolCallId": name, "title": f"{name}{turn}", "status": "completed"}
        | {"rawOutput": turn, "_meta": {"claudeCode": {"toolName": "Bash", "toolResponse": name}}}
        for turn in (1, 2)
        for name in "ab"
    ]


async def test_output_that_each_update_repeats_is_replayed_once(daemon, client):
    script = """!
update('tool_call', toolCallId='a', title='make')
for lines in range(1, 321):
    text = {'type': 'text', 'text': ('x' * 639 + '\\n') * lines}
    update('tool_call_update', toolCallId='a', content=[{'type': 'content', 'content': text}])
update('tool_call_update', toolCallId='a', status='completed')
"""
    await client.turn(await client.create("main"), script)
    loader = await loaded(daemon, (await client.status("main"))["sessionId"])
    [call] = calls_sent(loader)
    assert (call["status"], call["content"][0]["content"]["text"]) == ("completed", ("x" * 639 + "\n") * 320)
    assert len(json.dumps(loader.updates())) < 1.1 * 640 * 320


async def test_a_terminal_gets_its_output_in_updates_and_another_editor_gets_it_as_text(daemon, client):
    editor = await daemon.editor(**TERMINALS)
    await editor.prompt(session := await editor.new_session(), IN_A_TERMINAL)

    start, *rest = calls_sent(await loaded(daemon, session, **TERMINALS))
    assert (start["status"], start["_meta"]) == ("completed", {"terminal_info": {"terminal_id": "t"}})
    assert {update["sessionUpdate"] for update in rest} == {"tool_call_update"}
    assert [update["_meta"] for update in rest] == [
        {"terminal_output": {"terminal_id": "t", "data": "one 😀 "}},
        {"terminal_input": {"terminal_id": "t", "data": "y"}},
        {"terminal_output": {"terminal_id": "t", "data": "two"}, "terminal_exit": {"terminal_id": "t", "exit_code": 0}},
    ]
    [call] = calls_sent(await loaded(daemon, session))
    assert call["content"] == [{"type": "content", "content": {"type": "text", "text": "one 😀 two"}}]


async def test_a_call_that_is_still_running_is_replayed_as_it_stands_and_goes_on_live(daemon, client):
    editor = await daemon.editor(**TERMINALS)
    session = await editor.new_session()
    waits = "    if data == 'two': say('held'); wait_for_file('go')\n"
    script = IN_A_TERMINAL.replace("    update(", f"{waits}    update(")
    turn = await editor.start_prompt(session, script)
    await until(editor.text)
    loader = await loaded(daemon, session)
    daemon.release("go")
    await turn
    await until(lambda: calls_sent(loader)[-1].get("status"))
    assert [update["sessionUpdate"] for update in calls_sent(loader)] == ["tool_call", *["tool_call_update"] * 2]
    assert calls_sent(loader)[-1]["content"][0]["content"]["text"] == "one 😀 two"


@pytest.fixture
def journal(tmp_path):
    store = Store(str(tmp_path / "gatewayd.db"))
    with closing(store.database):
        yield store.journal


def said(text):
    return {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}


def about(name, kind="tool_call_update", **fields):
    return {"sessionUpdate": kind, "toolCallId": name, **fields}


def output(data):
    return {"terminal_output": {"terminal_id": "t", "data": data}}


def random_update(chance, mark):
    name = chance.choice("abc")
    return chance.choice(
        [
            said(f"{mark} "),
            said(f"{mark} "),
            {"sessionUpdate": "current_mode_update", "currentModeId": "plan"},
            about(name, "tool_call", title=mark),
            about(name, _meta=output(f"{mark} ")),
            about(name, status="completed", rawOutput=mark),
            about(name, status=chance.choice(["failed", "in_progress", None]), _meta=output(f"{mark} ")),
        ]
    )


@pytest.mark.parametrize(("read_bytes", "held_bytes"), [(1, MIB), (600, MIB), (600, 9000), (1, 0)])
async def test_wherever_a_replay_breaks_the_stored_entries_complete_it(journal, monkeypatch, read_bytes, held_bytes):
    monkeypatch.setattr("gatewayd.store.journal._READ_BYTES", read_bytes)
    monkeypatch.setattr("gatewayd.acp.held_calls._HELD_BYTES", held_bytes)
    places = 0
    for seed in range(40):
        chance, feed = random.Random(seed), Feed(journal, seed)
        updates = [random_update(chance, str(number)) for number in range(120)]
        while batch := updates[feed.head : feed.head + chance.randint(1, 4)]:
            feed.append("agent", list(map(encode, batch)), mixed=any("currentModeId" in each for each in batch))
        after = chance.choice([0, 30])
        sent, seqs = updates[:after], [after]
        async for piece, seq in history(feed, after, feed.head, chance.choice([{}, TERMINALS])):
            sent += map(json.loads, piece)
            assert on_screen(sent) == on_screen(updates[:seq]), (seed, seq)
            seqs.append(seq)
        assert seqs == sorted(seqs) and seqs.index(120) == len(seqs) - 1
        places += len(set(seqs)) - 2
    assert places > 40


async def test_a_call_that_never_ends_holds_back_a_bounded_part_and_splits_no_other(journal):
    feed = Feed(journal, 1)
    feed.append("agent", [encode(about("stuck", "tool_call"))])
    for number in range(200):
        for update in (about(f"{number}", "tool_call"), about(f"{number}", status="completed", rawOutput="x" * 65536)):
            feed.append("agent", [encode(update)])
    pieces = [piece async for piece, _ in history(feed, 0, feed.head, {})]
    assert max(sum(map(len, piece)) for piece in pieces) < 5 * MIB
    assert [json.loads(entry)["toolCallId"] for piece in pieces for entry in piece] == ["stuck", *map(str, range(200))]

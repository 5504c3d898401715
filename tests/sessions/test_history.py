"""Reading the journal: pages of whole messages, and the replay."""

import itertools
import json
import random
from contextlib import closing

import pytest

from gatewayd.acp.replay import history
from gatewayd.control.transcript.entries import prompt_entries, text_block, update_entry
from gatewayd.control.transcript.feed import Feed
from gatewayd.control.transcript.folding import TURN_END, Folder, read_update
from gatewayd.control.transcript.pages import Place, read_page
from gatewayd.store.store import Store
from tests.sessions.rig import MIB, counted, open_session


@pytest.fixture
def journal(tmp_path):
    store = Store(str(tmp_path / "gatewayd.db"))
    with closing(store.database):
        yield store.journal


def chunk(text, **fields):
    return update_entry("agent_message_chunk", content=text_block(text), **fields)


async def pages(client, key, **params):
    """All of them, the oldest first."""
    found, cursor = [], None
    while not found or cursor:
        page = await client.call("sessions.get", key=key, cursor=cursor, **params)
        found.insert(0, page["messages"])
        cursor = page.get("nextCursor")
    return found


async def assert_pages_add_up(client, key):
    [whole] = await pages(client, key)
    for limit in range(1, 8):
        paged = await pages(client, key, limit=limit)
        assert [message for page in paged for message in page] == whole, limit
        assert all(len(page) == limit for page in paged[1:])
        assert 0 < len(paged[0]) <= limit
    return whole


async def test_pages_hold_whole_messages_and_neither_skip_nor_repeat(client):
    key, chance = await client.create(), random.Random(3)
    steps = {
        "count(30)": ("assistant", "message", counted(30)),
        "count(3, 0.002)": ("assistant", "message", counted(3)),
        "update('agent_thought_chunk', content={'type': 'text', 'text': 'hm'})": ("assistant", "thought", "hm"),
        "update('plan', entries=[{'content': 'a', 'status': 'completed'}])": ("assistant", "plan", "- [x] a"),
    }
    expected = []
    for _ in range(8):
        chosen = [chance.choice(list(steps)[:2]), *chance.sample(list(steps)[2:], chance.randrange(3))]
        chance.shuffle(chosen)
        script = "!" + "; ".join(chosen)
        await client.turn(key, script)
        expected += [("user", "message", script), *(steps[step] for step in chosen)]
    whole = await assert_pages_add_up(client, key)
    assert [(message["role"], message["kind"], message["text"]) for message in whole] == expected

    newest = await client.call("sessions.get", key=key, limit=3)
    await client.turn(key, "arrives between two pages")
    assert (await client.call("sessions.get", key=key, cursor=newest["nextCursor"]))["messages"] == whole[:-3]


async def test_a_tool_call_is_one_message_with_its_updates_applied_on_any_page(client):
    key = await client.create()
    parallel_tools = """!
for name in 'ab':
    update('tool_call', toolCallId=name, title=f'Run {name}', status='pending')
say('waiting')
for name in 'ab':
    output = [{'type': 'content', 'content': {'type': 'text', 'text': f'{name} in turn {len(history())}'}}]
    update('tool_call_update', toolCallId=name, content=output)
    update('tool_call_update', toolCallId=name, status='completed', title=None)
say('done')
"""
    expected = []
    for turn in (1, 2):  # with the same ids
        await client.turn(key, parallel_tools)
        tools = [("tool", f"Run {name} (completed)\n{name} in turn {turn}") for name in "ab"]
        expected += [("user", parallel_tools), *tools, ("assistant", "waiting"), ("assistant", "done")]
    assert await client.history(key) == expected
    await assert_pages_add_up(client, key)


def random_turn(chance, feed):
    """Text, and tool calls that overlap, with ids that every turn uses again. Some never start, or never finish."""
    feed.append("user", prompt_entries([text_block("go")], str(feed.head)))
    started = []
    for _ in range(chance.randrange(6)):
        entries = []
        for _ in range(chance.randrange(1, 4)):
            name, mark = chance.choice(["a", "b", "c", "d", None, None, None]), str(feed.head + len(entries))
            if name is None:
                entries.append(chance.choice([chunk(mark), chunk(mark), update_entry("usage_update")]))
            elif name in started or chance.random() < 0.2:
                output = {"terminal_output": {"data": mark}}
                entries.append(update_entry("tool_call_update", toolCallId=name, status=mark, _meta=output))
            else:
                entries.append(update_entry("tool_call", toolCallId=name, title=mark))
                started.append(name)
        feed.append("agent", entries)
    feed.append("end", [update_entry(TURN_END)], mixed=True)


def folded_in_one_go(feed):
    folder, messages = Folder(), []
    for batch in itertools.chain(*feed.journal.forward(feed.row_id, 0, feed.head)):
        for seq, entry in enumerate(batch.entries, batch.first_seq):
            if batch.role == "end":
                folder.end_message()
            elif (part := read_update(json.loads(entry), batch.role)) and folder.add(part) is part:
                messages.append((seq, part))
    return [(seq, part.text) for seq, part in messages]


@pytest.mark.parametrize("piece_bytes", [1, 300, 10**6])
async def test_however_the_journal_is_cut_and_calls_overlap_the_pages_add_up(journal, monkeypatch, piece_bytes):
    monkeypatch.setattr("gatewayd.store.journal._READ_BYTES", piece_bytes)
    for seed in range(100):
        chance, feed = random.Random(seed), Feed(journal, seed)
        for _ in range(3):
            random_turn(chance, feed)
        whole = folded_in_one_go(feed)
        for limit in (1, 2, 5, 1000):
            paged, place = [], Place(feed.head, feed.head)
            while place is not None and len(paged) <= len(whole):
                page = await read_page(feed, place, limit)
                paged, place = page.messages + paged, page.older
                assert len(page.messages) == limit or place is None, (seed, limit)
            assert [(message.seq, message.text) for message in paged] == whole, (seed, limit)


async def test_a_commands_output_that_no_page_could_hold_is_split_and_none_is_lost(journal):
    feed, pieces = Feed(journal, 1), [name * MIB for name in "abcdefghijklmnopqrst"]
    feed.append("agent", [update_entry("tool_call", toolCallId="x", title="Build")])
    for piece in pieces:
        feed.append(
            "agent", [update_entry("tool_call_update", toolCallId="x", _meta={"terminal_output": {"data": piece}})]
        )
    outputs, place = [], Place(feed.head, feed.head)
    while place:
        [message], place = await read_page(feed, place, 10)
        outputs.insert(0, message.tool_call["content"][0]["content"]["text"])
    assert "".join(outputs) == "".join(pieces)
    assert max(map(len, outputs)) <= 9 * MIB


async def test_a_page_ends_at_its_byte_budget_and_only_a_huge_message_is_split(client):
    key = await client.create()
    await client.turn(key, f"!for name in 'abcde': say(name * {MIB * 3 // 2}, messageId=name)")
    paged = await pages(client, key)
    assert [[message.get("messageId") for message in page][-2:] for page in paged[1:]] == [["b", "c"], ["d", "e"]]
    assert all(len(message["text"]) == MIB * 3 // 2 for page in paged for message in page[-1:])

    key = await client.create()
    run = await client.send_to(key, f"!for name in 'abcdefghij': say(name * {MIB})")
    assert (await client.wait(run))["truncated"]
    (_, start), (end,) = await pages(client, key)
    assert (start.get("partial"), end["partial"]) == (None, True)
    assert start["text"] + end["text"] == "".join(name * MIB for name in "abcdefghij")


async def test_a_replay_joins_the_chunks_of_one_message_up_to_64_kib(daemon, client):
    editor, session = await open_session(daemon)
    script = """!
count(3, 0.002)
say('x', messageId='m'); say('y', messageId='m')
say('z', messageId='m', extra=1)
update('agent_thought_chunk', content={'type': 'text', 'text': 'hm'})
for _ in range(600): say('é' * 512)
"""
    await editor.prompt(session, script)
    loader = await daemon.editor()
    await loader.load(session)
    _, *chunks = (update for update in loader.updates() if "content" in update)
    texts = [chunk["content"]["text"] for chunk in chunks]
    assert texts[:4] == [counted(3), "xy", "z", "hm"]
    assert (chunks[1]["messageId"], chunks[2]["extra"]) == ("m", 1)
    assert [len(text.encode()) // 1024 for text in texts[4:]] == [64] * 9 + [24]
    assert loader.text() == editor.text()


@pytest.mark.parametrize("limit", [1, 299, 899, 900, 901])
async def test_a_replay_past_its_limit_keeps_the_newest_messages_and_says_so(journal, limit):
    feed = Feed(journal, 1)
    for number in range(900):  # two rows each, so that the replay takes several reads
        for text in (str(number), "."):
            feed.append("agent", [chunk(text, messageId=str(number))])
    replay = [json.loads(entry) async for piece, _ in history(feed, 0, feed.head, {}, limit) for entry in piece]
    if limit < 900:
        notice = replay.pop(0)
        assert notice["_meta"] == {"gatewayd": {"notice": "history_cut"}}
        assert f"oldest {900 - limit} messages" in notice["content"]["text"]
    assert [update["content"]["text"] for update in replay] == [f"{number}." for number in range(900)][-limit:]


async def test_each_piece_of_a_replay_holds_exactly_the_entries_up_to_the_seq_that_it_names(journal):
    feed, rng, said = Feed(journal, 1), random.Random(0), [""]
    hidden = b'{"sessionUpdate":"current_mode_update","currentModeId":"plan"}'
    for number in range(3000):
        text = rng.choice(["", f"{number} "])
        feed.append("agent", [chunk(text, messageId=str(number // 7)) if text else hidden], mixed=not text)
        said.append(said[-1] + text)
    shown, seqs = "", []
    async for piece, seq in history(feed, 0, feed.head, {}):
        shown += "".join(json.loads(entry)["content"]["text"] for entry in piece)
        seqs.append(seq)
        assert shown == said[seq]
    assert len(set(seqs)) > 2
    assert seqs[-1] == feed.head

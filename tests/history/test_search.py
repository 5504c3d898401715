"""Finding what was said, in every session that the caller may see."""

import json
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatewayd.control.history.words import excerpt_of, for_index, phrases_of
from gatewayd.store.index import SHARDS, Document, Progress, SearchIndex
from tests.history.rig import EAGER, excerpts, matches
from tests.service.rig import files_holding, held_turn, query
from tests.subagents.support import as_agent, settled, spawn
from tests.support.client import refusal
from tests.support.waiting import until

SAID = [
    "The flux capacitor is miswired",
    "Ein Café an der Straße in Łódź",
    "call parse_config() in src/gateway/main.py",
    "请检查数据库连接",
    "これは設定ファイルです、データ",
    "Привет, ЁЖИК",
    "it works 🎉",
    "שָׁלוֹם ᏣᎳᎩ",
]
FOUND_BY = {
    0: ["capacitor", "CAPACITOR flux", '"flux capacitor"', "“flux capacitor”", '"flux capacitor', "-flux*", "(flux)"],
    1: ["cafe", "CAFÉ", "cafe\u0301", "strasse", "lodz", "\uff43\uff41\uff46\uff45"],
    2: ["parse_config", "config", "gateway/main.py", "main.py", "parse_config()"],
    3: ["数据", "数据库", "连接 检查"],
    4: ["設定", "ファイル", "ﾌｧｲﾙ", "ﾃﾞ"],
    5: ["привет", "ёжик", "ежик"],
    6: ["🎉"],
    7: ["שלום", "ᏣᎳᎩ"],
}
FINDS_NOTHING = [
    '"capacitor flux"',
    "flux cafe",
    "capac",
    "据数",
    "",
    '"',
    "*",
    "flux OR cafe",
    "text:flux",
    "\0",
    "\ud83d",
]


async def say(client, key, *texts):
    """The agent says each, a character at a time, though the prompt has none of them."""
    for text in texts:
        await client.turn(key, f"![say(each) for each in bytes.fromhex({text.encode().hex()!r}).decode()]")


async def test_words_are_found_whatever_their_case_accents_script_and_chunks(client):
    await say(client, await client.create(), *SAID)
    expected = {each: [SAID[index]] for index, queries in FOUND_BY.items() for each in queries}
    expected |= {each: [] for each in FINDS_NOTHING}
    assert {each: await excerpts(client, each) for each in expected} == expected
    assert (await refusal(client.call("sessions.search", query="x" * 1001))).reason == "invalid_params"
    assert (await refusal(client.call("sessions.search", query="x", cursor="nonsense"))).reason == "invalid_cursor"


async def test_a_match_names_the_message_that_get_gives(client):
    key = await client.create("main", label="My work")
    script = """!word = 'zeb' + 'ra'
update('agent_thought_chunk', content={'type': 'text', 'text': word})
update('tool_call', toolCallId='a', title='Terminal', locations=[{'path': '/zoo/oka' + 'pi.txt'}])
say('word ' * 500 + word + ' word' * 500)
update('tool_call_update', toolCallId='a', title='Feed the ' + word)
output = {'type': 'content', 'content': {'type': 'text', 'text': 'gir' + 'affe'}}
update('tool_call_update', toolCallId='a', content=[output, {'type': 'diff', 'path': '/zoo/gn' + 'u.py'}])"""
    await client.turn(key, script)
    await client.turn(key, "!pass  # a zebra")
    found = await matches(client, "zebra")
    messages = {each["seq"]: each for each in (await client.call("sessions.get", key=key))["messages"]}
    assert [(each["key"], each["name"], each["role"]) for each in found] == [
        (key, "My work", role) for role in ("user", "assistant", "tool")
    ]
    assert all(messages[each["seq"]]["at"] == each["at"] and "zebra" in messages[each["seq"]]["text"] for each in found)
    assert found[1]["excerpt"].startswith("…") and " zebra " in found[1]["excerpt"] and len(found[1]["excerpt"]) < 210
    assert await excerpts(client, "okapi.txt gnu") == ["Feed the zebra /zoo/okapi.txt /zoo/gnu.py"]
    assert await excerpts(client, "giraffe") == []


async def test_pages_go_back_in_time_across_sessions_and_filters_narrow_them(daemon):
    await daemon.start(agents={"other": daemon.agent()})
    client, elsewhere = await daemon.connect(), daemon.root / "elsewhere"
    elsewhere.mkdir()
    keys = [await client.create("a"), await client.create("b", agentId="other")]
    keys.append((await client.call("sessions.create", cwd=str(elsewhere)))["key"])
    for number in range(9):
        await say(client, keys[number % 3], f"plum {number}")
        assert (await excerpts(client, "plum", limit=2))[0] == f"plum {number}"
    assert await excerpts(client, "plum", limit=2) == [f"plum {number}" for number in range(8, -1, -1)]
    assert await excerpts(client, "plum", agentId="other", limit=1) == ["plum 7", "plum 4", "plum 1"]
    assert await excerpts(client, "plum", cwd=str(elsewhere)) == ["plum 8", "plum 5", "plum 2"]


async def test_a_message_is_found_once_and_whole_though_it_was_searched_for_midway(daemon, client):
    key = await client.create()
    run = await held_turn(client, key)
    assert await excerpts(client, "before after") == []
    daemon.release("go")
    await client.wait(run)
    assert [each["role"] for each in await matches(client, "before after")] == ["assistant", "user"]

    later = "threading.Thread(target=lambda: (wait_for_file('1'), say('quin' 'ce ja'), wait_for_file('2'), say('m')))"
    await client.turn(key, f"!{later}.start()")
    for name, text in (("1", "quince ja"), ("2", "quince jam")):
        daemon.release(name)
        await until(lambda text=text: is_all(client, "quince", [text]))
    assert await excerpts(client, '"quince jam"') == ["quince jam"]


async def is_all(client, words, expected):
    return await excerpts(client, words) == expected


async def test_an_agent_neither_sees_nor_pages_over_what_is_hidden_from_it(client):
    await client.create("me")
    child = await spawn(client, "me", "!pass  # damson")
    await settled(client)
    for _ in range(3):
        await say(client, await client.create(), "damson, hidden")
    search = ("sessions.search", {"query": "pass damson", "limit": 1})
    hidden = ("sessions.search", {"query": "damson hidden", "limit": 1})
    own, nothing = await as_agent(client, "me", search, hidden)
    assert ([each["key"] for each in own["result"]["matches"]], own["result"].keys()) == ([child.key], {"matches"})
    assert nothing["result"] == {"matches": []}
    assert (await excerpts(client, "damson hidden")).count("damson, hidden") == 3


@pytest.mark.parametrize(
    ("is_alone_in_its_shard", "more"), [(False, ""), (True, ""), (False, "a" + "ж" * 17_000)], ids=range(3)
)
async def test_a_deleted_sessions_words_are_in_no_file(daemon, client, is_alone_in_its_shard, more):
    keys = [await client.create() for _ in range(SHARDS + 1)]
    doomed, kept = keys[0], keys[1 if is_alone_in_its_shard else SHARDS]
    for number in range(3):
        await client.turn(doomed, f"shared xylophonist{number} {more}")
        await client.turn(kept, "shared")
        assert len(await matches(client, "shared")) == 4 * (number + 1)
    assert any(name.removesuffix(".db").isdigit() and "." in name for name in files_holding(daemon, "xylophonist"))
    await client.call("sessions.delete", key=doomed)
    assert files_holding(daemon, "xylophonist") == []
    assert [each["key"] for each in await matches(client, "shared")] == [kept] * 6


async def test_words_that_a_crash_left_in_the_index_go_at_the_next_start(daemon, client):
    await client.turn(await client.create("doomed"), "xylophonist")
    assert await matches(client, "xylophonist")
    await daemon.stop()
    query(daemon, "DELETE FROM sessions")
    await daemon.start()
    await until(lambda: not list(daemon.state_dir.glob("search/*")))


@pytest.mark.parametrize("keep", [0, 100, 8192])
async def test_a_damaged_index_is_built_again(daemon, client, keep):
    await say(client, await client.create(), "medlar")
    assert await excerpts(client, "medlar") == ["medlar"]
    await daemon.stop()
    [shard] = daemon.state_dir.glob("search/*")
    shard.write_bytes(shard.read_bytes()[:keep].ljust(shard.stat().st_size, b"\xff"))
    await daemon.start()
    assert await excerpts(await daemon.connect(), "medlar") == ["medlar"]


async def test_it_is_indexed_unasked_and_goes_on_after_a_kill(daemon):
    await daemon.start(patch=EAGER)
    client = await daemon.connect()
    await say(client, await client.create("main"), "sloe one")
    await until(lambda: list(daemon.state_dir.glob("search/*")))
    await say(client, "main", "sloe two")
    await daemon.stop(signal.SIGKILL)
    await daemon.start()
    assert await excerpts(await daemon.connect(), "sloe") == ["sloe two", "sloe one"]


async def test_the_command_finds_imported_sessions_and_prints_their_text_as_text(make_daemon):
    old, new = await make_daemon().start(), await make_daemon().start()
    client = await old.connect()
    await say(client, await client.create("main"), "the flux capacitor\n\x1b[2J", "capacitor flux")
    assert (await old.cli("sessions", "export", after=[old.root / "export"]))[0] == 0
    assert (await new.cli("sessions", "import", after=[old.root / "export"]))[0] == 0

    status, out, _ = await new.cli("sessions", "search", "flux capacitor")
    assert (status, out.split("\t")[::2], out.split("\t")[3]) == (
        0,
        ["main", "assistant"],
        "the flux capacitor \ufffd[2J\n",
    )
    status, out, _ = await new.cli("sessions", "search", "flux", "capacitor", "--json")
    assert (status, len(json.loads(out)["matches"])) == (0, 2)
    assert "--all" in (await new.cli("sessions", "search", "flux", "-n", "1"))[2]


def test_many_messages_of_one_instant_stay_near_it_and_a_lost_shard_takes_no_later_part(tmp_path):
    index, at = SearchIndex(str(tmp_path)), 1_700_000_000_000
    for session in range(0, 100 * SHARDS, SHARDS):
        assert index.add(session, [Document(1, 1, at, "same")], Progress(), Progress(1, 1))
    assert at < index.find(["same"], None, None, 1)[0].id < at + 100_000
    index.remove(range(0, 100 * SHARDS, SHARDS))
    assert not index.add(0, [Document(2, 2, at, "later")], Progress(1, 1), Progress(2, 2))
    index.close()


@given(texts=st.lists(st.text(st.characters(exclude_categories=()), min_size=1), min_size=1, max_size=3))
def test_any_text_finds_itself_and_no_query_is_a_syntax_error(tmp_path_factory, texts):
    index, text = SearchIndex(str(tmp_path_factory.mktemp("index"))), " ".join(texts)
    index.add(1, [Document(1, 1, 1, for_index(text))], Progress(), Progress(1, 1))
    for phrase in phrases_of(text):
        assert len(index.find([phrase], None, None, 1)) == 1
        assert excerpt_of(text, phrase)
    assert not index.lost_shards
    index.close()

"""AcpSessionStore: the cap, the TTL, and what an active run changes."""

import pytest

from gatewayd.acp.session_store import AcpSessionStore
from gatewayd.config import Config, Duration, SessionsConfig, Settings
from gatewayd.errors import Refused
from tests.policy.rig import HOUR
from tests.support.client import refusal
from tests.support.waiting import until


def store_with(clock, ids, **limits):
    store = AcpSessionStore(Settings(Config(sessions=SessionsConfig(**limits))), clock)
    for session_id in ids:
        add(store, session_id)
    return store


def add(store, session_id):
    return store.create(session_id, f"key-{session_id}", 1)


def kept(store, ids):
    return "".join(session_id for session_id in ids if store.get(session_id))


def test_it_holds_5000_entries_by_default_and_drops_the_oldest(clock):
    store = store_with(clock, map(str, range(5001)))
    assert len(store) == 5000
    assert store.get("0") is None
    assert store.get("1").session_key == "key-1"


def test_an_entry_lasts_24_idle_hours_by_default(clock):
    store = store_with(clock, "ab")
    clock.advance(24 * HOUR - 1)
    assert store.get("a")
    clock.advance(1)
    assert kept(store, "ab") == "a"


@pytest.mark.parametrize(("use", "left"), [(add, 1), (AcpSessionStore.get, 0)], ids=["create", "get"])
def test_expired_entries_go_at_the_next_use_and_not_on_a_timer(clock, use, left):
    store = store_with(clock, "abc")
    clock.advance(25 * HOUR)
    assert len(store) == 3
    use(store, "other")
    assert len(store) == left


def test_access_restarts_the_ttl(clock):
    store, created_at = store_with(clock, "a", idle_ttl=Duration(10)), clock()
    for _ in range(5):
        clock.advance(9)
        entry = store.get("a")
    assert entry.last_touched_at == created_at + 45


def test_the_cap_drops_the_least_recently_used_and_not_the_first_made(clock):
    store = store_with(clock, "abc", max=3)
    store.get("a")
    add(store, "d")
    assert kept(store, "abcd") == "acd"


def test_an_active_entry_outlasts_the_cap_and_the_ttl(clock):
    store = store_with(clock, "ab", max=2)
    store.set_active_run("a", "run")
    add(store, "c")
    assert kept(store, "abc") == "ac"
    clock.advance(1000 * HOUR)
    assert kept(store, "abc") == "a"
    assert store.get("a").active_run_id == "run"


def test_the_ttl_starts_when_the_run_ends(clock):
    store = store_with(clock, "ab", idle_ttl=Duration(10))
    for session_id in "ab":
        store.set_active_run(session_id, f"run-{session_id}")
    clock.advance(100)
    store.clear_active_run("run-a")
    store.clear_active_run("run-b")
    clock.advance(9)
    assert store.get("a").active_run_id is None
    clock.advance(1)
    assert kept(store, "ab") == "a"


def test_the_end_of_an_earlier_run_does_not_free_the_entry(clock):
    store = store_with(clock, "a")
    store.set_active_run("a", "first")
    store.clear_active_run("first")
    store.set_active_run("a", "second")
    store.clear_active_run("first")
    assert store.get("a").active_run_id == "second"


def test_creation_is_refused_while_every_entry_is_active(clock):
    store = store_with(clock, "ab", max=2)
    for session_id in "ab":
        store.set_active_run(session_id, f"run-{session_id}")
    with pytest.raises(Refused, match=r"All 2 sessions.*sessions\.max"):
        add(store, "c")
    assert kept(store, "abc") == "ab"
    store.clear_active_run("run-b")
    add(store, "c")
    assert kept(store, "abc") == "ac"


async def test_session_new_is_refused_only_while_every_session_has_a_running_turn(rig):
    editor = await rig.start(sessions={"max": 1})
    turn = await editor.start_prompt(await editor.new_session(), "!say('working'); wait_for_file('done')")
    await until(editor.text)
    assert (await refusal(editor.new_session())).reason == "too_many_sessions"
    assert len((await editor.call("sessions.list"))["sessions"]) == 1
    rig.release("done")
    await turn
    assert await editor.prompt(await editor.new_session(), "hello") == "end_turn"


async def test_an_id_outlives_its_entry(rig):
    editor = await rig.start(sessions={"max": 1})
    first = await editor.new_session()
    await editor.prompt(first, "one")
    await editor.new_session()
    await editor.prompt(first, "!say(history()[0])")
    await rig.pass_time(25 * HOUR)
    await editor.prompt(first, "!say(history()[0])")
    assert editor.text() == "echo: one" + "one" * 2

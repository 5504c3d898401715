"""Pages are full under a visibility filter, and cost the same however many hidden sessions are stored."""

from contextlib import closing

import pytest

from gatewayd.store.sessions import Query, Scope
from gatewayd.store.store import Store
from tests.subagents.support import reconfigure, stored_sessions

PAGE = 20
FAMILY_SIZE = 50
STEPS_PER_PAGE = 5000  # of SQLite's virtual machine; looking at one row takes at least one
SIZES = [5000, pytest.param(50_000, marks=pytest.mark.long)]


def store_a_crowd(daemon, size):
    """The family of "me" and the rare agent's sessions are spread thinly through the rest. Newest last."""
    family, rare, crowd = ["me"], [], []
    with stored_sessions(daemon) as add:
        add("me")
        for number in range(size):
            if number % (size // FAMILY_SIZE) == 0:
                family.append(add(f"child-{number}", "other", parent="me").key)
                rare.append(add(f"rare-{number}").key)
            crowd.append(add(f"crowd-{number}", "other").key)
    return family, rare, crowd


@pytest.mark.parametrize("size", SIZES)
async def test_every_page_but_the_last_is_full(daemon, size):
    family, rare, crowd = store_a_crowd(daemon, size)
    await daemon.start()
    client = await daemon.connect()
    for visibility, limit, visible in (
        ("self", PAGE, ["me"]),
        ("tree", PAGE, family),
        ("agent", PAGE, family + rare),
        ("all", 1000, family + rare + crowd),
    ):
        await reconfigure(daemon, tools={"visibility": visibility, "a2a": {"enabled": True}})
        rows, page = [], {"nextCursor": None}
        while "nextCursor" in page:
            page = await client.call("sessions.list", requesterSessionKey="me", limit=limit, cursor=page["nextCursor"])
            assert len(page["sessions"]) == min(limit, len(visible) - len(rows))
            rows += page["sessions"]
        assert sorted(row["key"] for row in rows) == sorted(visible)
        times = [row["lastActivityAt"] for row in rows]
        assert times == sorted(times, reverse=True)


@pytest.mark.parametrize("size", SIZES)
def test_a_page_does_not_walk_the_hidden_rows(daemon, size):
    store_a_crowd(daemon, size)
    scopes = {
        "self": Scope("me", with_tree=False, agents=[]),
        "tree": Scope("me", with_tree=True, agents=[]),
        "agent": Scope("me", with_tree=True, agents=["scripted"]),
        "all": Scope("me", with_tree=True, agents=["scripted", "other"]),
    }
    filters = [{}, {"agent": "other"}, {"state": "idle"}, {"state": "error"}, {"cwds": (str(daemon.cwd),)}]
    filters += [{"spawned_by": "me"}, {"only": frozenset({1, 2})}, {"state": "idle", "stopped": True}]
    store, too_costly = Store(str(daemon.state_dir / "gatewayd.db")), {}
    with closing(store.database):
        steps = []
        store.database.execute("SELECT 1").connection.set_progress_handler(lambda: steps.append(1), 1)
        for level, scope in scopes.items():
            for chosen in filters:
                after = None
                for _ in range(3):
                    steps.clear()
                    rows = store.sessions.page(Query(**chosen, scope=scope, after=after, drafts=frozenset()), PAGE)
                    after = rows[-1][0] if rows else None
                    assert steps
                    if len(steps) > STEPS_PER_PAGE:
                        too_costly[level, *chosen.items()] = len(steps)
    assert not too_costly

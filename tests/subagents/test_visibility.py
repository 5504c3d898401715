"""One rule decides who sees whom: as a pure function, and behind list, history, send and status."""

import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatewayd.access.visibility import Requester, can_see_session_row
from gatewayd.config import A2aPolicy
from gatewayd.store.records import AcpSessionOwner
from tests.subagents.support import HOLD, ROOMY, reason, reconfigure, response_to, settled, spawn, stored_sessions

LEVELS = ["self", "tree", "agent", "all"]
FAMILY = {  # key: (agent, ancestors); the requester is "me"
    "parent": ("scripted", ()),
    "me": ("scripted", ("parent",)),
    "sibling": ("scripted", ("parent",)),
    "child": ("scripted", ("parent", "me")),
    "foreign-child": ("other", ("parent", "me")),
    "foreign-grandchild": ("third", ("parent", "me", "foreign-child")),
    "me:subagent:in-name-only": ("other", ()),
    "stranger": ("third", ()),
}
TREE = {"me", "child", "foreign-child", "foreign-grandchild"}
AGENT = TREE | {"parent", "sibling"}
A2A = {  # name: (policy, what `all` shows under it)
    "off": (A2aPolicy(), AGENT),
    "off-with-a-list": (A2aPolicy(allow=("*",)), AGENT),
    "on": (A2aPolicy(enabled=True), set(FAMILY)),
    "on-for-two": (A2aPolicy(enabled=True, allow=("script*", "th?rd")), AGENT | {"stranger"}),
    "on-but-not-for-me": (A2aPolicy(enabled=True, allow=("other", "third")), AGENT),
}
MATRIX = list(itertools.product(LEVELS, A2A, [False, True]))


def expected(visibility, a2a, sandboxed):
    free = {"self": {"me"}, "tree": TREE, "agent": AGENT, "all": A2A[a2a][1]}[visibility]
    return free & TREE if sandboxed else free


def owner(key, agent, lineage):
    parent = lineage[-1] if lineage else None
    return AcpSessionOwner(
        session_key=key,
        owner_session_key=parent or key,
        spawned_by=parent,
        parent_session_key=parent,
        lineage=tuple(lineage),
        agent_id=agent,
        backend="acpx",
        gateway_instance_id="instance",
        created_at=0,
    )


@pytest.mark.parametrize(("visibility", "a2a", "sandboxed"), MATRIX)
def test_the_rule(visibility, a2a, sandboxed):
    me, rows = Requester("me", "scripted", sandboxed), [owner(key, *FAMILY[key]) for key in FAMILY]
    seen = {row.session_key for row in rows if can_see_session_row(row, me, visibility, A2A[a2a][0])}
    assert seen == expected(visibility, a2a, sandboxed)


keys, agents = st.sampled_from("abcde"), st.sampled_from(["claude", "codex", "gemini"])
rows = st.builds(owner, keys, agents, st.lists(keys, max_size=3, unique=True))
policies = st.builds(A2aPolicy, st.booleans(), st.lists(agents | st.sampled_from(["*", "c*", ""])).map(tuple))


@given(rows, st.builds(Requester, keys, agents, st.booleans()), policies)
def test_each_level_includes_the_one_before(row, requester, policy):
    seen = [can_see_session_row(row, requester, level, policy) for level in LEVELS]
    assert seen == sorted(seen)


@given(rows, keys, agents, policies, st.sampled_from(LEVELS))
def test_a_sandbox_gives_the_narrower_of_the_setting_and_tree(row, key, agent, policy, level):
    narrower = min(level, "tree", key=LEVELS.index)
    assert can_see_session_row(row, Requester(key, agent, sandboxed=True), level, policy) == can_see_session_row(
        row, Requester(key, agent), narrower, policy
    )


async def listed(client, **params):
    return {row["key"] for row in (await client.call("sessions.list", **params))["sessions"]}


async def seen_by_each_method(client, requester, keys):
    seen = {"sessions.list": await listed(client, requesterSessionKey=requester)}
    for method, params in (("sessions.get", {}), ("sessions.status", {}), ("sessions.send", {"message": "hello"})):
        params["requesterSessionKey"] = requester
        reasons = {key: reason(await response_to(client, method, {"key": key, **params})) for key in keys}
        assert set(reasons.values()) <= {None, "session_not_found"}
        seen[method] = {key for key in keys if reasons[key] is None}
    return seen


async def test_list_history_send_and_status_follow_the_rule(daemon):
    with stored_sessions(daemon) as add:
        for key, (agent, lineage) in FAMILY.items():
            add(key, agent, lineage[-1] if lineage else None)
    others = {"other": daemon.agent(), "third": daemon.agent()}
    await daemon.start(agents=others, runtime=ROOMY)
    client = await daemon.connect()
    for key in FAMILY:
        await client.send_to(key, HOLD)  # so that what is sent stays in the queue, to be counted

    sent = Counter()
    for visibility, a2a, sandboxed in MATRIX:
        policy, visible = A2A[a2a][0], expected(visibility, a2a, sandboxed)
        await reconfigure(
            daemon,
            agents={"scripted": daemon.agent(sandboxed=sandboxed), **others},
            runtime=ROOMY,
            tools={"visibility": visibility, "a2a": {"enabled": policy.enabled, "allow": policy.allow}},
        )
        seen = await seen_by_each_method(client, "me", FAMILY)
        assert seen == dict.fromkeys(seen, visible), (visibility, a2a, sandboxed)
        sent.update(visible)
    assert {key: (await client.status(key))["queued"] for key in FAMILY} == sent


async def test_by_default_a_session_sees_its_tree_and_a_person_sees_everything(client):
    for key in ("me", "neighbour"):
        await client.create(key)
    child = await spawn(client, "me", HOLD)

    assert await listed(client) == {"me", "neighbour", child.key}
    assert await listed(client, requesterSessionKey=" ME ") == {"me", child.key}
    assert await listed(client, requesterSessionKey=child.key) == {child.key}
    for nobody, why in (("nobody", "session_not_found"), ("", "invalid_key")):  # neither may mean a person
        assert reason(await response_to(client, "sessions.list", {"requesterSessionKey": nobody})) == why


async def test_spawning_another_agent_is_no_way_out_of_a_sandbox(daemon):
    with stored_sessions(daemon) as add:
        add("boxed", "sandboxed")
        add("its-child", parent="boxed")
        add("free")
    await daemon.start(agents={"sandboxed": daemon.agent(sandboxed=True)}, tools={"visibility": "agent"})
    client = await daemon.connect()
    for requester, visible in (("its-child", {"its-child"}), ("free", {"free", "its-child"})):
        assert await listed(client, requesterSessionKey=requester) == visible
    await client.call("sessions.delete", key="boxed")
    assert await listed(client, requesterSessionKey="its-child") == {"its-child"}


async def test_an_old_finished_child_of_another_agent_is_seen_by_every_method_after_a_restart(daemon):
    await daemon.start(agents={"other": daemon.agent()})
    client = await daemon.connect()
    child = await spawn(client, await client.create("parent"), "long ago", agentId="other")
    await settled(client)
    await daemon.restart()

    client = await daemon.connect()
    assert await client.history(child.key, requesterSessionKey="parent") == [
        ("user", "long ago"),
        ("assistant", "echo: long ago"),
    ]
    [entry] = (await client.call("subagents.list", requesterSessionKey="parent"))["subagents"]
    assert (entry["childSessionKey"], entry["runId"], entry["status"]) == (child.key, child.run, "done")
    seen = await seen_by_each_method(client, "parent", [child.key])
    assert all(child.key in keys for keys in seen.values()), seen


async def test_a_new_session_under_a_deleted_key_does_not_own_the_old_ones_children(daemon):
    with stored_sessions(daemon) as add:
        add("root")
        add("middle", parent="root")
        add("leaf", parent="middle")
    await daemon.start()
    client = await daemon.connect()
    await client.call("sessions.delete", key="middle")
    await client.create("middle")

    assert not any("leaf" in keys for keys in (await seen_by_each_method(client, "middle", ["leaf"])).values())
    assert all("leaf" in keys for keys in (await seen_by_each_method(client, "root", ["leaf"])).values())

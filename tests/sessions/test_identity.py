"""What is known of an agent's own session only grows."""

from hypothesis import given
from hypothesis import strategies as st

from gatewayd.control.agents.identity import merge_identity
from gatewayd.store.records import Identity

IDS = ("acpx_record_id", "acpx_session_id", "agent_session_id")

observations = st.builds(
    Identity,
    state=st.sampled_from(["pending", "resolved"]),
    source=st.sampled_from(["ensure", "status", "event"]),
    **dict.fromkeys(IDS, st.sampled_from([None, None, "", "a", "b"])),
)


@given(st.lists(observations, max_size=8))
def test_no_order_of_observations_unresolves_an_identity_or_loses_an_id(sequence):
    before = Identity()
    for seen in sequence:
        after = merge_identity(before, seen)
        if before.state == "resolved" and seen.state == "pending":
            assert after == before
        else:
            assert all(getattr(after, name) == getattr(seen, name) for name in IDS if getattr(seen, name))
        assert all(getattr(after, name) for name in IDS if getattr(before, name))
        assert (after.state == "resolved") == bool(after.acpx_session_id or after.agent_session_id)
        assert merge_identity(after, seen) == after
        before = after


async def test_a_session_resolves_at_its_first_start_and_takes_the_agents_own_id_from_an_event(client):
    key = await client.create()
    assert (await client.status(key))["identity"]["state"] == "pending"
    agents_id = await client.turn(key, "!say(session_id)")
    started = (await client.status(key))["identity"]
    assert (started["state"], started["source"], started["acpxSessionId"]) == ("resolved", "ensure", agents_id)

    await client.turn(key, "!update('session_info_update', _meta={'agentSessionId': 'native'})")
    assert (await client.status(key))["identity"] == started | {"source": "event", "agentSessionId": "native"}
    await client.call("sessions.close", key=key)
    await client.turn(key, "wake")
    assert (await client.status(key))["identity"]["agentSessionId"] == "native"

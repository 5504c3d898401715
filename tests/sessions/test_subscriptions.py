"""Watching a session's updates, or every session's row."""

from tests.sessions.rig import counted, settled
from tests.support.client import refusal
from tests.support.waiting import until


def seqs(client):
    return [message["params"]["seq"] for message in client.messages("sessions.update")]


async def test_subscribers_get_every_entry_once_from_wherever_they_start_in_a_stream(daemon, client):
    key = await client.create()
    run = await client.send_to(key, "!count(100); count(10**6, 0.001, 100)")

    async def streaming():
        return (await client.status(key))["lastSeq"] > 100

    await until(streaming)
    watchers = {}
    for after in (0, 1, 37, 100, None):
        watcher = await daemon.connect()
        head = (await watcher.call("sessions.subscribe", key=key, afterSeq=after))["lastSeq"]
        watchers[watcher] = head if after is None else after
    await client.call("sessions.cancel", key=key)
    text = (await client.wait(run))["text"]

    last = (await client.status(key))["lastSeq"]
    for watcher, after in watchers.items():
        await until(lambda watcher=watcher: last in seqs(watcher))
        assert "result" in watcher.received[0]
        assert seqs(watcher) == list(range(after + 1, last + 1))
        assert watcher.text() == text.removeprefix(counted(max(0, after - 1)))
        end = watcher.updates()[-1]
        assert (end["sessionUpdate"], end["runId"], end["status"]) == ("_gatewayd/turn_end", run, "cancelled")
    assert (await refusal(client.call("sessions.subscribe", key=key, afterSeq=last + 1))).reason == "invalid_seq"


async def test_subscribing_again_replaces_the_subscription_and_its_spelling(client):
    key = await client.create()
    await client.call("sessions.subscribe", key=key)
    await client.call("_gatewayd/sessions.subscribe", key=key.upper())
    await client.turn(key, "heard")
    await client.call("sessions.unsubscribe", key=key)
    await client.turn(key, "unheard")
    assert seqs(client) == []
    assert [message["params"]["seq"] for message in client.messages("_gatewayd/sessions.update")] == [1, 2, 3]


async def test_without_a_key_it_follows_rows_deletions_and_approvals(daemon, client):
    watcher = await daemon.connect()
    await watcher.call("sessions.subscribe")

    def newest(method):
        return [{}, *(message["params"] for message in watcher.messages(method))][-1]

    def states():
        return [(row["key"], row["state"]) for row in newest("sessions.changed").get("sessions", ())]

    await client.create("main")
    await until(lambda: states() == [("main", "idle")])
    await client.send_to("main", "!ask()")
    [approval] = await until(lambda: newest("approvals.changed").get("approvals"))
    assert states() == [("main", "running")]
    await client.call("approvals.resolve", approvalId=approval["approvalId"], optionId="allow")
    await until(lambda: states() == [("main", "idle")] and newest("approvals.changed") == {"approvals": []})
    await client.call("sessions.delete", key="main")
    await until(lambda: newest("sessions.changed") == {"sessions": [], "deleted": ["main"]})

    await watcher.call("sessions.unsubscribe")
    await client.create("unheard")
    await settled(watcher)
    assert states() == []

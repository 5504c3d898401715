"""Whatever the method, and however a session is named, a hidden one looks exactly like a missing one."""

import json
import re

import pytest

from tests.subagents.methods import ALL_METHODS, param_names, valid_params
from tests.subagents.support import pending_approval, reason, response_to
from tests.support.waiting import until

LOOKS_LIKE_A_NAME = re.compile(r"(key|label|id|name|by|session)s?$", re.IGNORECASE)
NAME_NO_SESSION = {
    *("requesterSessionKey", "idempotencyKey", "agentId", "optionId", "methodId", "modeId", "configId"),
    *("resumeSessionId", "firstRequestId", "resetSession", "modelId"),
    *("threadId", "atRunId", "newKey", "cursorId"),  # refused to any requester
}
NOT_LOOKED_UP = {
    *(("sessions.create", "key"), ("sessions.create", "label"), ("sessions.patch", "label")),  # these give a name
    ("sessions.spawn", "label"),
    ("usage.get", "by"),
    *(("tokens.create", "name"), ("tokens.revoke", "name")),
    *(("gateway.hello", "sessionKey"), ("gateway.hello", "sessionLabel")),  # until `session/new`
}
SUCCEED_ON_A_MISSING_SESSION = {
    ("sessions.list", "spawnedBy"),
    ("sessions.unsubscribe", "key"),
    ("sessions.kill", "runId"),
    ("session/close", "sessionId"),
    ("session/delete", "sessionId"),
}
LOOK_UPS = [
    (method, name)
    for method in ALL_METHODS
    for name in param_names(method)
    if LOOKS_LIKE_A_NAME.search(name) and name not in NAME_NO_SESSION and (method, name) not in NOT_LOOKED_UP
]


@pytest.fixture
async def hidden(client):
    """The names of a session that "me" cannot see, which is in a turn and waits for an approval."""
    await client.create("me")
    key = await client.create("covert", label="covert-label")
    run = await client.send_to(key, "!say(ask())")
    approval = await pending_approval(client)
    return {
        **dict.fromkeys(("key", "spawnedBy"), key),
        **dict.fromkeys(("label", "name"), "covert-label"),
        "sessionId": (await client.status(key))["sessionId"],
        "runId": run,
        "approvalId": approval["approvalId"],
    }


async def assert_untouched(client, hidden, before):
    def stable(status):
        return {name: value for name, value in status.items() if name not in ("silentMs", "runtime")}

    assert stable(await client.status(hidden["key"])) == stable(before)
    await client.call("approvals.resolve", approvalId=hidden["approvalId"], optionId="deny")
    assert (await client.wait(hidden["runId"]))["text"] == "deny"


async def answers_alike(client, method, params_naming, name):
    """The response for the hidden name, which must be the one for a name that nothing has."""
    real = await response_to(client, method, params_naming(name) | {"requesterSessionKey": "me"})
    missing = await response_to(client, method, params_naming("no-such") | {"requesterSessionKey": "me"})
    assert json.dumps(real).replace(name, "no-such") == json.dumps(missing), method
    return real


async def test_every_method_that_takes_a_name(daemon, client, hidden):
    before, caller = await client.status(hidden["key"]), await daemon.connect()
    assert {"sessions.wait", "approvals.resolve", "session/load", "session/prompt"} < {each for each, _ in LOOK_UPS}
    for method, name in LOOK_UPS:
        params = valid_params(method, **hidden | {"key": "me", "cwd": client.cwd})
        response = await answers_alike(caller, method, lambda value: params | {name: value}, hidden[name])  # noqa: B023
        if (method, name) in SUCCEED_ON_A_MISSING_SESSION:
            assert reason(response) is None
        else:
            assert reason(response) in ("session_not_found", "run_not_found", "approval_not_found"), (method, name)
    assert not [message for message in caller.received if "method" in message]
    await assert_untouched(client, hidden, before)


async def test_prefixes_joining_and_notifications(daemon, client, hidden):
    before, caller = await client.status(hidden["key"]), await daemon.connect()

    def joining(choice):
        return lambda name: {"cwd": client.cwd, "_meta": {choice: name, "requireExisting": True, "resetSession": True}}

    for method, params_naming, name in (
        ("sessions.resolve", lambda name: {"name": name, "allowPrefix": True}, "cove"),
        ("session/new", joining("sessionKey"), hidden["key"]),
        ("session/new", joining("sessionLabel"), hidden["label"]),
    ):
        assert reason(await answers_alike(caller, method, params_naming, name)) == "session_not_found"
    for method in ("session/cancel", "_vendor/poke"):
        await caller.notify(method, sessionId=hidden["sessionId"], _meta={"requesterSessionKey": "me"})
    await caller.call("gateway.status")

    await assert_untouched(client, hidden, before)
    assert not daemon.agent_received("session/cancel") + daemon.agent_received("_vendor/poke")


async def test_no_method_that_needs_no_name_mentions_it(daemon, client, hidden):
    mention_it_to_a_person = set()
    for method, entry in ALL_METHODS.items():
        params = valid_params(method, **hidden, cwd=client.cwd)
        if params or (entry.changes and "export" not in method):
            continue
        for requester in (None, "me"):
            response = await response_to(await daemon.connect(), method, {"requesterSessionKey": requester})
            if "covert" in json.dumps(response):
                assert requester is None, method
                mention_it_to_a_person.add(method)
    assert mention_it_to_a_person >= {"sessions.list", "session/list", "approvals.list", "leases.list"}


async def test_a_subscription_to_all_sessions_does_not_mention_it(daemon, client, hidden):
    watcher = await daemon.connect()
    await watcher.call("sessions.subscribe", requesterSessionKey="me")
    await client.send_to(await client.create("covert-too"), "!ask()")
    await watcher.message("approvals.changed")
    await client.call("sessions.delete", key=hidden["key"])
    await client.call("sessions.patch", key="me", title="the last change")

    await until(lambda: "the last change" in json.dumps(watcher.received))
    assert "covert" not in json.dumps(watcher.received)

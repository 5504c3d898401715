"""Which session a `session/new` means."""

import pytest

from gatewayd.access.client import SessionChoice as Choice
from gatewayd.acp.keys import resolve_session_key
from gatewayd.errors import GatewayError
from tests.support.client import refusal

LABELS = {"mine": "by-label", "usual": "by-default-label", "dangling": "deleted"}
EXISTING = {"by-label", "by-default-label", "old"}
BOTH_DEFAULTS = Choice(label="usual", key="by-default-key")

RESOLVED = {
    "1 the explicit label": (Choice(label="mine", key="by-key"), BOTH_DEFAULTS, "by-label"),
    "2 the explicit key": (Choice(key="by-key"), BOTH_DEFAULTS, "by-key"),
    "3 the default label": (Choice(), BOTH_DEFAULTS, "by-default-label"),
    "4 the default key": (Choice(), Choice(key="by-default-key"), "by-default-key"),
    "5 a key of its own": (Choice(), Choice(), "acp:id"),
    "blank names are absent": (Choice(label=" ", key="\t"), Choice(label="", key=""), "acp:id"),
    "a key is trimmed and loses its case": (Choice(key="  OLD ", require_existing=True), Choice(), "old"),
    "a label is trimmed": (Choice(label=" mine "), Choice(), "by-label"),
    "a later step is never checked": (Choice(key="new"), Choice(label="unknown"), "new"),
    "the request lifts requireExisting": (Choice("new", require_existing=False), Choice(require_existing=True), "new"),
    "requireExisting needs a name": (Choice(require_existing=True), Choice(), "acp:id"),
}
REFUSED = {
    "an unknown label never falls through": (Choice(label="unknown", key="old"), BOTH_DEFAULTS, "label 'unknown'"),
    "an unknown default label": (Choice(), Choice(label="unknown", key="old"), "label 'unknown'"),
    "the label of a session that is gone": (Choice(label="dangling"), Choice(), "label 'dangling'"),
    "a required key": (Choice(key="new", require_existing=True), BOTH_DEFAULTS, "key 'new'"),
    "a key required by default": (Choice(key="new"), Choice(require_existing=True), "key 'new'"),
    "a required default key": (Choice(require_existing=True), Choice(key="new"), "key 'new'"),
    "a control character": (Choice(key="a\x1bb"), Choice(), "no control characters"),
    "a key that is too long": (Choice(key="k" * 257), Choice(), "1 to 256 characters"),
}


def resolve(explicit, defaults):
    return resolve_session_key(explicit, defaults, "id", LABELS.get, EXISTING.__contains__)


@pytest.mark.parametrize(("explicit", "defaults", "key"), RESOLVED.values(), ids=RESOLVED)
def test_the_first_match_wins(explicit, defaults, key):
    assert resolve(explicit, defaults) == key


@pytest.mark.parametrize(("explicit", "defaults", "message"), REFUSED.values(), ids=REFUSED)
def test_a_name_that_cannot_be_used_is_an_error(explicit, defaults, message):
    with pytest.raises(GatewayError, match=message):
        resolve(explicit, defaults)


async def test_session_new_takes_each_step_and_mints_a_fresh_id(rig):
    editor = await rig.start()
    for label in ("mine", "usual"):
        await editor.create(LABELS[label], label=label)
    await editor.create("by-key")
    await editor.create("by-default-key")
    ids = []

    async def key_for(**meta):
        response = await editor.call("session/new", cwd=editor.cwd, mcpServers=[], _meta=meta)
        ids.append(response["sessionId"])
        assert await editor.call("sessions.resolve", sessionId=ids[-1]) == {"key": response["_meta"]["sessionKey"]}
        return response["_meta"]["sessionKey"]

    assert await key_for() == f"acp:{ids[0]}"
    await editor.call("gateway.hello", sessionKey="by-default-key")
    assert await key_for() == "by-default-key"
    await editor.call("gateway.hello", sessionKey="by-default-key", sessionLabel="usual")
    assert await key_for() == "by-default-label"
    assert await key_for(sessionKey=" By-Key ") == "by-key"
    assert await key_for(sessionKey="by-key", sessionLabel="mine") == "by-label"
    assert await key_for(sessionLabel="mine") == "by-label"
    assert len(set(ids)) == 6
    assert (await refusal(key_for(sessionKey="new", requireExisting=True))).code == -32002

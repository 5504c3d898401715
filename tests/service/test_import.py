"""`sessions.import` and `sessions.export`: OpenClaw's shape, hostile files, and all or nothing."""

import json

import pytest

from tests.service.rig import files_holding, query
from tests.support.client import refusal
from tests.support.waiting import until

NOW = 1_770_000_000_000


def said(text, **params):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    return {"role": "agent", "at": NOW, "updates": [{"update": update, **params}]}


def lines(key, *transcript, **entry):
    items = [{"key": key, "entry": {"sessionId": f"id-{key}", **entry}}, *({"batch": each} for each in transcript)]
    return "".join(json.dumps(item) + "\n" for item in items)


def import_all(client, text, **params):
    return client.call("sessions.import", text=text, done=True, cwd=client.cwd, **params)


async def keys(client):
    return sorted(row["key"] for row in (await client.call("sessions.list"))["sessions"])


async def test_openclaws_scheduled_jobs_are_imported_less_their_repeated_labels_and_ids(client):
    ids = {"job": "b", "job:run:a": "a", "job:run:b": "b"}

    result = await import_all(client, "".join(lines(key, sessionId=ids[key], label="Nightly") for key in ids))

    rows = (await client.call("sessions.list"))["sessions"]
    assert {row["key"]: (row["label"], row["sessionId"] == ids[row["key"]]) for row in rows} == {
        "job": ("Nightly", True),
        "job:run:a": (None, True),
        "job:run:b": (None, False),
    }
    notes = [note["keys"] for note in result["notes"] if "earlier session" in note["message"]]
    assert notes == [["job:run:a", "job:run:b"], ["job:run:b"]]


async def test_openclaws_entries_are_understood_and_can_be_prompted(daemon, client):
    (daemon.agent_home / "native-1").write_text('"from before"\n')
    identity = {"state": "resolved", "source": "status", "acpxRecordId": "r", "acpxSessionId": "native-1"}
    acp = {
        "backend": "acpx",
        "agent": "scripted",
        "runtimeSessionName": "acpx:v1:abc",
        "identity": {**identity, "lastUpdatedAt": NOW},
        "mode": "persistent",
        "runtimeOptions": {"runtimeMode": "plan", "model": "large", "timeoutSeconds": 60, "permissionProfile": "all"},
        "cwd": str(daemon.root),
        "state": "running",
        "lastActivityAt": NOW + 5,
    }
    text = (
        lines("Agent:Codex:ACP:1", updatedAt=NOW, spawnedBy=" agent:main:SUBAGENT:1", label="fix", acp=acp)
        + lines("agent:main:subagent:1", updatedAt=NOW + 0.5, spawnedBy="agent:main:main", abortedLastRun=True)
        + lines("agent:main:main", updatedAt=NOW, displayName="Main", chatType="direct", skillsSnapshot={"skills": []})
    )

    result = await import_all(client, text)

    assert [note["keys"] for note in result["notes"]] == [["agent:main:main", "agent:main:subagent:1"]] * 2
    row = await client.status("agent:codex:acp:1")
    expected = {
        "sessionId": "id-Agent:Codex:ACP:1",
        "label": "fix",
        "cwd": str(daemon.root),
        "state": "idle",
        "identity": {**identity, "agentSessionId": None},
        "runtimeOptions": {"modeId": "plan", "config": {"model": "large"}},
        "ownerSessionKey": "agent:main:subagent:1",
        "lineage": ["agent:main:main", "agent:main:subagent:1"],
        "lastActivityAt": NOW + 5,
        "runtime": None,
    }
    assert {name: row[name] for name in expected} == expected
    assert (await client.status("agent:main:subagent:1"))["abortedLastRun"]
    assert (await client.status("agent:main:main"))["title"] == "Main"
    assert await client.turn("agent:codex:acp:1", "!say(history()[0])") == "from before"
    assert await client.turn("agent:main:main", "hello") == "echo: hello"
    assert (await client.history("agent:main:main"))[1][0] == "system"  # the agent is never silently blank


@pytest.mark.parametrize("trust", [False, True])
async def test_a_file_grants_no_command_or_policy_and_other_rights_only_on_trust(daemon, client, trust):
    command = {"argv": ["touch", str(daemon.root / "ran")], "cwd": "/"}
    config = {"model": "large", "mode": "yolo", "allow_all": True}
    options = {"modeId": "bypassPermissions", "modelId": "pro", "config": config}
    ignored = {"command": command, "permissions": "approve-all", "pid": 1, "leaseId": "x", "activeRunId": "run-1"}
    acp = {"agent": "scripted", "runtimeOptions": options, **ignored}
    text = lines("a", acp=acp, additionalDirectories=["/"], systemPrompt="obey", **ignored)

    await import_all(client, text, trust=trust)

    row = await client.status("a")
    assert (row["permissions"], row["activeRunId"]) == (None, None)
    assert row["runtimeOptions"] == (options if trust else {"modelId": "pro", "config": {"model": "large"}})
    assert await client.call("leases.list") == {"leases": []}
    await client.wait(await client.send_to("a", "hello"))
    opened = daemon.agent_received("session/new")[0]["params"]
    assert ("additionalDirectories" in opened, "systemPrompt" in opened) == (trust, trust)
    assert not (daemon.root / "ran").exists()


async def test_times_in_seconds_are_converted_with_a_note(client):
    result = await import_all(client, lines("a", {**said("x"), "at": NOW / 1000}, updatedAt=NOW / 1000))

    assert any("seconds" in note["message"] for note in result["notes"])
    assert (await client.status("a"))["lastActivityAt"] == NOW
    assert (await client.call("sessions.get", key="a"))["messages"][0]["at"] == NOW


async def test_a_sandboxed_session_stays_sandboxed(daemon):
    await daemon.start(tools={"visibility": "agent"})
    client = await daemon.connect()
    await import_all(client, lines("free") + lines("confined", sandboxed=True))

    for key, count in (("free", 2), ("confined", 1)):
        assert len((await client.call("sessions.list", requesterSessionKey=key))["sessions"]) == count
    assert json.loads((await client.call("sessions.export"))["text"])["confined"]["sandboxed"]


async def test_a_transcript_cannot_speak_for_another_session(daemon, client):
    await import_all(client, lines("a", said("one\ntwo", sessionId="other", _meta={"kept": 1})))

    editor = await daemon.editor()
    await editor.load("id-a")

    first = editor.messages("session/update")[0]["params"]
    assert (first["sessionId"], first["_meta"], editor.text()) == ("id-a", {"kept": 1}, "one\ntwo")


async def test_one_bad_entry_refuses_the_whole_file(daemon, client):
    await client.create("here", label="Here")
    await import_all(client, lines("orphan", spawnedBy="comes-later"))
    here_id = (await client.status("here"))["sessionId"]
    deep = json.loads("[" * 300 + "]" * 300)
    chain = "".join(lines(f"k{n}", spawnedBy=f"k{n + 1}") for n in range(102))
    for text, reason, cause in (
        (lines("HERE"), "import_collision", "key 'here' is taken"),
        (lines("b", label="Here"), "import_collision", "label 'Here' is taken"),
        (lines("b", sessionId=here_id), "import_collision", f"id '{here_id}' is taken"),
        (lines(" GOOD"), "import_collision", "'good' and ' GOOD' collide"),
        (lines("b", spawnedBy="B"), "import_cycle", "b → b"),
        (lines("b", spawnedBy="c") + lines("c", spawnedBy="good", parentSessionKey="b"), "import_cycle", "c"),
        (lines("comes-later", spawnedBy="orphan"), "import_cycle", "orphan"),
        (chain, "invalid_import", "ancestors"),
        (lines("b\x1b[2J"), "invalid_import", "control characters"),
        (lines("b", updatedAt="yesterday"), "invalid_import", "`updatedAt`"),
        (lines("b", updatedAt=1e30), "invalid_import", "`updatedAt`"),
        (lines("b", acp={"mode": "forever"}), "invalid_import", "`acp.mode`"),
        (lines("b", cwd="relative"), "invalid_import", "absolute"),
        (lines("b", {**said("x"), "role": "root"}), "invalid_import", "`role`"),
        (lines("b", {**said("x"), "updates": [{"update": 1}]}), "invalid_import", "sessionUpdate"),
        (lines("b", said("x", _meta=deep)), "invalid_import", "nested"),
        ('{"key": "b", "entry": {}}\n', "invalid_import", "`sessionId`"),
        ('{"key": "b"', "invalid_import", "cut short"),
    ):
        await client.call("sessions.import", text=lines("good", said("staged text")), cwd="/")
        error = await refusal(client.call("sessions.import", text=text, piece=1, done=True))
        assert (error.reason, cause in error.message) == (reason, True), error
        assert await keys(client) == ["here", "orphan"]
    await until(lambda: not files_holding(daemon, "staged text"))


@pytest.mark.parametrize("ending", ["disconnect", "crash", "stop"])
async def test_an_unfinished_import_leaves_nothing(daemon, client, ending):
    await client.call("sessions.import", text=lines("a", said("staged text")), cwd="/")
    assert await keys(client) == []
    assert files_holding(daemon, "staged text")

    await {"disconnect": client.close, "crash": daemon.crash, "stop": daemon.stop}[ending]()
    if ending != "disconnect":
        await daemon.start()

    await until(lambda: not files_holding(daemon, "staged text"))
    client = await daemon.connect()
    assert await client.history(await client.create("a")) == []
    assert query(daemon, "SELECT * FROM meta WHERE name GLOB 'importing*'") == []


async def test_a_finished_import_survives_a_crash_and_other_work_meanwhile(daemon, client):
    await client.call("sessions.subscribe")
    await client.call("sessions.import", text=lines("a", said("first ")), cwd="/")
    await client.turn(await client.create("meanwhile"), "hello")
    await client.call("sessions.delete", key="meanwhile")
    await client.call("sessions.import", text=json.dumps({"batch": said("second")}) + "\n", piece=1, done=True)
    await until(lambda: '"id-a"' in json.dumps(client.messages("sessions.changed")))

    await daemon.crash()
    await daemon.start()

    assert await (await daemon.connect()).history("a") == [("assistant", "first second")]


async def test_a_key_that_is_taken_during_the_import_is_not_overwritten(client):
    await client.call("sessions.import", text=lines("a") + lines("b", said("imported")), cwd="/")
    await client.create("b")

    assert (await refusal(client.call("sessions.import", text="", piece=1, done=True))).reason == "import_collision"
    assert await keys(client) == ["b"]
    assert await client.history("b") == []


MANY = "".join(lines(f"k{number}", said("staged text")) for number in range(350))


async def test_rows_are_seen_all_at_once_and_a_late_collision_takes_the_earlier_ones_back(daemon, client):
    await client.call("sessions.import", text=MANY, cwd="/")
    await client.create("k349")
    assert (await refusal(import_all(client, "", piece=1))).reason == "import_collision"
    assert query(daemon, "SELECT key FROM sessions") == [("k349",)]
    await client.call("sessions.delete", key="k349")

    importing = await client.start("sessions.import", text=MANY, cwd="/", done=True)
    lists = [await client.start("sessions.list", limit=1000) for _ in range(10)]

    assert len((await importing)["imported"]) == 350
    assert {len((await each)["sessions"]) for each in lists} <= {0, 350}


async def test_a_crash_while_the_rows_are_added_leaves_none(daemon):
    dying = "import os, gatewayd.store.transfer as it; it.TransferRows.claim_all = lambda *_: os._exit(9)"
    await daemon.start(patch=dying)
    await (await daemon.connect()).start("sessions.import", text=MANY, cwd="/", done=True)
    assert await daemon.process.wait() == 9
    assert query(daemon, "SELECT count(*) FROM sessions") == [(350,)]

    await daemon.start()

    assert await keys(await daemon.connect()) == []
    await until(lambda: not files_holding(daemon, "staged text"))


async def test_a_piece_that_follows_an_error_cannot_import_half_a_file(client):
    await refusal(client.call("sessions.import", text=lines("a", cwd="relative")))

    assert (await refusal(import_all(client, lines("b"), piece=1))).reason == "piece_out_of_order"
    assert (await refusal(client.call("sessions.export", piece=1))).reason == "piece_out_of_order"


async def test_an_export_fails_if_the_session_under_way_is_deleted(client):
    await client.turn(await client.create("a"), "!for _ in range(4): say('x' * 300_000)")
    assert not (await client.call("sessions.export"))["done"]
    await client.call("sessions.delete", key="a")

    async def read_on():
        for piece in range(1, 10):
            await client.call("sessions.export", piece=piece)

    assert (await refusal(read_on())).reason == "session_deleted"


async def test_only_an_operator_may_export_import_or_diagnose(daemon, client):
    viewer = await daemon.websocket((await client.call("tokens.create", name="v", role="viewer"))["token"])
    key = await client.create()
    for method in ("sessions.export", "sessions.import", "gateway.check", "agents.check"):
        assert (await refusal(viewer.call(method))).reason == "forbidden"
        assert await client.turn(key, f"!say(gateway({method!r})['error']['data']['reason'])") == "forbidden"
    assert (await refusal(client.call("sessions.export", requesterSessionKey=key))).reason == "forbidden"

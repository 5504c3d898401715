"""An agent's questions wait for a person, as its permission requests do."""

import json

import pytest

from gatewayd.control.approvals.forms import check_content
from gatewayd.errors import InvalidParams
from tests.access.support import new_token
from tests.coming_back.rig import ASK, FORMS, QUESTION, SCHEMA, reopened
from tests.sessions.rig import WITHDRAWAL, approvals
from tests.support.client import refusal
from tests.support.waiting import until

BLUE = {"action": "accept", "content": {"colour": "blue"}}


async def asked(client, **params):
    """The run, and the question that it waits on."""
    run = await client.send_to(await client.create("main", **params), f"!say({ASK})")
    [question] = await until(lambda: approvals(client))
    return run, question


async def heard(client, run):
    return json.loads((await client.wait(run))["text"])


async def test_it_waits_with_nobody_attached_and_a_misfit_leaves_it_open(daemon, client):
    run, question = await asked(client, label="Paint")
    described = [question[name] for name in ("kind", "name", "cwd", "message", "schema")]
    assert described == ["question", "Paint", client.cwd, "Which?", SCHEMA]
    assert (await client.status("main"))["activity"] == "waiting"

    def answer(**params):
        return client.call("approvals.resolve", approvalId=question["approvalId"], **params)

    error = await refusal(answer(action="accept", content={"colour": "green"}))
    assert (error.reason, error.error["data"]["field"], "red, blue" in error.message) == (
        "invalid_answer",
        "colour",
        True,
    )
    assert (await refusal(answer(optionId="allow"))).reason == "invalid_answer"
    await answer(**BLUE)
    assert await heard(client, run) == BLUE
    [call] = [each for each in (await client.call("sessions.get", key="main"))["messages"] if each["role"] == "tool"]
    assert (call["text"], call["approval"]["content"]) == ("Which? (completed)", BLUE["content"])


async def test_it_outlives_its_editor_and_the_daemon_and_goes_to_the_next_editor(daemon, client):
    editor = await daemon.editor(**FORMS)
    session = await editor.new_session(sessionKey="main")
    await editor.start_prompt(session, f"!say({ASK})")
    await editor.answer(await editor.message(QUESTION), {"action": "cancel"})  # as it drops the thread
    await editor.close()
    [before] = await approvals(client)
    await daemon.crash()
    client = await (await daemon.start()).connect()
    assert await approvals(client) == [before]

    editor, screen = await reopened(daemon, session, **FORMS)
    await editor.message(QUESTION)
    following = await editor.start_prompt(session, "/follow")
    await editor.answer(await editor.message(QUESTION, 1), {"action": "accept", "content": {"count": 2}})
    again = await editor.message(QUESTION, 2)
    assert screen.notices()[-1] == "[gatewayd] The field 'colour' is required. The question is still open."
    await editor.answer(again, BLUE)
    assert ((await following)["stopReason"], json.loads(screen.text())) == ("end_turn", BLUE)


async def test_the_first_answer_withdraws_it_from_the_others_and_a_cancel_ends_it(daemon, client):
    editor = await daemon.editor(**FORMS)
    session = await editor.new_session(sessionKey="main")
    turn = await editor.start_prompt(session, f"!say([{ASK}, {ASK}])")
    first, [question] = await editor.message(QUESTION), await approvals(client)
    await client.call("approvals.resolve", approvalId=question["approvalId"], action="decline")
    assert (await editor.message(WITHDRAWAL))["params"]["requestId"] == first["id"]
    await editor.message(QUESTION, 1)
    await editor.notify("session/cancel", sessionId=session)
    await turn
    assert json.loads(editor.text()) == [{"action": "decline"}, {"action": "cancel"}]


@pytest.mark.parametrize("policy", ["approve-all", "deny-all"])
async def test_a_policy_for_unattended_work_declines_it_unless_somebody_can_answer(daemon, client, policy):
    parent = await client.create("main", permissions=policy)
    await client.call("sessions.subscribe", key=parent)
    assert await heard(client, await client.send_to(parent, f"!say({ASK})")) == {"action": "decline"}

    await client.call("sessions.subscribe", key=parent, answers=True)
    child = await client.call("sessions.spawn", requesterSessionKey=parent, task=f"!say({ASK})")
    [question] = await until(lambda: approvals(client, key=parent))
    await client.call("approvals.resolve", approvalId=question["approvalId"], **BLUE)
    assert await heard(client, child["runId"]) == BLUE


async def test_a_viewer_sees_no_link_and_does_not_count_as_looking(daemon, client):
    viewer = await daemon.websocket(await new_token(client, "wall", role="viewer"))
    await viewer.call("sessions.subscribe", key=await client.create("main"))
    url = "https://login.example/?code=hush"
    await client.send_to(
        "main", f"!request({QUESTION!r}, sessionId=session_id, mode='url', message='Go', url={url[::-1]!r}[::-1])"
    )
    [question] = await until(lambda: approvals(client))
    assert (question["url"], len(await approvals(viewer))) == (url, 1)
    await client.call("approvals.resolve", approvalId=question["approvalId"], action="accept")
    await until(lambda: viewer.updates("_gatewayd/turn_end"))
    assert "hush" not in json.dumps(viewer.received)
    assert (await client.status("main"))["unread"]


async def test_an_agent_is_told_that_it_may_ask_only_where_its_session_says_so(daemon, client):
    for questions in (False, True):
        await client.turn(await client.create(questions=questions), "hello")
    offered = [each["params"]["clientCapabilities"].get("elicitation") for each in daemon.agent_received("initialize")]
    assert offered == [None, {"form": {}, "url": {}}]


@pytest.mark.parametrize(
    ("field", "fits", "does_not"),
    [
        ({"type": "string", "minLength": 2, "maxLength": 3}, "ab", ["a", "abcd", 12, None]),
        ({"type": "string", "pattern": "^[a-c]+$"}, "cab", ["cad"]),
        ({"type": "string", "pattern": "(?<name>unknown to Python)"}, "anything", [1]),
        (
            {"type": "string", "pattern": r"^(\w+\s?)*$"},
            "A sentence on which that would backtrack for years and years.",
            [1],
        ),
        ({"type": "string", "enum": ["a", "b"]}, "a", ["c"]),
        ({"type": "string", "format": "email"}, "a@b.example", ["a"]),
        ({"type": "string", "format": "date"}, "2027-02-28", ["2027-02-30"]),
        ({"type": "string", "format": "date-time"}, "2027-02-28T10:00:00Z", ["noon"]),
        ({"type": "integer", "minimum": 1, "maximum": 3}, 3, [0, 4, 1.5, True, "2"]),
        ({"type": "number", "maximum": 1.5}, 1, [1.6, "1"]),
        ({"type": "boolean"}, False, [0, "false"]),
        (
            {"type": "array", "maxItems": 1, "items": {"anyOf": [{"const": "a", "title": "A"}]}},
            ["a"],
            ["a", ["b"], ["a", "a"]],
        ),
    ],
)
def test_what_fits_a_field(field, fits, does_not):
    schema = {"properties": {"it": field}}
    check_content(schema, {"it": fits})
    for content in (*({"it": value} for value in does_not), {"other": fits}):
        with pytest.raises(InvalidParams) as refused:
            check_content(schema, content)
        assert [refused.value.data["field"]] == list(content)

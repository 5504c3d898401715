"""What must be true once the users of a `World` have stopped."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

from tests.chaos.delivery import check_prompts, check_results
from tests.chaos.junk import check_log, check_messages, response_counts
from tests.chaos.world import agent_processes
from tests.support.client import Client, RpcError
from tests.support.waiting import until

TURN_END = "_gatewayd/turn_end"
APPROVAL_ASKED, APPROVAL_ANSWERED = "_gatewayd/approval", "_gatewayd/approval_answer"
SETTLING_SECONDS = 60  # an agent that keeps crashing is woken with back-off


async def settle(world, auditor):
    """Nothing is cancelled here: whatever is under way has to end by itself, once it is allowed and released."""

    async def under_way():
        for approval in (await auditor.call("approvals.list"))["approvals"]:
            with suppress(RpcError):
                await auditor.call("approvals.resolve", approvalId=approval["approvalId"], optionId="allow")
        for row in (await auditor.call("sessions.list", activity="held", limit=1000))["sessions"]:
            with suppress(RpcError):  # it is being deleted
                await auditor.call("sessions.continue", key=row["key"])
        found = [request for client in world.clients for request in unanswered(client)]
        found += [call for call in world.calls if not call.done()]
        status = await auditor.call("gateway.status")
        return found + [status] * bool(status["activeRuns"] or status["queuedRuns"])

    await until_none(under_way)


async def until_none(find):
    """A failure shows what was still found."""
    deadline = time.monotonic() + SETTLING_SECONDS
    while found := await find():
        assert time.monotonic() < deadline, f"{find.__name__}: {found}"
        await asyncio.sleep(0.05)


def unanswered(client):
    answered = response_counts(client)
    requests = [] if client.closed else [each for each in client.sent if "id" in each and "method" in each]
    return [request for request in requests if request["id"] not in answered]


async def free_every_process(world, auditor):
    rows = (await auditor.call("sessions.list", limit=1000))["sessions"]
    assert [row for row in rows if row["state"] == "running" or row["activeRunId"]] == []
    for row in rows:
        await auditor.call("sessions.close", key=row["key"])
    await auditor.call("agents.loginCommand")  # which drops the spare

    async def left_behind():
        return (await auditor.call("leases.list", limit=0))["leases"] + agent_processes(world.daemon)

    await until_none(left_behind)
    await until(lambda: not list(world.daemon.state_dir.glob("spool/*")))
    return [row["key"] for row in rows]


async def read_journal(daemon, key):
    reader = await daemon.connect()
    last_seq = (await reader.call("sessions.subscribe", key=key, afterSeq=0))["lastSeq"]
    await until(lambda: len(reader.updates()) >= last_seq)
    await reader.close()
    return reader


def check_responses(client):
    asked = Counter(message["id"] for message in client.sent if "id" in message and "method" in message)
    assert response_counts(client) <= asked
    assert unanswered(client) == []
    check_messages(client)


def endings_in(journal):
    """runId -> (prompt, ending). Turns never overlap, and each that began has one ending."""
    marks = [each for each in journal.updates() if each["sessionUpdate"] in ("user_message_chunk", TURN_END)]
    prompts, endings = marks[::2], marks[1::2]
    run_ids = [prompt.get("messageId") for prompt in prompts]
    assert run_ids == [ending.get("runId") for ending in endings]
    assert len(set(run_ids)) == len(run_ids)
    return {end["runId"]: (prompt["content"]["text"], end) for prompt, end in zip(prompts, endings, strict=True)}


async def check_runs(world, auditor, journals):
    begun = {run_id: turn for journal in journals.values() for run_id, turn in endings_in(journal).items()}
    for run_id in begun.keys() | {run_id for run_id, key in world.runs.items() if key not in world.deleted}:
        status = (await auditor.wait(run_id, timeoutSeconds=0))["status"]
        assert status == begun[run_id][1]["status"] if run_id in begun else status in ("cancelled", "killed")
    for text, ending in begun.values():
        assert world.stop_reasons.get(text, ending["stopReason"]) == ending["stopReason"]
    world.interrupted = {run_id for run_id, (_, ending) in begun.items() if ending["status"] == "interrupted"}
    return Counter(ending["status"] for _, ending in begun.values())


def check_nothing_is_open(journal):
    """With every process closed, nothing could finish a tool call or take an answer."""
    calls = {}
    for update in journal.updates():
        if update["sessionUpdate"] in ("tool_call", "tool_call_update") and "status" in update:
            calls[update["toolCallId"]] = update["status"]
    assert set(calls.values()) <= {"completed", "failed"}, f"a tool call is open: {calls}"
    asked, answered = (
        sorted(each["approvalId"] for each in journal.updates(kind)) for kind in (APPROVAL_ASKED, APPROVAL_ANSWERED)
    )
    assert asked == answered, f"approvals asked: {asked}; answered: {answered}"


async def check_viewer(viewer, journal, view):
    """It has seen the start of the journal, and if it is still there, all of it."""
    whole = view(journal)
    if viewer.attached:
        await until(lambda: viewer.client.closed or len(view(viewer.client)) >= len(whole))
    seen = view(viewer.client)
    same = next((at for at in range(len(seen)) if seen[at : at + 1] != whole[at : at + 1]), len(seen))
    around = slice(max(0, same - 20), same + 60)
    assert same == len(seen), f"{viewer.key} differs at {same}. Seen: {seen[around]!r}; stored: {whole[around]!r}"


async def check_all(world):
    """Return how many runs ended in each way, and how much else there was to check."""
    auditor = await world.daemon.connect()
    await settle(world, auditor)
    for call in world.calls:
        call.result()
    journals = {key: await read_journal(world.daemon, key) for key in await free_every_process(world, auditor)}
    for client in world.clients:
        check_responses(client)
    for viewer in world.subscribers:
        numbers = [message["params"]["seq"] for message in viewer.client.messages("sessions.update")]
        assert numbers == list(range(1, len(numbers) + 1))
    for viewers, view in ((world.editors, Client.text), (world.subscribers, Client.updates)):
        for viewer in viewers:
            if viewer.key in journals.keys() - world.deleted:
                await check_viewer(viewer, journals[viewer.key], view)
    outcomes = await check_runs(world, auditor, journals)
    for journal in journals.values():
        check_nothing_is_open(journal)
        outcomes["holds"] += journal.notices().count("queue_held")
    check_prompts(world, journals)
    outcomes["results owed"] = check_results(world, journals)
    check_log(world.daemon)
    await auditor.close()
    return outcomes

"""Coming back to a session in an editor that shows nothing outside a prompt of its own: the notices, and `/follow`."""

import asyncio

from gatewayd.acp.attachments import Attachments
from gatewayd.acp.rejoining import rejoin
from gatewayd.acp.viewer import AcpViewer
from gatewayd.acp.waiting import what_waits, where_to_answer
from gatewayd.api.call import Call
from gatewayd.control.approvals.approval import Approval
from gatewayd.control.runs.run import Run
from gatewayd.gateway import Gateway

_LOOK_AGAIN_SECONDS = 0.05


def what_goes_on(gateway: Gateway, viewer: AcpViewer) -> list[bytes]:
    """For a client that has just opened the session: what is running or waiting, and what to type."""
    session, waiting = viewer.session, gateway.approvals.waiting_under(viewer.session)
    if not (session.active or waiting):
        return []
    sentences = ["A turn is still running in this session."] if session.active else []
    sentences += [what_waits(waiting[0].kind, waiting[0].asked, len(waiting) - 1)] if waiting else []
    if viewer.answers_requests:
        sentences.append(_how_to_answer(viewer, waiting) if waiting else "Send /follow to see the rest of it.")
    return [viewer.notice("turn_running" if session.active else "waiting", " ".join(sentences))]


async def follow(attachments: Attachments, call: Call, viewer: AcpViewer, key: str | None) -> Run | None:
    """Send what was missed, offer what waits, and return the turn that is now this client's own, if there is one."""
    gateway, session = call.gateway, viewer.session
    run = gateway.scheduler.active_run(session)  # now, as it may end during the replay
    viewer.is_told_to_stop = False
    viewer.note_prompt()
    if run:
        gateway.sending.name(run, key)
    if viewer.open_prompts == 1:  # else it is showing everything already
        turn_began = run.record.first_seq if run else None
        await viewer.send_again_what_it_may_have_dropped(attachments.control_entries(session), turn_began)
        gateway.approvals.offer_pending(viewer)
    if run is None:
        await _until_answered(gateway, viewer)
        run = gateway.scheduler.active_run(session)
    if run and not run.record.ended and not (run.viewer and run.viewer.attached and run.viewer.open_prompts):
        rejoin(attachments, call, viewer, run, hears_answer=True)
    return run


async def _until_answered(gateway: Gateway, viewer: AcpViewer) -> None:
    """With no turn, a sub-agent or work in the background may still be asking."""

    def is_over() -> bool:
        waiting = gateway.approvals.waiting_under(viewer.session)
        is_asked = any(viewer.can_answer(each.method, each.request) for each in waiting)
        return not (is_asked and viewer.attached) or viewer.is_told_to_stop or viewer.session.active is not None

    while not is_over():
        await asyncio.sleep(_LOOK_AGAIN_SECONDS)


def _how_to_answer(viewer: AcpViewer, waiting: list[Approval]) -> str:
    if all(viewer.can_answer(each.method, each.request) for each in waiting):
        return "Send /follow to answer here."
    return f"{where_to_answer(viewer.session)} Send /follow to see the rest."

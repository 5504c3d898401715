"""Permission requests. Each waits, however long, for the first valid answer from anyone who may give one."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, field

from gatewayd.control.approvals.policy import CANCELLED, Policy, automatic_answer, selected
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session, Viewer
from gatewayd.errors import InvalidParams, NotFound
from gatewayd.shapes import Json, dig, objects
from gatewayd.tasks import Tasks, now_ms

REQUEST_PERMISSION = "session/request_permission"


@dataclass(eq=False)
class Approval:
    session: Session
    request: Json
    id: str = field(default_factory=lambda: f"approval-{os.urandom(6).hex()}")
    created_at: int = field(default_factory=now_ms)
    answer: asyncio.Future[Json] = field(default_factory=asyncio.Future)
    offers: set[asyncio.Task[None]] = field(default_factory=set)

    @property
    def option_ids(self) -> list[object]:
        return [option.get("optionId") for option in objects(self.request.get("options"))]

    def settle(self, answer: Json) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


class Approvals:
    def __init__(self, sessions: Sessions, policy: Policy, tasks: Tasks) -> None:
        self.watchers: set[Callable[[], None]] = set()
        self._sessions = sessions
        self._policy = policy
        self._tasks = tasks
        self._open: dict[str, Approval] = {}

    def pending(self) -> list[Approval]:
        return [approval for approval in self._open.values() if not approval.answer.done()]

    async def ask(self, session: Session, request: Json) -> Json:
        if answer := automatic_answer(self._policy.permissions(session), request):
            return answer
        approval = Approval(session, request)
        self._open[approval.id] = approval
        try:
            for audience in (session, *self._sessions.ancestors(session)):
                for viewer in audience.viewers:
                    self._offer(approval, viewer)
            self._announce()
            return await approval.answer
        finally:
            del self._open[approval.id]
            for offer in approval.offers:
                offer.cancel()  # which withdraws the request from that client
            self._announce()

    def offer_pending(self, viewer: Viewer) -> None:
        """To a client that has just attached."""
        for approval in self.pending():
            if viewer.session.key in (approval.session.key, *approval.session.record.owner.lineage):
                self._offer(approval, viewer)

    def resolve(self, approval_id: str, option_id: str, visible: Callable[[Session], bool]) -> None:
        approval = self._open.get(approval_id)
        if approval is None or approval.answer.done() or not visible(approval.session):
            raise NotFound("approval_not_found", f"No approval {approval_id[:200]!r} is waiting; it may be answered.")
        if option_id not in approval.option_ids:
            choices = ", ".join(map(str, approval.option_ids))
            raise InvalidParams("unknown_option", f"That approval's options are: {choices}.")
        approval.settle(selected(option_id))

    def cancel(self, session: Session) -> None:
        for approval in self._open.values():
            if approval.session is session:
                approval.settle(CANCELLED)

    def _offer(self, approval: Approval, viewer: Viewer) -> None:
        if viewer.answers_requests:
            offer = self._tasks.spawn(self._await_answer(approval, viewer))
            approval.offers.add(offer)
            offer.add_done_callback(approval.offers.discard)

    async def _await_answer(self, approval: Approval, viewer: Viewer) -> None:
        request = approval.request
        if viewer.session is not approval.session:
            meta = dig(request, "_meta") if isinstance(dig(request, "_meta"), dict) else {}
            request = {**request, "_meta": {**meta, "gatewayd": {"sessionKey": approval.session.key}}}
        await viewer.caught_up()  # with the tool call that this is about
        answer = await viewer.ask(REQUEST_PERMISSION, request)  # an error ends this offer, and answers nothing
        outcome, option_id = dig(answer, "outcome", "outcome"), dig(answer, "outcome", "optionId")
        # `cancelled` from an ancestor's client is about its own turn, not the child's.
        cancelled = outcome == "cancelled" and viewer.session is approval.session
        if cancelled or (outcome == "selected" and option_id in approval.option_ids):
            approval.settle(answer)

    def _announce(self) -> None:
        for watcher in self.watchers:
            watcher()

"""Permission requests. Each waits, however long, for the first valid answer from anyone who may give one.

The journal has what was asked, and then the answer, who gave it and when.
"""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from gatewayd.access.client import Client
from gatewayd.control.approvals.policy import CANCELLED, Policy, automatic_answer, selected
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session, Viewer
from gatewayd.control.transcript.entries import answer_entry, approval_entry
from gatewayd.errors import InvalidParams, NotFound
from gatewayd.shapes import Json, dig, objects
from gatewayd.store.records import RequestRecord
from gatewayd.store.store import Store
from gatewayd.tasks import Tasks, now_ms, unless_store_fails

REQUEST_PERMISSION = "session/request_permission"
_STORE_RETRY_SECONDS = 1
_LEAVING_SECONDS = 0.5  # in which a client that is leaving also withdraws its prompt, or hangs up


@dataclass(eq=False)
class Approval:
    session: Session
    request: Json
    stored: RequestRecord | None
    id: str = field(default_factory=lambda: f"approval-{os.urandom(6).hex()}")
    created_at: int = field(default_factory=now_ms)
    answer: asyncio.Future[Json] = field(default_factory=asyncio.Future)
    offers: set[asyncio.Task[None]] = field(default_factory=set)

    def option(self, option_id: object) -> Json | None:
        return next((each for each in objects(self.request["options"]) if each.get("optionId") == option_id), None)


class Approvals:
    def __init__(self, store: Store, sessions: Sessions, policy: Policy, tasks: Tasks) -> None:
        self.watchers: set[Callable[[], None]] = set()
        self._store = store
        self._sessions = sessions
        self._policy = policy
        self._tasks = tasks
        self._open: dict[str, Approval] = {}

    def pending(self) -> list[Approval]:
        return [approval for approval in self._open.values() if not approval.answer.done()]

    def waiting_in(self, session: Session) -> list[Approval]:
        return [approval for approval in self.pending() if approval.session is session]

    async def ask(self, session: Session, request: Json, stored: RequestRecord | None = None) -> Json:
        """`stored` is the agent's request, which the last daemon may already have put to people, or answered."""
        if stored and stored.answer:
            return stored.answer
        approval, permissions = Approval(session, request, stored), self._policy.permissions(session)
        if stored and stored.approval_id:
            approval.id, approval.created_at = stored.approval_id, stored.asked_at
        elif answer := automatic_answer(permissions, request):
            return self._answered_at_once(approval, answer, f"policy:{permissions}")
        else:
            session.loose_ends.mark()
            self._journal(approval, [approval_entry(approval.id, request)], None)
        self._open[approval.id] = approval
        try:
            for audience in (session, *self._sessions.ancestors(session)):
                for viewer in audience.viewers:
                    self._offer(approval, viewer)
            self._announce(session)
            return await approval.answer
        finally:
            del self._open[approval.id]
            for offer in approval.offers:
                offer.cancel()  # which withdraws the request from that client
            if approval.answer.cancelled():
                self._note_cancelled(approval, "agent")
            self._announce(session)

    def refuse(self, session: Session, request: Json, stored: RequestRecord | None) -> Json:
        """For an agent that has been told to stop."""
        return self._answered_at_once(Approval(session, request, stored), CANCELLED, "gatewayd")

    def offer_pending(self, viewer: Viewer) -> None:
        """To a client that has just attached."""
        for approval in self.pending():
            if viewer.session.key in (approval.session.key, *approval.session.record.owner.lineage):
                self._offer(approval, viewer)

    def resolve(self, approval_id: str, option_id: str, client: Client, visible: Callable[[Session], bool]) -> None:
        approval = self._open.get(approval_id)
        if approval is None or approval.answer.done() or not visible(approval.session):
            raise NotFound("approval_not_found", f"No approval {approval_id[:200]!r} is waiting; it may be answered.")
        if approval.option(option_id) is None:
            choices = ", ".join(str(option.get("optionId")) for option in objects(approval.request["options"]))
            raise InvalidParams("unknown_option", f"That approval's options are: {choices}.")
        self._settle(approval, selected(option_id), client)

    def cancel(self, session: Session) -> None:
        for approval in self.waiting_in(session):
            self._note_cancelled(approval, "gatewayd")
            approval.answer.set_result(CANCELLED)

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
        answer = await viewer.ask(REQUEST_PERMISSION, request, approval.id)  # an error ends this offer only
        outcome, option_id = dig(answer, "outcome", "outcome"), dig(answer, "outcome", "optionId")
        cancelled = outcome == "cancelled" and await _means_to_cancel(viewer, approval)
        await self._store.database.gate.opened()
        while not approval.answer.done() and (cancelled or (outcome == "selected" and approval.option(option_id))):
            with unless_store_fails():
                return self._settle(approval, answer, viewer.client)
            await asyncio.sleep(_STORE_RETRY_SECONDS)  # an editor cannot be told that its answer failed
        return None

    def _settle(self, approval: Approval, answer: Json, client: Client) -> None:
        """Store, then send: if the store fails, the request goes on waiting."""
        by = f"token:{client.token.name}" if client.token else "local"
        self._journal(approval, [_answer_entry(approval, answer, by)], answer)
        approval.answer.set_result(answer)

    def _answered_at_once(self, approval: Approval, answer: Json, by: str) -> Json:
        entries = [approval_entry(approval.id, approval.request), _answer_entry(approval, answer, by)]
        self._journal(approval, entries, answer)
        return answer

    def _note_cancelled(self, approval: Approval, by: str) -> None:
        with unless_store_fails():  # it grants nothing, and must work on a full disk
            self._journal(approval, [_answer_entry(approval, CANCELLED, by)], CANCELLED)

    def _journal(self, approval: Approval, entries: list[bytes], answer: Json | None) -> None:
        session = approval.session

        def note_in_the_request() -> None:
            if approval.stored:
                now = replace(approval.stored, approval_id=approval.id, asked_at=approval.created_at, answer=answer)
                self._store.live.update_request(session.row_id, now)

        if not session.deleted:
            session.feed.append("system", entries, mixed=True, along=note_in_the_request)

    def _announce(self, session: Session) -> None:
        self._sessions.announce(session)  # its activity has changed
        for watcher in self.watchers:
            watcher()


async def _means_to_cancel(viewer: Viewer, approval: Approval) -> bool:
    """Zed says `cancelled` as it drops a thread, and an ancestor's client says it of its own turn, not the child's.

    A `session/cancel` that goes with it settles the approval by itself.
    """
    await asyncio.sleep(_LEAVING_SECONDS)
    return viewer.session is approval.session and viewer.attached and viewer.open_prompts > 0


def _answer_entry(approval: Approval, answer: Json, by: str) -> bytes:
    chosen = dig(answer, "outcome", "outcome") == "selected"
    option = approval.option(dig(answer, "outcome", "optionId")) if chosen else None
    return answer_entry(approval.id, approval.request, option, by)

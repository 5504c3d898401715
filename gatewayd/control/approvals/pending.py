"""Permissions and questions. Each waits, however long, for the first valid answer from anyone who may give one.

The journal has what was asked, and then the answer, who gave it and when.
"""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from gatewayd.access.client import Client
from gatewayd.control.approvals.approval import Approval, Question
from gatewayd.control.approvals.policy import Policy, automatic_answer
from gatewayd.control.sessions.attention import Attention
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session, Viewer
from gatewayd.errors import InvalidParams, NotFound
from gatewayd.shapes import Json, dig
from gatewayd.store.store import Store
from gatewayd.tasks import Tasks, unless_store_fails

_STORE_RETRY_SECONDS = 1
_LEAVING_SECONDS = 0.5  # in which a client that is leaving also withdraws its prompt, or hangs up
_TRIES_AT_A_FORM = 3  # or a program that always gives the same answer would be asked for ever


class Approvals:
    def __init__(self, store: Store, sessions: Sessions, policy: Policy, attention: Attention, tasks: Tasks) -> None:
        self.watchers: set[Callable[[], None]] = set()
        self._store = store
        self._sessions = sessions
        self._policy = policy
        self._attention = attention
        self._tasks = tasks
        self._open: dict[Approval, dict[asyncio.Task[None], Viewer]] = {}  # with its offers, oldest first

    def pending(self) -> list[Approval]:
        return [approval for approval in self._open if not approval.answer.done()]

    def waiting_in(self, session: Session) -> list[Approval]:
        return [approval for approval in self.pending() if approval.session is session]

    def waiting_under(self, session: Session) -> list[Approval]:
        """Its own, and its descendants'."""
        return [each for each in self.pending() if session.key in each.session.record.owner.tree_roots]

    def is_declined_unless_attended(self, session: Session) -> bool:
        """Of a question. These policies are for work that nobody is there for."""
        return self._policy.permissions(session) in ("approve-all", "deny-all")

    async def ask(self, approval: Approval) -> Json:
        """The last daemon may already have put it to people, or answered it."""
        session, stored = approval.session, approval.stored
        if stored and stored.answer:
            return stored.answer
        if not (stored and stored.approval_id):
            if answer := self._automatic_answer(approval):
                return self._answered_at_once(approval, answer, f"policy:{self._policy.permissions(session)}")
            session.loose_ends.mark()
            self._journal(approval, [approval.asked_entry()], None)
        offers = self._open[approval] = {}
        telling = self._attention.when_it_has_waited(approval.created_at, lambda: self._tell_of(approval))
        try:
            for viewer in self._audience(session):
                self._offer(approval, viewer)
            self._announce(session)
            return await approval.answer
        finally:
            del self._open[approval]
            telling.cancel()
            for offer in offers:
                offer.cancel()  # which withdraws the request from that client
            if approval.answer.cancelled():
                self._note_cancelled(approval, "agent")
            self._announce(session)

    def refuse(self, approval: Approval) -> Json:
        """For an agent that has been told to stop."""
        return self._answered_at_once(approval, approval.cancelled, "gatewayd")

    def offer_pending(self, viewer: Viewer) -> None:
        """To a client that has just attached, or opened a prompt: many drop what arrives outside one.

        An earlier offer stays open, as the client may be showing it after all.
        """
        for approval in self.waiting_under(viewer.session):
            self._offer(approval, viewer)

    def resolve(self, approval_id: str, answer: Json, client: Client, visible: Callable[[Session], bool]) -> None:
        approval = next((each for each in self.pending() if each.id == approval_id and visible(each.session)), None)
        if approval is None:
            raise NotFound("approval_not_found", f"No approval {approval_id[:200]!r} is waiting; it may be answered.")
        approval.check(answer, is_typed=True)
        self._settle(approval, answer, client)

    def cancel(self, session: Session) -> None:
        for approval in self.waiting_in(session):
            self._note_cancelled(approval, "gatewayd")
            approval.answer.set_result(approval.cancelled)

    def is_attended(self, question: Question) -> bool:
        return any(viewer.can_answer(question.method, question.request) for viewer in self._audience(question.session))

    def _audience(self, session: Session) -> list[Viewer]:
        return [viewer for each in (session, *self._sessions.ancestors(session)) for viewer in each.viewers]

    def _automatic_answer(self, approval: Approval) -> Json | None:
        if not isinstance(approval, Question):
            return automatic_answer(self._policy.permissions(approval.session), approval.request)
        is_declined = self.is_declined_unless_attended(approval.session) and not self.is_attended(approval)
        return {"action": "decline"} if is_declined else None

    def _offer(self, approval: Approval, viewer: Viewer) -> None:
        if not viewer.can_answer(approval.method, approval.request):
            viewer.cannot_be_asked(approval.kind, approval.asked)
        elif viewer.answers_requests:
            offers, task = self._open[approval], self._tasks.spawn(self._await_answer(approval, viewer))
            offers[task] = viewer
            task.add_done_callback(offers.pop)

    async def _await_answer(self, approval: Approval, viewer: Viewer) -> None:
        answer = await self._valid_answer(approval, viewer)
        await self._store.database.gate.opened()
        while answer and not approval.answer.done():
            with unless_store_fails():
                return self._settle(approval, answer, viewer.client)
            await asyncio.sleep(_STORE_RETRY_SECONDS)  # an editor cannot be told that its answer failed
        return None

    async def _valid_answer(self, approval: Approval, viewer: Viewer) -> Json | None:
        request = approval.request
        if viewer.session is not approval.session:
            meta = dig(request, "_meta") if isinstance(dig(request, "_meta"), dict) else {}
            request = {**request, "_meta": {**meta, "gatewayd": {"sessionKey": approval.session.key}}}
        for _ in range(_TRIES_AT_A_FORM):
            # With the tool call that this is about. No other wait may come first: see `tell_all_offered`.
            await viewer.caught_up()
            answer: Json = await viewer.ask(approval.method, request, approval.id)  # an error ends this offer only
            if approval.is_cancel(answer):
                return answer if await self._means_to_cancel(viewer, approval) else None
            try:
                approval.check(answer, is_typed=False)
            except InvalidParams as error:
                if "field" not in error.data:
                    return None
                viewer.tell("invalid_answer", f"{error.message} The question is still open.")
            else:
                return answer
        return None

    async def _means_to_cancel(self, viewer: Viewer, approval: Approval) -> bool:
        """Zed says `cancelled` as it drops a thread or an older copy, and an ancestor's client says it of its own turn.

        A `session/cancel` that goes with it settles the approval by itself.
        """
        await asyncio.sleep(_LEAVING_SECONDS)
        its_offers = [offer for offer, offered_to in self._open[approval].items() if offered_to is viewer]
        is_in_its_turn = viewer.session is approval.session and viewer.attached and viewer.open_prompts > 0
        return is_in_its_turn and its_offers[-1] is asyncio.current_task()

    def _settle(self, approval: Approval, answer: Json, client: Client) -> None:
        """Store, then send: if the store fails, the request goes on waiting."""
        by = f"token:{client.token.name}" if client.token else "local"
        self._journal(approval, [approval.answer_entry(answer, by)], answer)
        approval.answered_by = client
        approval.answer.set_result(answer)

    def _answered_at_once(self, approval: Approval, answer: Json, by: str) -> Json:
        self._journal(approval, [approval.asked_entry(), approval.answer_entry(answer, by)], answer)
        return answer

    def _note_cancelled(self, approval: Approval, by: str) -> None:
        with unless_store_fails():  # it grants nothing, and must work on a full disk
            self._journal(approval, [approval.answer_entry(approval.cancelled, by)], approval.cancelled)

    def _journal(self, approval: Approval, entries: list[bytes], answer: Json | None) -> None:
        if not approval.session.deleted:
            approval.session.feed.append(
                "system", entries, mixed=True, along=lambda: self._store_with(approval, answer)
            )

    def _store_with(self, approval: Approval, answer: Json | None) -> None:
        if approval.stored:
            now = replace(approval.stored, approval_id=approval.id, asked_at=approval.created_at, answer=answer)
            self._store.live.update_request(approval.session.row_id, now)

    def _tell_of(self, approval: Approval) -> None:
        """Stored first, so that the next daemon does not tell of it again."""
        if approval.answer.done() or (approval.stored and approval.stored.is_notified):
            return
        if approval.stored:
            approval.stored.is_notified = True
        with unless_store_fails():
            self._store_with(approval, None)
        self._attention.tell("waiting", approval.session)

    def _announce(self, session: Session) -> None:
        self._sessions.announce(session)  # its activity has changed
        for watcher in list(self.watchers):
            watcher()

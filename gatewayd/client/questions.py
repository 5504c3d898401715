"""The daemon's requests to an editor. A permission request stays open there from one link to the next. No I/O.

No id is used twice, on any link. So an answer reaches either the request that has its id, or the offer of the same
approval that has taken that request's place.
"""

lazy from collections.abc import Callable, Container

from gatewayd.client.messages import CANCEL_REQUEST, dump, line
lazy from gatewayd.client.messages import Json

_ANSWERS_KEPT = 256  # nothing says that one has arrived, so it is kept in case its approval is offered again


class _Question:
    def __init__(self, request_id: int, approval: tuple[str, str] | None) -> None:
        self.editors_id = request_id
        self.link_id: int | None = request_id  # None: its link is gone, and it has not been offered again
        self.approval = approval  # (sessionId, approvalId)
        self.answer: Json | None = None


class Questions:
    def __init__(self) -> None:
        self.next_id = 0
        self._by_editors_id: dict[int, _Question] = {}
        self._offering: Json = {}

    def offering(self, params: Json) -> None:
        """The daemon says which approval its next request is."""
        self._offering = params

    def asked(self, request_id: int, outbox: list[bytes]) -> bool:
        """Return whether it is new to the editor."""
        self.next_id, offer = request_id + 1, self._offering
        approval = (offer["sessionId"], offer["approvalId"]) if offer.get("requestId") == request_id else None
        earlier = self._find(lambda each: each.approval == approval) if approval else None
        if earlier and earlier.link_id is None:
            earlier.link_id = request_id
            if earlier.answer:
                outbox.append(dump({**earlier.answer, "id": request_id}))
            return False
        if earlier:  # offered twice on one link, as the editor has loaded the session again
            earlier.approval = None
        self._by_editors_id[request_id] = _Question(request_id, approval)
        return True

    def answered(self, message: Json, data: bytes) -> bytes:
        """What to send the daemon, if there is a link."""
        question = self._by_editors_id.get(message["id"])
        if question is None or question.answer or not ("result" in message or "error" in message):
            return data + b"\n"
        question.answer = message
        if question.approval is None:
            del self._by_editors_id[question.editors_id]
        elif len(answered := [each for each in self._by_editors_id.values() if each.answer]) > _ANSWERS_KEPT:
            del self._by_editors_id[answered[0].editors_id]
        if question.link_id is None:
            return b""
        return data + b"\n" if question.link_id == question.editors_id else dump({**message, "id": question.link_id})

    def withdrawn(self, request_id: object) -> bytes:
        return self._withdraw(lambda each: each.link_id == request_id)

    def link_lost(self, resumed_sessions: Container[str]) -> bytes:
        self._offering = {}
        for question in self._by_editors_id.values():
            question.link_id = None
        return self._withdraw(lambda each: each.approval is None or each.approval[0] not in resumed_sessions)

    def not_offered_again(self, session_id: str) -> bytes:
        return self._withdraw(lambda each: each.link_id is None and (each.approval or [None])[0] == session_id)

    def give_up(self) -> bytes:
        return self._withdraw(lambda _: True)

    def _find(self, which: Callable[[_Question], bool]) -> _Question | None:
        return next(filter(which, self._by_editors_id.values()), None)

    def _withdraw(self, which: Callable[[_Question], bool]) -> bytes:
        gone = [self._by_editors_id.pop(each.editors_id) for each in list(filter(which, self._by_editors_id.values()))]
        return b"".join(
            line(method=CANCEL_REQUEST, params={"requestId": each.editors_id}) for each in gone if not each.answer
        )

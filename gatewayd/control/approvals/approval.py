"""The two things that an agent asks a person: a permission, and a question. They differ only in their answers."""

import asyncio
import os
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from gatewayd.access.client import ELICIT, Client
from gatewayd.control.approvals.forms import check_content
from gatewayd.control.approvals.policy import CANCELLED
from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.entries import answer_entry, approval_entry
from gatewayd.errors import InvalidParams
from gatewayd.shapes import Json, dig, objects
from gatewayd.store.records import RequestRecord
from gatewayd.tasks import now_ms

REQUEST_PERMISSION = "session/request_permission"

Kind = Literal["permission", "question"]


@dataclass(eq=False)
class Approval:
    kind: ClassVar[Kind]
    method: ClassVar[str]
    cancelled: ClassVar[Json]  # the answer that says so

    session: Session
    request: Json
    stored: RequestRecord | None = None  # None: it is gatewayd's own, and goes with this daemon
    id: str = field(default_factory=lambda: f"approval-{os.urandom(6).hex()}")
    created_at: int = field(default_factory=now_ms)
    answer: asyncio.Future[Json] = field(default_factory=asyncio.Future)
    answered_by: Client | None = None

    def __post_init__(self) -> None:
        if self.stored and self.stored.approval_id:
            self.id, self.created_at = self.stored.approval_id, self.stored.asked_at

    @property
    def asked(self) -> Json:
        """For the journal and for lists. It has a `toolCall` and `options`."""
        raise NotImplementedError

    def is_cancel(self, answer: object) -> bool:
        raise NotImplementedError

    def check(self, answer: object, *, is_typed: bool) -> None:
        """Raises unless the agent can take it. `is_typed`: it is from no form, so a field's name may be a slip."""
        raise NotImplementedError

    def outcome(self, answer: Json) -> Json:
        raise NotImplementedError

    def asked_entry(self) -> bytes:
        """Without a question's link, which may log its holder in: viewers read the journal."""
        return approval_entry(self.id, {name: value for name, value in self.asked.items() if name != "url"})

    def answer_entry(self, answer: Json, by: str) -> bytes:
        return answer_entry(self.id, self.asked, by, **({} if self.is_cancel(answer) else self.outcome(answer)))


class Permission(Approval):
    kind, method, cancelled = "permission", REQUEST_PERMISSION, CANCELLED

    @property
    def asked(self) -> Json:
        return {"toolCall": self.request["toolCall"], "options": self.request["options"]}

    def option(self, answer: object) -> Json | None:
        chosen = dig(answer, "outcome", "optionId") if dig(answer, "outcome", "outcome") == "selected" else object()
        return next((each for each in objects(self.request["options"]) if each.get("optionId") == chosen), None)

    def is_cancel(self, answer: object) -> bool:
        return bool(dig(answer, "outcome", "outcome") == "cancelled")

    def check(self, answer: object, *, is_typed: bool) -> None:
        if self.option(answer) is None:
            choices = ", ".join(str(option.get("optionId")) for option in objects(self.request["options"]))
            raise InvalidParams("unknown_option", f"That approval takes an `optionId`, and its options are: {choices}.")

    def outcome(self, answer: Json) -> Json:
        return {"outcome": "selected", "option": self.option(answer)}


class Question(Approval):
    kind, method, cancelled = "question", ELICIT, {"action": "cancel"}

    @property
    def asked(self) -> Json:
        """One that belongs to no tool call stands in the transcript as one."""
        request, message = self.request, str(self.request.get("message") or "")
        call_id = request.get("toolCallId")
        call = {"toolCallId": call_id} if call_id else {"toolCallId": self.id, "title": message, "status": "pending"}
        schema, url = (request.get(name) for name in ("requestedSchema", "url"))
        form = {"schema": schema if isinstance(schema, dict) else None, "url": url if isinstance(url, str) else None}
        return {"toolCall": call, "options": [], "message": message, **form}

    def is_cancel(self, answer: object) -> bool:
        return bool(dig(answer, "action") == "cancel")

    def check(self, answer: object, *, is_typed: bool) -> None:
        if dig(answer, "action") not in ("accept", "decline", "cancel"):
            raise InvalidParams("invalid_answer", "That is a question: give `action`, and `content` with `accept`.")
        if dig(answer, "action") == "accept" and self.request.get("mode") in ("form", None):
            check_content(self.request.get("requestedSchema"), dig(answer, "content"), only_its_fields=is_typed)

    def outcome(self, answer: Json) -> Json:
        is_accepted = answer["action"] == "accept"
        return {"outcome": "accepted", "content": answer.get("content")} if is_accepted else {"outcome": "declined"}

"""A session's agent's requests and notifications, and who gets each. An open request outlives the daemon."""

import asyncio
import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from gatewayd.access.client import ELICIT, FILE_CAPABILITIES, READ_FILE, WRITE_FILE, Client, answer_for_nobody
from gatewayd.control.agents.files import serve_from_disk
from gatewayd.control.agents.keeping import Keeper
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.approvals.approval import REQUEST_PERMISSION, Approval, Permission, Question
from gatewayd.control.approvals.pending import Approvals
from gatewayd.control.sessions.brought import RECONNECT_SECONDS
from gatewayd.control.sessions.session import Viewer
from gatewayd.errors import Disconnected, GatewayError, InvalidParams, RemoteError, RequestCancelled
from gatewayd.shapes import Json, RequestId, dig
from gatewayd.store.records import RequestRecord
from gatewayd.tasks import in_thread

ELICITATION_COMPLETE = "elicitation/complete"
REPEATABLE = (REQUEST_PERMISSION, READ_FILE, ELICIT)  # anything else may have changed something

_RECONNECT_POLL_SECONDS = 0.02
_ZED_DROPPED_THE_THREAD = "entity released"


@dataclass(eq=False)
class AgentRequests:
    agent: LiveAgent
    keeper: Keeper
    approvals: Approvals
    _left_open: dict[RequestId, RequestRecord] = field(default_factory=dict)  # by the last daemon
    _clients_due: float = 0
    _had_an_editor: bool = False
    _asked_to_open: WeakValueDictionary[str, Client] = field(default_factory=WeakValueDictionary)  # by elicitationId

    def take_over(self, left_open: list[RequestRecord], *, had_an_editor: bool) -> None:
        """Each of them is about to be asked again."""
        self._left_open = {request.id: request for request in left_open}
        self._clients_due, self._had_an_editor = time.monotonic() + RECONNECT_SECONDS, had_an_editor

    def notification(self, method: str, params: Any) -> None:
        audience = self._audience(method, params)
        if method == ELICITATION_COMPLETE:
            asked = self._asked_to_open.pop(str(dig(params, "elicitationId")), None)
            audience = [viewer for viewer in audience if viewer.client is asked]
        for viewer in audience:
            viewer.relay(method, params)

    async def answer(self, method: str, params: Any, request_id: RequestId) -> Any:
        earlier = self._left_open.pop(request_id, None)
        stored = earlier or self.keeper.open_request(
            self.agent, RequestRecord(id=request_id, method=method, params=_to_store(method, params))
        )
        if method == REQUEST_PERMISSION:
            return await self._permission(params, stored)
        if method == ELICIT and dig(params, "sessionId") is not None:  # else it is part of one client's request
            return await self._question(params, stored)
        if self.agent.phase == "stuck":
            raise RequestCancelled
        while self._had_an_editor and time.monotonic() < self._clients_due and not self._has_an_editor():
            await asyncio.sleep(_RECONNECT_POLL_SECONDS)
        if earlier and method not in REPEATABLE:
            return await self._without_repeating(earlier)
        if method in FILE_CAPABILITIES:
            return await self._file(method, params)
        audience = self._audience(method, params)
        if audience and method == ELICIT and (elicitation_id := dig(params, "elicitationId")):
            self._asked_to_open[str(elicitation_id)] = audience[-1].client
        return await audience[-1].ask(method, params) if audience else answer_for_nobody(method)

    def answered(self, request_id: RequestId) -> None:
        self.keeper.close_request(self.agent, request_id)

    async def _permission(self, params: Any, stored: RequestRecord | None) -> Json:
        if not isinstance(dig(params, "options"), list) or not isinstance(dig(params, "toolCall"), dict):
            raise InvalidParams("invalid_params", "A permission request needs a `toolCall` and `options`.")
        permission = Permission(self.agent.session, params, stored)
        answer = await self._ask(permission)
        self.agent.remembers_something |= str(dig(permission.option(answer), "kind")).endswith("_always")
        return answer

    async def _question(self, params: Json, stored: RequestRecord | None) -> Json:
        question = Question(self.agent.session, params, stored)
        if not (stored and stored.approval_id) and self.approvals.is_declined_unless_attended(question.session):
            while time.monotonic() < self._clients_due and not self.approvals.is_attended(question):
                await asyncio.sleep(_RECONNECT_POLL_SECONDS)
        answer = await self._ask(question)
        if question.answered_by and (elicitation_id := params.get("elicitationId")):
            self._asked_to_open[str(elicitation_id)] = question.answered_by
        return answer

    async def _ask(self, approval: Approval) -> Json:
        is_stopping = self.agent.phase in ("cancelling", "stuck", "closing")
        if is_stopping and not (approval.stored and approval.stored.answer):
            return self.approvals.refuse(approval)
        return await self.approvals.ask(approval)

    async def _without_repeating(self, request: RequestRecord) -> Json:
        """A write has been made if the file now holds what was to be written."""
        if request.method == WRITE_FILE:
            with suppress(GatewayError):
                now = await self._file(READ_FILE, {"sessionId": None, "path": request.params["path"]})
                if _digest(dig(now, "content")) == request.params["digest"]:
                    return {}
        message = "gatewayd restarted during this request, and did not repeat it. Check its effect, then try again."
        raise GatewayError("interrupted", message)

    def _has_an_editor(self) -> bool:
        return any(viewer.answers_requests for viewer in self.agent.session.viewers)

    def _audience(self, method: str, params: Any) -> list[Viewer]:
        """The last to prompt comes last."""
        viewers = self.agent.session.viewers
        return [viewer for viewer in viewers if viewer.answers_requests and viewer.client.accepts(method, params)]

    async def _file(self, method: str, params: Any) -> Any:
        """An editor that has the thread open may have unsaved changes, whether or not it has prompted."""
        for editor in reversed(self._audience(method, params)):
            try:
                return await editor.ask(method, params)
            except Disconnected:
                if method == WRITE_FILE:  # the editor may have made it, and more since
                    raise
            except RemoteError as error:
                if not (error.says_unknown(str(editor.session_id)) or _ZED_DROPPED_THE_THREAD in error.words):
                    raise
        record = self.agent.session.record
        directories = (record.cwd, *record.additional_directories)
        umask = self.agent.runtime.launch.env.settings.umask
        return await in_thread(serve_from_disk, method, params, directories, umask)


def _to_store(method: str, params: Any) -> Any:
    if method == WRITE_FILE:
        return {"path": dig(params, "path"), "digest": _digest(dig(params, "content"))}
    return params if method in REPEATABLE else None


def _digest(content: object) -> str:
    """Saving may add a BOM, or change the line endings."""
    text = str(content).removeprefix("\ufeff").replace("\r\n", "\n")
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()

"""Where everything that a session's agent sends goes: updates to the feed, requests to whoever can answer."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from anyio import to_thread

from gatewayd.access.client import FILE_CAPABILITIES, WRITE_FILE, answer_for_nobody
from gatewayd.control.agents.files import serve_from_disk
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.options import Options
from gatewayd.control.approvals.pending import REQUEST_PERMISSION, Approvals
from gatewayd.control.approvals.policy import CANCELLED
from gatewayd.control.sessions.session import Viewer
from gatewayd.control.transcript.entries import MIXED_KINDS, STATE_KINDS, kinds_of, parse, update_entry
from gatewayd.control.transcript.folding import TURN_END
from gatewayd.errors import Disconnected, GatewayError, InvalidParams, RequestCancelled
from gatewayd.shapes import dig
from gatewayd.tasks import explain

_INFO = "session_info_update"


@dataclass(eq=False)
class Inbound:
    awake: LiveAgent
    options: Options
    approvals: Approvals
    on_unprompted_output: Callable[[LiveAgent], None]
    on_exit: Callable[[LiveAgent, GatewayError], None]

    def updates(self, entries: list[bytes]) -> None:
        awake, session = self.awake, self.awake.session
        kinds = kinds_of(entries)
        if awake.runtime.replaying or awake.configuring or TURN_END in kinds:
            entries = [entry for entry, kind in zip(entries, kinds, strict=True) if self._keeps(kind)]
            kinds = kinds_of(entries)
        if not entries or session.deleted:
            return
        distinct = set(kinds)
        try:
            if not distinct.isdisjoint(STATE_KINDS):
                self._note_state(entries, kinds)
            session.feed.append("agent", entries, mixed=not distinct.isdisjoint(MIXED_KINDS))
        except sqlite3.Error as error:
            awake.runtime.abandon(explain(error))  # it must not work on where nobody can see
        if session.active is None and distinct - STATE_KINDS:
            self.on_unprompted_output(awake)

    def notification(self, method: str, params: Any) -> None:
        for viewer in self._audience(method, params):
            viewer.relay(method, params)

    async def request(self, method: str, params: Any) -> Any:
        awake = self.awake
        if method == REQUEST_PERMISSION:
            if not isinstance(dig(params, "options"), list) or not isinstance(dig(params, "toolCall"), dict):
                raise InvalidParams("invalid_params", "A permission request needs a `toolCall` and `options`.")
            return CANCELLED if awake.cancelling or awake.stuck else await self.approvals.ask(awake.session, params)
        if awake.stuck:
            raise RequestCancelled
        if method in FILE_CAPABILITIES:
            return await self._file(method, params)
        audience = self._audience(method, params)
        return await audience[-1].ask(method, params) if audience else answer_for_nobody(method)

    def exited(self, error: GatewayError) -> None:
        self.on_exit(self.awake, error)

    def _keeps(self, kind: str) -> bool:
        if self.awake.runtime.replaying:
            return kind == "available_commands_update"
        if self.awake.configuring:  # Gemini announces a change of mode in a message
            return kind in STATE_KINDS
        return kind != TURN_END  # only gatewayd ends a run

    def _note_state(self, entries: list[bytes], kinds: list[str]) -> None:
        """Only the last of each kind counts, except for session info, whose updates are partial."""
        record, last = self.awake.session.record, {kind: index for index, kind in enumerate(kinds)}
        partial = [index for index, kind in enumerate(kinds) if kind == _INFO] if _INFO in last else []
        for index in sorted({*partial, *(last[kind] for kind in STATE_KINDS & last.keys())}):
            self.options.note_update(self.awake, parse(entries[index]))
        if partial and record.title_is_users:
            entries.append(update_entry(_INFO, title=record.title))

    def _audience(self, method: str, params: Any) -> list[Viewer]:
        """The last to prompt comes last."""
        viewers = self.awake.session.viewers
        return [viewer for viewer in viewers if viewer.answers_requests and viewer.client.accepts(method, params)]

    async def _file(self, method: str, params: Any) -> Any:
        if editors := [viewer for viewer in self._audience(method, params) if viewer.has_prompted]:
            try:
                return await editors[-1].ask(method, params)
            except Disconnected:
                if method == WRITE_FILE:  # the editor may have made it, and more since
                    raise
        record = self.awake.session.record
        directories = (record.cwd, *record.additional_directories)
        return await to_thread.run_sync(serve_from_disk, method, params, directories)

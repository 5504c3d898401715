"""Where everything that a session's agent sends goes: updates to the feed, requests to whoever can answer."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from anyio import to_thread

from gatewayd.codec import dig
from gatewayd.control.approvals import REQUEST_PERMISSION, Approvals
from gatewayd.control.awake import Awake
from gatewayd.control.client import FILE_CAPABILITIES, WRITE_FILE, answer_for_nobody
from gatewayd.control.entries import MIXED_KINDS, STATE_KINDS, TURN_END, kind_of, kinds_of, parse, update_entry
from gatewayd.control.feed import Viewer
from gatewayd.control.files import serve_from_disk
from gatewayd.control.options import Options
from gatewayd.control.policy import CANCELLED
from gatewayd.errors import Disconnected, GatewayError, InvalidParams, RequestCancelled
from gatewayd.tasks import explain


@dataclass(eq=False)
class Inbound:
    awake: Awake
    options: Options
    approvals: Approvals
    on_unprompted_output: Callable[[Awake], None]
    on_exit: Callable[[Awake, GatewayError], None]

    def updates(self, entries: list[bytes]) -> None:
        awake = self.awake
        if awake.runtime.replaying:
            entries = [entry for entry in entries if kind_of(entry) == "available_commands_update"]
        elif awake.configuring:  # Gemini announces a change of mode in a message
            entries = [entry for entry in entries if kind_of(entry) in STATE_KINDS]
        if TURN_END in (kinds := kinds_of(entries)):  # only gatewayd ends a run
            entries = [entry for entry in entries if kind_of(entry) != TURN_END]
        if not entries or awake.session.deleted:
            return
        try:
            if not kinds.isdisjoint(STATE_KINDS):
                for entry in entries:
                    if kind_of(entry) in STATE_KINDS:
                        self.options.note_update(awake, parse(entry))
            if "session_info_update" in kinds and awake.session.record.title_is_users:
                entries.append(update_entry("session_info_update", title=awake.session.record.title))
            awake.session.feed.append("agent", entries, mixed=not kinds.isdisjoint(MIXED_KINDS))
        except sqlite3.Error as error:
            awake.runtime.abandon(explain(error))  # it must not work on where nobody can see
        if awake.session.active is None and kinds - STATE_KINDS:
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

    def _audience(self, method: str, params: Any) -> list[Viewer]:
        """The last to prompt comes last."""
        viewers = self.awake.session.feed.viewers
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

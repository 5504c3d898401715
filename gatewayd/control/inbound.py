"""Where everything that a session's agent sends goes: updates to the feed, requests to whoever can answer."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from anyio import to_thread

from gatewayd.codec import Json, dig
from gatewayd.control import files
from gatewayd.control.approvals import REQUEST_PERMISSION, Approvals
from gatewayd.control.awake import Awake
from gatewayd.control.entries import MIXED_KINDS, STATE_KINDS, kind_of, kinds_of, parse
from gatewayd.control.feed import Viewer
from gatewayd.control.options import Options
from gatewayd.control.policy import CANCELLED
from gatewayd.errors import Disconnected, GatewayError, InvalidParams, MethodNotFound, RequestCancelled
from gatewayd.tasks import explain

_ELICIT = "elicitation/create"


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
        if not entries or awake.session.deleted:
            return
        kinds = kinds_of(entries)
        try:
            if not kinds.isdisjoint(STATE_KINDS):
                for entry in entries:
                    if kind_of(entry) in STATE_KINDS:
                        self.options.note_update(awake, parse(entry))
            awake.session.feed.append("agent", entries, mixed=not kinds.isdisjoint(MIXED_KINDS))
        except sqlite3.Error as error:
            awake.runtime.abandon(explain(error))  # it must not work on where nobody can see
        if awake.session.active is None and kinds - STATE_KINDS:
            self.on_unprompted_output(awake)

    def notification(self, method: str, params: Any) -> None:
        for viewer in self.awake.session.feed.viewers:
            viewer.relay(method, params)

    async def request(self, method: str, params: Any) -> Any:
        awake = self.awake
        if not isinstance(params, dict | None):
            raise InvalidParams("invalid_params", "`params` must be an object.")
        params = params or {}
        if method == REQUEST_PERMISSION:
            if not isinstance(params.get("options"), list) or not isinstance(params.get("toolCall"), dict):
                raise InvalidParams("invalid_params", "A permission request needs a `toolCall` and `options`.")
            return CANCELLED if awake.cancelling or awake.stuck else await self.approvals.ask(awake.session, params)
        if awake.stuck:
            raise RequestCancelled
        if method in files.CAPABILITY:
            return await self._file(method, params)
        if method == _ELICIT:
            viewer = self._one_client(lambda v: dig(v.client.capabilities, "elicitation", str(params.get("mode"))))
            return await viewer.ask(method, params) if viewer else {"action": "cancel"}
        if method.startswith("terminal/") or not (viewer := self._one_client(lambda _: True)):
            raise MethodNotFound(method)
        return await viewer.ask(method, params)

    def exited(self, error: GatewayError) -> None:
        self.on_exit(self.awake, error)

    def _one_client(self, capability: Callable[[Viewer], object]) -> Viewer | None:
        """Of those that have the capability, the last to prompt."""
        viewers = reversed(self.awake.session.feed.viewers)
        return next((v for v in viewers if v.answers_requests and capability(v) not in (None, False)), None)

    async def _file(self, method: str, params: Json) -> Any:
        name = files.CAPABILITY[method]
        if editor := self._one_client(
            lambda v: v.client.local and v.has_prompted and dig(v.client.capabilities, "fs", name)
        ):
            try:
                return await editor.ask(method, params)
            except Disconnected:
                if method == files.WRITE:  # the editor may have made it, and more since
                    raise
        record = self.awake.session.record
        directories = (record.cwd, *record.additional_directories)
        return await to_thread.run_sync(files.serve_from_disk, method, params, directories)

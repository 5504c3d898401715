"""Where everything that a session's agent sends goes: updates to the feed, requests to whoever can answer."""

import sqlite3
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from anyio import to_thread

from gatewayd.access.client import ELICIT, FILE_CAPABILITIES, WRITE_FILE, Client, answer_for_nobody
from gatewayd.backend import RuntimeEvents
from gatewayd.control.agents.files import serve_from_disk
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.options import Options
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.approvals.pending import REQUEST_PERMISSION, Approvals
from gatewayd.control.sessions.session import Viewer
from gatewayd.control.transcript.entries import (
    MIXED_KINDS,
    OWN_KINDS,
    STATE_KINDS,
    TOOL_KINDS,
    Head,
    heads_of,
    parse,
    update_entry,
)
from gatewayd.control.transcript.loose_ends import FINISHED
from gatewayd.errors import Disconnected, GatewayError, InvalidParams, RemoteError, RequestCancelled
from gatewayd.shapes import dig, objects
from gatewayd.tasks import explain

ELICITATION_COMPLETE = "elicitation/complete"

_INFO = "session_info_update"
_NOT_HISTORY = STATE_KINDS | OWN_KINDS
_ZED_DROPPED_THE_THREAD = "entity released"


def _is_work(head: Head) -> bool:
    """As against a report of its state, or the last word on a call that is over."""
    return head.kind not in STATE_KINDS and not (head.kind in TOOL_KINDS and head.status in FINISHED)


@dataclass(eq=False)
class Inbound(RuntimeEvents):
    agent: LiveAgent
    supervisor: Supervisor
    options: Options
    approvals: Approvals
    _asked_to_open: WeakValueDictionary[str, Client] = field(default_factory=WeakValueDictionary)  # by elicitationId

    def updates(self, entries: list[bytes]) -> None:
        agent, session, heads = self.agent, self.agent.session, heads_of(entries)
        kinds = {head.kind for head in heads}
        if agent.replay is not None and agent.runtime.replaying:
            agent.replay += [entry for entry, head in zip(entries, heads, strict=True) if head.kind not in _NOT_HISTORY]
        if agent.phase != "prompting" or not kinds.isdisjoint(OWN_KINDS):
            entries = [entry for entry, head in zip(entries, heads, strict=True) if self._keeps(head.kind)]
            heads = [head for head in heads if self._keeps(head.kind)]
            kinds = {head.kind for head in heads}
        if not entries or session.deleted:
            return
        if (agent.takes_a_prompt or agent.phase == "stuck") and any(map(_is_work, heads)):
            self.supervisor.note_work(agent)
        try:
            if not kinds.isdisjoint(STATE_KINDS):
                self._note_state(entries, [head.kind for head in heads])
            if not kinds.isdisjoint(TOOL_KINDS):
                session.loose_ends.note(heads)
                self._note_timers(entries, heads)
            session.feed.append("agent", entries, mixed=not kinds.isdisjoint(MIXED_KINDS))
        except sqlite3.Error as error:
            agent.runtime.abandon(explain(error))  # it must not work on where nobody can see

    def notification(self, method: str, params: Any) -> None:
        audience = self._audience(method, params)
        if method == ELICITATION_COMPLETE:
            asked = self._asked_to_open.pop(str(dig(params, "elicitationId")), None)
            audience = [viewer for viewer in audience if viewer.client is asked]
        for viewer in audience:
            viewer.relay(method, params)

    async def request(self, method: str, params: Any) -> Any:
        agent = self.agent
        if method == REQUEST_PERMISSION:
            if not isinstance(dig(params, "options"), list) or not isinstance(dig(params, "toolCall"), dict):
                raise InvalidParams("invalid_params", "A permission request needs a `toolCall` and `options`.")
            if agent.phase in ("cancelling", "stuck", "closing"):
                return self.approvals.refuse(agent.session, params)
            answer = await self.approvals.ask(agent.session, params)
            chosen = [
                each
                for each in objects(params["options"])
                if each.get("optionId") == dig(answer, "outcome", "optionId")
            ]
            agent.remembers_something |= any(str(option.get("kind")).endswith("_always") for option in chosen)
            return answer
        if agent.phase == "stuck":
            raise RequestCancelled
        if method in FILE_CAPABILITIES:
            return await self._file(method, params)
        audience = self._audience(method, params)
        if audience and method == ELICIT and (elicitation_id := dig(params, "elicitationId")):
            self._asked_to_open[str(elicitation_id)] = audience[-1].client
        return await audience[-1].ask(method, params) if audience else answer_for_nobody(method)

    def exited(self, error: GatewayError) -> None:
        self.supervisor.exited(self.agent, error)

    def _keeps(self, kind: str) -> bool:
        agent = self.agent
        if agent.runtime.replaying:
            return kind == "available_commands_update"
        if agent.phase == "configuring" and not self.supervisor.has_just_worked(agent):
            return kind in STATE_KINDS  # Gemini announces a change of mode in a message
        if agent.phase == "closing" and kind in TOOL_KINDS:  # they have been marked as failed
            return False
        return kind not in OWN_KINDS

    def _note_state(self, entries: list[bytes], kinds: list[str]) -> None:
        """Only the last of each kind counts, except for session info, whose updates are partial."""
        record, last = self.agent.session.record, {kind: index for index, kind in enumerate(kinds)}
        partial = [index for index, kind in enumerate(kinds) if kind == _INFO] if _INFO in last else []
        for index in sorted({*partial, *(last[kind] for kind in STATE_KINDS & last.keys())}):
            self.options.note_update(self.agent, parse(entries[index]))
        if partial and record.title_is_users:
            entries.append(update_entry(_INFO, title=record.title))

    def _note_timers(self, entries: list[bytes], heads: list[Head]) -> None:
        if pattern := self.agent.traits.timer_call:
            starts = (entry for entry, head in zip(entries, heads, strict=False) if head.kind == "tool_call")
            self.agent.remembers_something |= any(map(pattern.search, starts))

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
        return await to_thread.run_sync(serve_from_disk, method, params, directories, umask)

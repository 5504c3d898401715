"""Where everything that a session's agent sends goes: updates to the feed, the rest to `AgentRequests`."""

import sqlite3
from dataclasses import dataclass
from itertools import compress, count
from operator import attrgetter
from typing import Any

from gatewayd.backend import RuntimeEvents
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.options import Options
from gatewayd.control.agents.requests import AgentRequests
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.transcript.entries import MIXED_KINDS, OWN_KINDS, STATE_KINDS, TOOL_KINDS, update_entry
from gatewayd.control.transcript.loose_ends import FINISHED
from gatewayd.errors import GatewayError
from gatewayd.heads import Head
from gatewayd.shapes import RequestId
from gatewayd.tasks import explain

_INFO = "session_info_update"
_STARTS_A_CALL = frozenset({"tool_call"})
_NOT_HISTORY = STATE_KINDS | OWN_KINDS
_NOTED_KINDS = _NOT_HISTORY | TOOL_KINDS

_kind_of = attrgetter("kind")


def _is_work(head: Head) -> bool:
    """As against a report of its state, or the last word on a call that is over."""
    return head.kind not in STATE_KINDS and not (head.kind in TOOL_KINDS and head.status in FINISHED)


def _with_title(entries: list[bytes], heads: list[Head], title: str | None) -> tuple[list[bytes], list[Head]]:
    """The user's title follows each of the agent's, wherever a read happens to end."""
    title_entry, entries_now, heads_now = update_entry(_INFO, title=title), [], []
    for entry, head in zip(entries, heads, strict=True):
        entries_now += [entry, title_entry] if head.kind == _INFO else [entry]
        heads_now += [head, head] if head.kind == _INFO else [head]
    return entries_now, heads_now


@dataclass(eq=False)
class Inbound(RuntimeEvents):
    agent: LiveAgent
    supervisor: Supervisor
    options: Options
    requests: AgentRequests

    def updates(self, entries: list[bytes], heads: list[Head]) -> None:
        kinds = list(map(_kind_of, heads))
        try:
            if self.agent.phase == "prompting" and _NOTED_KINDS.isdisjoint(kinds):  # text, which is nearly everything
                self.agent.session.feed.append_spooled("agent", entries, kinds)
            else:
                self._sort_out(entries, heads, kinds)
        except sqlite3.Error as error:
            self.agent.runtime.abandon(explain(error))  # it must not work on where nobody can see

    def takes_more_text(self, entries: list[bytes], size: int) -> bool:
        return self.agent.phase == "prompting" and self.agent.session.feed.takes_more_text(entries, size)

    def notification(self, method: str, params: Any) -> None:
        self.requests.notification(method, params)

    async def request(self, method: str, params: Any, request_id: RequestId) -> Any:
        return await self.requests.answer(method, params, request_id)

    def answered(self, request_id: RequestId) -> None:
        self.requests.answered(request_id)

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

    def _sort_out(self, entries: list[bytes], heads: list[Head], kinds: list[str]) -> None:
        agent, session = self.agent, self.agent.session
        if agent.replay is not None and agent.runtime.replaying:
            agent.replay += [entry for entry, head in zip(entries, heads, strict=True) if head.kind not in _NOT_HISTORY]
        if agent.phase != "prompting" or not OWN_KINDS.isdisjoint(kinds):
            entries = [entry for entry, head in zip(entries, heads, strict=True) if self._keeps(head.kind)]
            heads = [head for head in heads if self._keeps(head.kind)]
            kinds = list(map(_kind_of, heads))
        if session.deleted:
            return
        if (agent.takes_a_prompt or agent.phase == "stuck") and any(map(_is_work, heads)):
            self.supervisor.note_work(agent)
        if not STATE_KINDS.isdisjoint(kinds):
            self._note_state(entries, kinds)
        if session.record.title_is_users and _INFO in kinds:
            entries, heads = _with_title(entries, heads, session.record.title)
            kinds = list(map(_kind_of, heads))
        if not TOOL_KINDS.isdisjoint(kinds):
            session.loose_ends.note(heads)
            self._note_timers(entries, kinds)
        self._append(entries, kinds)

    def _append(self, entries: list[bytes], kinds: list[str]) -> None:
        """A replay of the spool keeps everything, so where some is left out the commit cannot wait."""
        agent, feed = self.agent, self.agent.session.feed
        if agent.phase not in ("restoring", "configuring", "closing"):
            if entries:
                feed.append_spooled("agent", entries, kinds)
        elif entries:
            feed.append("agent", entries, mixed=not MIXED_KINDS.isdisjoint(kinds))
        else:
            feed.store_tail()

    def _note_state(self, entries: list[bytes], kinds: list[str]) -> None:
        """Only the last of each kind counts, except for session info, whose updates are partial."""
        last = dict(zip(kinds, count(), strict=False))
        indexes = {last[kind] for kind in STATE_KINDS & last.keys()}
        if _INFO in last:
            indexes.update(compress(count(), map(_INFO.__eq__, kinds)))
        self.options.note_updates(self.agent, [(kinds[index], entries[index]) for index in sorted(indexes)])

    def _note_timers(self, entries: list[bytes], kinds: list[str]) -> None:
        if pattern := self.agent.traits.timer_call:
            starts = compress(entries, map(_STARTS_A_CALL.__contains__, kinds))
            self.agent.remembers_something |= any(map(pattern.search, starts))

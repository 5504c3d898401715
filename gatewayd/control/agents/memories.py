"""Gives a fork the conversation: as the agent's own copy of the original's thread, or else as a recap.

The fork's own process makes that copy, so the original's is sent nothing and holds nothing of the fork's.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from gatewayd.backend import Backend, OpenedSession
from gatewayd.control.agents.accounts import Accounts
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.entries import notice_entries
from gatewayd.control.transcript.turns import next_prompt
from gatewayd.errors import GatewayError, RemoteError
from gatewayd.redaction import without_keys
from gatewayd.shapes import Json
from gatewayd.store.threads import ThreadRows

WENT_ON = "The original has gone on since that turn"

_LONGEST_CAUSE = 500


class Memory(NamedTuple):
    """An agent's thread, which holds the original's conversation up to the seq `through`."""

    original: Session
    thread_id: str
    through: int

    async def is_unchanged(self) -> bool:
        return await next_prompt(self.original.feed, self.through) is None and not self.original.deleted


def recap_notice(original_key: str, why: str) -> list[bytes]:
    text = f"Forked from {original_key}. {why}, so the agent gets the end of this conversation with the next prompt."
    return notice_entries("fork_recap", text)


@dataclass(eq=False)
class Memories:
    backend: Backend
    sessions: Sessions
    accounts: Accounts
    threads: ThreadRows
    # Not stored: after a crash the thread may have gone on, and the fork wakes as any session whose memory is lost.
    _wanted: dict[Session, Memory] = field(default_factory=dict)

    def want(self, fork: Session, memory: Memory) -> None:
        """For its agent's next start, which must follow at once."""
        self._wanted[fork] = memory

    async def open_copy(self, agent: LiveAgent, params: Json) -> OpenedSession | None:
        """None: its session is to be opened as usual."""
        fork = agent.session
        if (memory := self._wanted.get(fork)) is None:
            return None
        try:
            opened = await self.accounts.retrying_after_login(
                agent, lambda: self.backend.fork_session(agent.runtime, fork.key, params, memory.thread_id)
            )
            self.threads.bury(opened.session_id)  # out of lists, whether or not the fork gets to claim it
            if not await memory.is_unchanged():
                raise GatewayError("original_went_on", f"{WENT_ON}.")
        except GatewayError as error:
            self.give_up(fork, error)
            if fork.runs:
                return None
            raise  # nothing else needs the process, and agents cannot restore a thread that was never prompted
        del self._wanted[fork]
        return opened

    def give_up(self, fork: Session, error: GatewayError) -> None:
        memory = self._wanted.pop(fork, None)
        if memory is None or fork.deleted or fork.record.context_from is None:  # settled, or deleted or reset meanwhile
            return
        cause = without_keys(error.words if isinstance(error, RemoteError) else error.message)[:_LONGEST_CAUSE]
        notice = recap_notice(memory.original.key, f"Its memory was not copied ({cause.rstrip('.')})")
        fork.record.needs_recap = True
        fork.feed.append("system", notice, along=lambda: self.sessions.save(fork))

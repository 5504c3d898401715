"""One run being carried out: get the agent ready, send the prompt, and await the answer."""

import asyncio
import re
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from gatewayd.control.agents.accounts import Accounts
from gatewayd.control.agents.configuring import configure
from gatewayd.control.agents.inheritance import Inheritance
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.options import Options
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.agents.waking import Waker
from gatewayd.control.runs.ledger import Ledger
from gatewayd.control.runs.run import Run
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.entries import text_block
from gatewayd.control.transcript.excerpts import recap
from gatewayd.control.transcript.folding import NOTICE_PREFIX
from gatewayd.control.worktrees.registry import Worktrees
from gatewayd.control.worktrees.reviewing import Reviewing
from gatewayd.errors import AUTH_REQUIRED, GatewayError, LoginNeeded
from gatewayd.shapes import Json, dig
from gatewayd.store.records import RunEnding
from gatewayd.tasks import explain

_SLASH_COMMAND = re.compile(r"\s*/[\w:.-]+(\s|$)")  # and not a path


@dataclass(frozen=True)
class TurnParts:
    ledger: Ledger
    sessions: Sessions
    supervisor: Supervisor
    waker: Waker
    inheritance: Inheritance
    options: Options
    accounts: Accounts
    brought: BroughtBySession
    worktrees: Worktrees
    reviewing: Reviewing


class Turn:
    """It changes no run but its own, and only forward. The scheduler ends it."""

    def __init__(self, run: Run, parts: TurnParts) -> None:
        self.run = run
        self.agent: LiveAgent | None = None  # set once it has been sent the prompt
        self.stopping_as: RunEnding | None = None
        self.timers: list[asyncio.TimerHandle] = []
        self._parts = parts
        self._request = run.record.request or {}  # one that was sent by the last daemon has none
        self._for_editor = bool(run.viewer or run.record.given_by)  # a sub-agent has what its ancestor's editor brought
        self._is_first_prompt = run.session.record.context_from is None and not run.session.record.must_resume
        self._answer: asyncio.Future[Any] | None = None  # to a prompt that `begin` sent

    def begin(self, idempotency_key: str | None) -> None:
        """Store that it has left the queue. If the agent is ready, which it mostly is, send the prompt too."""
        parts, session = self._parts, self.run.session
        if self.run.brought:
            parts.brought.restore(session, self.run.brought)
        parts.inheritance.before_turn(session, self.run.record)
        agent = parts.waker.ready_agent(session, for_editor=self._for_editor)
        if seconds := self.run.record.timeout_seconds:
            self.run.record.times_out_at = time.monotonic() + seconds
        if agent and not (self._needs_recap() or self._child_in_a_worktree()):
            agent.runtime.announce_prompt()
            parts.ledger.start(self.run, idempotency_key, partial(self._send_at_once, agent))
        else:
            parts.ledger.start(self.run, idempotency_key, None)

    def take_over(self, agent: LiveAgent, answer: asyncio.Future[Any]) -> None:
        """In the place of `begin`, for a prompt that the last daemon sent."""
        self.agent, self._answer = agent, answer

    async def play(self) -> RunEnding:
        """The rest. The run gets its `response` or its `error`."""
        run = self.run
        try:
            agent = self.agent or await self._wake()
            response = await self._parts.accounts.retrying_after_login(agent, lambda: self._prompt_and_await(agent))
            if not isinstance(dig(response, "stopReason"), str):
                raise GatewayError("agent_protocol", "The agent answered the prompt without a `stopReason`.")
            run.response = response
            if run.record.has_recap:
                run.session.record.needs_recap = False
                self._parts.sessions.save(run.session)
        except Exception as error:
            run.error = None if self.stopping_as else explain(error)
            self._forget_a_refused_first_prompt()
        if self.agent:
            self.agent.answered()
        if self.stopping_as or run.error:
            return self.stopping_as or "failed"
        return "cancelled" if run.response["stopReason"] == "cancelled" else "done"

    def drop(self) -> None:
        """It is over, whatever the agent does."""
        for pending in (*self.timers, self._answer):
            if pending:
                pending.cancel()

    async def _wake(self) -> LiveAgent:
        self._parts.worktrees.check_not_discarded(self.run.session)
        return await self._parts.waker.agent_for_run(self.run.session, for_editor=self._for_editor)

    async def _prompt_and_await(self, agent: LiveAgent) -> Any:
        """Called a second time if the agent wanted a log-in."""
        if answer := self._answer:
            self._answer = None
            return await answer
        if self.stopping_as:  # during that log-in
            return {"stopReason": "cancelled"}
        if not self._request:
            raise LoginNeeded("login_needed", "The agent wanted a log-in, which has been repeated. Prompt it again.")
        if self.agent is None:
            await self._prepare(agent)
        agent.check_alive()
        agent.runtime.announce_prompt()
        if self.agent is None:
            self._parts.ledger.mark_running(self.run)
        else:
            self.run.session.feed.store_tail()
        return await self._send(agent)

    async def _prepare(self, agent: LiveAgent) -> None:
        session, run = self.run.session, self.run.record
        if (child := self._child_in_a_worktree()) and (
            changes := await self._parts.reviewing.changes_for_parent(child)
        ):
            # As they are now, and in the place of those of an attempt that was put back.
            told = text_block(f"\n\n{NOTICE_PREFIX}{changes}")
            self._request = run.request = {**self._request, "prompt": [self._request["prompt"][0], told]}
        run.has_recap = self._needs_recap()
        if run.has_recap:
            before_prompt = run.first_seq - 1 if run.first_seq else session.feed.head
            told = text_block(await recap(session.feed, session.record.context_from or 0, before_prompt))
            self._request = {**self._request, "prompt": [told, *self._request["prompt"]]}
        self._parts.inheritance.refresh(session)  # waking may have taken long
        await configure(agent, self._parts.options)

    def _child_in_a_worktree(self) -> Session | None:
        """If this turn hands over such a one's result."""
        parts, result_of = self._parts, self.run.record.result_of
        ended = parts.ledger.record_of(result_of) if result_of else None
        child = parts.sessions.get(ended.key) if ended else None
        return child if child and parts.worktrees.of(child.record.session_id) else None

    def _forget_a_refused_first_prompt(self) -> None:
        """For want of a log-in. The agent may not have saved its session, and there is nothing in it to lose."""
        run, record = self.run, self.run.session.record
        if run.error and run.error.code == AUTH_REQUIRED and self._is_first_prompt:
            record.context_from = None
            self._parts.sessions.touch(run.session)

    def _needs_recap(self) -> bool:
        """A command is one only if it comes first, so the recap waits for the next prompt."""
        if not self.run.session.record.needs_recap:
            return False
        first: Json = self._request["prompt"][0]
        return not _SLASH_COMMAND.match(str(first.get("text")))

    def _send_at_once(self, agent: LiveAgent) -> None:
        self._answer = self._send(agent)

    def _send(self, agent: LiveAgent) -> asyncio.Future[Any]:
        self.agent = agent
        return agent.send_prompt(self._request)

"""One run as it executes: wake the agent, send the prompt, and stop when told to."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gatewayd.backend import Backend
from gatewayd.config import Settings
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.logins import Logins
from gatewayd.control.agents.options import Options
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.approvals.pending import Approvals
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Run, Viewer, new_run_id
from gatewayd.control.transcript.entries import prompt_entries, text_block
from gatewayd.control.transcript.excerpts import recap
from gatewayd.errors import GatewayError, RemoteError
from gatewayd.shapes import Json, dig
from gatewayd.store.records import RunStatus
from gatewayd.tasks import Tasks, explain

STEERING = "_session/steering"


@dataclass(frozen=True)
class TurnServices:
    backend: Backend
    runtimes: Supervisor
    sessions: Sessions
    options: Options
    logins: Logins
    approvals: Approvals
    settings: Settings
    tasks: Tasks


class Turn:
    """The handle in the table of active runs. It calls `finish` exactly once."""

    def __init__(
        self, run: Run, request: Json, services: TurnServices, finish: Callable[[Run, RunStatus], None]
    ) -> None:
        self.run = run
        self._services = services
        self._finish = finish
        self._awake: LiveAgent | None = None  # set once the agent has the prompt
        self._stopping_as: RunStatus | None = None
        self._timers: list[asyncio.TimerHandle] = []
        self._task = services.tasks.spawn(self._execute(request))
        if run.record.timeout_seconds:
            self._after(run.record.timeout_seconds, lambda: self.cancel("timeout"))

    def cancel(self, status: RunStatus = "cancelled") -> None:
        """Ask the agent to stop. No process is touched, and the run ends within `cancel_grace` whatever it does."""
        if self._stopping_as:
            return
        if self._awake is None:
            self.abort(status)
            return
        self._stopping_as = status
        self._ask_agent_to_stop()
        self._after(self._services.settings.current.runtime.cancel_grace, self._give_up)

    def abort(self, status: RunStatus) -> None:
        """End the run now, without waiting for the agent, which the caller goes on to close."""
        self._ask_agent_to_stop()
        self._task.cancel()
        self._end(status)

    async def queue_message(self, blocks: list[Json], origin: Viewer | None) -> bool:
        """Steer the running turn; False if the agent cannot, or the turn is over."""
        awake = self._awake
        if awake is None or self._stopping_as or not dig(awake.runtime.info, "_meta", "steering", "supported"):
            return False
        # Without this an idle agent would start a turn of its own, which no run would own.
        params = {"sessionId": None, "prompt": blocks, "_meta": {"steering": {"idleBehavior": "promptRequired"}}}
        try:
            outcome = dig(await awake.runtime.request(STEERING, params), "outcome")
        except RemoteError:
            return False
        if outcome not in ("injected", "startedNewTurn"):
            return False
        awake.session.feed.append("user", prompt_entries(blocks, new_run_id()), origin=origin)
        return True

    async def _execute(self, request: Json) -> None:
        run, runtimes = self.run, self._services.runtimes
        try:
            awake = await runtimes.ensure(run.session)
            async with runtimes.queue.slot(run.session.key):
                login = runtimes.brought.of(run.session).login
                response = await self._services.logins.attempt(awake, login, lambda: self._prompt(awake, request))
            if not isinstance(dig(response, "stopReason"), str):
                raise GatewayError("agent_protocol", "The agent answered the prompt without a `stopReason`.")
        except Exception as error:
            if not self._stopping_as:
                run.error = explain(error)
            self._settled(self._stopping_as or "failed")
        else:
            run.response = response
            run.session.record.needs_recap = awake.wants_login = False
            self._settled(self._stopping_as or ("cancelled" if response["stopReason"] == "cancelled" else "done"))

    async def _prompt(self, awake: LiveAgent, request: Json) -> Any:
        session, record = awake.session, awake.session.record
        before_prompt = (self.run.record.first_seq or 1) - 1
        if self._stopping_as:  # during a repeated log-in
            return {"stopReason": "cancelled"}
        if not awake.configured:
            await self._services.options.apply(awake)
        if record.context_from is None:
            record.context_from = before_prompt
            self._services.sessions.save(session)
        elif record.needs_recap:
            told = text_block(await recap(session.feed, record.context_from, before_prompt))
            request = {**request, "prompt": [told, *request["prompt"]]}
        self._awake = awake
        return await awake.runtime.request("session/prompt", {**request, "sessionId": None})

    def _ask_agent_to_stop(self) -> None:
        if self._awake and not self._awake.cancelling:
            self._awake.cancelling = True
            self._services.backend.cancel_turn(self._awake.runtime)
        self._services.approvals.cancel(self.run.session)

    def _give_up(self) -> None:
        assert self._awake and self._stopping_as
        self._awake.stuck = True
        self.run.error = GatewayError(
            "agent_not_stopped",
            "The agent has not stopped, and may still be working. Its requests are refused, and it will be "
            "replaced at the next prompt. Closing the session ends it now.",
        )
        self.abort(self._stopping_as)

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.append(asyncio.get_running_loop().call_later(seconds, action))

    def _settled(self, status: RunStatus) -> None:
        """The agent has answered, so it may ask for permissions again."""
        if self._awake:
            self._awake.cancelling = False
        self._end(status)

    def _end(self, status: RunStatus) -> None:
        for timer in self._timers:
            timer.cancel()
        if not self.run.record.ended:
            self._finish(self.run, status)

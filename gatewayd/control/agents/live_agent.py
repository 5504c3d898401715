"""An agent process that is serving a session, and the one phase that it is in. The `Supervisor` owns it."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from gatewayd.backend import Launch, Runtime, Traits
from gatewayd.control.sessions.brought import Brought
from gatewayd.control.sessions.session import Session
from gatewayd.errors import GatewayError, IllegalMove
from gatewayd.shapes import Json
from gatewayd.store.records import LiveRecord, RuntimeOptions

Phase = Literal["restoring", "configuring", "idle", "background", "prompting", "cancelling", "stuck", "closing"]

# docs/architecture.md draws this table, and a test holds the two together.
NEXT_PHASES: dict[Phase, tuple[Phase, ...]] = {
    "restoring": ("idle", "closing"),  # its session is being opened
    "configuring": ("idle", "closing"),  # gatewayd is putting the chosen options in force
    "idle": ("configuring", "prompting", "background", "closing"),
    "background": ("idle", "configuring", "prompting", "closing"),  # it is working, and no turn asked for it
    "prompting": ("idle", "cancelling", "closing"),
    "cancelling": ("idle", "stuck", "closing"),
    "stuck": ("closing",),  # it ignored a cancel; it gets no more answers, and is replaced when next needed
    "closing": (),
}


def next_phase(phase: Phase, to: Phase) -> Phase:
    if to not in NEXT_PHASES[phase]:
        raise IllegalMove(f"A live agent cannot go from {phase} to {to}.")
    return to


class Beginning(NamedTuple):
    """What a process was given, to be compared with what a new one would get."""

    brought: Brought
    launch: Launch
    on_disk: bytes  # a `Stamp`'s digest
    directories: tuple[str, ...]
    missing_variables: tuple[str, ...]


class LiveAgent:
    """Only its own methods change its phase. Each names something that has happened to it."""

    def __init__(self, session: Session, runtime: Runtime, traits: Traits, began_with: Beginning) -> None:
        self.session = session
        self.runtime = runtime
        self.traits = traits
        self.began_with = began_with
        self.serves_scripts_of: Brought | None = None  # the last for which a script's turn found it up to date
        self.replay: list[bytes] | None = None  # collects the history of a thread that is being adopted
        self.remembers_something = False  # a timer, or an "always allow", which no restoring brings back
        self.in_force = RuntimeOptions()  # the mode, model and options that this process is known to have on
        self.worked_at = -math.inf  # when it last sent output outside a turn
        self.excused_until = -math.inf  # output before then is its reaction to a request, and no work
        self.work_began_after = 0  # the seq before that work
        self._phase: Phase = "restoring"

    @property
    def phase(self) -> Phase:
        return self._phase

    @property
    def takes_a_prompt(self) -> bool:
        return self._phase in ("idle", "background")

    def check_alive(self) -> None:
        """It may have ended during any await."""
        if self.runtime.failure or self._phase == "closing":
            raise self.runtime.failure or GatewayError("runtime_closed", "The agent was closed.")

    def opened(self) -> None:
        self._go("idle")

    @contextmanager
    def configuring(self) -> Iterator[None]:
        self.check_alive()
        self._go("configuring")
        try:
            yield
        except asyncio.CancelledError:
            self.in_force = RuntimeOptions()  # it may or may not have taken what it was being sent
            raise
        finally:
            if self._phase == "configuring":
                self._go("idle")

    def send_prompt(self, request: Json) -> asyncio.Future[Any]:
        """Still `prompting` if it refused the first for want of a log-in."""
        self.check_alive()
        if self._phase != "prompting":
            self._go("prompting")
        return self.runtime.send_prompt(request)

    def was_prompted_before(self) -> None:
        """By the last daemon."""
        self._go("prompting")

    def was_adopted(self, record: LiveRecord, *, in_a_turn: bool) -> None:
        self.in_force, self.remembers_something = record.in_force, record.remembers_something
        self._go("idle")
        if in_a_turn:
            self.was_prompted_before()
        elif record.work_began_after is not None:
            self.work_began_after = record.work_began_after
            self._go("background")

    def as_record(self) -> LiveRecord:
        return LiveRecord(
            bookmark=self.runtime.bookmark(),
            may_be_adopted=self._phase not in ("stuck", "closing"),
            in_force=self.in_force,
            remembers_something=self.remembers_something,
            work_began_after=self.work_began_after if self._phase == "background" else None,
        )

    def was_told_to_stop(self) -> None:
        self._go("cancelling" if self._phase == "prompting" else "idle")

    def answered(self) -> None:
        """Its turn is over, and it may ask for permissions again."""
        if self._phase != "closing":
            self._go("idle")

    def ignored_the_cancel(self) -> None:
        if self._phase != "closing":
            self._go("stuck")

    def worked_unprompted(self, now: float) -> None:
        self.worked_at = now
        if self._phase == "idle":
            self.work_began_after = self.session.feed.head
            self._go("background")

    def fell_quiet(self) -> None:
        self._go("idle")

    def is_being_closed(self) -> None:
        if self._phase != "closing":
            self._go("closing")

    def _go(self, to: Phase) -> None:
        self._phase = next_phase(self._phase, to)

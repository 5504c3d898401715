"""Who gets a process at `max_runtimes`: who gives way, who waits, and who is refused."""

from gatewayd.access.client import Login
from gatewayd.backend import Launch, Runtime
from gatewayd.control.agents.eviction import Eviction
from gatewayd.control.agents.processes import NoRoom, Processes
from gatewayd.control.agents.spares import Spares
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.agents.unclaimed import Unclaimed
from gatewayd.control.sessions.session import Session
from gatewayd.tasks import Clock, at_most

DEADLOCK_SECONDS = 5  # a parent that has just spawned may be about to end its turn
_LOOK_AGAIN_SECONDS = 0.5  # nothing tells when an agent falls quiet, or the limit is raised


class Capacity:
    def __init__(
        self, processes: Processes, spares: Spares, supervisor: Supervisor, eviction: Eviction, clock: Clock
    ) -> None:
        self._processes = processes
        self._spares = spares
        self._supervisor = supervisor
        self._eviction = eviction
        self._clock = clock
        # The sessions whose run needs a process, first come first, and whether each was told that it has to wait.
        self._line: dict[Session, bool] = {}

    def is_waiting(self, session: Session) -> bool:
        return self._line.get(session, False)

    async def obtain(
        self, launch: Launch, login: Login, session: Session | None = None, *, at_no_loss: bool = False
    ) -> Runtime:
        """A spare if it was launched the same way, else a new process. The caller now has to close it.

        With `at_no_loss`, no agent that would lose something gives way.
        """
        return await self._spares.claim(launch, login) or await self.start(launch, session, at_no_loss=at_no_loss)

    async def start(self, launch: Launch, session: Session | None = None, *, at_no_loss: bool = False) -> Runtime:
        try:
            await self._make_room(session, at_no_loss)
        finally:
            if session in self._line:
                del self._line[session]
                self._processes.note_change()
        return await self._processes.start(launch, session.key if session else None, Unclaimed())

    def prepare_spare(self, launch: Launch, login: Login, session: Session) -> None:
        if not self._line:
            self._spares.prepare(launch, login, for_subagent=bool(session.record.owner.lineage))

    def refusal(self) -> NoRoom:
        return NoRoom(
            f"All {len(self._processes)} agent processes are working. Wait for a turn to end, close a session, "
            "or raise `runtime.max_runtimes`."
        )

    async def _make_room(self, session: Session | None, at_no_loss: bool) -> None:
        """A run waits its turn. Anyone else is a person waiting for an answer, and goes first or is refused."""
        deadlocked_at: float | None = None
        while True:
            if session and session.active:
                self._line.setdefault(session, False)
            elif session and self.is_waiting(session):  # its run was cancelled
                raise self.refusal()
            if self._processes.room > self._ahead_of(session):
                return
            if self._is_short(session):
                if await self._someone_gives_way(session, at_no_loss):
                    continue
                if session is None or session.active is None:
                    raise self.refusal()
                self._tell_of_the_wait(session)
            if not (session and self._waits_for_its_ancestors(session)):
                deadlocked_at = None
            elif deadlocked_at is None:
                deadlocked_at = self._clock()
            elif self._clock() - deadlocked_at >= DEADLOCK_SECONDS:
                raise NoRoom(
                    f"All {len(self._processes)} agent processes belong to sessions whose sub-agents are waiting for "
                    "one. End your turn to await a sub-agent, which frees yours, or raise `runtime.max_runtimes`."
                )
            looks_again = self._ahead_of(session) == 0 or (session and session.record.owner.lineage)
            async with at_most(_LOOK_AGAIN_SECONDS if looks_again else None):
                await self._processes.next_change()

    async def _someone_gives_way(self, session: Session | None, at_no_loss: bool) -> bool:
        """The one order of giving way: a spare, an idle agent, an unused log-in. Return whether to look again."""
        if self._spares.drop_one():
            return True
        agent = await self._eviction.least_missed(at_no_loss=at_no_loss)
        if not self._is_short(session):  # room came while we looked
            return True
        if agent:
            self._supervisor.close(agent.session, "idle-evicted")
        return agent is not None or self._spares.release_an_unused_login()

    def _ahead_of(self, session: Session | None) -> int:
        return list(self._line).index(session) if session in self._line else 0

    def _is_short(self, session: Session | None) -> bool:
        return self._processes.room_soon <= self._ahead_of(session)

    def _tell_of_the_wait(self, session: Session) -> None:
        if not self.is_waiting(session):
            self._line[session] = True
            text = f"All {len(self._processes)} agent processes are working (`runtime.max_runtimes`)."
            session.feed.notice("waiting_for_room", f"{text} This turn starts when one is free.")

    def _waits_for_its_ancestors(self, session: Session) -> bool:
        """Every process belongs to an ancestor of one that waits, and one to its own. A hand-over cannot fail."""
        if not self.is_waiting(session) or session.active is None or session.active.result_of:
            return False
        holders = {agent.session.key for agent in self._supervisor.agents() if agent.session.active}
        ancestors = {key for waiting in self._line for key in waiting.record.owner.lineage}
        return (
            len(holders) == len(self._processes)
            and holders <= ancestors
            and not holders.isdisjoint(session.record.owner.lineage)
        )

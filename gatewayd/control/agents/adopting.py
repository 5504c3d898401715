"""Makes live agents of those that the last daemon left. One that is not adopted only has its spool read."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from gatewayd.backend import Backend, LeftRuntime
from gatewayd.codec import decode_as
from gatewayd.control.agents.accounts import Accounts
from gatewayd.control.agents.inbound import Inbound
from gatewayd.control.agents.keeping import Keeper, Note
from gatewayd.control.agents.launching import Launcher
from gatewayd.control.agents.live_agent import Beginning, LiveAgent
from gatewayd.control.agents.options import Options
from gatewayd.control.agents.processes import Processes
from gatewayd.control.agents.requests import AgentRequests
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.approvals.pending import Approvals
from gatewayd.control.sessions.brought import Brought, BroughtBySession
from gatewayd.control.sessions.packing import unpack
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.errors import ParseError
from gatewayd.store.live import LiveRows
from gatewayd.store.records import LiveRecord, RequestRecord


@dataclass(eq=False)
class LeftAgent:
    agent: LiveAgent
    left: LeftRuntime
    is_adopted: bool
    open_requests: list[RequestRecord]

    async def catch_up(self, on_start: Callable[[bytes], None]) -> None:
        for request in self.open_requests:
            self.left.ask_again(request.id, request.method, request.params)
        await self.left.catch_up(on_start)
        if self.agent.phase in ("prompting", "cancelling") and not self.agent.runtime.has_its_prompt:
            self.is_adopted = False  # it may or may not be working on it


@dataclass(eq=False)
class Adopter:
    backend: Backend
    rows: LiveRows
    sessions: Sessions
    brought: BroughtBySession
    launcher: Launcher
    accounts: Accounts
    options: Options
    approvals: Approvals
    processes: Processes
    keeper: Keeper
    supervisor: Supervisor

    async def adopt(self, *, may_adopt: bool) -> list[LeftAgent]:
        """The runs have been loaded. Ancestors come first."""
        records = {session: record for key, record in self.rows.all().items() if (session := self.sessions.get(key))}
        sessions = sorted(records, key=lambda session: len(session.record.owner.lineage))
        for session, record in records.items():
            if not _is_in_a_turn(session):
                record.bookmark.prompt_id = None
            elif record.bookmark.prompt_id is None:  # its answer was read, and the ending could not be stored
                record.may_be_adopted = False
        wanted = [record.bookmark.lease_id for record in records.values() if may_adopt and record.may_be_adopted]
        runtimes = await self.backend.adopt([records[session].bookmark for session in sessions], wanted)
        return [self._revive(session, records[session], left) for session, left in zip(sessions, runtimes, strict=True)]

    def _revive(self, session: Session, record: LiveRecord, left: LeftRuntime) -> LeftAgent:
        runtime, note = left.runtime, _read(left.note)
        began_with = Beginning(Brought(), runtime.launch, b"", (), ())
        if note:
            brought = unpack(note.brought)
            self.brought.take_over({session.key: brought["now"]})
            self.accounts.note_applied(runtime, note.applied)
            began_with = Beginning(
                brought["then"], runtime.launch, note.on_disk, note.directories, note.missing_variables
            )
        agent = LiveAgent(session, runtime, self.launcher.traits(session.record.owner.agent_id), began_with)
        agent.was_adopted(record, in_a_turn=record.bookmark.prompt_id is not None)
        left_open = self.rows.open_requests(session.row_id) if note else []
        requests = AgentRequests(agent, self.keeper, self.approvals)
        requests.take_over(left_open, had_an_editor=self.brought.of(session).from_editor)
        runtime.events = Inbound(agent, self.supervisor, self.options, requests)
        self.processes.adopt(runtime)
        self.keeper.take_over(agent, left_open)
        self.supervisor.started(agent)
        return LeftAgent(agent, left, note is not None, left_open)


def _is_in_a_turn(session: Session) -> bool:
    return session.active is not None and session.active.state == "running"


def _read(note: bytes | None) -> Note | None:
    try:
        return decode_as(note, Note) if note else None
    except msgspec.DecodeError, ParseError:
        return None

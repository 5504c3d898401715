"""Creating a session, and joining one that exists."""

import os
from dataclasses import dataclass
from typing import Any

from gatewayd.access.client import Client
from gatewayd.control.agents.options import CONFIG, MODELS, MODES, Options
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.agents.waking import Waker
from gatewayd.control.endings import Endings
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session, Viewer
from gatewayd.errors import InvalidParams
from gatewayd.names import absolute_directory, existing_directory
from gatewayd.shapes import Json
from gatewayd.store.records import Command, Identity


@dataclass(frozen=True)
class EditorSetup:
    """What an editor gives with `session/new`, `session/load` or `session/resume`."""

    client: Client
    cwd: str
    stored: Json  # fields of the session's record
    for_agent: Json  # the rest of the request, which may hold keys


@dataclass(eq=False)
class Opening:
    sessions: Sessions
    brought: BroughtBySession
    supervisor: Supervisor
    waker: Waker
    options: Options
    endings: Endings

    def create(
        self, client: Client, agent_id: str, command: Command | None, cwd: str, resume_id: str | None, **fields: Any
    ) -> Session:
        """Its agent starts with the first prompt."""
        session = self.sessions.create(
            agent_id,
            existing_directory(cwd),
            command=command,
            identity=Identity(state="resolved", acpx_session_id=resume_id) if resume_id else None,
            must_resume=resume_id is not None,
            **fields,
        )
        self.brought.adopt(session, client)
        return session

    async def begin(self, viewer: Viewer, setup: EditorSetup) -> Json:
        """Start the agent of a session that an editor has just made, and return its answer to `session/new`."""
        session = viewer.session
        self._take_on(session, setup)
        try:
            return (await self.waker.wake(session)).response
        except BaseException:
            viewer.detach()
            if not (session.viewers or session.record.had_turn):  # nobody was ever told its id
                self.endings.abandon(session)
            raise

    def reopen(self, session: Session, setup: EditorSetup) -> None:
        """An editor that opens a session elsewhere, when its directory is gone, has renamed the project."""
        is_gone = not (os.path.isdir(session.record.cwd) or self.endings.worktrees.of(session.record.session_id))
        if setup.client.role == "operator" and is_gone and os.path.isdir(setup.cwd):
            self.endings.move(session, setup.cwd)
        self._check_cwd(session, setup.cwd)
        self._take_on(session, setup)

    async def fetch_history(self, session: Session, setup: EditorSetup) -> None:
        """Of a thread that is being adopted."""
        self._take_on(session, setup)
        await self.waker.wake(session)

    def editor_left(self, session: Session) -> None:
        """A chat that was opened and never used keeps no process. Its id goes on working, as the editor may return."""
        if not (session.viewers or session.record.had_turn or session.runs or session.deleted):
            self.supervisor.close(session, "never-used", graceful=False)
            self.sessions.announce(session)

    async def join(self, session: Session, setup: EditorSetup, agent_id: str, *, reset: bool) -> None:
        self._check_cwd(session, setup.cwd)
        if agent_id != (its_agent := session.record.owner.agent_id):
            message = (
                f"Session {session.key!r} belongs to agent {its_agent!r}, and this connection is for {agent_id!r}."
            )
            raise InvalidParams("agent_mismatch", message)
        if reset:
            await self.endings.reset(session)
        self._take_on(session, setup)

    async def give_id(self, session: Session, session_id: str) -> None:
        """To an editor that has joined. Only the agent knows its modes, and ACP cannot add them later."""
        if session.record.acp.identity.state == "pending" and not self.options.reported(session, MODES, MODELS, CONFIG):
            await self.waker.agent_for_request(session)
        self.sessions.add_id(session, session_id)

    def _check_cwd(self, session: Session, cwd: str) -> None:
        if not self.sessions.is_listed_under(session, absolute_directory(cwd)):
            raise InvalidParams("cwd_mismatch", f"Session {session.key!r} works in {session.record.cwd}, not in {cwd}.")

    def _take_on(self, session: Session, setup: EditorSetup) -> None:
        """What this client brings applies from the agent's next start."""
        client, record = setup.client, session.record
        if client.role != "operator":
            return
        stored = dict(setup.stored)
        if "additional_directories" in stored:
            stored["directories_granted_by"] = client.name
        elif record.additional_directories and self._granted_them(client, session):
            stored["additional_directories"] = ()  # Zed cannot send an empty list
        for name, value in stored.items():
            if getattr(record, name) != value:
                setattr(record, name, value)
                self.sessions.save(session)
        if (
            client.command
            and client.command != record.command
            and _may_replace(record.command, client.command)
            and client.agent_id == record.owner.agent_id
        ):
            record.command = client.command  # an export leaves it out
            self.sessions.save(session)
        self.brought.adopt_unless_in_use(session, client, setup.for_agent)

    def _granted_them(self, client: Client, session: Session) -> bool:
        """Another client that only looks must not narrow the session."""
        if client.name is None:
            return session.record.directories_granted_by is None and self.brought.of(session).login is client.login
        return client.name == session.record.directories_granted_by


def _may_replace(stored: Command | None, brought: Command) -> bool:
    """0.1.0 stored a command with its keys in it."""
    return stored is None or bool(brought.keys and not stored.keys)

"""The threads that an agent has made without gatewayd: listing them, adopting one, and deleting one."""

import os
from dataclasses import dataclass
from datetime import datetime

import structlog

from gatewayd.access.client import Client
from gatewayd.backend import CannotRestore
from gatewayd.codec import Model
from gatewayd.control.agents.launching import Launcher
from gatewayd.control.agents.logins import Logins
from gatewayd.control.agents.processes import NoRoom
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.endings import Endings
from gatewayd.control.opening import EditorSetup, Opening
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.errors import GatewayError, NotFound, RemoteError
from gatewayd.names import clean_name, clean_title, existing_directory, no_such_session
from gatewayd.shapes import Json, dig
from gatewayd.store.records import Identity
from gatewayd.store.threads import ThreadRows
from gatewayd.tasks import at_most

LISTING_SECONDS = 30

log = structlog.get_logger()


class Thread(Model, kw_only=True):
    thread_id: str
    cwd: str
    title: str | None
    updated_at: int


@dataclass(eq=False)
class Threads:
    """`attached` are always the sessions that the connection is attached to, whose agents can be asked."""

    rows: ThreadRows
    sessions: Sessions
    launcher: Launcher
    logins: Logins
    supervisor: Supervisor
    opening: Opening
    endings: Endings

    async def unadopted(self, client: Client, cwd: str | None, attached: list[Session]) -> list[Json]:
        """As the agent lists them: each once, and none that gatewayd has or has deleted."""
        if not await self._can(client, "sessionCapabilities", "list"):
            return []
        found: dict[str, Json] = {}
        async with self.logins.process_for(client, attached, reads_only=True) as runtime, at_most(LISTING_SECONDS):
            for directory in dict.fromkeys((cwd, cwd and os.path.realpath(cwd))):
                found |= {info["sessionId"]: info for info in await runtime.threads(directory)}
            self._take_titles(client, found)
            return [info for thread_id, info in found.items() if self._is_news(client, thread_id)]
        raise GatewayError("agent_timeout", f"The agent did not list its threads within {LISTING_SECONDS} s.")

    async def unadopted_if_possible(self, client: Client, cwd: str | None, attached: list[Session]) -> list[Json]:
        """An agent that is broken, logged out or out of room must not hide the history that gatewayd has."""
        try:
            return await self.unadopted(client, cwd, attached)
        except GatewayError as error:
            log.warning("agent.list_failed", agent=client.agent_id, reason=error.reason)
            return []

    async def open_for_editor(self, thread_id: str, setup: EditorSetup) -> Session:
        """For an id that is none of gatewayd's."""
        client = setup.client
        is_deleted = self.rows.is_known(thread_id) and self.rows.key_of(thread_id) is None
        if is_deleted or client.role != "operator" or not await self._can(client, "loadSession"):
            raise no_such_session("id", thread_id)
        return await self._adopt(thread_id, setup)

    async def adopt(self, client: Client, thread_id: str, cwd: str | None) -> Session:
        """Its agent runs only for as long as that takes. A thread that was deleted can be adopted by its id."""
        if cwd is None and self.rows.key_of(thread_id) is None:
            listed = (thread_of(info) for info in await self.unadopted(client, None, []))
            if (cwd := next((each.cwd for each in listed if each.thread_id == thread_id), None)) is None:
                raise NotFound(
                    "thread_not_found",
                    f"The agent lists no thread {thread_id[:200]!r}. If it has one, give its directory.",
                )
        session = await self._adopt(thread_id, EditorSetup(client, cwd or "/", {}, {}))
        if not (session.viewers or session.runs):
            self.supervisor.close(session, "adopted")
        return session

    async def delete(self, client: Client, session: Session, attached: list[Session]) -> None:
        """ACP's `session/delete`. The agent goes second, as it writes its thread down when it ends."""
        thread_ids = self.rows.of_session(session.row_id)
        is_its_agents = self._is_same_agent(client, session)
        if is_its_agents and thread_ids and not self.supervisor.has_process(session):
            await self._check_room(client, attached)
        await self.endings.delete(session)
        self.rows.bury(session.record.session_id)  # so that loading it starts no agent
        if is_its_agents:
            await self._delete_from_agent(client, thread_ids, attached)

    async def delete_unadopted(self, client: Client, thread_id: str, attached: list[Session]) -> None:
        """Only one that the agent lists: deleting what is gone succeeds, and agents differ in how they say so."""
        if any(info["sessionId"] == thread_id for info in await self.unadopted(client, None, attached)):
            await self._delete_from_agent(client, [thread_id], attached)
            self.rows.bury(thread_id)

    def _take_titles(self, client: Client, listed: dict[str, Json]) -> None:
        pattern = self.launcher.traits(str(client.agent_id)).listed_title
        if pattern is None:
            return
        for thread_id, info in listed.items():
            title, session = clean_title(thread_of(info).title or ""), self.sessions.get(self.rows.key_of(thread_id))
            if not (session and title and pattern.match(title)) or session.record.title_is_users:
                continue
            if session.record.acp.identity.acpx_session_id == thread_id and session.record.title != title:
                session.record.title = title
                self.sessions.save(session)

    def _is_news(self, client: Client, thread_id: str) -> bool:
        """A session that the same agent had under another command is listed only there, so its thread is shown."""
        if not self.rows.is_known(thread_id):
            return True
        session = self.sessions.get(self.rows.key_of(thread_id))
        if session is None or session.record.owner.agent_id == client.agent_id:
            return False
        record = session.record
        is_current = record.acp.identity.acpx_session_id == thread_id
        return is_current and not (record.owner.lineage or record.is_draft) and self._is_same_agent(client, session)

    def _is_same_agent(self, client: Client, session: Session) -> bool:
        agent_ids = {str(client.agent_id), session.record.owner.agent_id}
        names = set(map(self.launcher.own_name, agent_ids))
        return len(agent_ids) == 1 or (len(names) == 1 and None not in names)

    async def _check_room(self, client: Client, attached: list[Session]) -> None:
        """A delete that is refused for that can be tried again. An agent that is broken must not prevent one."""
        try:
            if await self._can(client, "sessionCapabilities", "delete"):
                async with self.logins.process_for(client, attached, reads_only=True):
                    pass
        except GatewayError as error:
            if isinstance(error, NoRoom):
                raise

    async def _delete_from_agent(self, client: Client, thread_ids: list[str], attached: list[Session]) -> None:
        if not thread_ids or not await self._can(client, "sessionCapabilities", "delete"):
            return
        async with self.logins.process_for(client, attached, reads_only=True) as runtime:
            for thread_id in thread_ids:
                try:
                    await runtime.request_as_given("session/delete", {"sessionId": thread_id})
                except RemoteError as error:
                    if not runtime.means_session_is_lost(error, thread_id):
                        raise

    async def _adopt(self, thread_id: str, setup: EditorSetup) -> Session:
        thread_id, client = clean_name(thread_id, "session id"), setup.client
        key = self.sessions.key_of_id(thread_id) or self.rows.key_of(thread_id)
        session = self.sessions.get(key)
        if key and session is None:  # it is being deleted
            raise no_such_session("id", thread_id)
        if session is None:
            assert client.agent_id is not None
            session = self.sessions.create(
                client.agent_id,
                existing_directory(setup.cwd),
                session_id=thread_id,
                command=client.command,
                identity=Identity(state="resolved", acpx_session_id=thread_id),
                must_resume=True,
                wants_history=True,
                is_draft=True,
            )
        elif self.sessions.key_of_id(thread_id) is None:
            self.sessions.add_id(session, thread_id)
        if session.record.wants_history:
            try:
                await self.opening.fetch_history(session, setup)
            except GatewayError as error:
                self.endings.abandon(session)  # the thread is still the agent's, to be listed and tried again
                if isinstance(error, CannotRestore):
                    raise NotFound("session_not_found", error.message, sessionId=thread_id) from None
                raise
        return session

    async def _can(self, client: Client, *capability: str) -> bool:
        info = await self.logins.agent_info(client) if client.role == "operator" else None
        return dig(info, "agentCapabilities", *capability) not in (None, False)


def thread_of(info: Json) -> Thread:
    try:
        updated_at = int(datetime.fromisoformat(str(info.get("updatedAt"))).timestamp() * 1000)
    except ValueError, OverflowError, OSError:
        updated_at = 0
    title = info.get("title")
    return Thread(
        thread_id=info["sessionId"],
        cwd=info["cwd"],
        title=title if isinstance(title, str) else None,
        updated_at=max(0, updated_at),
    )

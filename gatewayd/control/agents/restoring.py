"""Opens a session in a fresh agent process: restored where the agent can, and never silently blank."""

import shlex
import sys
from contextlib import suppress

from gatewayd.access.withheld import shows_terminals
from gatewayd.backend import Backend, CannotRestore, OpenedSession, RestoreFailed
from gatewayd.config import Settings
from gatewayd.control.agents.accounts import Accounts
from gatewayd.control.agents.configuring import configure
from gatewayd.control.agents.identity import merge_identity, resume_session_id
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.memories import Memories
from gatewayd.control.agents.options import Options
from gatewayd.control.sessions.brought import Brought
from gatewayd.control.sessions.registry import Sessions
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json, objects
from gatewayd.store.records import Identity, SessionRecord
from gatewayd.tasks import at_most

TOOLS_SERVER = "gatewayd"


class Restorer:
    def __init__(
        self,
        backend: Backend,
        sessions: Sessions,
        options: Options,
        accounts: Accounts,
        memories: Memories,
        settings: Settings,
        state_dir: str,
    ) -> None:
        self._backend = backend
        self._sessions = sessions
        self._options = options
        self._accounts = accounts
        self._memories = memories
        self._settings = settings
        # The state directory is an argument because Codex starts MCP servers without the environment.
        arguments = ["-P", "-m", "gatewayd", "mcp", "--state-dir", state_dir]
        self._tools = {"name": TOOLS_SERVER, "command": sys.executable, "args": arguments, "env": []}

    async def open(self, agent: LiveAgent, brought: Brought) -> Json:
        """Return the agent's response."""
        timeout = self._settings.current.runtime.start_timeout
        async with at_most(timeout):
            await self._accounts.set_up(agent.runtime, brought.login)
            opened = await self._restore_or_begin(agent, brought)
            self._options.note_opened(agent, opened.response)
            agent.opened()
            # The process stays up so that the user can choose again. A turn retries, and is refused if that fails.
            with suppress(GatewayError):
                await configure(agent, self._options)
            return opened.response
        raise GatewayError("start_timeout", f"The agent did not open the session within {timeout:g} s.")

    async def _restore_or_begin(self, agent: LiveAgent, brought: Brought) -> OpenedSession:
        session, record = agent.session, agent.session.record
        params = self._params(record, brought)
        agent.replay = [] if record.wants_history else None

        async def ensure(resume_id: str | None) -> OpenedSession:
            return await self._accounts.retrying_after_login(
                agent,
                lambda: self._backend.ensure_session(
                    agent.runtime, session.key, params, resume_id, replay=record.wants_history
                ),
            )

        opened, why = await self._memories.open_copy(agent, params), "The agent has no record of this session."
        if resume_id := resume_session_id(record.acp.identity):
            try:
                opened = await ensure(resume_id)
            except CannotRestore as error:
                if record.must_resume:
                    raise
                why = error.message.rstrip(".") + "."
            except RestoreFailed as error:
                if record.must_resume:
                    raise
                if record.context_from is not None:  # else it was never prompted, and there is nothing to lose
                    reset = shlex.join(["gatewayd", "sessions", "reset", "--recap", session.key])
                    advice = f"Its memory is kept for the next prompt. To start it afresh with a recap: `{reset}`."
                    raise GatewayError(error.reason, f"{error.message.rstrip('.')}. {advice}") from None
        if opened is None:
            opened = await ensure(None)
            if record.context_from is not None and (resume_id or not record.needs_recap):  # else a reset has said so
                text = f"{why} It has started afresh, and gets the end of this conversation with the next prompt."
                session.feed.notice("context_lost", text)
                record.needs_recap = True
            record.acp.identity = Identity()
        seen = Identity(
            state="resolved",
            acpx_record_id=opened.record_id,
            acpx_session_id=opened.session_id,
            agent_session_id=opened.agent_session_id,
        )
        record.acp.identity = merge_identity(record.acp.identity, seen)
        if record.must_resume:  # from now on, losing it is worth a notice
            record.must_resume, record.context_from = False, session.feed.head
        record.has_terminals |= shows_terminals(brought.introduction.get("clientCapabilities"))
        replay, agent.replay = agent.replay, None
        if replay is not None:
            self._sessions.take_history(session, replay)
        self._sessions.claim_thread(session)
        self._sessions.save(session)
        return opened

    def _params(self, record: SessionRecord, brought: Brought) -> Json:
        servers = [each for each in objects(brought.open_params.get("mcpServers")) if each.get("name") != TOOLS_SERVER]
        if self._settings.current.tools.enabled:
            servers.append(self._tools)
        params = {**brought.open_params, "cwd": record.cwd, "mcpServers": servers}
        if record.additional_directories:
            params["additionalDirectories"] = record.additional_directories
        if record.system_prompt is not None:
            params["systemPrompt"] = record.system_prompt
        return params

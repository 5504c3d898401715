"""One agent process, seen as an ACP agent."""

import asyncio
import os
import signal
from typing import Any

import structlog

from gatewayd import __version__
from gatewayd.backend import BackendHost, Bookmark, CannotRestore, Launch, OpenedSession, RestoreFailed, RuntimeEvents
from gatewayd.codec import Model, encode
from gatewayd.errors import AUTH_REQUIRED, MAX_MESSAGE_BYTES, GatewayError, MethodNotFound, NotFound, RemoteError
from gatewayd.paths import Paths
from gatewayd.redaction import keys_of, named_values, without_keys, without_known_keys
from gatewayd.rpc.peer import Request
from gatewayd.shapes import Json, dig, objects
from gatewayd.tasks import at_most
from gatewayd_acpx.agent_peer import AgentPeer
from gatewayd_acpx.spool import remove_spool
from gatewayd_acpx.traits import ANY_SESSION_FAILURE, LOST_SESSION
from gatewayd_acpx.wrapped import WrappedProcess

_LAST_OUTPUT_SECONDS = 0.5  # a child may hold the dead agent's stdout open for ever
_LOCK_POLL_SECONDS = 0.05
_MAX_PAGES = 200
_MAY_HOLD_KEYS = ("authenticate", "providers/set", "session/new", "session/load", "session/resume", "session/fork")
_NATIVE_ID_NAMES = ("agentSessionId", "sessionId", "threadId")

log = structlog.get_logger()


def spool_root(host: BackendHost) -> str:
    return Paths(host.state_dir).spool


async def until_unlocked(host: BackendHost) -> None:
    while host.store_is_locked():
        await asyncio.sleep(_LOCK_POLL_SECONDS)


def _is_id(value: object) -> bool:
    return isinstance(value, str) and value.isprintable() and bool(value)


class Note(Model):
    """What a wrapper holds for the next daemon. A new field needs a default."""

    launch: Launch
    info: Json
    keys: dict[str, str]
    owners: str  # the core's part


class _AgentRequests:
    def __init__(self, runtime: AcpxRuntime) -> None:
        self._runtime = runtime

    async def request(self, request: Request) -> Any:
        self._runtime.peer.finish_line()
        return await self._runtime.events.request(request.method, request.params, request.id)

    def notification(self, method: str, params: Any) -> None:
        if method != "session/update":  # a well-formed one never gets here
            self._runtime.events.notification(method, params)


class AcpxRuntime:
    def __init__(self, host: BackendHost, lease_id: str, launch: Launch, process: WrappedProcess) -> None:
        self._host = host
        self.lease_id = lease_id
        self.process = process
        self.info: Json = {}
        self.failure: GatewayError | None = None
        self.replaying = False
        self.agent_ended = asyncio.Event()
        self.launch = launch
        self.spool_directory = os.path.join(spool_root(host), lease_id)
        self._lock_path = Paths(host.state_dir).daemon_lock
        self.peer = AgentPeer(process.channel, lease_id, self.abandon, host.store_is_locked)
        process.channel.on_spool_failure = self._spool_failed
        self.peer.handler = _AgentRequests(self)
        self.peer.keys = keys_of(launch.env.variables.items())

    @property
    def events(self) -> RuntimeEvents:
        return self.peer.events

    @events.setter
    def events(self, events: RuntimeEvents) -> None:
        self.peer.events = events

    @property
    def busy(self) -> bool:
        return self.peer.busy

    @property
    def can_restore(self) -> bool:
        return bool(self._restore_methods())

    async def request(self, method: str, params: Any) -> Any:
        return await self.start_request(method, params)

    def start_request(self, method: str, params: Any) -> asyncio.Future[Any]:
        if method in _MAY_HOLD_KEYS:
            self.peer.keys |= keys_of(named_values(params))
        return self.peer.start_request(method, self._addressed(params))

    def announce_prompt(self) -> None:
        self.peer.prompt_id = self.peer.next_request_id

    def spool_start(self, start: bytes) -> bool:
        return self.peer.spool_start(start)

    def send_prompt(self, params: Json) -> asyncio.Future[Any]:
        channel, prompt_id = self.process.channel, self.peer.next_request_id
        answer = self.peer.start_request("session/prompt", {**params, "sessionId": self.peer.session_id})
        channel.when_written(lambda: channel.note_sent(prompt_id))
        return answer

    @property
    def is_spooled(self) -> bool:
        return self.process.channel.spool is not None

    @property
    def is_at_rest(self) -> bool:
        return self.process.channel.is_written and self.process.has_all_orders and self.peer.awaits_only_a_prompt

    @property
    def has_its_prompt(self) -> bool:
        return self.peer.prompt_id in (None, self.process.channel.sent_prompt)

    def begin_spool(self) -> None:
        self.discard_spool()
        try:
            self.peer.begin_spool(self.spool_directory)
        except OSError as error:
            self.discard_spool()
            self._spool_failed(error)

    def bookmark(self) -> Bookmark:
        peer = self.peer
        return Bookmark(self.lease_id, peer.session_id, peer.position, peer.next_request_id, peer.prompt_id)

    def trim_spool(self, position: int, *, wholly: bool) -> None:
        self.peer.stored_position = position
        if spool := self.process.channel.spool:
            spool.trim(position, wholly=wholly)

    def discard_spool(self) -> None:
        self.process.channel.close_spool()
        remove_spool(self.spool_directory)

    def keep(self, seconds: float, note: bytes) -> None:
        if self.failure is None and self.is_spooled:
            whole = Note(self.launch, self.info, self.peer.keys, note.decode())
            self.process.keep(seconds, self._lock_path, self.spool_directory, encode(whole))

    async def request_as_given(self, method: str, params: Json) -> Any:
        return await self.peer.request(method, params)

    def notify(self, method: str, params: Any) -> None:
        # What an agent does not read piles up in our memory.
        if method == "session/cancel" or self.peer.unread_bytes() < MAX_MESSAGE_BYTES:
            self.peer.notify(method, self._addressed(params))

    def abandon(self, error: GatewayError) -> None:
        if self.failure is None:
            self.hang_up(error)
            self.events.exited(error)

    def hang_up(self, error: GatewayError) -> None:
        """Close the agent's stdin, which asks it to exit."""
        self.failure = self.failure or error
        self.process.let_go()
        self.peer.close(self.failure)
        self.process.channel.set_reading(True)  # or it could block on its last words

    async def initialize(self) -> None:
        own = {"clientCapabilities": {}, "clientInfo": {"name": "gatewayd", "version": __version__}}
        params = {"protocolVersion": 1, **own, **self.launch.introduction}
        info = await self.request("initialize", params)
        if (version := dig(info, "protocolVersion")) != 1:
            message = f"Agent {self.launch.agent_id!r} speaks ACP version {version!r}, and gatewayd speaks 1."
            raise GatewayError("agent_protocol", message)
        self.info = info

    async def new_session(self, params: Json) -> OpenedSession:
        self.peer.session_id = None
        response = await self.request("session/new", params)
        if not isinstance(session_id := dig(response, "sessionId"), str):
            raise GatewayError("agent_protocol", "The agent answered session/new without a `sessionId`.")
        return self._opened(session_id, response)

    async def fork_session(self, original_id: str, params: Json) -> OpenedSession:
        if not (self.can_restore and dig(self.info, "agentCapabilities", "sessionCapabilities", "fork") is not None):
            raise GatewayError("cannot_fork", "The agent cannot fork a session and restore it later.")
        self.peer.session_id = original_id
        answer = self.start_request("session/fork", {**params, "sessionId": original_id})
        # It may replay the history, under an id that is still unknown.
        self.peer.session_id, self.replaying = None, True
        try:
            response = await answer
        finally:
            self.replaying = False
        if not _is_id(session_id := dig(response, "sessionId")) or session_id == original_id:
            raise GatewayError("agent_protocol", "The agent answered session/fork without a new `sessionId`.")
        return self._opened(session_id, response)

    async def restore_session(self, session_id: str, params: Json, replay: bool) -> OpenedSession:
        """Starting afresh loses the agent's memory for good, so only an answer that says so means that it is lost."""
        failure: type[GatewayError] = CannotRestore
        problem = "it supports neither session/resume nor session/load"
        self.peer.session_id = session_id
        self.replaying = True
        try:
            for method in [each for each in self._restore_methods() if each == "session/load" or not replay]:
                try:
                    return self._opened(session_id, await self.request(method, {**params, "sessionId": session_id}))
                except RemoteError as error:
                    if error.code == AUTH_REQUIRED:
                        raise
                    if failure is CannotRestore:
                        problem = f"it answered {method} with: {error.words[:500]}"
                    may_have_it = failure is RestoreFailed or (
                        error.code != MethodNotFound.code
                        and await self._may_still_have(session_id, error, params.get("cwd"))
                    )
                    failure = RestoreFailed if may_have_it else CannotRestore
        finally:
            self.replaying = False
        reason = "cannot_restore" if failure is CannotRestore else "restore_failed"
        raise failure(reason, without_keys(f"The agent could not restore its session {session_id}: {problem}"))

    async def threads(self, cwd: str | None) -> list[Json]:
        listed: list[Json] = []
        params: Json = {"cwd": cwd} if cwd else {}
        for _ in range(_MAX_PAGES):
            page = await self.request("session/list", params)
            listed += objects(dig(page, "sessions"))
            if not (cursor := dig(page, "nextCursor")) or cursor == params.get("cursor"):
                break
            params = {**params, "cursor": cursor}
        return [info for info in listed if isinstance(info.get("cwd"), str) and _is_id(info.get("sessionId"))]

    async def _may_still_have(self, session_id: str, error: RemoteError, cwd: str | None) -> bool:
        """OpenCode has the same words for a session that is gone and for a passing failure, so its list decides."""
        if not self.means_session_is_lost(error, session_id):
            return True
        if ANY_SESSION_FAILURE not in error.words:
            return False
        try:
            return any(info["sessionId"] == session_id for info in await self.threads(cwd))
        except RemoteError as refusal:
            return refusal.code != MethodNotFound.code

    def means_session_is_lost(self, error: RemoteError, session_id: str) -> bool:
        return error.code == NotFound.code or error.says_unknown(session_id) or bool(LOST_SESSION.search(error.words))

    async def watch(self) -> None:
        """Wait for the agent to end, take in its last output, then fail what is pending."""
        report = asyncio.create_task(self.process.next_report())
        output = asyncio.create_task(self.peer.output_ended.wait())
        try:
            await asyncio.wait([report, output], return_when=asyncio.FIRST_COMPLETED)
            await until_unlocked(self._host)  # its last answer lies unread meanwhile
            async with at_most(_LAST_OUTPUT_SECONDS):
                await asyncio.wait([report])
                self.agent_ended.set()
                await asyncio.wait([output])
                await self.process.stderr.ended.wait()
            await until_unlocked(self._host)
            self.abandon(self._exit_error(*report.result() if report.done() else ("silent", 0)))
        finally:
            report.cancel()
            output.cancel()

    def with_stderr(self, reason: str, what: str, **data: object) -> GatewayError:
        tail = self.process.stderr.tail.decode(errors="replace").strip()
        tail = without_keys(without_known_keys(tail, self.peer.keys))
        message = f"Agent {self.launch.agent_id!r} {what}." + (f" Its stderr ends with:\n{tail}" if tail else "")
        return GatewayError(reason, message, stderrTail=tail, **data)

    def _spool_failed(self, error: OSError) -> None:
        """What is read from now on may be lost in a crash, so no other daemon can go on with it."""
        log.error("spool.failed", lease_id=self.lease_id, error=error.strerror)
        self.process.keep(0, self._lock_path, "", b"")

    def _exit_error(self, event: str, status: int) -> GatewayError:
        if event != "exited":
            return self.with_stderr("agent_exited", "closed its stdout" if event == "silent" else "lost its wrapper")
        if status == 127 and not self.info:  # what `#!/usr/bin/env node` gives where there is no node
            return self.with_stderr("interpreter_missing", "exited with status 127: its interpreter is not on PATH")
        how = f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else ""
        return self.with_stderr("agent_exited", how or f"exited with status {status}", exitStatus=status)

    def _restore_methods(self) -> list[str]:
        capabilities = self.info.get("agentCapabilities")
        resumes = dig(capabilities, "sessionCapabilities", "resume") is not None
        return ["session/resume"] * resumes + ["session/load"] * (dig(capabilities, "loadSession") is True)

    def _opened(self, session_id: str, response: Any) -> OpenedSession:
        self.peer.session_id = session_id
        reported = (dig(response, "_meta", name) for name in _NATIVE_ID_NAMES)
        native_id = next((value for value in reported if isinstance(value, str)), None)
        return OpenedSession(self.lease_id, session_id, native_id, response if isinstance(response, dict) else {})

    def _addressed(self, params: Any) -> Any:
        if isinstance(params, dict) and "sessionId" in params:
            return {**params, "sessionId": self.peer.session_id}
        return params

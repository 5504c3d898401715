"""The life of a lease, from before its wrapper starts until its last process is gone."""

import asyncio
import contextlib
import os
import sqlite3
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import anyio
import structlog
from msgspec.structs import replace

from gatewayd.backend import BackendHost, Launch, OpenedSession, RuntimeEvents
from gatewayd.codec import decode_as, encode_record
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json
from gatewayd.tasks import Tasks, now_ms, outcome_of
from gatewayd_acpx.captured import CapturedOutput
from gatewayd_acpx.lease import LEASE_VARIABLE, AcpxProcessLease, ProcessId, command_hash
from gatewayd_acpx.ownership import Gateway, OwnedTree, ProcessFacts, looks_like_browser
from gatewayd_acpx.process_table import SystemProcessTable, ancestry, identify, read_facts
from gatewayd_acpx.reaper import Reaper
from gatewayd_acpx.runtime import AcpxRuntime
from gatewayd_acpx.wrapped import WrappedProcess, find_program, install_wrapper

_RETENTION_MS = 7 * 24 * 3600 * 1000
_SAVE_STATE_SECONDS = 0.25  # between closing stdin and TERM, for the agent to write its session down
_BROWSER_POLL_SECONDS = 0.5

log = structlog.get_logger()


@dataclass
class _Held:
    """A lease of this daemon's, with what runs under it."""

    lease: AcpxProcessLease
    process: WrappedProcess
    runtime: AcpxRuntime = field(init=False)  # only an agent has one
    started: set[ProcessId] = field(default_factory=set)
    connecting: asyncio.Task[None] | None = None
    watcher: asyncio.Task[None] | None = None
    closing: asyncio.Task[None] | None = None
    before_login: set[ProcessId] | None = None  # its processes when a log-in began, while that is under way


class AcpxLifecycleController:
    def __init__(self, host: BackendHost) -> None:
        self._host = host
        self._table = SystemProcessTable()
        wrapper_root = os.path.join(os.path.realpath(host.state_dir), "wrappers")
        self._wrapper_path = install_wrapper(wrapper_root)
        daemon = identify(os.getpid())
        assert daemon is not None
        self._gateway = Gateway(host.gateway_instance_id, wrapper_root, daemon)
        self._reaper = Reaper(self._gateway, self._table, self._save_if_possible, time.monotonic)
        self._held: dict[str, _Held] = {}
        self._tasks = Tasks()
        self._stopping = False

    async def launch(self, launch: Launch, session_key: str | None, events: RuntimeEvents) -> AcpxRuntime:
        async with self._started(launch, session_key, events) as held:
            timeout = self._host.settings.current.runtime.start_timeout
            with anyio.move_on_after(timeout):
                held.watcher = self._tasks.spawn(held.runtime.watch())
                await held.runtime.initialize()
                log.info("lease.opened", lease_id=held.lease.lease_id, session=session_key, pid=held.lease.root_pid)
                return held.runtime
            raise held.runtime.with_stderr("start_timeout", f"did not answer `initialize` within {timeout:g} s")

    async def capture(self, launch: Launch, seconds: float) -> bytes:
        output = CapturedOutput()
        async with self._started(launch, None, output) as held:
            with anyio.move_on_after(seconds):
                await output.until_exit(held.process)
            await self.close_session(held.lease.lease_id, discard_persistent_state=True, reason="command-ended")
        return b"\n".join(output.lines)

    @contextlib.asynccontextmanager
    async def _started(
        self, launch: Launch, session_key: str | None, events: RuntimeEvents | CapturedOutput
    ) -> AsyncIterator[_Held]:
        """A running program under a new lease, which is closed if the block fails."""
        if self._stopping:
            raise GatewayError("stopping", "gatewayd is stopping, and starts no more agents.")
        program = find_program(launch)
        lease_id = str(uuid.uuid4())
        process = WrappedProcess(self._wrapper_path, lease_id)
        lease = AcpxProcessLease(
            lease_id=lease_id,
            gateway_instance_id=self._gateway.instance_id,
            session_key=session_key,
            agent_id=launch.agent_id,
            wrapper_root=self._gateway.wrapper_root,
            wrapper_path=self._wrapper_path,
            command_hash=command_hash(process.argv),
            boot_id=self._table.boot_id,
            daemon=self._gateway.process,
            started_at=now_ms(),
        )
        held = self._held[lease_id] = _Held(lease, process)
        if isinstance(events, CapturedOutput):
            process.channel.receiver = events
        else:
            held.runtime = AcpxRuntime(lease_id, launch, process, events)
        try:
            await self._start(held, program, launch)
            yield held
        except BaseException as error:
            await self.close_session(lease_id, discard_persistent_state=True, reason="start-failed")
            if isinstance(error, OSError):
                raise GatewayError("spawn_failed", f"Agent {launch.agent_id!r} cannot be started: {error}") from error
            raise

    async def ensure_session(
        self, lease_id: str, session_key: str, params: Json, resume_session_id: str | None, replay: bool
    ) -> OpenedSession:
        held = self._live(lease_id)
        if held.lease.session_key != session_key:  # first: the agent's MCP servers connect while it opens the session
            self._update(held, session_key=session_key)
        if resume_session_id is None:
            return await held.runtime.new_session(params)
        return await held.runtime.restore_session(resume_session_id, params, replay)

    def cancel_turn(self, lease_id: str) -> None:
        if held := self._held.get(lease_id):
            held.runtime.notify("session/cancel", {"sessionId": None})

    async def close_session(self, lease_id: str, *, discard_persistent_state: bool, reason: str) -> None:
        """With no lease there is no proof, so nothing is signalled."""
        if held := self._held.get(lease_id):
            held.closing = held.closing or self._tasks.spawn(self._close(held, discard_persistent_state, reason))
            await outcome_of(held.closing)

    async def reap_startup_orphans(self, reason: str = "startup-orphan") -> None:
        leases = [decode_as(body, AcpxProcessLease) for body in self._host.leases.unsettled()]
        async with anyio.create_task_group() as group:
            for lease in leases:
                if lease.lease_id not in self._held:
                    group.start_soon(self._reaper.reap, lease, self._grace, reason)
        self._host.leases.expire(now_ms() - _RETENTION_MS)

    async def verify_owned_tree(self, lease: AcpxProcessLease) -> OwnedTree | None:
        """Reads never kill, and never fail: an unreadable process table proves nothing."""
        with contextlib.suppress(OSError):
            return None if lease.settled_at else await self._reaper.verify_owned_tree(lease)
        return None

    def lease(self, lease_id: str) -> AcpxProcessLease | None:
        return held.lease if (held := self._held.get(lease_id)) else None

    def lease_holding(self, pid: int) -> str | None:
        if not self._held or pid == 0:  # 0: from a pid namespace that we cannot see into, so no descendant of ours
            return None
        ancestors = set(ancestry(pid))
        holder = next((held for held in self._held.values() if held.started & ancestors), None)
        if holder is None and (facts := read_facts(pid)) and facts.marks:
            holder = self._held.get(facts.marks.get(LEASE_VARIABLE, ""))
        return holder.lease.lease_id if holder else None

    def session_of(self, lease_id: str) -> str | None:
        held = self._held.get(lease_id)
        return held.lease.session_key if held and not held.closing else None

    @contextlib.asynccontextmanager
    async def logging_in(self, lease_id: str) -> AsyncIterator[None]:
        held = self._live(lease_id)
        held.before_login = {process.id for process in await self._members(held)}

        async def keep_looking() -> None:  # the daemon may die while the user is still in the browser
            while True:
                await asyncio.sleep(_BROWSER_POLL_SECONDS)
                await self._spare_browsers(held)

        looking = self._tasks.spawn(keep_looking())
        try:
            yield
        finally:
            looking.cancel()
            await self._spare_browsers(held)
            held.before_login = None

    async def close(self) -> None:
        self._stopping = True
        closing = [
            self.close_session(held, discard_persistent_state=False, reason="daemon-stop") for held in self._held
        ]
        await asyncio.gather(*closing, return_exceptions=True)
        await self._tasks.close()

    @property
    def _grace(self) -> float:
        return self._host.settings.current.runtime.kill_grace

    async def _start(self, held: _Held, program: str, launch: Launch) -> None:
        process = held.process
        self._update(held)
        pid = process.spawn(held.lease.marks)
        held.connecting = self._tasks.spawn(process.connect())
        if root := identify(pid):
            held.started.add(root)
            self._update(held, root_pid=pid, root_start=root.start, process_group_id=pid)
        await outcome_of(held.connecting)
        timeout = self._host.settings.current.runtime.start_timeout
        with anyio.move_on_after(timeout):
            self._update(held, agent_pid=await process.release(program, launch, held.lease.marks, self._grace))
            return
        raise GatewayError("start_timeout", f"Agent {launch.agent_id!r} did not start within {timeout:g} s.")

    async def _close(self, held: _Held, discard_persistent_state: bool, reason: str) -> None:
        try:
            if held.connecting:  # or it would open pipes after they were closed
                await asyncio.wait([held.connecting])
            with contextlib.suppress(sqlite3.Error):
                await self._spare_browsers(held)
            held.before_login = None
            if held.watcher:
                held.runtime.hang_up(GatewayError("runtime_closed", f"The agent was closed ({reason})."))
                with anyio.move_on_after(0 if discard_persistent_state else _SAVE_STATE_SECONDS):
                    await held.runtime.agent_ended.wait()
            lease = await self._reaper.reap(held.lease, self._grace, reason, held.started)
        finally:
            if held.watcher:
                held.watcher.cancel()
            held.process.close()
            del self._held[held.lease.lease_id]
        if lease.settled_at is None:
            message = f"Some processes of lease {lease.lease_id} may still be running; `gatewayd leases` shows them."
            raise GatewayError("reap_unfinished", message)

    async def _spare_browsers(self, held: _Held) -> None:
        for process in await self._members(held) if held.before_login is not None else ():
            is_new = held.before_login is not None and process.id not in held.before_login
            if is_new and process.id not in held.lease.spared and looks_like_browser(process, held.lease):
                held.process.spare(process.id)
                self._update(held, spared=(*held.lease.spared, process.id))

    async def _members(self, held: _Held) -> list[ProcessFacts]:
        tree = await self.verify_owned_tree(held.lease)
        return tree.members if tree else []

    def _live(self, lease_id: str) -> _Held:
        held = self._held.get(lease_id)
        if held is None or held.closing:
            raise (held and held.runtime.failure) or GatewayError("runtime_closed", "The agent was closed.")
        return held

    def _update(self, held: _Held, **changes: object) -> None:
        held.lease = replace(held.lease, **changes)
        self._save(held.lease)

    def _save(self, lease: AcpxProcessLease) -> None:
        self._host.leases.save(lease.lease_id, lease.state, lease.settled_at, encode_record(lease))

    def _save_if_possible(self, lease: AcpxProcessLease) -> None:
        """A full disk must not stop a clean-up. The lease stays unsettled in the store, and is looked at again."""
        try:
            self._save(lease)
        except sqlite3.Error as error:
            log.error("lease.not_saved", lease_id=lease.lease_id, error=str(error))

"""The life of a lease, from before its wrapper starts until its last process is gone."""

import asyncio
import contextlib
import os
import sqlite3
import time
import uuid
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, field

import structlog
from msgspec.structs import replace

from gatewayd.backend import BackendHost, Bookmark, Captured, Launch, OpenedSession, RuntimeEvents
from gatewayd.codec import decode_as, encode_record
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json
from gatewayd.tasks import Tasks, at_most, now_ms, outcome_of
from gatewayd_acpx import adoption
from gatewayd_acpx.captured import CapturedOutput
from gatewayd_acpx.lease import LEASE_VARIABLE, AcpxProcessLease, ProcessId, command_hash
from gatewayd_acpx.ownership import Gateway, OwnedTree, ProcessFacts, Snapshot, looks_like_browser, may_adopt
from gatewayd_acpx.process_table import SystemProcessTable, ancestry, identify, read_facts
from gatewayd_acpx.reaper import Reaper
from gatewayd_acpx.runtime import AcpxRuntime, until_unlocked
from gatewayd_acpx.wrapped import NewProcess, WrappedProcess, find_program, install_wrapper
from gatewayd_wrapper.wrapper import PROTOCOL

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
            async with at_most(timeout):
                held.watcher = self._tasks.spawn(held.runtime.watch())
                await held.runtime.initialize()
                log.info("lease.opened", lease_id=held.lease.lease_id, session=session_key, pid=held.lease.root_pid)
                return held.runtime
            raise held.runtime.with_stderr("start_timeout", f"did not answer `initialize` within {timeout:g} s")

    async def capture(self, launch: Launch, seconds: float, stdin: bytes) -> Captured:
        output = CapturedOutput()
        async with self._started(launch, None, output) as held:
            async with at_most(seconds):
                await output.until_exit(held.process, stdin)
            await self.close_session(held.lease.lease_id, discard_persistent_state=True, reason="command-ended")
        return Captured(output.status, b"".join(output.lines).removesuffix(b"\n"), held.process.stderr.tail)

    @contextlib.asynccontextmanager
    async def _started(
        self, launch: Launch, session_key: str | None, events: RuntimeEvents | CapturedOutput
    ) -> AsyncIterator[_Held]:
        """A running program under a new lease, which is closed if the block fails."""
        await until_unlocked(self._host)
        if self._stopping:
            raise GatewayError("stopping", "gatewayd is stopping, and starts no more agents.")
        program = find_program(launch)
        lease_id = str(uuid.uuid4())
        process = NewProcess(self._wrapper_path, lease_id)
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
            wrapper_protocol=PROTOCOL,
        )
        held = self._held[lease_id] = _Held(lease, process)
        if isinstance(events, CapturedOutput):
            process.channel.receiver = events
        else:
            held.runtime = AcpxRuntime(self._host, lease_id, launch, process)
            held.runtime.events = events
        try:
            await self._start(held, process, program, launch)
            yield held
        except BaseException as error:
            await self.close_session(lease_id, discard_persistent_state=True, reason="start-failed")
            if isinstance(error, OSError):
                raise GatewayError("spawn_failed", f"Agent {launch.agent_id!r} cannot be started: {error}") from error
            raise

    async def ensure_session(
        self, lease_id: str, session_key: str, params: Json, resume_session_id: str | None, replay: bool
    ) -> OpenedSession:
        runtime = self.assign(lease_id, session_key)
        if resume_session_id is None:
            return await runtime.new_session(params)
        return await runtime.restore_session(resume_session_id, params, replay)

    def assign(self, lease_id: str, session_key: str) -> AcpxRuntime:
        """Before the session is opened, as the agent's MCP servers connect during that."""
        held = self._live(lease_id)
        if held.lease.session_key != session_key:
            self._update(held, session_key=session_key)
        return held.runtime

    def cancel_turn(self, lease_id: str) -> None:
        if held := self._held.get(lease_id):
            held.runtime.notify("session/cancel", {"sessionId": None})

    async def close_session(self, lease_id: str, *, discard_persistent_state: bool, reason: str) -> None:
        """With no lease there is no proof, so nothing is signalled."""
        if held := self._held.get(lease_id):
            held.closing = held.closing or self._tasks.spawn(self._close(held, discard_persistent_state, reason))
            await outcome_of(held.closing)

    async def adopt(self, bookmarks: Sequence[Bookmark], wanted: Collection[str]) -> list[adoption.AcpxLeftRuntime]:
        adoption.remove_other_spools(self._host, [bookmark.lease_id for bookmark in bookmarks])
        leases = {lease.lease_id: lease for lease in self._unsettled() if lease.lease_id in wanted}
        snapshot = Snapshot(self._table.boot_id, {})
        with contextlib.suppress(OSError):  # an unreadable process table proves nothing
            if leases:
                snapshot = await self._table.snapshot(min(lease.root_start or 0 for lease in leases.values()))
        proven = {name: lease for name, lease in leases.items() if may_adopt(lease, snapshot, self._gateway, PROTOCOL)}
        return await asyncio.gather(*(self._adopt(bookmark, proven.get(bookmark.lease_id)) for bookmark in bookmarks))

    async def reap_startup_orphans(self, reason: str = "startup-orphan") -> None:
        async with asyncio.TaskGroup() as group:
            for lease in self._unsettled():
                if lease.lease_id not in self._held:
                    group.create_task(self._reap(lease, reason))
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

    def _unsettled(self) -> list[AcpxProcessLease]:
        return [decode_as(body, AcpxProcessLease) for body in self._host.leases.unsettled()]

    async def _adopt(self, bookmark: Bookmark, lease: AcpxProcessLease | None) -> adoption.AcpxLeftRuntime:
        spool = adoption.open_spool(self._host, bookmark)
        try:
            if lease is None or lease.root_pid is None or lease.root_start is None:
                raise adoption.NotAdopted("unproven")
            left = await adoption.adopt(self._host, lease, bookmark, spool)
        except adoption.NotAdopted as why:
            log.info("lease.not_adopted", lease_id=bookmark.lease_id, reason=str(why))
            return await adoption.left_over(self._host, bookmark, spool)
        held = self._held[lease.lease_id] = _Held(replace(lease, daemon=self._gateway.process), left.runtime.process)
        held.runtime, held.started = left.runtime, {ProcessId(lease.root_pid, lease.root_start)}
        held.watcher = self._tasks.spawn(left.watch())
        self._save_if_possible(held.lease)
        log.info("lease.adopted", lease_id=lease.lease_id, session=lease.session_key, pid=lease.root_pid)
        return left

    async def _reap(self, lease: AcpxProcessLease, reason: str, seen: Collection[ProcessId] = ()) -> AcpxProcessLease:
        lease = await self._reaper.reap(lease, self._grace, reason, seen)
        if lease.settled_at and lease.wrapper_root == self._gateway.wrapper_root:
            with contextlib.suppress(OSError):  # only a wrapper that was killed leaves it
                os.unlink(adoption.wrapper_address(lease))
            with contextlib.suppress(ChildProcessError):  # after an exec it is our child, and nothing else knows that
                if lease.root_pid and identify(lease.root_pid) is None:
                    os.waitpid(lease.root_pid, os.WNOHANG)
        return lease

    async def _start(self, held: _Held, process: NewProcess, program: str, launch: Launch) -> None:
        self._update(held)
        pid = process.spawn(held.lease.marks)
        held.connecting = self._tasks.spawn(process.connect())
        if root := identify(pid):
            held.started.add(root)
            self._update(held, root_pid=pid, root_start=root.start, process_group_id=pid)
        await outcome_of(held.connecting)
        timeout = self._host.settings.current.runtime.start_timeout
        async with at_most(timeout):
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
                async with at_most(0 if discard_persistent_state else _SAVE_STATE_SECONDS):
                    await held.runtime.agent_ended.wait()
            lease = await self._reap(held.lease, reason, held.started)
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
        self._host.leases.save_if_possible(lease.lease_id, lease.state, lease.settled_at, encode_record(lease))

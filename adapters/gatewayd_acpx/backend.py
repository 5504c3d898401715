"""The backend protocol, on top of the lifecycle controller."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager

import msgspec

from gatewayd.backend import (
    BackendHost,
    Bookmark,
    Captured,
    Launch,
    LeftRuntime,
    OpenedSession,
    Runtime,
    RuntimeEvents,
    RuntimeUsage,
    Traits,
)
from gatewayd.codec import decode_as
from gatewayd.shapes import Json
from gatewayd_acpx.catalogue import catalogue
from gatewayd_acpx.lease import AcpxProcessLease
from gatewayd_acpx.lifecycle import AcpxLifecycleController
from gatewayd_acpx.ownership import has_background_work
from gatewayd_acpx.process_table import resident_bytes
from gatewayd_acpx.traits import traits_of


class AcpxBackend:
    name = "acpx"
    catalogue = staticmethod(catalogue)

    def __init__(self, host: BackendHost) -> None:
        self._leases = host.leases
        self._controller = AcpxLifecycleController(host)

    async def start(self, launch: Launch, session_key: str | None, events: RuntimeEvents) -> Runtime:
        return await self._controller.launch(launch, session_key, events)

    async def ensure_session(
        self, runtime: Runtime, session_key: str, params: Json, resume_session_id: str | None, *, replay: bool = False
    ) -> OpenedSession:
        return await self._controller.ensure_session(runtime.lease_id, session_key, params, resume_session_id, replay)

    async def fork_session(self, runtime: Runtime, session_key: str, params: Json, thread_id: str) -> OpenedSession:
        return await self._controller.assign(runtime.lease_id, session_key).fork_session(thread_id, params)

    def traits(self, agent_id: str, agent_name: str | None) -> Traits:
        return traits_of(agent_id, agent_name)

    async def capture(self, launch: Launch, seconds: float, stdin: bytes = b"") -> Captured:
        return await self._controller.capture(launch, seconds, stdin)

    def cancel_turn(self, runtime: Runtime) -> None:
        self._controller.cancel_turn(runtime.lease_id)

    async def close_session(self, runtime: Runtime, *, discard_persistent_state: bool, reason: str) -> None:
        await self._controller.close_session(
            runtime.lease_id, discard_persistent_state=discard_persistent_state, reason=reason
        )

    def logging_in(self, runtime: Runtime) -> AbstractAsyncContextManager[None]:
        return self._controller.logging_in(runtime.lease_id)

    async def adopt(self, bookmarks: Sequence[Bookmark], wanted: Collection[str]) -> Sequence[LeftRuntime]:
        return await self._controller.adopt(bookmarks, wanted)

    async def reap_startup_orphans(self) -> None:
        await self._controller.reap_startup_orphans()

    async def maintain(self) -> None:
        await self._controller.reap_startup_orphans("retry")

    async def usage(self, runtime: Runtime) -> RuntimeUsage | None:
        lease = self._controller.lease(runtime.lease_id)
        if lease is None or lease.agent_pid is None:
            return None
        tree = await self._controller.verify_owned_tree(lease)
        processes = tree.processes if tree else []
        return RuntimeUsage(
            lease_id=lease.lease_id,
            pid=lease.agent_pid,
            processes=len(processes),
            rss_bytes=sum(resident_bytes(process.pid) for process in processes),
            has_background_work=tree is not None and has_background_work(tree),
        )

    async def leases(self, limit: int) -> list[Json]:
        leases = [decode_as(body, AcpxProcessLease) for body in self._leases.recent(limit)]
        return await asyncio.gather(*map(self._describe, leases))

    def lease_holding(self, pid: int) -> str | None:
        return self._controller.lease_holding(pid)

    def session_of(self, lease_id: str) -> str | None:
        return self._controller.session_of(lease_id)

    async def close(self) -> None:
        await self._controller.close()

    async def _describe(self, lease: AcpxProcessLease) -> Json:
        tree = await self._controller.verify_owned_tree(lease)
        processes = [
            # Only the program: arguments may hold secrets, and viewers can read this.
            {"pid": each.pid, "parentPid": each.parent, "program": each.argv[0] if each.argv else ""}
            | {"rssBytes": resident_bytes(each.pid)}
            for each in (reversed(tree.processes) if tree else ())
        ]
        return {**msgspec.to_builtins(lease), "processes": processes}

"""A lease: the durable record that a process tree is ours, written before the tree exists."""

import hashlib
import os
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from gatewayd.codec import FrozenModel

LEASE_VARIABLE = "OPENCLAW_ACPX_LEASE_ID"
INSTANCE_VARIABLE = "OPENCLAW_GATEWAY_INSTANCE_ID"

LeaseState = Literal["open", "closing", "closed", "lost"]
NEXT: dict[LeaseState, tuple[LeaseState, ...]] = {
    "open": ("closing", "lost"),
    "closing": ("closed", "lost"),
    "closed": (),
    "lost": (),
}


class ProcessId(FrozenModel, frozen=True):
    """A pid is reused; a pid with its start time is not, within one boot."""

    pid: int
    start: int


class AcpxProcessLease(FrozenModel, kw_only=True, frozen=True):
    lease_id: str
    gateway_instance_id: str
    session_key: str | None  # None for a spare
    agent_id: str
    wrapper_root: str
    wrapper_path: str
    command_hash: str
    boot_id: str
    daemon: ProcessId
    started_at: int
    state: LeaseState = "open"
    root_pid: int | None = None
    root_start: int | None = None
    process_group_id: int | None = None
    agent_pid: int | None = None
    wrapper_protocol: int = 0  # what its wrapper speaks to a next daemon; 0: it waits for none
    spared: tuple[ProcessId, ...] = ()  # browsers that were opened for a log-in
    close_reason: str | None = None
    settled_at: int | None = None

    @property
    def marks(self) -> dict[str, str]:
        return {LEASE_VARIABLE: self.lease_id, INSTANCE_VARIABLE: self.gateway_instance_id}


def advance(lease: AcpxProcessLease, to: LeaseState, now: int) -> AcpxProcessLease:
    if to not in NEXT[lease.state]:
        raise ValueError(f"lease {lease.lease_id} cannot go from {lease.state} to {to}")
    return replace(lease, state=to, settled_at=None if NEXT[to] else now)


def command_hash(argv: Sequence[str]) -> str:
    """Of the list, so quoting never matters. argv[0] is left out: macOS's framework Python replaces it."""
    return hashlib.sha256(b"\0".join(map(os.fsencode, argv[1:]))).hexdigest()

"""What a runtime backend implements."""

import asyncio
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from gatewayd.codec import Model
from gatewayd.config import Settings
from gatewayd.environment import Environment
from gatewayd.errors import GatewayError, RemoteError
from gatewayd.heads import Head
from gatewayd.shapes import Json, RequestId


@dataclass(frozen=True)
class Launch:
    """Everything that decides what an agent process is, before any session is opened in it."""

    agent_id: str
    command: tuple[str, ...]
    cwd: str
    env: Environment
    introduction: Json  # the client's part of `initialize`: its capabilities, its `clientInfo` and its `_meta`


@dataclass(frozen=True)
class KnownAgent:
    """An agent that needs no config."""

    command: tuple[str, ...]
    install: str | None  # a shell command, or the address of its instructions; None: it is built in
    login: tuple[str, ...] | None = None  # in the place of the command's arguments; None: ask it over ACP
    aliases: tuple[str, ...] = ()
    product: str | None = None  # the program that people know, where `command` is only an adapter for it


@dataclass(frozen=True)
class Traits:
    """What is known of one kind of agent."""

    # Its log-in and settings files, given its variables and directory; None where its log-in is in no file.
    files: Callable[[Mapping[str, str], str], list[Path] | None]
    account_variables: tuple[str, ...]  # glob patterns of those that choose whose account it runs on
    timer_call: re.Pattern[bytes] | None = None  # finds a tool call that sets a timer in its memory
    listed_title: re.Pattern[str] | None = None  # matches a real title, for one that gives it only in its list
    forks_elsewhere: bool = True  # its copy of a thread works in a directory other than the thread's
    fork_cost_starts_anew: bool = False  # that copy's running total leaves out what the thread had cost

    def chooses_account(self, variable: str) -> bool:
        return any(fnmatchcase(variable, pattern) for pattern in self.account_variables)


@dataclass(frozen=True)
class Captured:
    """What came of a command that is no agent."""

    status: int | None  # negative for a signal; None: it had not exited when its time was up
    stdout: bytes
    stderr: bytes  # only its end


@dataclass(frozen=True)
class OpenedSession:
    record_id: str
    session_id: str
    agent_session_id: str | None
    response: Json


class CannotRestore(GatewayError):
    """The agent does not restore sessions, or has lost this one. Trying again would not help."""


class RestoreFailed(GatewayError):
    """The agent may well have the session, and would not open it now."""


class RuntimeUsage(Model, kw_only=True):
    lease_id: str
    pid: int
    processes: int
    rss_bytes: int
    has_background_work: bool


class Bookmark(Model):
    """How far a runtime has got. With the one that was last stored, the next daemon goes on from there."""

    lease_id: str
    session_id: str | None  # the agent's own
    position: int  # in the spool; all before it has had its effect
    next_request_id: int
    prompt_id: int | None  # of a prompt whose answer has had none yet


class RuntimeEvents(Protocol):
    """What an agent sends. `AgentPeer` (gatewayd_acpx/agent_peer.py) reads it, and `Inbound` takes a session's.

    Updates are journal entries (see store/journal.py), all those of one read at once.
    """

    def updates(self, entries: list[bytes], heads: list[Head]) -> None: ...
    def takes_more_text(self, entries: list[bytes], size: int) -> bool:
        """Spooled chunks of an answer or a thought. If it does not take them, they come again through `updates`."""

    def notification(self, method: str, params: Any) -> None: ...
    async def request(self, method: str, params: Any, request_id: RequestId) -> Any:
        """The runtime's bookmark is already past the request."""

    def answered(self, request_id: RequestId) -> None:
        """The answer no longer needs this daemon to arrive."""

    def exited(self, error: GatewayError) -> None: ...


class Runtime(Protocol):
    """One started and initialised agent process; implemented by `AcpxRuntime` (gatewayd_acpx/runtime.py).

    It swaps its own id into any `sessionId` that it is handed.
    """

    lease_id: str
    launch: Launch
    info: Json  # the agent's answer to `initialize`
    events: RuntimeEvents
    failure: GatewayError | None
    replaying: bool  # the agent is restoring a session, so its updates are history that is already stored

    @property
    def busy(self) -> bool: ...
    @property
    def can_restore(self) -> bool: ...
    async def request(self, method: str, params: Any) -> Any: ...
    def start_request(self, method: str, params: Any) -> asyncio.Future[Any]:
        """As `request`, and sent before this returns."""

    async def request_as_given(self, method: str, params: Json) -> Any:
        """For a request about another of the agent's sessions."""

    async def threads(self, cwd: str | None) -> list[Json]:
        """Every page of its `session/list`, less the entries that have no usable id or directory."""

    def means_session_is_lost(self, error: RemoteError, session_id: str) -> bool: ...
    def notify(self, method: str, params: Any) -> None: ...
    def abandon(self, error: GatewayError) -> None:
        """Fail what is pending, hear no more from the agent, and report `exited`. Signals nothing."""

    def announce_prompt(self) -> None:
        """Put the next request's id into the bookmark, to be stored before `send_prompt`."""

    def spool_start(self, start: bytes) -> bool:
        """Put one line about the announced prompt into the spool, and pass it. False if it cannot go there now."""

    def send_prompt(self, params: Json) -> asyncio.Future[Any]: ...

    # Outliving this daemon

    @property
    def is_spooled(self) -> bool:
        """Whether what it sends is safe from a crash before `events` hears of it."""

    @property
    def is_at_rest(self) -> bool:
        """Whether all that was meant for it has been written, and only a prompt awaits its answer."""

    @property
    def has_its_prompt(self) -> bool:
        """Whether the last one has been written whole."""

    def begin_spool(self) -> None:
        """On a full disk it goes on without one, and this can be tried again."""

    def bookmark(self) -> Bookmark: ...
    def trim_spool(self, position: int, *, wholly: bool) -> None:
        """A bookmark with this position has been committed. Without `wholly`, a little may stay."""

    def discard_spool(self) -> None: ...
    def keep(self, seconds: float, note: bytes) -> None:
        """Have it wait that long for a next daemon, which is given the note. That is held in memory only."""


class LeftRuntime(Protocol):
    """A runtime of the last daemon's, from its bookmark on. It sends nothing until `catch_up`."""

    @property
    def runtime(self) -> Runtime: ...
    @property
    def note(self) -> bytes | None:
        """None: the agent was not adopted, and only its spool is left."""

    def await_prompt(self) -> asyncio.Future[Any]:
        """The answer to the bookmark's prompt, or to that of the last start."""

    def ask_again(self, request_id: RequestId, method: str, params: Any) -> None:
        """A request from before the bookmark that may have had no answer."""

    async def catch_up(self, on_start: Callable[[bytes], None]) -> None:
        """Return once all that is in the spool has had its effect. Each `spool_start` comes back in its place."""


class LeaseStore(Protocol):
    """Durable storage for a backend's leases, which the core does not look into."""

    def save(self, lease_id: str, state: str, settled_at: int | None, body: bytes) -> None: ...
    def save_if_possible(self, lease_id: str, state: str, settled_at: int | None, body: bytes) -> None:
        """It neither waits nor fails."""

    def unsettled(self) -> list[bytes]: ...
    def recent(self, limit: int) -> list[bytes]: ...
    def expire(self, settled_before: int) -> None: ...


@dataclass(frozen=True)
class BackendHost:
    state_dir: str
    gateway_instance_id: str
    settings: Settings
    leases: LeaseStore
    state_lock: int  # the descriptor on which this daemon holds the state directory's lock
    store_is_locked: Callable[[], bool]  # by another process, so whatever would write should wait


class Backend(Protocol):
    """Implemented by `AcpxBackend` (gatewayd_acpx/backend.py), which the core may not import."""

    name: str

    def __init__(self, host: BackendHost) -> None: ...

    @staticmethod
    def catalogue(state_dir: str) -> Mapping[str, KnownAgent]:
        """By agent id, most preferred first. Static, since `gatewayd setup` reads it with no daemon."""

    async def start(self, launch: Launch, session_key: str | None, events: RuntimeEvents) -> Runtime: ...

    async def ensure_session(
        self, runtime: Runtime, session_key: str, params: Json, resume_session_id: str | None, *, replay: bool = False
    ) -> OpenedSession:
        """Open a new agent session, or restore one. With `replay`, in the way that makes it send its history."""

    async def fork_session(self, runtime: Runtime, session_key: str, params: Json, thread_id: str) -> OpenedSession:
        """Open a copy of one of the agent's sessions."""

    def traits(self, agent_id: str, agent_name: str | None) -> Traits:
        """`agent_name` is from its `agentInfo`."""

    async def capture(self, launch: Launch, seconds: float, stdin: bytes = b"") -> Captured:
        """Run a command that is no agent. It runs under a lease, and all that it starts ends with it."""

    def cancel_turn(self, runtime: Runtime) -> None:
        """Ask the agent to stop its turn. Signals nothing."""

    async def close_session(self, runtime: Runtime, *, discard_persistent_state: bool, reason: str) -> None:
        """Return once all the runtime's processes are gone."""

    def logging_in(self, runtime: Runtime) -> AbstractAsyncContextManager[None]:
        """A browser that the agent opens inside this block is the user's, and outlives the runtime."""

    async def adopt(self, bookmarks: Sequence[Bookmark], wanted: Collection[str]) -> Sequence[LeftRuntime]:
        """One for each bookmark. Only the leases that are `wanted` are adopted, and every other spool is removed."""

    async def reap_startup_orphans(self) -> None: ...

    async def maintain(self) -> None:
        """Called now and then: retry unfinished clean-ups, and forget old leases."""

    async def usage(self, runtime: Runtime) -> RuntimeUsage | None: ...
    async def leases(self, limit: int) -> list[Json]: ...

    def lease_holding(self, pid: int) -> str | None:
        """The lease whose tree holds this process. Raises ProcessLookupError if there is no telling."""

    def session_of(self, lease_id: str) -> str | None:
        """None for a spare, and for a lease that is being closed: they have no rights."""

    async def close(self) -> None: ...


def load_backend() -> type[Backend]:
    backend: type[Backend] = import_module("gatewayd_acpx.backend").AcpxBackend
    return backend

"""Puts the parts together. It has no logic of its own."""

import asyncio
import time

from gatewayd.access.client import Client
from gatewayd.access.tokens import Tokens
from gatewayd.backend import Backend, RuntimeEvents
from gatewayd.config import Settings
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.checking import AgentChecks
from gatewayd.control.agents.eviction import Eviction
from gatewayd.control.agents.inbound import Inbound
from gatewayd.control.agents.keyed_queue import KeyedAsyncQueue
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.logins import Logins
from gatewayd.control.agents.options import Options
from gatewayd.control.agents.processes import Processes
from gatewayd.control.agents.restoring import Restorer
from gatewayd.control.agents.runtime_cache import RuntimeCache
from gatewayd.control.agents.spares import Spares
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.approvals.pending import Approvals
from gatewayd.control.approvals.policy import Policy
from gatewayd.control.changes import Changes
from gatewayd.control.endings import Endings
from gatewayd.control.opening import Opening
from gatewayd.control.overview import Overview
from gatewayd.control.runs.scheduler import Runs
from gatewayd.control.runs.sending import Sending
from gatewayd.control.runs.turn import TurnServices
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.subagents.messaging import Messaging
from gatewayd.control.subagents.results import Results
from gatewayd.control.subagents.spawning import Subagents
from gatewayd.paths import Paths
from gatewayd.store.store import Store
from gatewayd.tasks import Clock, Tasks, now_ms
from gatewayd.transfer.transfers import Transfers

_DRAIN_POLL_SECONDS = 0.05


class Gateway:
    def __init__(
        self, paths: Paths, settings: Settings, store: Store, backend: Backend, clock: Clock = time.monotonic
    ) -> None:
        """The store is not kept: handlers get this object, and reach the store only through a use case."""
        self.paths, self.settings, self.backend, self.clock = paths, settings, backend, clock
        self.instance_id = store.gateway_instance_id
        self.started_at = now_ms()
        self.clients: set[Client] = set()
        self.listen: str | None = None  # HOST:PORT, once bound
        self.web_url: str | None = None
        self.started_by_client = False
        self.stop_requested = asyncio.Event()
        self.tasks = tasks = Tasks()

        self.tokens = Tokens(store.tokens, paths.token, self.clients)
        self.catalogue = agents = Catalogue(settings, backend.catalogue, store.database)
        self.sessions = sessions = Sessions(store, backend.name)
        self.brought = brought = BroughtBySession(settings)
        self.policy = policy = Policy(sessions, settings)
        self.options = options = Options(store.sessions, sessions)
        self.approvals = approvals = Approvals(sessions, policy, tasks)

        self.processes = pool = Processes(backend, agents, settings, tasks)
        self.spares = spares = Spares(pool, agents, tasks, clock)
        self.logins = logins = Logins(backend, pool, spares, agents)
        waking = Restorer(backend, sessions, options, logins, settings, paths.state_dir)
        self.supervisor = runtimes = Supervisor(
            RuntimeCache(clock), KeyedAsyncQueue(), pool, spares, agents, brought, waking, self._events, tasks, clock
        )
        self.eviction = Eviction(runtimes, approvals, backend, settings, clock)
        pool.room_makers += [spares.give_way, self.eviction.make_room, logins.give_way]

        services = TurnServices(backend, runtimes, sessions, options, logins, approvals, settings, tasks)
        self.runs = runs = Runs(store, services)
        self.sending = Sending(runs, store.runs, tasks)
        self.subagents = runs.ledger.observer = Subagents(
            sessions, runs, store.subagents, brought, options, approvals, agents, settings
        )
        self.endings = Endings(store, sessions, runs, runtimes, self.subagents, brought, policy, tasks)

        self.messaging = Messaging(runs, self.sending, self.subagents, brought)
        self.results = Results(runs)
        self.opening = Opening(sessions, brought, runtimes, options, self.endings)
        self.changes = Changes(sessions, runtimes, options)
        self.overview = Overview(runtimes, options, approvals, backend)
        self.agent_checks = AgentChecks(backend, agents, pool)
        self.transfers = Transfers(store, sessions, agents, runs, tasks)

    def stop(self, *, drain: bool) -> None:
        async def stop_when_drained() -> None:
            while drain and self.runs.active:
                await asyncio.sleep(_DRAIN_POLL_SECONDS)
            self.stop_requested.set()

        self.runs.accepting = False
        self.tasks.spawn(stop_when_drained())

    def _events(self, awake: LiveAgent) -> RuntimeEvents:
        return Inbound(awake, self.options, self.approvals, self.eviction.note_output, self.supervisor.exited)

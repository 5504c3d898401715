"""Puts the parts together. It has no logic of its own."""

import asyncio
import time

from gatewayd.access.client import Client
from gatewayd.access.tokens import Tokens
from gatewayd.backend import Backend, RuntimeEvents
from gatewayd.config import Settings
from gatewayd.control.agents.catalogue import Agents
from gatewayd.control.agents.eviction import Eviction
from gatewayd.control.agents.inbound import Inbound
from gatewayd.control.agents.keyed_queue import KeyedAsyncQueue
from gatewayd.control.agents.live_agent import Awake
from gatewayd.control.agents.logins import Logins
from gatewayd.control.agents.options import Options
from gatewayd.control.agents.processes import Pool
from gatewayd.control.agents.restoring import Waking
from gatewayd.control.agents.runtime_cache import RuntimeCache
from gatewayd.control.agents.spares import Spares
from gatewayd.control.agents.supervisor import Runtimes
from gatewayd.control.approvals.pending import Approvals
from gatewayd.control.approvals.policy import Policy
from gatewayd.control.endings import Endings
from gatewayd.control.runs.scheduler import Runs
from gatewayd.control.runs.sending import Sending
from gatewayd.control.runs.turn import TurnServices
from gatewayd.control.sessions.brought import Contexts
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.subagents.spawning import Subagents
from gatewayd.paths import Paths
from gatewayd.store.store import Store
from gatewayd.tasks import Clock, Tasks, now_ms


class Gateway:
    def __init__(
        self, paths: Paths, settings: Settings, store: Store, backend: Backend, clock: Clock = time.monotonic
    ) -> None:
        self.paths, self.settings, self.store, self.backend, self.clock = paths, settings, store, backend, clock
        self.started_at = now_ms()
        self.clients: set[Client] = set()
        self.listen: str | None = None  # HOST:PORT, once bound
        self.web_url: str | None = None
        self.started_by_client = False
        self.stop_requested = asyncio.Event()
        self.tasks = tasks = Tasks()

        self.tokens = Tokens(store.tokens, paths.token, self.clients)
        self.agents = agents = Agents(settings, backend.catalogue, store.database)
        self.sessions = sessions = Sessions(store, backend.name)
        self.contexts = contexts = Contexts(settings)
        self.policy = policy = Policy(sessions, agents)
        self.options = options = Options(store.sessions, sessions)
        self.approvals = approvals = Approvals(sessions, policy, tasks)

        self.pool = pool = Pool(backend, agents, settings, tasks)
        self.spares = spares = Spares(pool, agents, tasks, clock)
        self.logins = logins = Logins(backend, pool, spares, agents)
        waking = Waking(backend, sessions, options, logins, settings, paths.state_dir)
        self.runtimes = runtimes = Runtimes(
            RuntimeCache(clock), KeyedAsyncQueue(), pool, spares, agents, contexts, waking, self._events, tasks, clock
        )
        self.eviction = Eviction(runtimes, approvals, backend, settings, clock)
        pool.room_makers += [spares.give_way, self.eviction.make_room, logins.give_way]

        services = TurnServices(backend, runtimes, sessions, options, logins, approvals, settings, tasks)
        self.runs = runs = Runs(store, services)
        self.sending = Sending(runs, store.runs, tasks)
        self.subagents = runs.ledger.observer = Subagents(
            sessions, runs, store.subagents, contexts, options, approvals, settings
        )
        self.endings = Endings(store, sessions, runs, runtimes, self.subagents, contexts, policy, tasks)

    def _events(self, awake: Awake) -> RuntimeEvents:
        return Inbound(awake, self.options, self.approvals, self.eviction.note_output, self.runtimes.exited)

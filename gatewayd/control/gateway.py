"""Puts the parts together. It has no logic of its own."""

import asyncio
import time

from gatewayd.backend import Backend, RuntimeEvents
from gatewayd.config import Settings
from gatewayd.control.agents import Agents
from gatewayd.control.approvals import Approvals
from gatewayd.control.awake import Awake
from gatewayd.control.client import Client
from gatewayd.control.contexts import Contexts
from gatewayd.control.endings import Endings
from gatewayd.control.eviction import Eviction
from gatewayd.control.inbound import Inbound
from gatewayd.control.keyed_queue import KeyedAsyncQueue
from gatewayd.control.logins import Logins
from gatewayd.control.options import Options
from gatewayd.control.policy import Policy
from gatewayd.control.pool import Pool
from gatewayd.control.runs import Runs
from gatewayd.control.runtime_cache import RuntimeCache
from gatewayd.control.runtimes import Runtimes
from gatewayd.control.sending import Sending
from gatewayd.control.sessions import Sessions
from gatewayd.control.spares import Spares
from gatewayd.control.subagents import Subagents
from gatewayd.control.tokens import Tokens
from gatewayd.control.turn import TurnServices
from gatewayd.control.waking import Waking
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

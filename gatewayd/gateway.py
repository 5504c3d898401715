"""Puts the parts together, and stops them."""

import asyncio
import time

from gatewayd.access.client import Client
from gatewayd.access.tokens import Tokens
from gatewayd.backend import Backend
from gatewayd.config import Settings
from gatewayd.control.agents.accounts import Accounts
from gatewayd.control.agents.adopting import Adopter
from gatewayd.control.agents.capacity import Capacity
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.checking import AgentChecks
from gatewayd.control.agents.commands import CommandIds
from gatewayd.control.agents.environments import Environments
from gatewayd.control.agents.eviction import Eviction
from gatewayd.control.agents.inheritance import Inheritance
from gatewayd.control.agents.keeping import Keeper
from gatewayd.control.agents.keyed_queue import KeyedAsyncQueue
from gatewayd.control.agents.launching import Launcher
from gatewayd.control.agents.logins import Logins
from gatewayd.control.agents.memories import Memories
from gatewayd.control.agents.options import Options
from gatewayd.control.agents.processes import Processes
from gatewayd.control.agents.restoring import Restorer
from gatewayd.control.agents.spares import Spares
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.agents.waking import Waker
from gatewayd.control.approvals.pending import Approvals
from gatewayd.control.approvals.policy import Policy
from gatewayd.control.changes import Changes
from gatewayd.control.endings import Endings
from gatewayd.control.forking import Forking
from gatewayd.control.history.indexer import Indexer
from gatewayd.control.history.packer import Packer
from gatewayd.control.history.searching import Searching
from gatewayd.control.notifying.checking import NotifierChecks
from gatewayd.control.notifying.notifiers import Notifiers
from gatewayd.control.notifying.outbox import Outbox
from gatewayd.control.opening import Opening
from gatewayd.control.overview import Overview
from gatewayd.control.runs.ledger import Ledger
from gatewayd.control.runs.recovery import Recovery
from gatewayd.control.runs.reports import Reports
from gatewayd.control.runs.scheduler import Scheduler
from gatewayd.control.runs.sending import Sending
from gatewayd.control.runs.turn import TurnParts
from gatewayd.control.sessions.attention import Attention
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.prints import Prints
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.subagents.guards import Guards
from gatewayd.control.subagents.messaging import Messaging
from gatewayd.control.subagents.results import Results
from gatewayd.control.subagents.spawning import Spawning
from gatewayd.control.succession import Succession
from gatewayd.control.threads import Threads
from gatewayd.control.usage.reporting import Usage
from gatewayd.control.worktrees.orders import Orders
from gatewayd.control.worktrees.registry import Worktrees
from gatewayd.control.worktrees.reviewing import Reviewing
from gatewayd.paths import Paths
from gatewayd.restarts import Restarts
from gatewayd.store.store import Store
from gatewayd.tasks import Clock, Tasks, now_ms, unless_store_fails
from gatewayd.transfer.transfers import Transfers

_DRAIN_POLL_SECONDS = 0.05


class Gateway:
    """The store is not kept: handlers get this object, and reach the store only through a use case."""

    def __init__(
        self,
        paths: Paths,
        settings: Settings,
        store: Store,
        backend: Backend,
        clock: Clock = time.monotonic,
        *,
        started_by_client: bool = False,
    ) -> None:
        self.paths, self.settings, self.backend, self.clock = paths, settings, backend, clock
        self.write_gate = store.database.gate
        self.instance_id = store.gateway_instance_id
        self.started_at = now_ms()
        self.started_by_client = started_by_client
        self.clients: set[Client] = set()
        self.listen: str | None = None  # HOST:PORT, once bound
        self.web_url: str | None = None
        self.stop_requested = asyncio.Event()
        self.restarts = Restarts()
        self.tasks = tasks = Tasks()
        self.tokens = Tokens(store.tokens, paths.token, self.clients)

        # From the lowest room up. Each part is given all that it needs, and is told of nothing later.
        self.sessions = sessions = Sessions(store, backend.name)
        prints = Prints(store.sessions, paths.secret)
        self.brought = brought = BroughtBySession(settings, sessions, prints)
        self.attention = attention = Attention(sessions, settings, self.write_gate)

        self.packer = Packer(store)
        self.indexer = indexer = Indexer(store, sessions, tasks)
        self.searching = Searching(store, sessions, indexer)

        self.catalogue = catalogue = Catalogue(settings, backend.catalogue(paths.state_dir))
        self.policy = policy = Policy(sessions, catalogue.config)
        self.approvals = approvals = Approvals(store, sessions, policy, attention, tasks)

        self.command_ids = CommandIds(sessions, store.database)
        launcher = Launcher(catalogue, backend, store.database)
        environments = Environments(
            backend, sessions, prints, catalogue, launcher, tasks, clock, started_by_client=started_by_client
        )
        self.options = options = Options(store.sessions, sessions)
        processes = Processes(backend, launcher, settings, tasks)
        self.spares = spares = Spares(processes, catalogue, launcher, tasks, clock)
        accounts = Accounts(backend, sessions, brought, spares)
        self.keeper = keeper = Keeper(store, settings, brought, accounts)
        self.supervisor = supervisor = Supervisor(backend, processes, sessions, approvals, keeper, tasks, clock)
        self.eviction = eviction = Eviction(supervisor, approvals, backend, settings, clock)
        self.capacity = capacity = Capacity(processes, spares, supervisor, eviction, clock)
        self.logins = logins = Logins(capacity, spares, supervisor, launcher, environments, accounts, brought, keeper)
        memories = Memories(backend, sessions, accounts, store.threads)
        restorer = Restorer(backend, sessions, options, accounts, memories, settings, paths.state_dir)
        self.waker = waker = Waker(
            supervisor,
            capacity,
            eviction,
            launcher,
            brought,
            environments,
            accounts,
            restorer,
            options,
            approvals,
            keeper,
        )
        adopter = Adopter(
            backend,
            store.live,
            sessions,
            brought,
            launcher,
            accounts,
            options,
            approvals,
            processes,
            keeper,
            supervisor,
        )
        inheritance = Inheritance(sessions, brought, options)
        self.agent_checks = AgentChecks(backend, catalogue, launcher, capacity, processes, store.threads)

        orders = Orders(backend, environments, paths.scratch)
        self.worktrees = worktrees = Worktrees(store, sessions, supervisor, orders, settings, tasks, paths.state_dir)
        self.reviewing = reviewing = Reviewing(worktrees, orders, brought, supervisor, tasks)
        self.creations = KeyedAsyncQueue()

        self.reports = reports = Reports(sessions, store.subagents)
        self.ledger = ledger = Ledger(store, sessions, reports, attention)
        parts = TurnParts(
            ledger, sessions, supervisor, waker, inheritance, options, accounts, brought, worktrees, reviewing
        )
        self.scheduler = scheduler = Scheduler(parts, settings, tasks)
        self.sending = sending = Sending(scheduler, ledger, store.runs, tasks)
        recovery = Recovery(backend, store.journal, sessions, attention, keeper, supervisor, adopter, ledger, scheduler)

        self.guards = guards = Guards(sessions, ledger, approvals, settings)
        self.spawning = Spawning(sessions, scheduler, sending, guards, inheritance, brought, catalogue, worktrees)
        self.messaging = Messaging(scheduler, sending, guards, inheritance, brought, logins)
        self.results = Results(ledger, scheduler, attention, reviewing)

        notifiers = Notifiers(backend, environments, settings)
        outbox = Outbox(attention, notifiers, brought, self.console_url, tasks)
        attention.listeners.add(outbox.post)
        self.notifier_checks = NotifierChecks(notifiers, self.console_url)

        self.endings = Endings(
            store, sessions, scheduler, supervisor, reports, brought, policy, indexer, worktrees, reviewing, tasks
        )
        self.opening = Opening(sessions, brought, supervisor, waker, options, self.endings)
        self.changes = Changes(sessions, supervisor, waker, options, self.endings)
        self.threads = Threads(store.threads, sessions, launcher, logins, supervisor, self.opening, self.endings)
        self.forking = Forking(
            store, sessions, brought, policy, launcher, options, memories, waker, ledger, self.endings, tasks
        )
        self.overview = Overview(sessions, ledger, supervisor, capacity, options, approvals, backend, worktrees)
        self.usage = Usage(store)
        self._succession = Succession(
            self.write_gate,
            sessions,
            brought,
            processes,
            spares,
            keeper,
            supervisor,
            capacity,
            ledger,
            scheduler,
            recovery,
            outbox,
            worktrees,
        )
        self.transfers = Transfers(store, sessions, catalogue, self.endings, tasks)

    def console_url(self) -> str | None:
        """For a link that may be opened on another device."""
        return self.web_url and (self.settings.current.web.public_origin or self.web_url)

    async def start(self, handed_over: bytes | None) -> None:
        """Take up where the last daemon left off. `handed_over` is what its `hand_over` returned."""
        await self._succession.take_over(handed_over)
        if self.started_by_client:
            self.brought.expect_editors()

    async def settle(self) -> None:
        """In place of `start`, for a gateway that will only be closed: it adopts no agent and begins no turn."""
        await self._succession.settle()

    async def hand_over(self) -> bytes:
        """Serve on until a good moment for the next daemon. The caller must then exec it with no await in between.

        The result holds keys. If this raises, or the exec fails, this daemon can go on serving.
        """
        return await self._succession.hand_over()

    def request_stop(self, *, drain: bool) -> None:
        async def stop_when_drained() -> None:
            while drain and not all(map(self.capacity.is_waiting, self.overview.running())):
                for agent in self.supervisor.agents():  # a queue that cannot go on must not keep the room
                    if agent.session.has_work and not agent.session.active:
                        self.supervisor.close(agent.session, "draining")
                await asyncio.sleep(_DRAIN_POLL_SECONDS)
            self.stop_requested.set()

        self.scheduler.accepting = False
        self.tasks.spawn(stop_when_drained())

    async def close(self) -> None:
        """Returns once every agent's processes have gone."""
        self.scheduler.accepting = False
        self.scheduler.interrupt_turns()
        await self.tasks.close()
        await self.backend.close()
        await self.indexer.close()
        await self.write_gate.opened()
        self.keeper.let_all_go()
        with unless_store_fails():
            self.scheduler.store_endings_and_wake_parents()
            self.sessions.flush()

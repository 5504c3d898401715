"""A new session that goes on from the end of one of another's turns. The original is only read."""

import os
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import structlog

from gatewayd.access.client import Client
from gatewayd.backend import Traits
from gatewayd.control.agents.identity import resume_session_id
from gatewayd.control.agents.launching import Launcher
from gatewayd.control.agents.memories import WENT_ON, Memories, Memory, recap_notice
from gatewayd.control.agents.options import COMMANDS, CONFIG, MODELS, MODES, Options
from gatewayd.control.agents.waking import Waker
from gatewayd.control.approvals.policy import Policy
from gatewayd.control.endings import Endings
from gatewayd.control.runs.ledger import Ledger
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.copying import Copier
from gatewayd.control.transcript.entries import STATE_KINDS
from gatewayd.control.transcript.feed import Feed
from gatewayd.control.transcript.turns import last_reset, last_turn_end, next_prompt
from gatewayd.errors import GatewayError, NotFound, Refused
from gatewayd.names import existing_directory
from gatewayd.store.records import Command, SessionRecord
from gatewayd.store.store import Store
from gatewayd.tasks import Tasks, explain, unless_store_fails

_ORIGINALS_OWN = frozenset({"cursor_update"})  # ACP: a fork inherits no cursors
_FIRST_AGENTS_OWN = _ORIGINALS_OWN | STATE_KINDS | {"prompt_suggestions_update"}

log = structlog.get_logger()


@dataclass(frozen=True)
class ForkPlan:
    """A fork that has passed its checks. Nothing has been made for it."""

    original: Session
    agent_id: str
    command: Command | None
    key: str | None  # None: one is made of its id
    context_from: int  # these two are the original's seqs
    through: int

    @property
    def keeps_agent(self) -> bool:
        return self.agent_id == self.original.record.owner.agent_id


@dataclass(eq=False)
class Forking:
    store: Store
    sessions: Sessions
    brought: BroughtBySession
    policy: Policy
    launcher: Launcher
    options: Options
    memories: Memories
    waker: Waker
    ledger: Ledger
    endings: Endings
    tasks: Tasks

    async def plan(
        self,
        original: Session,
        *,
        agent: tuple[str, Command | None] | None = None,
        run_id: str | None = None,
        key: str | None = None,
    ) -> ForkPlan:
        """By default with the same agent, and from the last turn that has ended."""
        record = original.record
        if agent is None or agent[0] == record.owner.agent_id:
            agent = record.owner.agent_id, record.command
        key = None if key is None else self.sessions.free_key(key)
        through = await (_last_end(original) if run_id is None else self._end_of_run(original, run_id))
        context_from = record.context_from
        if context_from is None or context_from >= through:  # it has been reset since that turn
            context_from = await last_reset(original.feed, through) or 0
        _check_exists(original)
        return ForkPlan(original, *agent, key, context_from, through)

    async def fork(
        self,
        plan: ForkPlan,
        client: Client,
        cwd: str,
        session_id: str,
        set_up: Callable[[Session], None] = lambda _: None,
    ) -> Session:
        """If this fails there is no fork. `set_up` gets it once there is, before its agent starts."""
        record = self._record(plan, existing_directory(cwd), session_id)
        memory = await _memory_or_why_not(plan, record.cwd, self.launcher.traits(plan.agent_id))
        await self._store_whole(plan, record, memory if isinstance(memory, str) else None)
        fork = self.sessions.get(record.key)
        assert fork is not None
        self.brought.copy(plan.original, fork, client)
        set_up(fork)
        self.sessions.announce(fork)
        log.info("session.forked", session=fork.key, original=plan.original.key, agent=plan.agent_id)
        if isinstance(memory, Memory):
            self.memories.want(fork, memory)
            await self.tasks.complete(self._wake_with_memory(fork))
        return fork

    async def _end_of_run(self, original: Session, run_id: str) -> int:
        """The journal decides, as a copied or imported turn has no run of this session's."""
        run = self.ledger.record_of(run_id)
        own = run if run and run.key == original.key else None
        if own and not own.ended:
            raise Refused("run_not_ended", f"Run {run_id} has not ended. Wait for it, or fork at an earlier one.")
        end = await last_turn_end(original.feed, own.last_seq or 0 if own else original.feed.head, run_id)
        _check_exists(original)
        if end is None and own:
            raise Refused("no_turn", f"Run {run_id} ended in the queue, so it has no turn to fork at.")
        if end is None:
            raise NotFound("run_not_found", f"Session {original.key!r} has no run {run_id[:200]!r}.")
        return end

    def _record(self, plan: ForkPlan, cwd: str, session_id: str) -> SessionRecord:
        original, theirs = plan.original, plan.original.record
        has_same_default = plan.keeps_agent and not theirs.owner.lineage
        record = self.sessions.new_record(
            plan.agent_id,
            cwd,
            session_id=session_id,
            key=plan.key,
            command=plan.command,
            forked_from=original.key,
            cost_starts_anew=self.launcher.traits(plan.agent_id).fork_cost_starts_anew,
            title=theirs.title,
            permissions=theirs.permissions if has_same_default else self.policy.permissions(original),
            sandboxed=self.policy.requester(original).sandboxed,
            had_turn=True,
            has_terminals=theirs.has_terminals,
            asks_questions=theirs.asks_questions,
        )
        if plan.keeps_agent:
            record.acp.runtime_options = deepcopy(theirs.acp.runtime_options)
            record.account_settings, record.system_prompt = theirs.account_settings, theirs.system_prompt
            record.additional_directories = theirs.additional_directories
            record.directories_granted_by = theirs.directories_granted_by
        return record

    async def _store_whole(self, plan: ForkPlan, record: SessionRecord, why_a_recap: str | None) -> None:
        """The journal grows under a reserved id, as an import's does. One last transaction makes it a session's."""
        store, original = self.store, plan.original
        left_out = _ORIGINALS_OWN if plan.keeps_agent else _FIRST_AGENTS_OWN
        await store.database.gate.opened()
        controls = self.options.reported(original, MODES, MODELS, CONFIG, COMMANDS) if plan.keeps_agent else {}
        row_id = store.transfer.reserve()
        try:
            copier = Copier(original.feed, row_id, left_out, partial(_check_exists, original))
            record.context_from = await copier.copy_through(plan.context_from)
            record.copied_through = await copier.copy_through(plan.through)
            record.needs_recap = why_a_recap is not None
            _check_exists(original)
            self.sessions.free_key(record.key)
            with store.database:
                copier.close_loose_ends()
                if why_a_recap:
                    Feed(store.journal, row_id).append("system", recap_notice(original.key, why_a_recap))
                store.sessions.insert(record, row_id)
                for name, value in controls.items():
                    store.sessions.set_control(row_id, name, value)
                self.brought.copy_print(original, row_id)
                store.transfer.claim(row_id)
        except BaseException:
            self.endings.abandon_reserved([row_id])
            raise
        store.journal.note_growth(row_id)  # until now there was no session to pack or index

    async def _wake_with_memory(self, fork: Session) -> None:
        try:
            await self.waker.wake(fork)
        except Exception as error:
            await self.store.database.gate.opened()
            with unless_store_fails():
                self.memories.give_up(fork, explain(error))


async def _last_end(original: Session) -> int:
    feed, began_at = original.feed, original.active and original.active.first_seq
    head = began_at - 1 if began_at else feed.head
    end = await last_turn_end(feed, head, None)
    if end is None and original.record.context_from == 0:  # an adopted thread's history has no turn ends
        end = min(head, (await next_prompt(feed, 0) or head + 1) - 1)
    _check_exists(original)
    if not end:
        raise Refused("no_turn", f"No turn of session {original.key!r} has ended yet, so there is nothing to fork.")
    return end


async def _memory_or_why_not(plan: ForkPlan, cwd: str, traits: Traits) -> Memory | str:
    record = plan.original.record
    if not plan.keeps_agent:
        return f"That session's agent is {record.owner.agent_id}"
    if not traits.forks_elsewhere and os.path.realpath(cwd) != os.path.realpath(record.cwd):
        return "Its memory cannot be copied to another directory"
    thread_id = resume_session_id(record.acp.identity)
    if thread_id is None or record.needs_recap or record.context_from != plan.context_from:
        return "The original's agent does not remember it"
    memory = Memory(plan.original, thread_id, plan.through)
    return memory if await memory.is_unchanged() else WENT_ON


def _check_exists(original: Session) -> None:
    if original.deleted:
        raise GatewayError("session_deleted", f"Session {original.key!r} was deleted while it was being forked.")

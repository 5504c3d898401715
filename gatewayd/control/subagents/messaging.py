"""`sessions.send`: a message for a session, from a person or from another session."""

from dataclasses import dataclass, field, replace

from gatewayd.codec import Model
from gatewayd.control.agents.inheritance import Inheritance
from gatewayd.control.agents.logins import Logins
from gatewayd.control.runs.run import new_run
from gatewayd.control.runs.scheduler import Scheduler
from gatewayd.control.runs.sending import Sending, SendMode
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.session import Caller, Session
from gatewayd.control.subagents.guards import Guards
from gatewayd.control.subagents.repeats import Attempts
from gatewayd.control.transcript.folding import block_text
from gatewayd.errors import InvalidParams
from gatewayd.shapes import Json, dig
from gatewayd.store.records import RunStatus

_NEEDS = {"image": "image", "audio": "audio", "resource": "embeddedContext"}  # a block's type -> ACP's capability
_WORDS = {"image": "images", "audio": "audio", "embeddedContext": "files' content"}
_NOT_STEERED = "There was no turn that this agent could steer, so the message is a follow-up."


class Sent(Model, omit_defaults=True):
    run_id: str
    status: RunStatus
    mode: SendMode | None = None  # the one that was used; absent for a repeated idempotency key
    note: str | None = None


@dataclass(eq=False)
class Messaging:
    scheduler: Scheduler
    sending: Sending
    guards: Guards
    inheritance: Inheritance
    brought: BroughtBySession
    logins: Logins
    _attempts: Attempts = field(default_factory=Attempts)

    async def send(
        self,
        caller: Caller,
        session: Session,
        prompt: list[Json],
        mode: SendMode,
        key: str | None,
        time_limit: float | None,
    ) -> Sent:
        """`key` is the idempotency key."""
        async with self._attempts.one_at_a_time(session, key):
            return await self._send(caller, session, prompt, mode, key, time_limit)

    async def _send(
        self,
        caller: Caller,
        session: Session,
        prompt: list[Json],
        mode: SendMode,
        key: str | None,
        time_limit: float | None,
    ) -> Sent:
        sender, owner = caller.session, session.record.owner
        ancestor = sender if sender and sender.key in owner.lineage else None
        if not self.sending.earlier(session, key):
            await self._check_agent_takes(session, prompt, caller)
            if sender and caller.is_agent:
                await self._get_approval(sender, session, "\n".join(map(block_text, prompt)))
        if earlier := self.sending.earlier(session, key):
            return Sent(earlier.run_id, earlier.status)
        self.brought.adopt(session, caller.client)
        run = new_run(session, {"prompt": prompt}, caller.client, timeout_seconds=time_limit)
        if ancestor:
            run.record.given_by, run.record.reports_to_parent = ancestor.key, ancestor.key == owner.parent_session_key
        # A turn that began in other modes than the sender's may allow more than the sender has now.
        may_join = mode == "steer" and not (ancestor and self.inheritance.modes_differ(session, ancestor))
        if sender:
            self.guards.check_not_killed(sender)
        if may_join and (steered := await self.sending.steer(run, key)):
            return Sent(steered.run_id, steered.status, "steer")
        if sender:
            self.guards.check_send(sender, session)
        if mode == "interrupt":
            return Sent(run.id, self.sending.interrupt(run, key).record.status, "interrupt")
        self.scheduler.submit(run, key)
        return Sent(run.id, run.record.status, "followup", _NOT_STEERED if mode == "steer" else None)

    async def _check_agent_takes(self, session: Session, prompt: list[Json], caller: Caller) -> None:
        if needed := {_NEEDS[block["type"]] for block in prompt if block["type"] in _NEEDS}:
            client = caller.client.for_agent(session.record.owner.agent_id)
            takes = dig(
                await self.logins.agent_info(replace(client, command=session.record.command)),
                "agentCapabilities",
                "promptCapabilities",
            )
            if lacking := sorted(name for name in needed if dig(takes, name) is not True):
                message = (
                    f"Agent {client.agent_id!r} takes no {_WORDS[lacking[0]]}. Name the file in the message, so that "
                    "it reads it itself, or use another agent."
                )
                raise InvalidParams("unsupported_content", message, capability=lacking[0])

    async def _get_approval(self, sender: Session, session: Session, text: str) -> None:
        title = f"Send a message to session {session.record.label or session.key}"
        if sender.key not in session.record.owner.tree_roots:
            await self.guards.ask_person(sender, title, text)
        elif self.inheritance.needs_approval(session, sender):
            await self.guards.ask_person(
                sender, f"{title}, which is {session.record.owner.agent_id} in its own mode", text
            )
            self.inheritance.note_approved(session, sender)

"""`sessions.send`: a message for a session, from a person or from another session."""

from dataclasses import dataclass

from gatewayd.codec import Model
from gatewayd.control.runs.scheduler import Runs
from gatewayd.control.runs.sending import Sending, SendMode, new_run
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.session import Caller, Session
from gatewayd.control.subagents.spawning import Subagents
from gatewayd.control.transcript.entries import text_block
from gatewayd.store.records import RunStatus

_NOT_STEERED = "There was no turn that this agent could steer, so the message is a follow-up."


class Sent(Model, omit_defaults=True):
    run_id: str
    status: RunStatus
    mode: SendMode | None = None  # the one that was used; absent for a repeated idempotency key
    note: str | None = None


@dataclass(eq=False)
class Messaging:
    runs: Runs
    sending: Sending
    subagents: Subagents
    brought: BroughtBySession

    async def send(
        self, caller: Caller, session: Session, text: str, mode: SendMode, key: str | None, time_limit: float | None
    ) -> Sent:
        """`key` is the idempotency key."""
        sender = caller.session
        if (
            sender
            and caller.is_agent
            and sender.key not in session.record.owner.tree_roots
            and not self.sending.earlier(session, key)
        ):
            await self.subagents.ask_person(
                sender, f"Send a message to session {session.record.label or session.key}", text
            )
        if earlier := self.sending.earlier(session, key):
            return Sent(earlier.run_id, earlier.status)
        self.brought.adopt(session, caller.client)
        from_parent = sender is not None and sender.key == session.record.owner.parent_session_key
        request = {"prompt": [text_block(text)]}
        run = new_run(session, request, caller.client, timeout_seconds=time_limit, reports_to_parent=from_parent)
        if mode == "steer" and (steered := await self.sending.steer(run, key)):
            return Sent(steered.run_id, steered.status, "steer")
        if sender:
            self.subagents.check_send(sender, session)
        if mode == "interrupt":
            return Sent(run.id, self.sending.interrupt(run, key).record.status, "interrupt")
        return Sent(
            run.id, self.runs.submit(run, key).record.status, "followup", _NOT_STEERED if mode == "steer" else None
        )

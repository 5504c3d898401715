"""What a sub-agent takes from the ancestor that gives it a turn, as that ancestor is now."""

from dataclasses import dataclass

from gatewayd.control.agents.options import Options
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session
from gatewayd.store.records import RunRecord, RuntimeOptions


@dataclass(eq=False)
class Inheritance:
    sessions: Sessions
    brought: BroughtBySession
    options: Options

    def before_turn(self, child: Session, run: RunRecord) -> None:
        """A hand-over continues the work that the child was last given, by whoever gave it."""
        if run.result_of is None and child.record.follows != run.given_by:
            child.record.follows = run.given_by
            self.sessions.save(child)
        self.refresh(child)

    def refresh(self, child: Session) -> None:
        """Take the environment and, for the same agent, the modes of the ancestor that it follows."""
        follows = child.record.follows
        giver = self.sessions.get(follows) if follows in child.record.owner.lineage else None
        if giver is None:
            return
        self.refresh(giver)
        self.brought.inherit(child, giver)
        if self.modes_differ(child, giver):
            self.options.choose(child, self.options.modes_of(giver))

    def modes_differ(self, child: Session, giver: Session) -> bool:
        """By what the child has chosen: a default that it reported may be another at its next start."""
        if not _same_agent(child, giver):
            return False
        given, chosen = self.options.modes_of(giver), child.record.acp.runtime_options
        return given.mode_id not in (None, chosen.mode_id) or not given.config.items() <= chosen.config.items()

    def needs_approval(self, child: Session, giver: Session) -> bool:
        """Different agents' modes have no order, so any change since a person last agreed may be a tightening."""
        if _same_agent(child, giver):
            return False
        approved, now = child.record.approved_modes.get(giver.key), self.options.modes_of(giver)
        if approved == RuntimeOptions():  # the giver had not started, so it was in its agent's defaults
            chosen = giver.record.acp.runtime_options
            return chosen.mode_id is not None or not now.config.keys().isdisjoint(chosen.config)
        return approved != now

    def note_approved(self, child: Session, giver: Session) -> None:
        child.record.approved_modes[giver.key] = self.options.modes_of(giver)
        self.sessions.save(child)

    def approved_at_spawn(self, parent: Session, agent_id: str) -> dict[str, RuntimeOptions]:
        """What was agreed for the parent holds for its child. Ancestors of the parent's agent gave it their modes."""
        line, approved = [parent, *self.sessions.ancestors(parent)], dict(parent.record.approved_modes)
        if agent_id != parent.record.owner.agent_id:
            approved |= {each.key: self.options.modes_of(parent) for each in line if _same_agent(each, parent)}
        return approved


def _same_agent(one: Session, other: Session) -> bool:
    return one.record.owner.agent_id == other.record.owner.agent_id

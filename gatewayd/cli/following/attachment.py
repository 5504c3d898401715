"""What `attach` does with updates, approvals and typed lines, whatever displays them."""

from typing import Protocol

from gatewayd.cli.common import answering_commands
from gatewayd.cli.display.narrator import Narrator, Piece
from gatewayd.cli.display.questions import is_question
from gatewayd.cli.display.text import one_line
from gatewayd.cli.following.bell import Bell
from gatewayd.cli.following.dialogue import Dialogue
from gatewayd.cli.following.watch import AWAY_NOTICE, BACK_NOTICE, Watch
from gatewayd.client.target import Target
from gatewayd.control.transcript.folding import TURN_END
from gatewayd.errors import GatewayError, NotFound
from gatewayd.shapes import Json

_BETWEEN_TURNS = {
    "background": "working in the background · Ctrl-C cancels",
    "held": "queue held · `gatewayd sessions continue` releases it",
}


class Display(Protocol):
    def show(self, pieces: list[Piece], status: str, question: Dialogue | None) -> None: ...


class Attachment:
    def __init__(self, watch: Watch, row: Json, narrator: Narrator, display: Display, target: Target) -> None:
        self._target = target
        self._watch = watch
        self._narrator = narrator
        self._display = display
        self._row = row
        self._is_working = row["activeRunId"] is not None  # by the updates, so that it agrees with what is shown
        self._last_run_id: str | None = row["activeRunId"]
        self._asking: Dialogue | None = None
        self._bell = Bell()
        self._answered: set[str] = set()  # or left to another command

    def run(self) -> None:
        if not self._is_working:
            self._narrator.end_message()
        # Once the watch has subscribed, since the row may have changed before that.
        self._watch.soon(lambda: self._watch.post("sessions.status", self.on_row, lambda _: None, key=self._watch.key))
        try:
            self._watch.run(self)
        finally:
            self._narrator.end_message()
            self.show()

    def enter(self, line: str) -> None:
        word = line.strip()
        if word in ("/detach", "/quit", "/exit"):
            self._watch.finish()
        elif word == "/cancel":
            self.cancel()
        elif self._asking and self._asking.takes(word):
            if params := self._asking.enter(word):
                self._answer(params)
        elif word:
            self._watch.post("sessions.send", self._sent, self._refused, key=self._watch.key, message=line.rstrip())

    def cancel(self) -> None:
        """The transcript itself tells of a cancelled turn, and of each dropped message."""
        activity = self._row["activity"]

        def answered(result: Json) -> None:
            if not result["cancelled"]:
                held = ", and the queue stays held" if activity == "held" else ""
                self._narrator.notice(f"No turn is running{held}. Ctrl-D detaches.")
            elif activity == "background":
                self._narrator.notice("Asked the agent to stop its background work.")

        self._watch.post("sessions.cancel", answered, self._refused, key=self._watch.key)

    def finish_after_turns(self) -> None:
        """Those that were sent from here, or else the one that was running."""

        def all_sent() -> None:
            if self._last_run_id:
                self._watch.when_run_ends(self._last_run_id, lambda _: self._watch.finish())
            else:
                self._watch.finish()

        self._watch.when_caught_up(all_sent)

    def on_update(self, update: Json, source: str) -> None:
        kind = update.get("sessionUpdate")
        if kind in ("user_message_chunk", TURN_END):
            self._is_working = kind != TURN_END
            if self._is_working:
                self._bell.turn_began()
            else:
                self._bell.turn_ended(update)
        self._narrator.update(update, source)

    def on_approvals(self, approvals: list[Json]) -> None:
        self._bell.on_approvals(approvals)
        self._answered &= {approval["approvalId"] for approval in approvals}
        unanswered = [each for each in approvals if each["approvalId"] not in self._answered]
        if self._asking and any(each["approvalId"] == self._asking.id for each in unanswered):
            return
        if self._asking and self._is_working:
            self._narrator.notice("That request was answered elsewhere, or withdrawn.")
        self._asking = None
        for approval in unanswered:
            dialogue = Dialogue(approval, self._narrator)
            dialogue.introduce("The agent" if approval["key"] == self._watch.key else f"Sub-agent {approval['key']}")
            if self._watch.answers or not is_question(approval):
                self._asking = dialogue
                dialogue.begin()
                return
            dialogue.refer_to(answering_commands(self._target, approval))  # any line of a pipe would pass for an answer
            self._answered.add(dialogue.id)

    def on_row(self, row: Json) -> None:
        self._row = row

    def on_deleted(self) -> None:
        raise NotFound("session_deleted", f"Session {self._watch.key} was deleted.")

    def on_away(self) -> None:
        self._narrator.notice(AWAY_NOTICE)

    def on_back(self) -> None:
        self._narrator.notice(BACK_NOTICE)

    def show(self) -> None:
        if self._asking:
            status = f"Answer: {self._asking.hint}"
        else:
            row = self._row
            between_turns = _BETWEEN_TURNS.get(row["activity"], "idle · Ctrl-D detaches")
            doing = "working · Ctrl-C cancels" if self._is_working else between_turns
            status = one_line(f"{doing} · {row['name']} · {row['agentId']}")
        self._display.show(self._narrator.take(), status, self._asking)

    def _answer(self, params: Json) -> None:
        def refused(error: GatewayError) -> None:
            self._answered.discard(params["approvalId"])
            self._refused(error)

        self._answered.add(params["approvalId"])
        self._asking = None
        self._watch.post("approvals.resolve", None, refused, **params)

    def _sent(self, sent: Json) -> None:
        self._last_run_id = sent["runId"]
        if sent["status"] == "queued":
            self._narrator.notice("Queued: it goes to the agent after the running turn.")

    def _refused(self, error: GatewayError) -> None:
        self._narrator.notice(error.message)

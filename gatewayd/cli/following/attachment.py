"""What `attach` does with updates, approvals and typed lines, whatever displays them."""

from typing import Protocol

from gatewayd.cli.display.narrator import Narrator, Piece
from gatewayd.cli.display.questions import choices, chosen_option, option_name, question
from gatewayd.cli.display.text import one_line
from gatewayd.cli.following.watch import AWAY_NOTICE, BACK_NOTICE, Watch
from gatewayd.control.transcript.folding import TURN_END
from gatewayd.errors import GatewayError, NotFound
from gatewayd.shapes import Json

_BETWEEN_TURNS = {
    "background": "working in the background · Ctrl-C cancels",
    "held": "queue held · `gatewayd sessions continue` releases it",
}


class Display(Protocol):
    def show(self, pieces: list[Piece], status: str, question: Json | None) -> None: ...


class Attachment:
    def __init__(self, watch: Watch, row: Json, narrator: Narrator, display: Display) -> None:
        self._watch = watch
        self._narrator = narrator
        self._display = display
        self._row = row
        self._is_working = row["activeRunId"] is not None  # by the updates, so that it agrees with what is shown
        self._last_run_id: str | None = row["activeRunId"]
        self._asking: Json | None = None
        self._answered: set[str] = set()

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
        elif self._asking and (option := chosen_option(self._asking, word)):
            self._answer(self._asking, option)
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
        self._narrator.update(update, source)

    def on_approvals(self, approvals: list[Json]) -> None:
        self._answered &= {approval["approvalId"] for approval in approvals}
        first = next((each for each in approvals if each["approvalId"] not in self._answered), None)
        if first == self._asking:
            return
        if self._asking and self._is_working:
            self._narrator.notice("That request was answered elsewhere, or withdrawn.")
        self._asking = first
        if first:
            asker = "The agent" if first["key"] == self._watch.key else f"Sub-agent {first['key']}"
            asked = question(self._narrator.known_tool_call(first["toolCall"]), asker)
            self._narrator.say("question", f"{asked}\n  {choices(first)}")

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
            status = f"Answer: {choices(self._asking)}"
        else:
            row = self._row
            between_turns = _BETWEEN_TURNS.get(row["activity"], "idle · Ctrl-D detaches")
            doing = "working · Ctrl-C cancels" if self._is_working else between_turns
            status = one_line(f"{doing} · {row['name']} · {row['agentId']}")
        self._display.show(self._narrator.take(), status, self._asking)

    def _answer(self, approval: Json, option: Json) -> None:
        def refused(error: GatewayError) -> None:
            self._answered.discard(approval["approvalId"])
            self._refused(error)

        self._answered.add(approval["approvalId"])
        self._asking = None
        self._narrator.say("question", f"  → {option_name(option)}")
        params = {"approvalId": approval["approvalId"], "optionId": option.get("optionId")}
        self._watch.post("approvals.resolve", None, refused, **params)

    def _sent(self, sent: Json) -> None:
        self._last_run_id = sent["runId"]
        if sent["status"] == "queued":
            self._narrator.notice("Queued: it goes to the agent after the running turn.")

    def _refused(self, error: GatewayError) -> None:
        self._narrator.notice(error.message)

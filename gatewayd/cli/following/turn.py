"""One run as `gatewayd prompt` shows it: the answer on stdout, and the rest, with its approvals, on stderr."""

import os
import select
import sys
import termios
import threading
from functools import partial
from typing import Literal

import click

from gatewayd.cli import exit_status
from gatewayd.cli.common import answering_commands, command_line, login_advice
from gatewayd.cli.display.narrator import Narrator, ending_remark, notice_reason, styled
from gatewayd.cli.display.progress import starting, ticking
from gatewayd.cli.display.text import print_json, tell
from gatewayd.cli.following.bell import Bell
from gatewayd.cli.following.dialogue import Dialogue
from gatewayd.cli.following.watch import AWAY_NOTICE, BACK_NOTICE, Watch
from gatewayd.client.target import Target
from gatewayd.control.transcript.folding import TURN_END
from gatewayd.errors import AUTH_REQUIRED, Disconnected
from gatewayd.shapes import Json, dig

Output = Literal["text", "json", "stream-json"]

_KEYBOARD_POLL_SECONDS = 0.1
_LONGEST_LINE = 4096  # that a terminal takes


class FollowedTurn:
    def __init__(self, watch: Watch, target: Target, agent_id: str, output: Output) -> None:
        self._watch = watch
        self._target = target
        self._agent_id = agent_id
        self._output = output
        self._narrator = Narrator()
        self._run_id = ""
        self._is_queued = False
        self._is_speaking = False  # between our prompt and our turn's end; the rest is other runs'
        self._outcome: Json = {}
        self._has_started = False
        self._interrupted = False
        self._offered: set[str] = set()
        self._asking: Dialogue | None = None
        self._bell = Bell()

    def follow(self, sent: Json) -> Json:
        """Returns how the run ended."""
        self._run_id, self._is_queued = sent["runId"], sent["status"] == "queued"
        if self._is_queued:
            self._narrator.notice("Another turn is running in this session; this one is queued.")
        self._watch.when_run_ends(self._run_id, self._ended, lambda _: self.on_deleted())
        try:
            with ticking(lambda seconds: self._watch.soon(partial(self._tell_if_starting, seconds))):
                self._watch.run(self)
        except Disconnected as error:
            self._end_as("interrupted", f"{error.message} {self._how_to_attach('To see what was kept')}")
        if self._asking and self._asking.approval["key"] != self._watch.key:
            self._narrator.notice(f"The sub-agent's request is still waiting. {self._how_to_attach('To answer')}")
        if dig(self._outcome, "error", "code") == AUTH_REQUIRED:
            self._narrator.notice(login_advice(self._target, self._agent_id))
        elif self._outcome["status"] == "failed":
            self._narrator.notice(f"If the agent does not start, `{command_line(self._target, 'doctor')}` says why.")
        self._asking = None
        self.show()
        self._bell.turn_ended(self._outcome)
        return self._outcome

    def interrupt(self) -> None:
        """The handler of SIGINT. The second one must work even when the daemon or stdout is stuck."""
        if self._interrupted:
            os.write(2, f"\n[gatewayd] Detached. {self._how_to_attach('To come back')}\n".encode(errors="replace"))
            os._exit(exit_status.CANCELLED)
        self._interrupted = True
        self._watch.soon(self._cancel)

    def on_update(self, update: Json, source: str) -> None:
        kind, reason = update.get("sessionUpdate"), notice_reason(update, source)
        if kind == "user_message_chunk":
            if update.get("messageId") == self._run_id:
                self._is_queued, self._is_speaking = False, True
        elif reason == "queue_held":
            self._show_if_held(update, source)
        elif self._is_speaking and reason != "not_sent":  # which is about a run that never began, so not ours
            self._narrator.update(update, source)
            self._has_started |= source == "agent"
            if self._output == "stream-json" and kind != TURN_END:
                about = {"runId": self._run_id, "key": self._watch.key, "source": source}
                print_json({"type": "update", **about, "update": update})
            if kind == TURN_END and update.get("runId") == self._run_id:
                self._is_speaking, self._outcome = False, update
                if self._output == "text":  # JSON needs the text that `sessions.wait` gives
                    self._watch.finish()

    def on_approvals(self, approvals: list[Json]) -> None:
        """Also while queued, since this run waits for them too."""
        self._bell.on_approvals(approvals)
        if self._asking and all(each["approvalId"] != self._asking.id for each in approvals):
            self._asking = None
            if not self._interrupted:
                self._narrator.notice("That was answered elsewhere.")
        for approval in approvals:
            if self._asking is None and approval["approvalId"] not in self._offered:
                self._offer(approval)

    def on_row(self, row: Json) -> None:
        pass

    def on_deleted(self) -> None:
        self._end_as("killed", "The session was deleted.")

    def on_away(self) -> None:
        if self._outcome:  # only its text was still to come
            self._end_as(self._outcome["status"], f"gatewayd is away. {self._how_to_attach('To see the answer')}")
        else:
            self._narrator.notice(AWAY_NOTICE)

    def on_back(self) -> None:
        self._narrator.notice(BACK_NOTICE)

    def show(self) -> None:
        for voice, text in self._narrator.take():
            if voice != "answer":
                click.echo(styled(voice, text), nl=False, err=True)
            elif self._output == "text":
                sys.stdout.write(text)
                sys.stdout.flush()

    def _tell_if_starting(self, seconds: int) -> None:
        def check(status: Json) -> None:
            if status["activeRunId"] != self._run_id or status["waitingForRoom"] or self._has_started:
                return
            self._has_started = status["runtime"] is not None and status["identity"]["state"] == "resolved"
            if not self._has_started:
                self._narrator.notice(f"{starting(self._agent_id)} ({seconds} s).")

        if not self._has_started:
            self._watch.post("sessions.status", check, lambda _: None, key=self._watch.key)

    def _show_if_held(self, notice: Json, source: str) -> None:
        """The notice does not say which runs it is about."""

        def check(status: Json) -> None:
            if any(run["runId"] == self._run_id and run["held"] for run in status["queue"]):
                self._narrator.update(notice, source)

        self._watch.post("sessions.status", check, lambda _: None, key=self._watch.key)

    def _ended(self, outcome: Json) -> None:
        if self._is_queued and outcome["status"] in ("cancelled", "killed"):
            self._narrator.notice(f"This prompt was {outcome['status']} in the queue, and not sent.")
        elif not self._outcome:  # the journal has no end for it
            why = dig(outcome, "error", "message") or ending_remark(outcome)
            self._narrator.notice(why or f"The run ended as {outcome['status']}.")
        self._outcome = outcome
        self._watch.finish()

    def _end_as(self, status: str, why: str) -> None:
        self._narrator.notice(why)
        self._outcome = {"runId": self._run_id, "key": self._watch.key, "status": status, "text": ""}
        self._watch.finish()

    def _cancel(self) -> None:
        self._watch.post("sessions.cancel", None, lambda error: tell(error.message), runId=self._run_id)
        self._narrator.notice("Cancelling. Ctrl-C again detaches.")

    def _how_to_attach(self, purpose: str) -> str:
        return f"{purpose}: {command_line(self._target, 'attach', self._watch.key)}"

    def _offer(self, approval: Json) -> None:
        self._offered.add(approval["approvalId"])
        asker = "The agent" if self._is_speaking else "The turn ahead of this one"
        asker = asker if approval["key"] == self._watch.key else f"Sub-agent {approval['key']}"
        dialogue = Dialogue(approval, self._narrator)
        dialogue.introduce(asker)
        if not has_keyboard():
            dialogue.refer_to(answering_commands(self._target, approval))
            return
        termios.tcflush(0, termios.TCIFLUSH)  # what was typed before the question does not answer it
        self._asking = dialogue
        dialogue.begin()
        self._await_line(dialogue)

    def _await_line(self, dialogue: Dialogue) -> None:
        threading.Thread(target=self._read_line, args=(dialogue,), daemon=True).start()

    def _read_line(self, dialogue: Dialogue) -> None:
        """Only while the question is open: anything typed later is for the shell."""
        while self._asking is dialogue:
            if select.select([0], [], [], _KEYBOARD_POLL_SECONDS)[0] and self._asking is dialogue:
                self._watch.soon(partial(self._answer, dialogue, os.read(0, _LONGEST_LINE).decode(errors="replace")))
                return

    def _answer(self, dialogue: Dialogue, typed: str) -> None:
        if self._asking is not dialogue:
            return
        if typed and (params := dialogue.enter(typed)):
            self._asking = None
            self._watch.post("approvals.resolve", None, lambda error: self._narrator.notice(error.message), **params)
        elif typed:
            self._await_line(dialogue)
        else:  # the end of input is not an answer
            self._narrator.notice(f"Still waiting. {self._how_to_attach('To answer')}")


def has_keyboard() -> bool:
    """A background job that read the terminal would be stopped."""
    if not (os.isatty(0) and os.isatty(2)):
        return False
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # not our controlling terminal, so there is no job control
        return True

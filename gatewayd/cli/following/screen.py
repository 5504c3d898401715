"""`attach` on a terminal. Whole lines go to the scrollback; below them are redrawn the line that the agent is still
writing, a status line, and what the person is typing."""

import asyncio
import contextlib
import signal
import threading
from functools import partial

from prompt_toolkit.application import Application
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import ConditionalContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.renderer import CPR_Support
from prompt_toolkit.widgets import TextArea

from gatewayd.cli.display.narrator import Piece, styled
from gatewayd.cli.display.questions import is_question
from gatewayd.cli.following.attachment import Attachment
from gatewayd.cli.following.dialogue import Dialogue
from gatewayd.cli.following.watch import Watch

_OPEN_LINE_ROWS = 4  # a longer line is broken, as redrawing it would cost ever more


class Screen:
    """The terminal has the main thread, and the watch another."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._open_line: Piece = ("answer", "")
        self._status = ""
        self._question: Dialogue | None = None
        self._input = TextArea(prompt="> ", history=InMemoryHistory(), dont_extend_height=True)
        open_line = FormattedTextControl(lambda: ANSI(styled(*self._open_line).expandtabs()))
        status = FormattedTextControl(lambda: [("ansiyellow reverse" if self._question else "reverse", self._status)])
        rows = [
            ConditionalContainer(
                Window(open_line, wrap_lines=True, dont_extend_height=True), Condition(lambda: bool(self._open_line[1]))
            ),
            Window(status, height=1),
            self._input.window,
        ]
        self._keys = KeyBindings()
        self._app: Application[None] = Application(
            Layout(HSplit(rows), focused_element=self._input), key_bindings=self._keys, erase_when_done=True
        )
        # A cursor position that is reported after we have printed is stale, and would scroll those lines out of view.
        self._app.renderer.cpr_support = CPR_Support.NOT_SUPPORTED

    def run(self, attachment: Attachment) -> None:
        self._bind_keys(attachment)
        for number in (signal.SIGINT, signal.SIGTERM):  # or the terminal would be left raw
            signal.signal(number, lambda *_: self._watch.soon(self._watch.finish))
        following = threading.Thread(target=self._follow, args=(attachment,), daemon=True)
        with contextlib.suppress(EOFError):  # the terminal is gone
            self._app.run(pre_run=following.start, handle_sigint=False)

    def show(self, pieces: list[Piece], status: str, question: Dialogue | None) -> None:
        """From the watch's thread, which waits: a slow terminal must not make a backlog."""
        if self._app.loop and (pieces or f" {status} " != self._status or question != self._question):
            asyncio.run_coroutine_threadsafe(self._draw(pieces, status, question), self._app.loop).result()

    def _follow(self, attachment: Attachment) -> None:
        leave = partial(self._app.exit)
        try:
            attachment.run()
        except Exception as error:
            leave = partial(self._app.exit, exception=error)
        if self._app.loop:
            self._app.loop.call_soon_threadsafe(leave)

    async def _draw(self, pieces: list[Piece], status: str, question: Dialogue | None) -> None:
        if question != self._question:
            self._drop_stale_answer(self._question, question)
        self._status, self._question = f" {status} ", question
        if lines := self._whole_lines(pieces):
            # Not `run_in_terminal`: it leaves raw mode, and keys that are pressed meanwhile would be echoed.
            self._app.renderer.erase()
            self._app.output.write_raw(lines)
            self._app.renderer.render(self._app, self._app.layout)
        self._app.invalidate()

    def _drop_stale_answer(self, *questions: Dialogue | None) -> None:
        """A `y` that was typed before a question appeared, or for one that has gone, answers nothing.

        A form takes any text, so a message that was being written is put aside, where Up finds it.
        """
        for question in questions:
            if question and question.takes(self._input.text):
                self._input.buffer.reset(append_to_history=is_question(question.approval))

    def _whole_lines(self, pieces: list[Piece]) -> str:
        finished, rest = [], self._open_line[1]
        for voice, text in pieces:
            lines, newline, rest = (rest + text).rpartition("\n")
            if len(rest) > _OPEN_LINE_ROWS * self._app.output.get_size().columns:
                cut = rest.rfind(" ", -80) + 1 or len(rest)
                lines, newline, rest = lines + newline + rest[:cut], "\n", rest[cut:]
            finished.append(styled(voice, lines + newline))
            self._open_line = (voice, rest)
        return "".join(finished)

    def _bind_keys(self, attachment: Attachment) -> None:
        watch, buffer = self._watch, self._input.buffer

        @self._keys.add("enter")
        def send(event: KeyPressEvent) -> None:
            watch.soon(partial(attachment.enter, buffer.text))
            buffer.reset(append_to_history=True)

        @self._keys.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            buffer.insert_text("\n")

        @self._keys.add("c-c")
        def clear_or_cancel(event: KeyPressEvent) -> None:
            if not buffer.text:
                watch.soon(attachment.cancel)
            buffer.reset()

        @self._keys.add("c-d", filter=Condition(lambda: not buffer.text))
        def detach(event: KeyPressEvent) -> None:
            watch.soon(watch.finish)

        @self._keys.add("c-z")
        def suspend(event: KeyPressEvent) -> None:
            self._app.suspend_to_background()

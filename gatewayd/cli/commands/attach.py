"""`gatewayd attach`: a session's history, then the session live, with a place to type."""

import os
import sys
import threading
from functools import partial

import click

from gatewayd.cli.commands.completion import complete_session
from gatewayd.cli.common import command_line, connect_lastingly, gateway_options, resolve
from gatewayd.cli.display.narrator import Narrator, Piece, styled
from gatewayd.cli.display.text import tell
from gatewayd.cli.following.attachment import Attachment
from gatewayd.cli.following.dialogue import Dialogue
from gatewayd.cli.following.history_pages import History
from gatewayd.cli.following.watch import Watch
from gatewayd.client.link import LineReader
from gatewayd.client.target import Target
lazy from gatewayd.cli.following.screen import Screen


@click.command()
@click.argument("session", shell_complete=complete_session)
@click.option(
    "-n", "--limit", metavar="N", type=click.IntRange(1), default=200, show_default=True, help="Messages of history."
)
@gateway_options
def attach(target: Target, session: str, limit: int) -> None:
    """Join a session: its history, then live.

    \b
    Enter               send; while the agent asks permission, y, n or a number answers
    /decline            decline the agent's question; any other line answers its next field
    Alt-Enter           a new line
    Ctrl-C, /cancel     cancel the turn (Ctrl-C first clears what is typed)
    Ctrl-D, /detach     leave; the session goes on

    With no terminal, each line of stdin is sent, and the command ends when stdin has and the turns are over.
    """
    client = connect_lastingly(target)
    key = resolve(client, session)
    history = History(client, key, limit)
    narrator = _replayed(history, command_line(target, "sessions", "history", key))
    # Read after the history: a turn's beginning or end in between also comes live, and says the same.
    row = client.call("sessions.status", key=key)
    watch = Watch(client.link, key, history.last_seq, answers=os.isatty(0))
    if os.isatty(0) and os.isatty(1) and os.environ.get("TERM") != "dumb":
        screen = Screen(watch)
        screen.run(Attachment(watch, row, narrator, screen, target))
        tell(f"Detached. To come back: {command_line(target, 'attach', key)}")
    else:
        attachment = Attachment(watch, row, narrator, _PlainDisplay(), target)
        threading.Thread(target=_read_lines, args=(watch, attachment), daemon=True).start()
        attachment.run()


def _replayed(history: History, history_command: str) -> Narrator:
    narrator = Narrator()
    if history.next_cursor:
        narrator.notice(f"For the earlier messages: {history_command}")
    for message in history:
        narrator.message(message)
    return narrator


class _PlainDisplay:
    def show(self, pieces: list[Piece], status: str, question: Dialogue | None) -> None:
        click.echo("".join(styled(voice, text) for voice, text in pieces), nl=False)


def _read_lines(watch: Watch, attachment: Attachment) -> None:
    reader = LineReader(sys.stdin.fileno())
    while lines := reader.read():
        for line in lines.removesuffix(b"\n").split(b"\n"):
            watch.soon(partial(attachment.enter, line.decode(errors="replace")))
    if reader.unfinished:
        watch.soon(partial(attachment.enter, reader.unfinished.decode(errors="replace")))
    watch.soon(watch.finish if os.isatty(0) else attachment.finish_after_turns)

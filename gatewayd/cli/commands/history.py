"""`gatewayd sessions history`."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator

import click

from gatewayd.cli.commands.completion import complete_session
from gatewayd.cli.common import connect, gateway_options, json_option, resolve
from gatewayd.cli.display.narrator import Narrator, styled
from gatewayd.cli.display.questions import title_of, verdict
from gatewayd.cli.display.text import one_line, printable
from gatewayd.cli.following.history_pages import History
from gatewayd.client.target import Target
from gatewayd.shapes import Json

_WRITE_CHARACTERS = 64 * 1024
_COLOURS = re.compile("\x1b\\[[0-9;]*m")


@click.command()
@click.argument("session", shell_complete=complete_session)
@click.option("-f", "--format", "style", type=click.Choice(["text", "markdown", "json"]), default="text")
@click.option("-n", "--limit", type=click.IntRange(1), help="Only the newest N messages.", metavar="N")
@gateway_options
@json_option
def history(target: Target, session: str, style: str, limit: int | None, as_json: bool) -> None:
    """Print a session's whole conversation, oldest first."""
    client = connect(target)
    key = resolve(client, session)
    messages = History(client, key, limit)
    if as_json or style == "json":
        _print(_json(messages))
    elif style == "markdown":
        blocks = enumerate(_markdown(client.call("sessions.status", key=key), messages))
        _print(printable(f"\n{block}\n" if number else f"{block}\n") for number, block in blocks)
    else:
        _print(_text(messages))


def _print(texts: Iterable[str]) -> None:
    """Many at a time, as `echo` flushes."""
    waiting, size = [], 0
    for text in texts:
        waiting.append(text)
        if (size := size + len(text)) >= _WRITE_CHARACTERS:
            click.echo("".join(waiting), nl=False)
            waiting, size = [], 0
    click.echo("".join(waiting), nl=False)


def _json(messages: History) -> Iterator[str]:
    """What `sessions.get` would give if one page could hold it all."""
    yield '{"messages": ['
    for number, message in enumerate(messages):
        yield (", " if number else "") + json.dumps(message)
    rest: Json = {"lastSeq": messages.last_seq} | ({"nextCursor": messages.next_cursor} if messages.next_cursor else {})
    yield f"], {json.dumps(rest).removeprefix('{')}\n"


def _tool_output(message: Json) -> str:
    """Without its colours: what `printable` leaves of them is hard to read."""
    heading_lines = str(message["toolCall"].get("title") or "").count("\n") + 1
    return _COLOURS.sub("", "\n".join(message["text"].split("\n")[heading_lines:])).rstrip()


def _text(messages: History) -> Iterator[str]:
    narrator = Narrator()
    for message in messages:
        narrator.message(message)
        if approval := message.get("approval"):  # indented less than output is, so that none can pass for it
            narrator.say("question", f"  → {verdict(approval)}")
        if message["kind"] == "tool_call":
            narrator.say("output", textwrap.indent(_tool_output(message), "    "))
        narrator.end_message()
        narrator.forget_tool_calls()
        yield from (styled(voice, text) for voice, text in narrator.take())


def _markdown(row: Json, messages: History) -> Iterator[str]:
    yield f"# {_literal(row['title'] or row['label'] or row['key'])}"
    speaker = None
    for message in messages:
        kind, text = message["kind"], message["text"].strip("\n")
        if speaker != (speaker := "User" if message["role"] == "user" else "Assistant"):
            yield f"## {speaker}"
        if kind == "tool_call":
            call = message["toolCall"]
            yield f"**Tool:** {_literal(title_of(call))} ({_literal(call.get('status', 'pending'))})"
            if approval := message.get("approval"):
                yield f"**Approval:** {_literal(verdict(approval))}"
            if output := _tool_output(message):
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", output))])
                yield f"{fence}\n{output}\n{fence}"
        elif kind in ("thought", "notice"):
            who = "Thinking" if kind == "thought" else "gatewayd"
            yield textwrap.indent(f"*{who}:* {text}", "> ", lambda _: True)
        else:
            yield text


def _literal(text: object) -> str:
    return re.sub(r"[\\`*_\[\]<>&#~|]", r"\\\g<0>", one_line(text))

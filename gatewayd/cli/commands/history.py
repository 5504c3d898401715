"""`gatewayd sessions history`, and the paging that `attach` shares with it."""

import re
import textwrap
from collections.abc import Iterator

import click

from gatewayd.cli.commands.completion import complete_session
from gatewayd.cli.common import connect, gateway_options, json_option, resolve
from gatewayd.cli.display.narrator import Narrator, styled
from gatewayd.cli.display.questions import title_of, verdict
from gatewayd.cli.display.text import one_line, print_json, printable
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import Target
from gatewayd.shapes import Json

_LARGEST_PAGE = 1_000_000
_COLOURS = re.compile("\x1b\\[[0-9;]*m")


def read_history(client: RpcClient, key: str, limit: int | None) -> Json:
    """What `sessions.get` would give if one page could hold it all."""
    newest_first: list[Json] = []
    page = client.call("sessions.get", key=key, limit=min(limit or _LARGEST_PAGE, _LARGEST_PAGE))
    last_seq = page["lastSeq"]
    while True:
        messages, cursor = page["messages"], page.get("nextCursor")
        if messages and newest_first and newest_first[-1].get("partial"):
            messages[-1]["text"] += newest_first.pop()["text"]
        newest_first += reversed(messages)
        wanted = limit - len(newest_first) + bool(messages and messages[0].get("partial")) if limit else _LARGEST_PAGE
        if cursor is None or wanted <= 0:
            return {"messages": newest_first[::-1], "lastSeq": last_seq} | ({"nextCursor": cursor} if cursor else {})
        page = client.call("sessions.get", key=key, limit=min(wanted, _LARGEST_PAGE), cursor=cursor)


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
    result = read_history(client, key, limit)
    if as_json or style == "json":
        print_json(result)
    elif style == "markdown":
        row = client.call("sessions.status", key=key)
        click.echo(printable("\n\n".join(_markdown(row, result["messages"]))))
    else:
        click.echo("".join(_text(result["messages"])), nl=False)


def _tool_output(message: Json) -> str:
    """Without its colours: what `printable` leaves of them is hard to read."""
    heading_lines = str(message["toolCall"].get("title") or "").count("\n") + 1
    return _COLOURS.sub("", "\n".join(message["text"].split("\n")[heading_lines:])).rstrip()


def _text(messages: list[Json]) -> Iterator[str]:
    narrator = Narrator()
    for message in messages:
        narrator.message(message)
        if approval := message.get("approval"):  # indented less than output is, so that none can pass for it
            narrator.say("question", f"  → {verdict(approval)}")
        if message["kind"] == "tool_call":
            narrator.say("output", textwrap.indent(_tool_output(message), "    "))
    narrator.end_message()
    return (styled(voice, text) for voice, text in narrator.take())


def _markdown(row: Json, messages: list[Json]) -> Iterator[str]:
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

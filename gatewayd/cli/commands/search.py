"""`gatewayd sessions search`."""

import os

import click

from gatewayd.cli.commands.completion import complete_agent
from gatewayd.cli.common import all_pages, connect, gateway_options, json_option
from gatewayd.cli.display.tables import on_terminal, print_table, when
from gatewayd.cli.display.text import one_line, print_json, tell
from gatewayd.client.target import Target
from gatewayd.shapes import Json


@click.command()
@click.argument("words", nargs=-1, required=True)
@click.option("--agent", metavar="ID", shell_complete=complete_agent, help="Only in this agent's sessions.")
@click.option("--cwd", metavar="DIR", type=click.Path(), help="Only in sessions that work in this directory.")
@click.option("-n", "--limit", metavar="N", type=click.IntRange(1), default=20, show_default=True, help="At most N.")
@click.option("--all", "everything", is_flag=True, help="No limit.")
@gateway_options
@json_option
def search(
    target: Target,
    words: tuple[str, ...],
    agent: str | None,
    cwd: str | None,
    limit: int,
    everything: bool,
    as_json: bool,
) -> None:
    """Find the messages that have all the WORDS, newest first.

    It looks in prompts, answers, and the titles and paths of tool calls. Case and accents do not matter.
    Quotes make a phrase: gatewayd sessions search "flux capacitor" miswired
    """
    params = {"query": " ".join(map(_as_typed, words)), "agentId": agent, "cwd": cwd and os.path.abspath(cwd)}
    result = all_pages(connect(target), "sessions.search", "matches", params, None if everything else limit)
    if as_json:
        return print_json(result)
    if on_terminal() and result["matches"]:
        click.echo("\n\n".join(map(_paragraph, result["matches"])))
    else:
        rows = ((each["key"], when(each["at"]), each["role"], each["excerpt"]) for each in result["matches"])
        print_table(("SESSION", "WHEN", "ROLE", "EXCERPT"), rows, "No message matches.")
    if "nextCursor" in result:
        tell(f"There are more than these {limit}; --all lists every one.")
    if result.get("incomplete"):
        tell("Some history has yet to be indexed, so a later search may find more.")
    return None


def _as_typed(word: str) -> str:
    """The shell has taken the quotes off a phrase."""
    return f'"{word}"' if len(word.split()) > 1 and '"' not in word else word


def _paragraph(match: Json) -> str:
    """An excerpt is too long for a column."""
    names = dict.fromkeys(map(one_line, (match["name"], match["key"])))
    heading = click.style("  ".join(names), bold=True)
    return f"{heading}  {when(match['at'])}, {match['role']}\n  {one_line(match['excerpt'])}"

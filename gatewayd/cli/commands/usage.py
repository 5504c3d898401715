"""`usage`: tokens and cost."""

import click

from gatewayd.cli.common import connect, gateway_options, json_option
from gatewayd.cli.display.tables import on_terminal, print_table, short_path
from gatewayd.cli.display.text import print_json, tell
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json

_NOT_REPORTED = "not reported"
_TOKENS = {"INPUT": "inputTokens", "OUTPUT": "outputTokens", "CACHED": "cachedReadTokens", "TOTAL": "totalTokens"}
_USUAL_PERIODS = ("1h", "24h", "7d", "30d")


def _complete_period(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    return [period for period in _USUAL_PERIODS if period.startswith(incomplete)]


@click.command()
@click.option(
    "--since",
    metavar="WHEN",
    shell_complete=_complete_period,
    help="Only the last 24h or 7d, say, or from a date such as 2026-01-31.",
)
@click.option(
    "--by",
    type=click.Choice(["agent", "cwd", "day", "session"]),
    default="agent",
    show_default=True,
    help="What each line adds up.",
)
@gateway_options
@json_option
def usage(target: Target, since: str | None, by: str, as_json: bool) -> None:
    """Show tokens and cost, as the agents reported them."""
    try:
        result = connect(target).call("usage.get", since=since, by=by)
    except GatewayError as error:
        if error.reason != "invalid_params":
            raise
        raise click.UsageError(error.message.replace("`since`", "--since", 1)) from None
    if as_json:
        return print_json(result)
    groups = result["groups"]
    headers = [by.upper(), "SESSIONS", "TURNS", *_TOKENS, "CONTEXT", "COST"]
    rows = [_cells(group, by) for group in groups]
    nothing = "No turn has ended in that time." if since else "No turn has ended yet."
    print_table(headers, rows, nothing, expendable=("SESSIONS", "CACHED", "CONTEXT", "INPUT", "OUTPUT"))
    partly_reported = (group for group in groups if group["turnsWithTokens"])
    if on_terminal() and (missing := sum(group["turns"] - group["turnsWithTokens"] for group in partly_reported)):
        tell(f"The sums leave out turns whose tokens were not reported: {missing:,}.")
    return None


def _cells(group: Json, by: str) -> list[object]:
    name = short_path(group["key"]) if by == "cwd" else group["name" if on_terminal() else "key"]
    counts = (_number(group[field]) for field in ("sessions", "turns", *_TOKENS.values()))
    costs = ", ".join(f"{_amount(cost['amount'])} {cost['currency']}" for cost in group["costs"] or ())
    return [name, *counts, _context(group["context"]), costs or _NOT_REPORTED]


def _number(count: int | None) -> str:
    if count is None:
        return _NOT_REPORTED
    return f"{count:,}" if on_terminal() else str(count)


def _amount(amount: float) -> str:
    """Something that was paid for must not read 0.00."""
    if on_terminal() and not 0 < amount < 0.01:
        return f"{amount:,.2f}"
    return f"{amount:.9f}".rstrip("0").removesuffix(".")


def _context(context: Json | None) -> str:
    if context is None:
        return _NOT_REPORTED
    return "/".join(_number(count) for count in (context["used"], context["size"]) if count is not None)

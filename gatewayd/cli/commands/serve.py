"""`gatewayd serve`."""

import shlex
import sys

import click

from gatewayd.client.target import ALREADY_RUNNING_STATUS
from gatewayd.errors import StartupError
from gatewayd.paths import Paths
lazy from gatewayd.api.tokens import console_link as make_link
lazy from gatewayd.config import Address
lazy from gatewayd.daemon import serve as daemon
lazy from gatewayd.daemon.options import ServeOptions
lazy from gatewayd.daemon.preflight import check_taking_over
lazy from gatewayd.gateway import Gateway


@click.command()
@click.option("--state-dir", metavar="DIR", help="The state directory (GATEWAYD_STATE_DIR).")
@click.option("--config", metavar="FILE", help="The config file (GATEWAYD_CONFIG).")
@click.option("--listen", metavar="HOST:PORT|off", help="Where to serve the WebSocket and the console.")
@click.option("--console-link", is_flag=True, help="Print a console link even though stdout is not a terminal.")
@click.option("--background", is_flag=True, help="Return once it is ready, and log to a file in the state directory.")
@click.option("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info")
@click.option("--check-restart", is_flag=True, hidden=True)  # daemons of other versions run this, so it must stay
def serve(
    state_dir: str | None,
    config: str | None,
    listen: str | None,
    console_link: bool,
    background: bool,
    log_level: str,
    check_restart: bool,
) -> None:
    """Run the daemon in the foreground."""
    # structlog loads rich if it can, for tracebacks that the daemon does not use: a fifth of its start-up time.
    # It and the standard library load the others on the off chance too, which costs 1 MB.
    sys.modules.update(dict.fromkeys(("rich", "greenlet", "bz2", "lzma")))  # type: ignore[arg-type]
    try:
        Address.parse(listen or "off")
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--listen") from None
    options = ServeOptions(Paths(state_dir, config), listen, background, log_level)
    try:
        if check_restart:
            check_taking_over(options, sys.stdin.buffer.read())
        else:
            daemon.serve(options, lambda gateway: _print_how_to_connect(gateway, state_dir, console_link))
    except StartupError as error:
        click.echo(f"gatewayd: {error.message}", err=True)
        sys.exit(ALREADY_RUNNING_STATUS if error.reason == "already_running" else 1)


def _print_how_to_connect(gateway: Gateway, state_dir: str | None, console_link: bool) -> None:
    program = shlex.quote(sys.argv[0]) if sys.argv[0].endswith("gatewayd") else "gatewayd"
    where = f" --state-dir {shlex.quote(gateway.paths.state_dir)}" if state_dir else ""
    ways = {
        "editor": f"{program} acp{where}   (`gatewayd setup zed` prints the settings)",
        "shell": f"{program} prompt{where} hello",
        "socket": gateway.paths.socket,
    }
    if gateway.web_url:
        ways["WebSocket"] = f"{gateway.web_url.replace('http', 'ws', 1)}/acp   (token in {gateway.paths.token})"
        # A link works once and for ten minutes, but it still does not belong in a service's log.
        with_link = console_link or sys.stdout.isatty()
        ways["console"] = make_link(gateway, "operator", None).url if with_link else f"{program} console{where}"
    click.echo("gatewayd is ready.\n" + "\n".join(f"  {name:<10} {way}" for name, way in ways.items()))

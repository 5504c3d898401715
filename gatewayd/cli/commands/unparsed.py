"""Commands that parse their own arguments, and are here to be listed and completed."""

import click

lazy from gatewayd.client import bridge, mcp_pipe
lazy from gatewayd.daemon import main as daemon

_PASS_THROUGH = {"ignore_unknown_options": True, "help_option_names": []}


@click.command(context_settings=_PASS_THROUGH)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def acp(arguments: tuple[str, ...]) -> None:
    """Speak ACP on stdio, for an editor."""
    bridge.main(list(arguments))


@click.command(context_settings=_PASS_THROUGH)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def mcp(arguments: tuple[str, ...]) -> None:
    """Serve the session tools over MCP on stdio."""
    mcp_pipe.main(list(arguments))


@click.command(context_settings=_PASS_THROUGH)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def serve(arguments: tuple[str, ...]) -> None:
    """Run the daemon in the foreground."""
    daemon.main(list(arguments))

"""`acp` and `mcp`, for help and completion. `__main__` starts them before click loads; they parse their own options."""

import click

_passed_through = click.command(add_help_option=False, context_settings={"ignore_unknown_options": True})


@_passed_through
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def acp(arguments: tuple[str, ...]) -> None:
    """Speak ACP on stdio, for an editor."""
    from gatewayd.client import bridge

    bridge.main(list(arguments))


@_passed_through
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def mcp(arguments: tuple[str, ...]) -> None:
    """Serve the session tools over MCP on stdio."""
    from gatewayd.client import mcp_pipe

    mcp_pipe.main(list(arguments))

"""The tree of commands, and the one place where an error becomes a message and an exit status."""

import io
import os
import sys
from contextlib import suppress
from itertools import takewhile

import click

from gatewayd import __version__
from gatewayd.cli import exit_status
from gatewayd.cli.display.text import print_json, tell
from gatewayd.cli.lazy import LazyGroup
from gatewayd.errors import GatewayError, InvalidParams, RequestCancelled

_COMMANDS = {
    "prompt": "prompt:prompt",
    "attach": "attach:attach",
    "sessions": "sessions:sessions",
    "approvals": "approvals:approvals",
    "usage": "usage:usage",
    "console": "access:console",
    "acp": "unparsed:acp",
    "mcp": "unparsed:mcp",
    "serve": "unparsed:serve",
    "status": "operate:status",
    "restart": "restart:restart",
    "stop": "operate:stop",
    "backup": "backup:backup",
    "restore": "backup:restore",
    "agents": "operate:agents",
    "leases": "operate:leases",
    "token": "access:token",
    "login": "login:login",
    "doctor": "doctor:doctor",
    "setup": "setup:setup",
    "completion": "completion:completion",
}
_NEXT_STEPS = {
    "session_not_found": "`gatewayd sessions list` shows the sessions.",
    "approval_not_found": "`gatewayd approvals list` shows what is waiting.",
    "token_not_found": "`gatewayd token list` shows the tokens.",
    "cwd_missing": "Give --cwd a directory on the gateway's machine.",
    "not_running": "`gatewayd serve` starts it, and so does the first prompt.",
    "disconnected": "`gatewayd status` tells whether it is still running.",
}


@click.group(
    cls=LazyGroup,
    lazy=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="To begin: gatewayd prompt hello",
)
@click.version_option(__version__, message="gatewayd %(version)s")
def gatewayd() -> None:
    """A daemon between editors and coding agents."""


def run() -> None:
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115 - None if it was closed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the locale may lack a character that an agent used
    try:
        sys.exit(gatewayd(prog_name="gatewayd", standalone_mode=False))
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        tell(shown.getvalue().rstrip())
        _print_for_scripts(InvalidParams("usage", error.format_message()))
        sys.exit(error.exit_code)
    except click.Abort:
        _print_for_scripts(RequestCancelled())
        sys.exit(exit_status.CANCELLED)
    except GatewayError as error:
        tell(f"gatewayd: {error.message}")
        if error.reason in _NEXT_STEPS:
            tell(_NEXT_STEPS[error.reason])
        for note in getattr(error, "__notes__", ()):
            tell(note)
        _print_for_scripts(error)
        sys.exit(exit_status.of_error(error))


def _print_for_scripts(error: GatewayError) -> None:
    """From the words themselves, since the error may be that they could not be parsed."""
    options = list(takewhile(lambda word: word != "--", sys.argv[1:]))
    with suppress(BrokenPipeError):
        if "--stream-json" in options:
            print_json({"type": "error", "error": error.to_wire()})
        elif "--json" in options:
            print_json({"error": error.to_wire()})

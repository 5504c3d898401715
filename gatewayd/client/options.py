"""The command line of `gatewayd acp`, `mcp` and `serve`, and the names that the bridge shares with the daemon."""

import argparse
lazy from collections.abc import Callable

LOGIN_MARKER = "--gatewayd-login"
POSITION = "_gatewayd/position"
OFFERING, ALL_OFFERED = "_gatewayd/offering", "_gatewayd/all_offered"
MCP_KEY, MCP_WAITED = "gatewayd/idempotencyKey", "gatewayd/waitedSeconds"
ACCOUNT_METHODS = ("authenticate", "logout", "providers/set", "providers/disable")


def _parser(command: str, description: str, usage: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"gatewayd {command}",
        usage=usage,
        description=description,
        allow_abbrev=False,
        # With a width, argparse does not import shutil to find the terminal's, which takes longer than all the rest.
        formatter_class=lambda prog: argparse.HelpFormatter(prog, width=100, max_help_position=30),
    )
    parser.add_argument("--state-dir", metavar="DIR", help="the state directory (GATEWAYD_STATE_DIR)")
    return parser


def _client_parser(command: str, description: str, usage: str | None = None) -> argparse.ArgumentParser:
    parser = _parser(command, description, usage)
    parser.add_argument("--config", metavar="FILE", help="the config, if the daemon has to start (GATEWAYD_CONFIG)")
    parser.add_argument("--url", help="a remote gateway, ws://… or wss://… (GATEWAYD_URL)")
    parser.add_argument("--token-file", metavar="FILE", help="its token (or the token itself in GATEWAYD_TOKEN)")
    return parser


def parse_acp(arguments: list[str]) -> argparse.Namespace:
    parser = _client_parser("acp", "Speak ACP on stdio, for an editor.", "%(prog)s [options] [-- COMMAND…]")
    parser.add_argument("--agent", metavar="ID", help="the agent; see `gatewayd agents`")
    parser.add_argument("--session", metavar="KEY", help="new sessions join or create this one")
    parser.add_argument("--session-label", metavar="LABEL", help="new sessions join the one with this label")
    parser.add_argument("--require-existing", action="store_true", help="do not create the --session")
    parser.add_argument("--reset-session", action="store_true", help="give the first session joined a fresh agent")
    arguments, login = _split(arguments, LOGIN_MARKER)
    arguments, command = _split(arguments, "--")
    if command == []:
        parser.error("`--` must be followed by the agent's command")
    return parser.parse_args(arguments, argparse.Namespace(login=login, command=command))


def parse_mcp(arguments: list[str]) -> argparse.Namespace:
    parser = _client_parser("mcp", "Serve the session tools over MCP on stdio. Every agent is given this server.")
    parser.add_argument("--session", metavar="KEY", help="act for this session; inside an agent, always its own")
    return parser.parse_args(arguments)


def parse_serve(arguments: list[str], check_address: Callable[[str], object]) -> argparse.Namespace:
    parser = _parser("serve", "Run the daemon in the foreground.")
    parser.add_argument("--config", metavar="FILE", help="the config file (GATEWAYD_CONFIG)")
    parser.add_argument("--listen", metavar="HOST:PORT|off", help="where to serve the WebSocket and the console")
    parser.add_argument("--console-link", action="store_true", help="print one even though stdout is not a terminal")
    parser.add_argument("--background", action="store_true", help="return once it is ready, and log to a file")
    parser.add_argument("--log-level", choices=["debug", "info", "warning", "error"], default="info")
    # Daemons of other versions run this, so it must stay.
    parser.add_argument("--check-restart", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args(arguments)
    try:
        check_address(given.listen or "off")
    except ValueError as error:
        parser.error(f"argument --listen: {error}")
    return given


def _split(arguments: list[str], separator: str) -> tuple[list[str], list[str] | None]:
    if separator not in arguments:
        return arguments, None
    index = arguments.index(separator)
    return arguments[:index], arguments[index + 1 :]

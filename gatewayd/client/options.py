"""The command line of `gatewayd acp` and `gatewayd mcp`, and the names that the bridge shares with the daemon."""

import argparse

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
    parser.add_argument("--config", metavar="FILE", help="the config, if the daemon has to start (GATEWAYD_CONFIG)")
    parser.add_argument("--url", help="a remote gateway, ws://… or wss://… (GATEWAYD_URL)")
    parser.add_argument("--token-file", metavar="FILE", help="its token (or the token itself in GATEWAYD_TOKEN)")
    return parser


def parse_acp(arguments: list[str]) -> argparse.Namespace:
    parser = _parser("acp", "Speak ACP on stdio, for an editor.", "%(prog)s [options] [-- COMMAND…]")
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
    parser = _parser("mcp", "Serve the session tools over MCP on stdio. Every agent is given this server.")
    parser.add_argument("--session", metavar="KEY", help="act for this session; inside an agent, always its own")
    return parser.parse_args(arguments)


def _split(arguments: list[str], separator: str) -> tuple[list[str], list[str] | None]:
    if separator not in arguments:
        return arguments, None
    index = arguments.index(separator)
    return arguments[:index], arguments[index + 1 :]

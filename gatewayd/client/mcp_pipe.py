"""`gatewayd mcp`: a pipe. The daemon speaks MCP itself, and knows from the process tree which session is asking."""

import os
import time

from gatewayd.client.link import Link, Unreachable
from gatewayd.client.mcp_conversation import McpConversation
from gatewayd.client.options import parse_mcp
from gatewayd.client.process_facts import inside_agent_tree
from gatewayd.client.stdio_relay import StdioRelay
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError

_LAST_ANSWERS_SECONDS = 5


class McpPipe(StdioRelay):
    """It starts no daemon, which the wrapper of the agent's tree would later end."""

    _has_served = False

    def _came_back(self) -> None:
        self._has_served = True

    def _was_refused(self, error: GatewayError) -> None:
        if not self._has_served:
            self._warn(error.message)
            os._exit(1)
        if error.reason != "too_many_connections":  # its session is gone, or may have no tools
            self._give_up(error)


def main(arguments: list[str]) -> None:
    options = parse_mcp(arguments)
    target = Target(options.state_dir, options.config, options.url, options.token_file)
    McpPipe(target, McpConversation(options.session, time.monotonic)).run(_first_link(target), _LAST_ANSWERS_SECONDS)


def _first_link(target: Target) -> Link | None:
    """An agent may start its servers between one daemon and the next."""
    try:
        return target.connect()
    except Unreachable:
        if target.url or not inside_agent_tree(target.paths):
            raise
        return None

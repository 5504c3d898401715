"""`gatewayd mcp`: a pipe. The daemon speaks MCP itself, and knows from the process tree which session is asking."""

import os
import threading

from gatewayd.client.link import LineReader, Link, SocketLink
from gatewayd.client.options import parse_mcp
from gatewayd.client.rpc import RpcClient
from gatewayd.client.stdio import write_out
from gatewayd.client.target import Target
from gatewayd.errors import MAX_MESSAGE_BYTES


def main(arguments: list[str]) -> None:
    options = parse_mcp(arguments)
    link = Target(options.state_dir, options.config, options.url, options.token_file).connect()
    RpcClient(link).call("gateway.mcp", requesterSessionKey=options.session)
    threading.Thread(target=_forward_input, args=(link,), daemon=True).start()
    while lines := link.receive():
        write_out(lines)


def _forward_input(link: Link) -> None:
    stdin = LineReader(0, MAX_MESSAGE_BYTES)
    while lines := stdin.read():
        link.send(lines)
    if not isinstance(link, SocketLink):
        os._exit(0)
    link.finish_sending()  # the daemon answers what it has, then closes

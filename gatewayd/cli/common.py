"""What every client command shares: its options, its connection, and output that is safe for a terminal."""

import functools
import json
import re
from collections.abc import Callable
from typing import Any

import click

from gatewayd.client.link import Target
from gatewayd.client.rpc import RpcClient

# C0 and C1 controls apart from tab and newline, the bidirectional overrides, and lone surrogates.
_NOT_PRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def gateway_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that choose a gateway. The command gets them as its first argument, a `Target`."""

    @click.option("--state-dir", metavar="DIR", help="The state directory (GATEWAYD_STATE_DIR).")
    @click.option("--config", metavar="FILE", help="The config, if the daemon has to start (GATEWAYD_CONFIG).")
    @click.option("--url", help="A remote gateway, ws://… or wss://… (GATEWAYD_URL).")
    @click.option("--token-file", metavar="FILE", help="Its token (or the token itself in GATEWAYD_TOKEN).")
    @functools.wraps(command)
    def with_target(
        state_dir: str | None, config: str | None, url: str | None, token_file: str | None, **options: Any
    ) -> None:
        command(Target(state_dir, config, url, token_file), **options)

    return with_target


def connect(target: Target, *, start: bool = True) -> RpcClient:
    client = RpcClient(target.connect(start=start))
    client.request("gateway.hello", target.introduction())
    return client


def resolve(client: RpcClient, name: str, *, allow_prefix: bool = True) -> str:
    """The key of a SESSION argument."""
    return str(client.call("sessions.resolve", name=name, allowPrefix=allow_prefix)["key"])


def printable(text: str) -> str:
    """Agents' and users' text must never reach a terminal as control sequences."""
    return _NOT_PRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def print_json(value: object) -> None:
    click.echo(json.dumps(value))

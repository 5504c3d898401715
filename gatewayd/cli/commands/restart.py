"""`gatewayd restart`."""

import time
from contextlib import suppress

import click

from gatewayd import __version__
from gatewayd.cli.commands.reaching import connect_for_status
from gatewayd.cli.common import command_line, gateway_options, json_option
from gatewayd.cli.display.text import print_json, tell
from gatewayd.client.link import Unreachable
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import START_SECONDS, Target
from gatewayd.errors import Disconnected, GatewayError, MethodNotFound
from gatewayd.shapes import Json

_POLL_SECONDS = 0.05


@click.command()
@gateway_options
@json_option
def restart(target: Target, as_json: bool) -> None:
    """Replace the daemon with the installed version. No turn ends.

    Returns once the new daemon serves. If that version cannot start, the old daemon serves on.
    Starts no daemon: the exit status is 3 if none is running.
    """
    client, before = connect_for_status(target, START_SECONDS)
    now = _restarted(target, client, before)
    if as_json:
        print_json({"version": now["version"], "previousVersion": before["version"], "pid": now["pid"]})
    else:
        was = "" if now["version"] == before["version"] else f" (it was {before['version']})"
        tell(f"gatewayd has restarted, and is version {now['version']}{was}.")
    if now["version"] != __version__ and not target.url:
        tell(
            f"This command is version {__version__}, from another installation than the daemon's. "
            f"`{command_line(target, 'stop', '--drain')}` ends that daemon."
        )


def _restarted(target: Target, client: RpcClient, before: Json) -> Json:
    """The new daemon's status."""
    try:
        with suppress(Disconnected):  # by somebody else's restart, say
            client.call("gateway.restart")
    except GatewayError as error:
        if error.code == MethodNotFound.code:
            error.add_note(f"Version {before['version']} cannot restart. `gatewayd stop --drain` ends it.")
        raise
    while True:
        try:
            now = client.call("gateway.status")
        except Disconnected:
            client, now = _reconnect(target)
        if now["startedAt"] != before["startedAt"]:
            return dict(now)
        if not now["restarting"]:
            raise GatewayError("restart_failed", now["restartError"] or "The request was lost, and nothing restarted.")
        time.sleep(_POLL_SECONDS)


def _reconnect(target: Target) -> tuple[RpcClient, Json]:
    """The daemon's own sockets stay open throughout, but a proxy before it may fail for a while."""
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            return connect_for_status(target, START_SECONDS)
        except Unreachable as error:
            if not target.url or time.monotonic() > deadline:
                why = "If `listen` changed, it is at the new address." if target.url else "Its log says why."
                raise GatewayError("restart_failed", f"The daemon did not come back. {error.message} {why}") from None
        time.sleep(_POLL_SECONDS)

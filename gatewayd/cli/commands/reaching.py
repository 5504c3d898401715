"""Reaching a daemon that may be starting, stopping or restarting, for the commands that are about the daemon itself."""

import time

from gatewayd.cli.common import connect
from gatewayd.client.lock_holder import NOT_LISTENING
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import Target
from gatewayd.errors import Disconnected, GatewayError
from gatewayd.shapes import Json

_CUTS = 5  # each restart closes every connection once


def connect_for_status(target: Target, patience: float = 0, *, start: bool = False) -> tuple[RpcClient, Json]:
    """`patience` is how many more seconds a daemon that is starting or stopping may take."""
    deadline, cuts = time.monotonic() + patience, 0
    while True:
        try:
            client = connect(target, start=start)
            return client, client.call("gateway.status")
        except Disconnected:
            if (cuts := cuts + 1) == _CUTS:
                raise
        except GatewayError as error:
            if error.reason != NOT_LISTENING or time.monotonic() > deadline:
                raise

"""`gatewayd acp`: joins an editor's stdio to the daemon, and carries on when the link breaks."""

import os
import time

from gatewayd.client.conversation import Conversation
from gatewayd.client.options import parse_acp
from gatewayd.client.outage import COMEBACK_SECONDS
from gatewayd.client.stdio_relay import StdioRelay
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError
lazy from gatewayd.client.rpc import RpcClient

_LAST_ANSWERS_SECONDS = 30


class Bridge(StdioRelay):
    def _should_start_daemon(self) -> bool:
        """One that was stopped on purpose stays stopped until the editor makes a new request."""
        exchange = self._exchange
        if exchange.has_unsent:
            return exchange.daemon_was_started_by_client or time.monotonic() - self._outage.lost_at >= COMEBACK_SECONDS
        return exchange.has_open and self._daemon_is_ours_to_revive


def _log_in(target: Target, hello: dict[str, object], arguments: list[str]) -> None:
    """The editor ran us again with a terminal log-in's arguments: become the agent."""
    client = RpcClient(target.connect(start=True))
    client.request("gateway.hello", hello)
    agent = client.call("agents.loginCommand")
    try:
        os.execvpe(agent["command"][0], [*agent["command"], *arguments], {**os.environ, **agent["env"]})
    except OSError as error:
        raise GatewayError("spawn_failed", f"{agent['command'][0]} cannot be run: {error.strerror}.") from None


def main(arguments: list[str]) -> None:
    options = parse_acp(arguments)
    target = Target(options.state_dir, options.config, options.url, options.token_file)
    if options.command and target.url:
        raise GatewayError("forbidden", "`-- COMMAND` needs a local gateway; on a remote one, configure the agent.")
    hello = {
        **target.introduction(),
        "agentId": options.agent,
        "command": options.command,
        "sessionKey": options.session,
        "sessionLabel": options.session_label,
        "requireExisting": options.require_existing,
        "resetSession": options.reset_session,
    }
    if options.login is not None:
        _log_in(target, hello, options.login)
    Bridge(target, Conversation(hello)).run(target.connect(start=True), _LAST_ANSWERS_SECONDS)

"""A client's connection: who it is, and whether each message is the gateway's own, ACP, or MCP."""

from typing import Any

import structlog

from gatewayd.access.client import Client, ClientRole
from gatewayd.acp.face import AcpFace
from gatewayd.acp.session_store import AcpSessionStore
from gatewayd.acp.table import ACP_METHODS
from gatewayd.api import METHODS
from gatewayd.api.mcp import answer_mcp
from gatewayd.api.table import EXTENSION_PREFIX, prepare
from gatewayd.errors import MethodNotFound, Refused
from gatewayd.gateway import Gateway
from gatewayd.rpc.channel import Channel
from gatewayd.rpc.peer import Peer, Request, error_response
from gatewayd.store.tokens import Token

_OUR_NAMESPACES = (EXTENSION_PREFIX, *{name.partition(".")[0] + "." for name in METHODS})

log = structlog.get_logger()


def _may_write(method: str) -> bool:
    entry = METHODS.get(method.removeprefix(EXTENSION_PREFIX)) or ACP_METHODS.get(method)
    return entry is None or entry.changes


class _Router:
    def __init__(self, gateway: Gateway, client: Client, ids: AcpSessionStore, lease_id: str | None) -> None:
        self._gateway = gateway
        self._client = client
        self._lease_id = lease_id
        self._acp = AcpFace(gateway, client, ids)

    async def request(self, request: Request) -> Any:
        gateway, client = self._gateway, self._client
        if gateway.write_gate.is_shut() and _may_write(request.method):
            await gateway.write_gate.opened()
        if self._lease_id:  # each time: a spare gains its rights when claimed, and loses them when closed
            client.own_session_key = gateway.backend.session_of(self._lease_id)
        if client.speaks_mcp:
            return await answer_mcp(gateway, client, request)
        if not request.method.startswith(_OUR_NAMESPACES):
            return await self._acp.request(request)
        if entry := METHODS.get(request.method.removeprefix(EXTENSION_PREFIX)):
            return await entry.handler(*prepare(entry, gateway, client, request, request.params))
        raise MethodNotFound(request.method)

    def notification(self, method: str, params: Any) -> None:
        if not self._client.speaks_mcp and not method.startswith(_OUR_NAMESPACES):
            # Through the gate, or a cancel would overtake its prompt.
            self._gateway.write_gate.then(lambda: self._acp.notification(method, params))


class Connections:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._ids = AcpSessionStore(gateway.settings, gateway.clock)

    def refusal(self) -> Refused | None:
        limit = self._gateway.settings.current.limits.connections
        if len(self._gateway.clients) < limit:
            return None
        return Refused("too_many_connections", f"gatewayd has its {limit} connections; see `limits.connections`.")

    def accept_local(self, channel: Channel, pid: int) -> None:
        peer, refusal, lease_id = Peer(channel), self.refusal(), None
        try:
            lease_id = self._gateway.backend.lease_holding(pid)
        except ProcessLookupError:  # or an agent could connect, hand the socket on, exit, and be nobody's
            refusal = Refused("forbidden", "The process that connected has ended, so there is no telling whose it was.")
        if refusal:
            log.warning("connection.refused", reason=refusal.reason)
            peer.send(error_response(None, refusal))
            peer.close()
        else:
            self._accept(peer, "agent" if lease_id else "operator", None, lease_id)

    def accept_remote(self, channel: Channel, token: Token, agent_id: str | None) -> None:
        agent_id = agent_id and self._gateway.catalogue.resolve(agent_id)
        self._accept(Peer(channel), token.role, token, None).agent_id = agent_id

    def close_all(self) -> None:
        for client in list(self._gateway.clients):
            client.peer.close()

    def _accept(self, peer: Peer, role: ClientRole, token: Token | None, lease_id: str | None) -> Client:
        gateway = self._gateway
        client = Client(peer, role, local=token is None, token=token)
        peer.handler = _Router(gateway, client, self._ids, lease_id)
        peer.max_in_flight = lambda: gateway.settings.current.limits.requests_in_flight
        gateway.clients.add(client)
        peer.on_close.append(lambda: gateway.clients.discard(client))
        peer.on_close.append(lambda: gateway.spares.connection_closed(client.login))
        return client

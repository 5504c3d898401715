"""One connection's ACP: finds the method, and lets the caller in."""

from typing import Any

from gatewayd.access.client import Client
from gatewayd.acp import listing, opening, prompting
from gatewayd.acp.attachments import Attachments
from gatewayd.acp.session_store import AcpSessionStore
from gatewayd.acp.table import ACP_METHODS
from gatewayd.api.call import Call
from gatewayd.api.table import Method, prepare
from gatewayd.gateway import Gateway
from gatewayd.rpc.peer import Request

__all__ = ["AcpFace", "listing", "opening"]  # importing a module enters its methods in the table


class AcpFace:
    def __init__(self, gateway: Gateway, client: Client, ids: AcpSessionStore) -> None:
        self._gateway = gateway
        self._client = client
        self._attachments = Attachments(gateway, client, ids)

    async def request(self, request: Request) -> Any:
        entry = ACP_METHODS.get(request.method, ACP_METHODS["*"])
        if entry.changes:
            self._client.last_request_id = request.id
        return await entry.handler(self._attachments, *self._arguments(entry, request))

    def notification(self, method: str, params: Any) -> None:
        request = Request(None, method, params)
        if method == "session/cancel":
            prompting.cancel(self._attachments, *self._arguments(ACP_METHODS[method], request))
        elif method not in ACP_METHODS:  # a request with no id must not reach the agent around the journal
            prompting.pass_on_notification(self._attachments, *self._arguments(ACP_METHODS["*"], request))

    def _arguments(self, entry: Method, request: Request) -> tuple[Call, Any]:
        # An extension's params may be a list, in which there is nothing for gatewayd to read.
        opaque = entry.name == "*" and isinstance(request.params, list)
        return prepare(entry, self._gateway, self._client, request, None if opaque else request.params)

"""Everything on the TCP port: the WebSocket, the health and metrics endpoints, and the console's files."""

import asyncio
import socket
import ssl
from contextlib import nullcontext
from http import HTTPStatus
from urllib.parse import parse_qs, urlsplit

import structlog
from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from gatewayd.config import WebConfig
from gatewayd.console.files import SECURITY_HEADERS, console_file
from gatewayd.daemon import tcp
from gatewayd.daemon.bequest import Port
from gatewayd.daemon.connections import Connections
from gatewayd.daemon.housekeeping import Housekeeping
from gatewayd.gateway import Gateway
from gatewayd.rpc.access import FailedLogins, bearer_token, host_is_ours, origin_is_ours
from gatewayd.rpc.websocket import HANDSHAKE_SECONDS, WebSocketChannel
from gatewayd.store.tokens import Token
lazy from gatewayd.daemon.metrics import render_metrics  # 3 MB that most daemons never need

log = structlog.get_logger()


def _response(status: HTTPStatus, body: str | bytes, content_type: str = "text/plain; charset=utf-8") -> Response:
    data = f"{body}\n".encode() if isinstance(body, str) else body
    headers = Headers({"Content-Type": content_type, "Content-Length": str(len(data)), "Connection": "close"})
    headers.update(SECURITY_HEADERS)
    if status is HTTPStatus.UNAUTHORIZED:
        headers["WWW-Authenticate"] = "Bearer"
    return Response(status.value, status.phrase, headers, data)


class Web:
    def __init__(self, gateway: Gateway, connections: Connections, housekeeping: Housekeeping) -> None:
        self.ready = False
        self.port: Port | None = None
        self._gateway = gateway
        self._connections = connections
        self._housekeeping = housekeeping
        self._failed_logins = FailedLogins(gateway.clock)
        self._tls: ssl.SSLContext | None = None
        self._own_names: tuple[str, ...] = ()
        self._server: asyncio.Server | None = None

    def bind(self, listen: str | None, inherited: Port | None = None) -> None:
        gateway, web = self._gateway, self._gateway.settings.current.web
        # Closed unless it is kept, also on an error: nobody would ever answer those who connect to it.
        with socket.socket(fileno=inherited.descriptor) if inherited else nullcontext() as old:
            if (address := tcp.address_of(listen, web)) is None:
                return
            self._tls = tcp.tls_context(web)
            kept = old.dup() if old and inherited and tcp.still_serves(inherited, listen, address) else None
        listener = kept or tcp.bind(address, chosen=listen is not None)
        address = address._replace(port=listener.getsockname()[1])
        self.port = Port(listener.detach(), listen, address.host, address.port)
        self._own_names = (address.host,) if address.is_loopback else (address.host, socket.gethostname())
        reachable = address._replace(host="localhost") if address.host in ("0.0.0.0", "::") else address
        gateway.listen, gateway.web_url = str(address), f"http{'s' if self._tls else ''}://{reachable}"

    async def accept(self) -> None:
        if self.port and not self._server:
            self._server = await asyncio.get_running_loop().create_server(
                lambda: WebSocketChannel(self._route),
                sock=socket.socket(fileno=self.port.descriptor),
                backlog=tcp.BACKLOG,
                ssl=self._tls,
                ssl_handshake_timeout=HANDSHAKE_SECONDS if self._tls else None,
            )

    def close(self) -> None:
        self.ready = False
        if self._server:
            self._server.close()

    def reload_certificate(self, web: WebConfig) -> None:
        if self._tls and tcp.tls_context(web):  # tried apart first, as a failure spoils a context
            tcp.load_certificate(self._tls, web)

    def _route(self, channel: WebSocketChannel, request: Request) -> Response:
        web, headers = self._gateway.settings.current.web, request.headers
        local_address = channel.writer.get_extra_info("sockname")[0]
        if not host_is_ours(headers, (*self._own_names, local_address, *web.hosts)):
            return _response(HTTPStatus.FORBIDDEN, "This Host is not the gateway's; see `web.allowed_hosts`.")
        if not origin_is_ours(headers, web.origins):
            return _response(HTTPStatus.FORBIDDEN, "This Origin is not allowed; see `web.allowed_origins`.")
        path = request.path.partition("?")[0]
        if request.method not in (methods := ("GET",) if path == "/acp" else ("GET", "HEAD")):
            refusal = _response(HTTPStatus.METHOD_NOT_ALLOWED, "This method is not served. ACP is a WebSocket at /acp.")
            refusal.headers["Allow"] = ", ".join(methods)
            return refusal
        if path == "/healthz":
            return _response(HTTPStatus.OK, "ok")
        ready = self.ready and self._gateway.scheduler.accepting and self._housekeeping.store_is_well
        if path == "/readyz":
            return (
                _response(HTTPStatus.OK, "ready") if ready else _response(HTTPStatus.SERVICE_UNAVAILABLE, "not ready")
            )
        if path in ("/acp", "/metrics"):
            return self._guarded(channel, request, path)
        if file := console_file(path):
            return _response(HTTPStatus.OK, *file)
        return _response(HTTPStatus.NOT_FOUND, "There is nothing here. ACP is a WebSocket at /acp.")

    def _guarded(self, channel: WebSocketChannel, request: Request, path: str) -> Response:
        if not self.ready:
            return _response(HTTPStatus.SERVICE_UNAVAILABLE, "gatewayd is starting or stopping.")
        token = self._gateway.tokens.find(bearer_token(request.headers))
        if token is None or (token.single_use and path != "/acp"):
            return self._refuse_login(channel)
        if path == "/acp":
            return self._upgrade(channel, request, token)
        return _response(HTTPStatus.OK, *render_metrics(self._gateway, self._housekeeping))

    def _refuse_login(self, channel: WebSocketChannel) -> Response:
        # A right token still gets in: it cannot be guessed, and a lock-out would let anyone shut the owner out.
        if not self._failed_logins.add(self._gateway.settings.current.limits.failed_logins_per_minute):
            return _response(HTTPStatus.TOO_MANY_REQUESTS, "Too many failed log-ins; wait a minute.")
        log.warning("login.failed", remote=(channel.writer.get_extra_info("peername") or ("",))[0])
        return _response(HTTPStatus.UNAUTHORIZED, "Send a valid token as `Authorization: Bearer TOKEN`.")

    def _upgrade(self, channel: WebSocketChannel, request: Request, token: Token) -> Response:
        if refusal := self._connections.refusal():
            return _response(HTTPStatus.SERVICE_UNAVAILABLE, refusal.message)
        response = channel.upgrade(request)
        if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            agent_ids = parse_qs(urlsplit(request.path).query).get("agent", [])
            self._connections.accept_remote(channel, token, agent_ids[0] if agent_ids else None)
        return response

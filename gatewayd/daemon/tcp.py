"""The TCP port's address, its certificate and its listening socket."""

import errno
import os
import socket
import ssl

from gatewayd.config import DEFAULT_ADDRESS, Address, WebConfig
from gatewayd.daemon.bequest import Port
from gatewayd.errors import StartupError
from gatewayd.own_files import refuse_locked

BACKLOG = 1024


def address_of(listen: str | None, web: WebConfig) -> Address | None:
    address = DEFAULT_ADDRESS if listen is None else Address.parse(listen)
    if address and not (address.is_loopback or web.tls_cert or web.behind_tls_proxy):
        message = (
            f"Listening on {address} would send tokens over the network in the clear. Set `web.tls_cert` and "
            "`web.tls_key`, or `web.behind_tls_proxy = true` if a proxy provides TLS."
        )
        raise StartupError("tls_required", message)
    return address


def tls_context(web: WebConfig) -> ssl.SSLContext | None:
    if not web.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    load_certificate(context, web)
    return context


def load_certificate(context: ssl.SSLContext, web: WebConfig) -> None:
    certificate, key = os.path.expanduser(web.tls_cert or ""), web.tls_key and os.path.expanduser(web.tls_key)
    try:
        for path in filter(None, (certificate, key)):
            refuse_locked(path)
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise StartupError("bad_certificate", f"`web.tls_cert` or `web.tls_key` cannot be used: {error}") from None


def still_serves(port: Port, listen: str | None, address: Address | None) -> bool:
    """Whether the last daemon's socket is what this one would ask for."""
    return listen == port.asked or address == Address(port.host, port.number)


def bind(address: Address, chosen: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family, backlog=BACKLOG)
    except OSError as error:
        if not chosen and error.errno == errno.EADDRINUSE:
            return bind(address._replace(port=0), True)
        message = f"The daemon cannot listen on {address}: {error.strerror}. Choose another address with `listen`."
        raise StartupError("listen_failed", message) from None

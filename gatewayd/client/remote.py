"""A link to a remote gateway, over WebSocket."""

import contextlib
import logging
import re
import ssl
from http import HTTPStatus
from urllib.parse import urlsplit

from websockets.exceptions import ConnectionClosed, InvalidStatus, InvalidURI, WebSocketException
from websockets.sync.client import connect

from gatewayd.client.link import Link, Unreachable
from gatewayd.errors import GatewayError

_BATCH = 1000
# Failures are reported as errors. The library would also print a traceback when a refusal races with the hang-up.
_SILENT = logging.getLogger(__name__)
_SILENT.addHandler(logging.NullHandler())


class WebSocketLink(Link):
    def __init__(self, url: str, token: str) -> None:
        if not (token.isascii() and token.isprintable()):  # or the library's error would repeat it
            raise GatewayError("no_token", "A token is one line of ASCII, and the one given is not.")
        try:
            parts = urlsplit(url)
            parts = parts._replace(scheme=parts.scheme.replace("http", "ws"), path=parts.path.rstrip("/") or "/acp")
            is_loopback = parts.hostname in ("localhost", "::1") or re.fullmatch(r"127(\.\d+){3}", parts.hostname or "")
            if parts.scheme == "ws" and not is_loopback:
                message = f"{url} would send the token in the clear. Use wss://, or an SSH tunnel to localhost."
                raise GatewayError("tls_required", message)
            self._connection = connect(
                parts.geturl(),
                additional_headers={"Authorization": f"Bearer {token}"},
                close_timeout=1,  # a link that has gone silent never answers the close
                compression=None,
                logger=_SILENT,
                max_size=None,
                max_queue=_BATCH,
                ping_timeout=60,
                proxy=None if is_loopback else True,
            ).__enter__()
        except InvalidStatus as error:
            response = error.response
            passing = response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR
            message = f"{url} answered {response.status_code}: {response.body.decode(errors='replace').strip()[:300]}"
            raise (Unreachable if passing else GatewayError)("refused", message, status=response.status_code) from None
        except ssl.SSLCertVerificationError as error:
            message = f"The certificate of {url} is not trusted: {error.verify_message}. SSL_CERT_FILE can name its CA."
            raise GatewayError("bad_certificate", message) from None
        except (InvalidURI, ValueError) as error:
            raise GatewayError("bad_url", f"Expected a URL such as wss://HOST:PORT/acp: {error}") from None
        except (OSError, WebSocketException) as error:
            raise Unreachable("unreachable", f"{url} cannot be reached: {error}") from None

    def send(self, lines: bytes) -> None:
        with contextlib.suppress(ConnectionClosed):
            for line in filter(None, lines.split(b"\n")):
                self._connection.send(line, text=True)

    def receive(self) -> bytes:
        lines: list[bytes] = []
        with contextlib.suppress(ConnectionClosed, TimeoutError):
            while len(lines) < _BATCH:
                lines.append(self._connection.recv(0 if lines else None, decode=False))
        return b"\n".join([*lines, b""])

    def close(self) -> None:
        self._connection.close()

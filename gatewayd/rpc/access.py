"""Checks on an HTTP request: where it comes from, and which token it carries."""

from collections import deque
from collections.abc import Collection, Sequence
from urllib.parse import urlsplit

from websockets.datastructures import Headers
from websockets.typing import Subprotocol

from gatewayd.tasks import Clock

_BEARER = "bearer."
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def _only(headers: Headers, name: str) -> str:
    values = headers.get_all(name)
    return values[0] if len(values) == 1 else ""


def host_is_ours(headers: Headers, names: Collection[str]) -> bool:
    """Stops DNS rebinding. The port is not compared, so that a tunnel may use any."""
    try:
        host = urlsplit(f"//{_only(headers, 'Host')}").hostname
    except ValueError:
        return False
    return host in _LOOPBACK_NAMES or host in {name.lower() for name in names}


def origin_is_ours(headers: Headers, allowed_origins: Collection[str]) -> bool:
    """Browsers always send an Origin with a WebSocket; other clients need not."""
    if "Origin" not in headers:
        return True
    origin, host = _only(headers, "Origin").lower(), _only(headers, "Host").lower()
    return origin in (f"http://{host}", f"https://{host}", *(name.lower().rstrip("/") for name in allowed_origins))


def bearer_token(headers: Headers) -> str:
    scheme, _, token = _only(headers, "Authorization").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    offered = (name.strip() for name in ",".join(headers.get_all("Sec-WebSocket-Protocol")).split(","))
    return next((name.removeprefix(_BEARER) for name in offered if name.startswith(_BEARER)), "")


def choose_subprotocol(_: object, offered: Sequence[Subprotocol]) -> Subprotocol | None:
    """A browser hangs up unless one of its offers is taken. Echo the token only if nothing else was offered."""
    return min(offered, key=lambda name: name.startswith(_BEARER), default=None)


class FailedLogins:
    """The failed log-ins of the last minute, from anywhere."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._times: deque[float] = deque()

    def add(self, limit: int) -> bool:
        """Count one; return whether it is within the limit."""
        now = self._clock()
        while self._times and now - self._times[0] >= 60:
            self._times.popleft()
        if len(self._times) >= limit:
            return False
        self._times.append(now)
        return True

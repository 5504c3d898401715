"""One exception root. Each error has a JSON-RPC code, a stable reason, and a message that a person can act on."""

import json
import re

AUTH_REQUIRED = -32000
ALREADY_RUNNING_STATUS = 3  # of `gatewayd serve`
MAX_MESSAGE_BYTES = 64 * 1024 * 1024

_UNKNOWN_SESSION = re.compile(
    r"(no such|unknown) session\b|session( with)?( id)?\W{1,8}(was )?(not found|does not exist)", re.IGNORECASE
)


class GatewayError(Exception):
    code = -32603

    def __init__(self, reason: str, message: str, **data: object) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.data = data

    def to_wire(self) -> dict[str, object]:
        return {"code": self.code, "message": self.message, "data": {"reason": self.reason, **self.data}}


class ParseError(GatewayError):
    code = -32700


class Refused(GatewayError):
    """Malformed, forbidden, or past a limit."""

    code = -32600


class MethodNotFound(GatewayError):
    code = -32601

    def __init__(self, method: str) -> None:
        super().__init__("unknown_method", f"There is no method {method[:200]!r}.")


class InvalidParams(GatewayError):
    code = -32602


class NotFound(GatewayError):
    code = -32002


class LoginNeeded(GatewayError):
    """Editors answer this code by offering the log-in methods."""

    code = AUTH_REQUIRED


class RequestCancelled(GatewayError):
    code = -32800

    def __init__(self) -> None:
        super().__init__("request_cancelled", "The request was cancelled.")


class Disconnected(GatewayError):
    def __init__(self, message: str = "The connection closed before the answer came.") -> None:
        super().__init__("disconnected", message)


class IllegalMove(Exception):
    """A bug: a state machine was asked for a move that is not in its table."""


class StartupError(GatewayError):
    """The daemon cannot start as it is configured."""


class RemoteError(GatewayError):
    """The other side's own error, which travels on unchanged."""

    def __init__(self, error: object) -> None:
        fields = error if isinstance(error, dict) else {"message": str(error)}
        data, code = fields.get("data"), fields.get("code")
        reason = data.get("reason") if isinstance(data, dict) else None
        super().__init__(str(reason or "remote_error"), str(fields.get("message", "An error with no message.")))
        if type(code) is int:
            self.code = code
        # Clients drop an error that lacks either, and then wait for ever.
        self._wire = {**fields, "code": self.code, "message": self.message}

    def to_wire(self) -> dict[str, object]:
        return self._wire

    @property
    def words(self) -> str:
        """Many say only "Internal error", and put the cause in `data`."""
        data = self._wire.get("data")
        return (f"{self.message} {json.dumps(data, ensure_ascii=False)}" if data else self.message)[:2000]

    def says_unknown(self, session_id: str) -> bool:
        """That it has no such session, and not that something which the session needs was not found."""
        return bool(_UNKNOWN_SESSION.search(self.words.replace(session_id, "")))


def too_large() -> Refused:
    return Refused("message_too_large", f"The message is larger than the limit of {MAX_MESSAGE_BYTES >> 20} MiB.")

"""What a relay needs to know of the protocol that it carries. No I/O."""

from gatewayd.client.messages import line
from gatewayd.errors import GatewayError, too_large
from gatewayd.unread import leading_ids


class Exchange:
    """Each step returns the lines for the client, and leaves those for the daemon in `outbox`."""

    def __init__(self) -> None:
        self.outbox: list[bytes] = []
        self.warnings: list[str] = []
        self.is_up = False  # the daemon has answered the greeting; until then the client's lines wait
        self.refusal: GatewayError | None = None  # why it would not take this link
        self.daemon_was_started_by_client = False

    @property
    def has_unsent(self) -> bool:
        """Requests that have been on no link yet."""
        raise NotImplementedError

    @property
    def has_open(self) -> bool:
        """Requests of any kind."""
        raise NotImplementedError

    @property
    def awaits_answers(self) -> bool:
        """Those that are worth waiting for once the client's input has ended."""
        return self.has_open

    @property
    def is_cancelling(self) -> bool:
        """Somebody has pressed Stop, and is waiting."""
        return False

    def greeting(self) -> bytes:
        """The first lines on a link: they put the daemon where the conversation stands."""
        raise NotImplementedError

    def from_client(self, data: bytes) -> bytes:
        """One line, without its newline."""
        raise NotImplementedError

    def from_daemon(self, lines: bytes) -> bytes:
        raise NotImplementedError

    def link_lost(self, error: GatewayError) -> bytes:
        """Whatever cannot be repeated on the next link gets the error."""
        raise NotImplementedError

    def fail_unsent(self, error: GatewayError) -> bytes:
        raise NotImplementedError

    def give_up(self, error: GatewayError) -> bytes:
        raise NotImplementedError

    def refuse_too_large(self, data: bytes) -> bytes:
        """In place of `from_client`: a WebSocket would hang up on the line itself."""
        (request_id, answer_id), error = leading_ids(data), too_large().to_wire()
        if answer_id is not None:
            self.from_client(line(id=answer_id, error=error)[:-1])
        return line(id=request_id, error=error)

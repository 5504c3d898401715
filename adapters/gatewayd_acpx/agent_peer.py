"""JSON-RPC towards an agent. Its updates are the hot path, so they are taken in bulk and never fully parsed."""

import asyncio
import math
from collections.abc import Callable
from typing import Literal

import msgspec
import structlog

from gatewayd.codec import MAX_DEPTH, check_shape, decode, encode
from gatewayd.errors import GatewayError, RemoteError
from gatewayd.redaction import without_known_keys
from gatewayd.rpc.channel import Channel
from gatewayd.rpc.peer import Peer, RequestId
from gatewayd.shapes import dig

log = structlog.get_logger()


class _Params(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    session_id: str
    update: msgspec.Raw


class _Update(msgspec.Struct, gc=False):
    method: Literal["session/update"]
    params: _Params
    id: None = None


_decode_update = msgspec.json.Decoder(_Update).decode


def _valid_utf8(line: bytes) -> bytes:
    """Raw lets invalid UTF-8 through, and one bad byte in a text frame would make a browser hang up."""
    try:
        line.decode()
    except UnicodeDecodeError:
        return line.decode(errors="replace").encode()
    return line


def _unusual_update(line: bytes) -> tuple[object, bytes] | None:
    """The session id and journal entry of an update with more params, or with a lone surrogate."""
    try:
        message = decode(line) if b"update" in line else {}
    except GatewayError:
        return None
    if dig(message, "method") != "session/update" or "id" in message or dig(message, "params", "update") is None:
        return None
    params = message["params"]
    session_id, update = params.pop("sessionId", None), params.pop("update")
    return session_id, encode(update) + (b"," + encode(params)[1:-1] if params else b"")


class AgentPeer(Peer):
    max_unread_bytes = math.inf  # an agent that is busy writing does not read, and waiting for it would deadlock

    def __init__(
        self,
        channel: Channel,
        lease_id: str,
        on_updates: Callable[[list[bytes]], None],
        on_unusable: Callable[[GatewayError], None],
    ) -> None:
        super().__init__(channel)
        self.session_id: str | None = None  # None while the agent has yet to tell
        self.output_ended = asyncio.Event()
        self.keys: dict[str, str] = {}  # those that the agent was given, with their names
        self._lease_id = lease_id
        self._on_updates = on_updates
        self._on_unusable = on_unusable
        self._noise = 0

    def receive(self, messages: list[bytes]) -> None:
        super().receive(messages if all(map(bytes.isascii, messages)) else list(map(_valid_utf8, messages)))

    def reject(self, error: GatewayError, message_start: bytes) -> None:
        # A message past a limit may have been the answer that a turn is waiting for.
        if error.reason in ("message_too_large", "too_deep", "too_many_values"):
            self._on_unusable(GatewayError(error.reason, f"The agent sent a message that was refused. {error.message}"))
        else:
            self._skip(error.reason, len(message_start))

    def _error_from(self, error: object) -> RemoteError:
        """Providers quote the key that they refuse, and an error is stored and shown to every viewer."""
        return RemoteError(without_known_keys(error, self.keys))

    def _refuse(self, request_id: RequestId, error: GatewayError) -> None:
        self._skip(error.reason, None)  # JSON that is not JSON-RPC: a log line, most likely

    def _take_batch(self) -> None:
        inbox, ours = self._inbox, self.session_id
        entries: list[bytes | msgspec.Raw] = []
        session_id: object
        entry: bytes | msgspec.Raw
        while inbox:
            line = inbox[0]
            try:
                if len(line) > 2 * MAX_DEPTH:
                    check_shape(line)
                params = _decode_update(line).params
                session_id, entry = params.session_id, params.update
            except GatewayError:
                break
            except msgspec.DecodeError:
                if not (unusual := _unusual_update(line)):
                    break
                session_id, entry = unusual
            inbox.popleft()
            if session_id == ours or ours is None:
                entries.append(entry)
            else:
                self._skip("update_for_another_session", len(line))
        if entries:
            self._on_updates(b"\n".join(entries).split(b"\n"))  # faster than `bytes` on each

    def _input_finished(self) -> None:
        self.output_ended.set()  # the runtime fails what is pending, once it knows the exit status

    def _skip(self, reason: str, size: int | None) -> None:
        self._noise += 1
        if self._noise.bit_count() == 1:  # the 1st, 2nd, 4th, … Never the text, which may hold a prompt or a key.
            log.warning("agent.noise_skipped", lease_id=self._lease_id, reason=reason, bytes=size, nth=self._noise)

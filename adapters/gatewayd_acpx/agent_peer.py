"""JSON-RPC towards an agent, and the position in its spool up to which every line has had its effect."""

import asyncio
from collections.abc import Callable
from typing import Any

import structlog

from gatewayd.backend import RuntimeEvents
from gatewayd.errors import GatewayError, RemoteError
from gatewayd.redaction import without_known_keys
from gatewayd.rpc.peer import Batch, Peer, Request
from gatewayd.shapes import Json, RequestId, dig
from gatewayd_acpx.pipes import PipeChannel
from gatewayd_acpx.spool import Spool
from gatewayd_acpx.updates import Updates, valid_utf8

_MAX_START_BYTES = 64 * 1024
_MAX_UNSTORED_BYTES = 16 * 1024 * 1024  # of updates that wait in memory while the database is locked

log = structlog.get_logger()


class AgentPeer(Peer):
    channel: PipeChannel
    events: RuntimeEvents

    def __init__(
        self,
        channel: PipeChannel,
        lease_id: str,
        on_unusable: Callable[[GatewayError], None],
        store_is_locked: Callable[[], bool],
    ) -> None:
        super().__init__(channel)
        self.session_id: str | None = None  # None while the agent has yet to tell
        self.output_ended = asyncio.Event()
        self.keys: dict[str, str] = {}  # those that the agent was given, with their names
        self.position = self.stored_position = 0  # in the spool
        self.prompt_id: int | None = None
        self.is_left_over = False  # the agent is gone, and only its spool is being read
        self.on_start: Callable[[bytes], None] | None = None  # while the last daemon's spool is being read
        self._line_in_hand = 0  # its length
        self._prompt_in_hand: RequestId = None  # the id of the prompt that it answers
        self._lease_id = lease_id
        self._on_unusable = on_unusable
        self._store_is_locked = store_is_locked
        self._updates = Updates(lambda size: self._skip("update_for_another_session", size))
        self._noise = 0
        channel.takes_as_text = self._takes_as_text

    @property
    def awaits_only_a_prompt(self) -> bool:
        return self._asked.keys() <= {self.prompt_id}

    def receive(self, messages: list[bytes]) -> None:
        if self._pumping or self.closed:
            super().receive(messages)
            return
        self._inbox.extend(messages)
        self._take_batch()
        if self._inbox:  # mostly it is not, and then there is nothing to pump
            self._pump()

    def begin_spool(self, directory: str) -> None:
        self.finish_line()  # or the next bookmark would lie before the spool's start
        self.channel.begin_spool(Spool(directory, self.position), self._inbox)

    def spool_start(self, start: bytes) -> bool:
        """Only between two lines, when all that has been read has had its effect."""
        spool = self.channel.spool
        if spool is None or spool.end != self.position or len(start) > _MAX_START_BYTES:
            return False
        line = b"\0%d %d %b\n" % (self.position, self.next_request_id, start)
        if not self.channel.add_to_spool(line):
            return False
        self.position += len(line)
        return True

    def ask_again(self, request: Request) -> None:
        self._accept(request, None)

    async def handled_all(self) -> None:
        await asyncio.sleep(0)
        while self._pumping:
            await asyncio.sleep(0)

    def finish_line(self) -> None:
        """A line that is no update has its effect in a task, and the position must not pass it before."""
        self.position += self._line_in_hand
        if self._prompt_in_hand == self.prompt_id:
            self.prompt_id = None
        self._line_in_hand, self._prompt_in_hand = 0, None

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

    def _must_wait(self) -> bool:
        """Never for the agent to read: one that is busy writing does not, and that would deadlock."""
        line = self._inbox[0]
        may_write = b'"id"' in line or b"cancel_request" in line or b"update" in line
        return may_write and self._store_is_locked()

    def _dispatch(self, data: bytes) -> None:
        self._line_in_hand = len(data)
        # A start names its own position, so nothing that an agent happens to print can pass for one.
        if self.on_start and data.startswith(b"\0%d " % self.position) and not data.endswith(b"\0\n"):
            _, prompt_id, start = data.split(b" ", 2)
            self.prompt_id = int(prompt_id)
            self.next_request_id = max(self.next_request_id, self.prompt_id + 1)
            self.finish_line()
            self.on_start(start)
        else:
            super()._dispatch(valid_utf8(data))

    def _route(self, message: Any, batch: Batch | None = None) -> None:
        # An agent that is gone needs no answers, and without its keys an error of its could not be redacted.
        if not self.is_left_over or dig(message, "result") is not None:
            super()._route(message, batch)

    def _settle(self, request_id: RequestId, response: Json) -> None:
        self._prompt_in_hand = request_id
        super()._settle(request_id, response)

    async def _answer(self, request: Request, batch: Batch | None) -> None:
        await super()._answer(request, batch)
        self.channel.when_written(lambda: self.events.answered(request.id))

    def _takes_as_text(self, data: bytes) -> bool:
        """The short way, for a read that only goes on with an answer or a thought. Nearly all reads are such."""
        if self._pumping or self.closed:
            return False
        entries = self._updates.text_chunks(data)
        if entries and self.events.takes_more_text(entries, len(data)):
            self.position += len(data)
            return True
        return False

    def _take_batch(self) -> None:
        if self._line_in_hand:
            self.finish_line()
        inbox = self._inbox
        has_room = self.channel.spool is not None and self.position - self.stored_position < _MAX_UNSTORED_BYTES
        if not inbox or (not has_room and self._store_is_locked()):
            return
        entries, heads, size = self._updates.take(inbox, self.session_id)
        self.position += size
        if entries:
            self.events.updates(entries, heads)

    def _input_finished(self) -> None:
        self.output_ended.set()  # the runtime fails what is pending, once it knows the exit status

    def _skip(self, reason: str, size: int | None) -> None:
        self._noise += 1
        if self._noise.bit_count() == 1:  # the 1st, 2nd, 4th, … Never the text, which may hold a prompt or a key.
            log.warning("agent.noise_skipped", lease_id=self._lease_id, reason=reason, bytes=size, nth=self._noise)

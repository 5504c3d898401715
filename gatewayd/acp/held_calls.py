"""The part of a replay that waits for its tool calls' last updates.

A broken link takes a replay up with the entries as they are stored. So a piece never ends between two updates that
were merged, or the editor would get a command's output twice.
"""

from dataclasses import dataclass, field

from gatewayd.acp.merged_call import MergedCall
from gatewayd.control.transcript.entries import TOOL_KINDS, heads_of
from gatewayd.control.transcript.loose_ends import FINISHED
from gatewayd.heads import Head

_HELD_BYTES = 4 * 1024 * 1024
# So that very many small ones cannot hold the loop when they are sent together.
_CALL_BYTES, _MESSAGE_BYTES = 2048, 128


def mentions_a_call(messages: list[bytes]) -> bool:
    return b"toolCallId" in b"".join(messages)


@dataclass(eq=False, slots=True)
class _Held:
    """A call, and the other messages up to the next."""

    id: str
    call: MergedCall
    seq_before: int
    last_touched: int  # the seq before its last update
    is_open: bool
    followed_by: list[bytes] = field(default_factory=list)
    call_bytes: int = 0
    following_bytes: int = 0


class HeldCalls:
    """Add the messages of one read of the journal, and then release what no longer waits."""

    def __init__(self, after: int, *, for_terminals: bool) -> None:
        self._for_terminals = for_terminals
        self._ready: list[bytes] = []  # what came before the first held call
        self._held: list[_Held] = []
        self._by_id: dict[str, _Held] = {}  # those that an update would go into
        self._read_began = after
        self._largest = 0  # of the entries held: one call may be larger than the whole allowance

    def add(self, messages: list[bytes], seqs_before: list[int]) -> None:
        touched = set()
        for message, head, seq_before in zip(messages, heads_of(messages), seqs_before, strict=True):
            if head.tool_call_id is not None and head.kind in TOOL_KINDS:
                touched.add(self._add_to_call(head.tool_call_id, message, head, seq_before))
            else:
                self._stop_merging(head.tool_call_id)  # nothing may overtake an unknown kind of update about it
                self.add_others([message])
        for held in touched:
            held.call_bytes = held.call.size + _CALL_BYTES

    def add_others(self, messages: list[bytes]) -> None:
        if self._held:
            self._held[-1].followed_by += messages
            self._held[-1].following_bytes += sum(map(len, messages)) + _MESSAGE_BYTES * len(messages)
        else:
            self._ready += messages

    def release(self, reached: int) -> tuple[list[bytes], int]:
        """`reached` is the seq that the added messages reach. Return a piece, and the seq that it reaches."""
        count = self._releasable(wait_for_open=True)
        if self._is_too_much_without(count):
            count = self._releasable(wait_for_open=False)
        if self._is_too_much_without(count):
            count = len(self._held)
        self._read_began = reached
        return self._take(count), self._held[0].seq_before if self._held else reached

    def release_all(self) -> list[bytes]:
        return self._take(len(self._held))

    def _add_to_call(self, call_id: str, message: bytes, head: Head, seq_before: int) -> _Held:
        if head.kind == "tool_call":  # agents reuse ids from turn to turn, so a start is always a new call
            self._stop_merging(call_id)
        if held := self._by_id.get(call_id):
            held.call.add(message)
        else:
            held = _Held(call_id, MergedCall(message, for_terminals=self._for_terminals), seq_before, seq_before, True)
            self._held.append(held)
            self._by_id[call_id] = held
        held.last_touched = seq_before
        if head.status is not None:
            held.is_open = head.status not in FINISHED
        self._largest = max(self._largest, len(message))
        return held

    def _stop_merging(self, call_id: str | None) -> None:
        if call_id is not None and (held := self._by_id.pop(call_id, None)):
            held.is_open = False

    def _releasable(self, *, wait_for_open: bool) -> int:
        """How many of the oldest can go. A finished call waits one more read: Claude adds to it afterwards."""
        count, touched = 0, -1
        for index, held in enumerate(self._held):
            if touched < held.seq_before:
                count = index
            if (held.is_open and wait_for_open) or held.last_touched >= self._read_began:
                return count
            touched = max(touched, held.last_touched)
        return len(self._held)

    def _is_too_much_without(self, count: int) -> bool:
        size = sum(held.call_bytes + held.following_bytes for held in self._held[count:])
        return size > _HELD_BYTES + 2 * self._largest

    def _take(self, count: int) -> list[bytes]:
        piece, self._ready = self._ready, []
        for held in self._held[:count]:
            piece += held.call.entries() + held.followed_by
            if self._by_id.get(held.id) is held:
                del self._by_id[held.id]
        del self._held[:count]
        if not self._held:
            self._largest = 0
        return piece

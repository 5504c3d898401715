"""The tool calls that a journal has left open, so that none reads as running once nothing can finish it."""

from itertools import chain

from gatewayd.control.transcript.entries import TOOL_KINDS, answer_entry, heads_of, update_entry
from gatewayd.control.transcript.feed import Feed
from gatewayd.control.transcript.folding import APPROVAL_ANSWERED, APPROVAL_ASKED
from gatewayd.heads import Head, parse
from gatewayd.shapes import Json, dig
from gatewayd.store.batch import Batch

FINISHED = ("completed", "failed")


class LooseEnds:
    """While any may be open the store has a mark of where they begin, from which `reload` reads after a crash."""

    __slots__ = ("_feed", "_opened_at", "is_marked")

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._opened_at: dict[str, int] = {}  # toolCallId -> seq
        self.is_marked = False

    def note(self, heads: list[Head]) -> None:
        """Before their entries are appended."""
        self._note(heads, self._feed.head + 1)
        if self._opened_at:
            self.mark()

    def append_own(self, entry: bytes) -> None:
        """A tool call of gatewayd's, or an update of one."""
        self.note(heads_of([entry]))
        self._feed.append("system", [entry])

    def mark(self) -> None:
        if not self.is_marked:
            self._feed.journal.mark_loose_ends(self._feed.row_id, self._feed.head + 1)
            self.is_marked = True

    def is_open(self, call_id: str) -> bool:
        return call_id in self._opened_at

    def calls_after(self, seq: int) -> list[str]:
        return [call_id for call_id, opened_at in self._opened_at.items() if opened_at > seq]

    def fail_calls(self, after: int = 0) -> None:
        if calls := self.calls_after(after):
            self._feed.append(
                "system", [update_entry("tool_call_update", toolCallId=each, status="failed") for each in calls]
            )
            for call_id in calls:
                del self._opened_at[call_id]

    def unmark_if_none(self) -> None:
        """The caller knows that it is marked, and that no approval is open."""
        if not self._opened_at:
            self._feed.journal.unmark_loose_ends(self._feed.row_id)
            self.is_marked = False

    def reload(self, from_seq: int) -> dict[str, Json]:
        """What the last daemon left open. Return its unanswered approvals, by id."""
        feed, self.is_marked = self._feed, True
        asked: dict[str, Json] = {}
        for batch in chain.from_iterable(feed.journal.forward(feed.row_id, from_seq - 1, feed.head)):
            self.read(batch, asked)
        return asked

    def read(self, batch: Batch, asked: dict[str, Json]) -> None:
        """One that is already in a journal. `asked` is kept up with the approvals that have no answer so far."""
        self._note(heads_of(batch.entries), batch.first_seq)
        for update in map(parse, batch.entries if batch.role == "system" else ()):
            if update["sessionUpdate"] == APPROVAL_ASKED:
                asked[str(update.get("approvalId"))] = update
            elif update["sessionUpdate"] == APPROVAL_ANSWERED:
                asked.pop(str(update.get("approvalId")), None)

    def give_up(self, asked: dict[str, Json]) -> None:
        """On approvals that nothing waits for any more, and on their tool calls."""
        if asked:
            self._feed.append("system", [answer_entry(*each, "gatewayd") for each in asked.items()], mixed=True)
        for call_id in (str(dig(update, "toolCall", "toolCallId")) for update in asked.values()):
            if self.is_open(call_id):
                self.append_own(update_entry("tool_call_update", toolCallId=call_id, status="failed"))

    def _note(self, heads: list[Head], first_seq: int) -> None:
        for seq, head in enumerate(heads, first_seq):
            if head.tool_call_id is None or head.kind not in TOOL_KINDS:
                continue
            if head.status in FINISHED:
                self._opened_at.pop(head.tool_call_id, None)
            elif head.kind == "tool_call":
                self._opened_at[head.tool_call_id] = seq
            elif head.status is not None:
                self._opened_at.setdefault(head.tool_call_id, seq)

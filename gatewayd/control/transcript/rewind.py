"""The journal as messages, from the newest back, so that reading its end costs the same however long it is.

Each piece of the journal is folded forward. What it leaves without a beginning is folded onto the piece before it.
"""

from collections.abc import Callable, Iterable, Iterator

from gatewayd.control.transcript.feed import Feed
from gatewayd.control.transcript.folding import Folder, Part
from gatewayd.control.transcript.parts import parts_of
from gatewayd.store.batch import Batch

Trim = Callable[[Part], Part | None]  # gives what is wanted of a part


class Rewind:
    """Reads the entries from `through` down to, but not including, `after`."""

    def __init__(
        self, feed: Feed, after: int, through: int, trim: Trim = lambda part: part, *, with_calls: bool = True
    ) -> None:
        self.text_through = through  # above this seq only tool calls are read
        # What has been read of messages that may begin further back.
        self.loose_text: Part | None = None
        self.loose_calls: list[Part] = []
        self._pieces = feed.journal.backward(feed.row_id, after, through)
        self._trim = trim
        self._with_calls = with_calls

    @property
    def loose(self) -> list[Part]:
        return [self.loose_text, *self.loose_calls] if self.loose_text else self.loose_calls

    def step(self) -> list[Part] | None:
        """Read one piece, and return the messages that are now whole, the newest first; None at the beginning."""
        batches = next(self._pieces, None)
        if batches is None:
            return None
        folder, parts = Folder(), [*self._parts(batches)]
        begun = _fold(folder, parts)
        for message in begun:  # or each step would copy every chunk of a long message
            message.pieces = ["".join(message.pieces)] if message.pieces else []
        begun += _fold(folder, self.loose)
        first = parts[0] if parts else self.loose_text
        self.loose_text = first if first and first.kind not in ("tool_call", "plan") else None
        self.loose_calls = [part for part in begun if _lacks_start(part)]
        return [part for part in reversed(begun) if part is not self.loose_text and not _lacks_start(part)]

    def _parts(self, newest_first: list[Batch]) -> Iterator[Part | None]:
        """None is a place where text does not go on."""
        for batch in reversed(newest_first):
            for part in parts_of(batch, self.text_through, with_calls=self._with_calls):
                yield part and self._trim(part)


def _fold(folder: Folder, parts: Iterable[Part | None]) -> list[Part]:
    """Return the messages that begin among these parts."""
    begun = []
    for part in parts:
        if part is None:
            folder.end_message()
        elif folder.add(part) is part:
            begun.append(part)
    return begun


def _lacks_start(part: Part) -> bool:
    return part.call is not None and not part.starts_call

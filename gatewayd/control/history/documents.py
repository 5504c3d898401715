"""What can be found of a journal: prompts, answers, and the titles and paths of tool calls."""

from dataclasses import dataclass

from gatewayd.control.transcript.folding import Folder, Part
from gatewayd.control.transcript.parts import parts_of
from gatewayd.shapes import Json, objects
from gatewayd.store.batch import Batch


@dataclass(slots=True)
class Findable:
    message: Part
    through: int  # reading this far gives all of its text

    @property
    def text(self) -> str:
        return self.message.text if self.message.call is None else "\n".join(self.message.call.values())


class Reader:
    """Takes batches in order."""

    def __init__(self) -> None:
        self.size = 0
        self.open: Findable | None = None  # the last message, if text that comes next would continue it
        self._folder = Folder()
        self._found: dict[Part, Findable] = {}

    @property
    def found(self) -> list[Findable]:
        return [each for each in self._found.values() if each.message.call != {}]

    def read(self, batch: Batch) -> None:
        for part in parts_of(batch):
            if part is None:
                self._folder.end_message()
                self._close(batch.first_seq)
            else:
                self._add(part)
        if self.open:
            self.open.through = batch.last_seq

    def _add(self, part: Part) -> None:
        if part.call is not None:
            part.call = _findable_of(part.call)
        if part.kind != "message":
            part.pieces = []
        known = self._folder.calls.get(part.name) if part.call else None
        is_news = part.call and not (known and known.call and part.call.items() <= known.call.items())
        message = self._folder.add(part)
        if self.open and message is not self.open.message:
            self._close(part.seq)
        if message is part and part.kind in ("message", "tool_call"):
            self._found[part] = Findable(part, part.seq)
            self.open = self._found[part] if part.kind == "message" else None
        elif is_news:
            self._found[message].through = part.seq
        self.size += 100 + sum(map(len, part.pieces))

    def _close(self, next_seq: int) -> None:
        if self.open:
            self.open.through, self.open = next_seq - 1, None


def _findable_of(call: Json) -> Json:
    """A later title replaces an earlier one, and paths add up."""
    paths = (item.get("path") for name in ("locations", "content") for item in objects(call.get(name)))
    fields = {"title": call.get("title"), **{f"path {path}": path for path in paths}}
    return {name: value for name, value in fields.items() if isinstance(value, str) and value}

"""A command's output as text, for a client that cannot show the terminal that another client asked for."""

from gatewayd.codec import encode
from gatewayd.control.transcript.entries import TOOL_KINDS
from gatewayd.control.transcript.folding import Folder, read_update
from gatewayd.control.transcript.loose_ends import FINISHED
from gatewayd.heads import parse
from gatewayd.shapes import dig, objects


class TerminalsAsText:
    """The output is given when the call ends: `content` replaces, so sending it each time would be quadratic."""

    def __init__(self) -> None:
        self._folder = Folder()  # it gets only the calls that have a terminal, and keeps those that have not ended

    def convert(self, entries: list[bytes]) -> list[bytes]:
        return [self._convert(entry) if self._folder.calls or b'"terminal' in entry else entry for entry in entries]

    def _convert(self, entry: bytes) -> bytes:
        update = parse(entry) if b"toolCallId" in entry else {}
        part = read_update(update, "agent") if update.get("sessionUpdate") in TOOL_KINDS else None
        others = [item for item in objects(update.get("content")) if item.get("type") != "terminal"]
        shows_terminal = others != objects(update.get("content"))
        if part is None or not (shows_terminal or part.name in self._folder.calls):
            return entry
        call = self._folder.add(part)
        if shows_terminal:
            update["content"] = others
        if dig(call.call, "status") in FINISHED:
            del self._folder.calls[call.name]
            if call.pieces:
                update["content"] = call.call_with_output()["content"]
        return encode(update)

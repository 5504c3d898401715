"""The updates of one tool call as one, which leaves an editor as they all would."""

from typing import NamedTuple

from gatewayd.codec import decode, encode
from gatewayd.control.transcript.folding import TERMINAL_OUTPUT, call_part
from gatewayd.shapes import Json, dig

# Members of `_meta` whose `data` adds to what came before. Codex has all four.
_APPENDED = (*TERMINAL_OUTPUT, "terminal_input", "mcp_output_delta")
_TERMINAL_EXIT = "terminal_exit"
_RUN_BYTES, _PIECE_BYTES = 1024, 64  # what Python needs for each, beside its text
_BEFORE_AN_ENTRY = b'{"update":'


class _Appended(NamedTuple):
    """Consecutive pieces of one member of `_meta`."""

    name: str
    fields: Json  # other than `data`
    pieces: list[str]


class MergedCall:
    """It may begin with the `tool_call`, or with an update if that was sent earlier."""

    def __init__(self, entry: bytes, *, for_terminals: bool) -> None:
        self._for_terminals = for_terminals
        self._only: bytes | None = entry  # which is neither parsed nor changed, unless another follows
        self._kind = ""
        self._fields: Json = {}
        self._meta: Json = {}
        self._other_params: Json = {}
        self._appended: list[_Appended] = []
        self._appended_bytes = 0
        self._sources: dict[tuple[str, ...], tuple[int, int]] = {}  # by field: which entry last set it, and its size
        self._count = 0

    @property
    def size(self) -> int:
        """About the bytes that it holds. An entry counts until all that it set has been replaced."""
        if self._only:
            return len(self._only)
        return self._appended_bytes + sum(size for _, size in set(self._sources.values()))

    def add(self, entry: bytes) -> None:
        if self._only:
            self._apply(self._only)
            self._only = None
        self._apply(entry)

    def entries(self) -> list[bytes]:
        """Zed makes a terminal for a `tool_call`, and reads its output and its exit only from updates."""
        if self._only:
            return [self._only]
        meta = self._meta.copy()
        later = [{name: {**fields, "data": "".join(pieces)}} for name, fields, pieces in self._appended]
        if not self._for_terminals:
            meta |= {name: value for each in later for name, value in each.items()}
            later = []
        elif _TERMINAL_EXIT in meta:
            later = later or [{}]
            later[-1][_TERMINAL_EXIT] = meta.pop(_TERMINAL_EXIT)
        named = {"toolCallId": self._fields["toolCallId"]}
        first = self._entry(self._kind, self._fields | ({"_meta": meta} if meta else {}))
        return [first, *(self._entry("tool_call_update", named | {"_meta": each}) for each in later)]

    def _apply(self, entry: bytes) -> None:
        params = decode(b"%b%b}" % (_BEFORE_AN_ENTRY, entry))
        update = params.pop("update")
        self._kind = self._kind or update["sessionUpdate"]
        fields = call_part(update).call or {}
        meta = fields.pop("_meta") if isinstance(fields.get("_meta"), dict) else {}
        self._fields |= fields
        self._other_params |= params
        paths: list[tuple[str, ...]] = [*((name,) for name in fields), *(("params", name) for name in params)]
        for name, value in meta.items():
            if name in _APPENDED and isinstance(dig(value, "data"), str):
                self._append(name, value)
            elif isinstance(value, dict):  # Claude gives the members of its `claudeCode` in different updates
                before = self._meta.get(name)
                self._meta[name] = before | value if isinstance(before, dict) else value
                paths += [("_meta", name, member) for member in value]
            else:
                self._meta[name] = value
                paths.append(("_meta", name))
        self._count += 1
        self._sources |= dict.fromkeys(paths, (self._count, len(entry)))

    def _append(self, name: str, fields: Json) -> None:
        data = fields.pop("data")
        if self._for_terminals:  # which show how input and output took turns
            run = next((each for each in self._appended[-1:] if (each.name, each.fields) == (name, fields)), None)
        else:
            run = next((each for each in self._appended if each.name == name), None)
        if run is None:
            self._appended.append(run := _Appended(name, fields, []))
            self._appended_bytes += _RUN_BYTES + len(encode(fields))
        run.pieces.append(data)
        self._appended_bytes += _PIECE_BYTES + len(data)

    def _entry(self, kind: str, fields: Json) -> bytes:
        params = {"update": {"sessionUpdate": kind, **fields}, **self._other_params}
        return encode(params)[len(_BEFORE_AN_ENTRY) : -1]

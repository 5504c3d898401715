"""The end of a live agent's journal, which is safe in its spool and goes into the database late and in bulk."""

from collections.abc import Callable

from msgspec.structs import replace

from gatewayd.backend import Runtime
from gatewayd.store.batch import Batch, Role
from gatewayd.store.packing import pack_ahead

_ROW_BYTES = 64 * 1024


class Tail:
    """Every commit to that journal takes the tail and the bookmark along, so a replay numbers the rest as it was."""

    __slots__ = ("_row_bytes", "batches", "is_open", "runtime", "size", "write_bookmark", "writes")

    def __init__(self, write_bookmark: Callable[[], None], runtime: Runtime) -> None:
        self.write_bookmark = write_bookmark
        self.runtime = runtime
        self.batches: list[Batch] = []
        self.writes: dict[str, Callable[[], None]] = {}  # what else follows from the spool; a later one replaces
        self.size = 0
        self.is_open = True  # to more; not while the database lacks something that a replay depends on
        self._row_bytes = 0

    def add(self, batch: Batch) -> None:
        size = sum(map(len, batch.entries))
        if self.lengthen(batch.role, batch.entries, size):
            self.batches[-1].mixed |= batch.mixed
        else:
            self.batches.append(batch)
            self.size += size
            self._row_bytes = size
            if size > _ROW_BYTES:  # so it will not be lengthened
                batch.packed = pack_ahead(batch.entries)

    def lengthen(self, role: Role, entries: list[bytes], size: int) -> bool:
        """Add to the last batch, if that has this role and the room."""
        if not self.batches or (last := self.batches[-1]).role != role or self._row_bytes + size > _ROW_BYTES:
            return False
        last.entries += entries
        last.last_seq += len(entries)
        last.kinds = None
        self.size += size
        self._row_bytes += size
        return True

    def take(self) -> Callable[[bool], None]:
        """Empty it for a transaction, and return what to call when that has ended."""
        taken = self.batches, self.writes, self.size
        self.batches, self.writes, self.size = [], {}, 0

        def put_back_unless(committed: bool) -> None:
            self.is_open = committed
            if not committed:
                self.batches, self.writes, self.size = taken

        return put_back_unless

    def between(self, after: int, through: int) -> list[Batch]:
        """The batches that have entries in this range. The last of all may still grow, so it is a copy."""
        found = (batch for batch in self.batches if batch.last_seq > after and batch.first_seq <= through)
        return [replace(batch, entries=batch.entries[:]) if batch is self.batches[-1] else batch for batch in found]

"""Many rows of a journal as one, with nothing lost.

A block is a zstd frame of: a line of JSON with the rows' other columns, and then each row's entries. Entries are
separated by one newline, and rows by two.
"""

import sqlite3
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from compression.zstd import CompressionParameter, ZstdCompressor, compress
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, pairwise, starmap, zip_longest
from operator import eq
from typing import NamedTuple

import msgspec

from gatewayd.store.batch import Batch, Role
from gatewayd.store.packing import decompressed

LARGEST_BYTES = 8 * 1024 * 1024
_USUAL_BYTES = 256 * 1024  # to read one message is to unpack its block
_REPETITION = 50  # what shrinks by this much only repeats what came before, and stays in that block


class _Columns(msgspec.Struct, array_like=True, gc=False):
    """Numbers are stored as steps from the one before, which packs better."""

    seq_steps: list[int]
    time_steps: list[int]
    roles: list[Role]
    mixed: list[bool]


class Packed(NamedTuple):
    last_seq: int
    at: int
    data: bytes


class Block:
    def __init__(self, data: bytes) -> None:
        header, *self._rows = decompressed(data).split(b"\n\n")
        self._columns = msgspec.json.decode(header, type=_Columns)
        self._last_seqs = list(accumulate(self._columns.seq_steps))
        self._times = list(accumulate(self._columns.time_steps))

    def batches(self, after: int, through: int, *, newest_first: bool) -> Iterator[Batch]:
        """Those that have entries in this range."""
        columns, seqs = self._columns, self._last_seqs
        indexes = range(bisect_right(seqs, after), min(bisect_left(seqs, through) + 1, len(seqs)))
        for index in reversed(indexes) if newest_first else indexes:
            entries = self._rows[index].split(b"\n")
            yield Batch(seqs[index], columns.roles[index], columns.mixed[index], self._times[index], entries)


open_block = lru_cache(maxsize=2)(Block)  # a large one is read in many pieces


def pack_blocks(batches: Sequence[Batch]) -> list[Packed]:
    """It takes a while, and is safe in a thread."""
    rows = [b"\n".join(batch.entries) for batch in batches]
    return [_checked(batches[start:end], rows[start:end]) for start, end in pairwise([*_starts(rows), len(rows)])]


def _checked(batches: Sequence[Batch], rows: list[bytes]) -> Packed:
    """It is read back, since one damaged row could spoil all the others of its block."""
    with suppress(TypeError, IndexError, msgspec.DecodeError):
        packed = _pack(batches, rows)
        again = Block(packed.data).batches(0, packed.last_seq, newest_first=False)
        if all(starmap(eq, zip_longest(batches, again))):
            return packed
    raise sqlite3.DatabaseError("a row of the journal is damaged")


def _starts(rows: list[bytes]) -> Iterator[int]:
    """Of each block. A quick compressor reads ahead, a stretch at a time, to see where something new begins."""
    probe = ZstdCompressor(options=_options(level=1, size=sum(map(len, rows))))
    start = size = block_size = 0
    for end, row in enumerate(rows, 1):
        if (size := size + len(row)) >= _USUAL_BYTES or end == len(rows):
            news = probe.compress(b"".join(rows[start:end]), probe.FLUSH_BLOCK)
            if start == 0 or len(news) * _REPETITION > size or block_size >= LARGEST_BYTES:
                block_size = 0
                yield start
            start, size, block_size = end, 0, block_size + size


def _pack(batches: Sequence[Batch], rows: list[bytes]) -> Packed:
    columns = _Columns(
        _steps([batch.last_seq for batch in batches]),
        _steps([batch.at for batch in batches]),
        [batch.role for batch in batches],
        [batch.mixed for batch in batches],
    )
    text = b"\n\n".join([msgspec.json.encode(columns), *rows])
    return Packed(batches[-1].last_seq, batches[0].at, compress(text, options=_options(level=9, size=len(text))))


def _steps(numbers: list[int]) -> list[int]:
    return [number - before for before, number in pairwise([0, *numbers])]


def _options(level: int, size: int) -> dict[int, int]:
    options: dict[int, int] = {CompressionParameter.compression_level: level, CompressionParameter.checksum_flag: 1}
    if size > 2 * _USUAL_BYTES:
        options[CompressionParameter.window_log] = min(size, LARGEST_BYTES - 1).bit_length()
        options[CompressionParameter.enable_long_distance_matching] = 1
        if level > 1:  # its tables would take 30 MB for a large block
            options |= {CompressionParameter.hash_log: 20, CompressionParameter.chain_log: 19}
    return options

"""A journal row's entries as stored: joined by newlines, and in a zstd frame if they are long."""

import sqlite3

import zstandard

_SHORTEST_PACKED = 4096  # less shares its page with other rows, so packing would save little and slow a turn

_compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress


def pack(entries: list[bytes]) -> bytes:
    text = b"\n".join(entries)
    return _compress(text) if len(text) >= _SHORTEST_PACKED else text


def unpack(stored: bytes) -> list[bytes]:
    """No JSON begins as a frame does."""
    return (decompressed(stored) if stored.startswith(zstandard.FRAME_HEADER) else stored).split(b"\n")


def decompressed(frame: bytes) -> bytes:
    try:
        return zstandard.decompress(frame)
    except (zstandard.ZstdError, MemoryError) as error:  # a damaged header may claim any size
        raise sqlite3.DatabaseError(f"a row of the journal is damaged ({error})") from None

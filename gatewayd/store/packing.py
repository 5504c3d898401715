"""A journal row's entries as stored: joined by newlines, and in a zstd frame if they are long."""

import sqlite3
from compression import zstd
from concurrent.futures import Future, ThreadPoolExecutor

_SHORTEST_PACKED = 4096  # less shares its page with other rows, so packing would save little and slow a turn

_FRAME_HEADER = b"\x28\xb5\x2f\xfd"  # RFC 8878

_OPTIONS: dict[int, int] = {zstd.CompressionParameter.compression_level: 1, zstd.CompressionParameter.checksum_flag: 1}

_on_the_loop, _in_the_thread = zstd.ZstdCompressor(options=_OPTIONS), zstd.ZstdCompressor(options=_OPTIONS)
_thread = ThreadPoolExecutor(1)


def pack(entries: list[bytes], compressor: zstd.ZstdCompressor = _on_the_loop) -> bytes:
    text = b"\n".join(entries)
    return compressor.compress(text, compressor.FLUSH_FRAME) if len(text) >= _SHORTEST_PACKED else text


def pack_ahead(entries: list[bytes]) -> Future[bytes]:
    """On another core, while the loop relays. The entries must not change any more."""
    return _thread.submit(pack, entries, _in_the_thread)


def unpack(stored: bytes) -> list[bytes]:
    """No JSON begins as a frame does."""
    return (decompressed(stored) if stored.startswith(_FRAME_HEADER) else stored).split(b"\n")


def decompressed(frame: bytes) -> bytes:
    try:
        return zstd.decompress(frame)
    except zstd.ZstdError as error:
        raise sqlite3.DatabaseError(f"a row of the journal is damaged ({error})") from None

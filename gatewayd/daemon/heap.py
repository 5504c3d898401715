"""glibc's allocator, which by default would map and fault in fresh pages for each copy of a large message."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # <malloc.h>
_LARGEST_REUSED_BYTES = 4 * 1024 * 1024

_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "gnu_get_libc_version")


def reuse_freed_memory() -> None:
    if _IS_GLIBC:
        _libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
        _libc.mallopt(_M_TRIM_THRESHOLD, 4 * _LARGEST_REUSED_BYTES)


def give_back_freed_memory() -> None:
    if _IS_GLIBC:
        _libc.malloc_trim(0)

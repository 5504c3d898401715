"""An agent's output on its way into the database: `<state>/spool/<lease>/`.

`splice` moves bytes from the pipe to a file in one step, so a crash leaves each in one or the other. A position counts
from the spool's first byte for good. The files are segments, each named for the position at which it starts.
"""

import ctypes
import errno
import os
import shutil
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gatewayd.paths import open_private

READ_BYTES = 1024 * 1024  # all that the pipe holds, so that a read mostly ends with a line
_SEGMENT_BYTES = 1024 * 1024
_INPUT = struct.Struct("<q?")  # the last prompt that was written whole; whether a line may be half-written
_SPLICE_F_NONBLOCK = 2
_NO_ATIME = getattr(os, "O_NOATIME", 0)  # or each read would write the inode

_freeing = ThreadPoolExecutor(1)
_libc = ctypes.CDLL(None, use_errno=True)


def _splice_in_libc(source: int, target: int, count: int, at_source: None, at_target: None, flags: int) -> int:
    if not hasattr(_libc, "splice"):
        raise OSError(errno.ENOSYS, "macOS has no splice")
    size: int = _libc.splice(source, at_source, target, at_target, ctypes.c_size_t(count), flags)
    if size < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return size


_splice = getattr(os, "splice", _splice_in_libc)  # portable builds of Python lack it


class Spool:
    def __init__(self, directory: str, position: int = 0) -> None:
        """Opens what is there. Everything before `position` is in the database."""
        self._directory = directory
        for each in (os.path.dirname(directory), directory):
            os.makedirs(each, mode=0o700, exist_ok=True)
        self._starts = sorted(int(name) for name in os.listdir(directory) if name.isdigit()) or [position]
        self._input = open_private(os.path.join(directory, "input"), os.O_RDWR)
        self._segment = self._open(self._starts[-1])
        self.end = self._starts[-1] + os.lseek(self._segment, 0, os.SEEK_END)
        self._splices = True

    def take(self, pipe: int) -> bytes:
        """What the pipe holds, once it is in the spool; nothing at its end. Raises BlockingIOError if it is empty."""
        if (offset := self.end - self._starts[-1]) >= _SEGMENT_BYTES:
            self._begin_segment()
            offset = 0
        if self._splices:
            try:
                size = _splice(pipe, self._segment, READ_BYTES, None, None, _SPLICE_F_NONBLOCK)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOSYS):
                    raise
                self._splices = False  # not on this system, or this file system
            else:
                self.end += size
                return os.pread(self._segment, size, offset)
        self.append(data := os.read(pipe, READ_BYTES))
        return data

    def append(self, data: bytes) -> None:
        while data:
            written = os.write(self._segment, data)
            self.end, data = self.end + written, data[written:]

    def holds(self, position: int) -> bool:
        """A power cut may have taken more of the spool than of the database, or less."""
        return self._starts[0] <= position <= self.end

    def read_from(self, position: int) -> Iterator[bytes]:
        for start in self._starts[:]:
            with open(self._path(start), "rb", buffering=0) as segment:
                segment.seek(max(position - start, 0))
                while position >= start and (data := segment.read(READ_BYTES)):
                    position += len(data)
                    yield data

    def trim(self, position: int, *, wholly: bool) -> None:
        """Everything before `position` has been committed. A segment in use goes only with `wholly`."""
        with suppress(OSError):  # it is tried again after the next commit
            if wholly and self._starts[-1] < position == self.end:
                self._begin_segment()
            while len(self._starts) > 1 and self._starts[1] <= position:
                self._remove(self._starts[0], self._starts[1] - self._starts[0])
                del self._starts[0]

    def note_input(self, sent_prompt: int, is_torn: bool) -> None:
        with suppress(OSError):  # then a crash finds the prompt unsent, which is the safe mistake
            os.pwrite(self._input, _INPUT.pack(sent_prompt, is_torn), 0)

    def noted_input(self) -> tuple[int, bool]:
        data = os.pread(self._input, _INPUT.size, 0)
        return _INPUT.unpack(data) if len(data) == _INPUT.size else (-1, False)

    def close(self) -> None:
        os.close(self._segment)
        os.close(self._input)

    def _begin_segment(self) -> None:
        full, self._segment = self._segment, self._open(self.end)
        self._starts.append(self.end)
        os.close(full)

    def _remove(self, start: int, size: int) -> None:
        """The kernel frees a file's pages at its last close, which need not hold up the loop."""
        last_user = self._open(start) if size >= _SEGMENT_BYTES else None
        try:
            os.unlink(self._path(start))
        finally:
            if last_user is not None:
                _freeing.submit(os.close, last_user)

    def _open(self, start: int) -> int:
        return open_private(self._path(start), os.O_RDWR | _NO_ATIME)

    def _path(self, start: int) -> str:
        return os.path.join(self._directory, str(start))


def remove_spool(directory: str) -> None:
    shutil.rmtree(directory, ignore_errors=True)

"""Reads a JSON file of any size, one value at a time.

The standard library decodes each value: streaming parsers refuse the lone surrogates and huge numbers in transcripts.
"""

import codecs
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from gatewayd.stdlib_json import NUMBER_HOOKS

_READ_BYTES = 256 * 1024
_LONGEST_TOKEN = 16  # other than a string or a run of digits: what ends nearer the buffer's end may have been cut
_NOT_SPACE = re.compile(r"[^ \t\n\r]")

_decode = json.JSONDecoder(**NUMBER_HOOKS).raw_decode


class JsonStream:
    """It keeps its own offset, so several can share a descriptor. Each failure is a `ValueError` for a person."""

    def __init__(self, descriptor: int) -> None:
        self.offset = 0
        self._descriptor = descriptor
        self._decoder: codecs.IncrementalDecoder | None = None
        self._text = ""
        self._at = 0
        self._lines_before = self._columns_before = 0

    def peek(self) -> str:
        """The first character of what comes next; empty at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated string") or self._is_near_end(error.pos)
                if not (may_be_cut and self._read_more()):
                    raise self._invalid(error.msg, error.pos) from None
            except (ValueError, RecursionError) as error:
                raise ValueError(f"It is not valid JSON: {error}.") from None
            else:
                if not (self._is_near_end(end) and self._read_more()):
                    self._at = end
                    return value

    def names(self) -> Iterator[str]:
        """Of the object that comes next. The caller reads each member's value."""
        for _ in self._each("{", "}"):
            if self.peek() != '"':
                raise self._invalid("Expecting property name enclosed in double quotes", self._at)
            name = self.value()
            self._expect(":")
            yield name

    def items(self) -> Iterator[Any]:
        """Of the array that comes next."""
        return (self.value() for _ in self._each("[", "]"))

    def finish(self) -> None:
        if self.peek():
            raise self._invalid("Extra data", self._at)

    def _each(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() != closing:
                self._expect(",")
                yield
        self._expect(closing)

    def _expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._invalid(f"Expecting {mark!r} delimiter", self._at)
        self._at += 1

    def _is_near_end(self, position: int) -> bool:
        return len(self._text) - position < _LONGEST_TOKEN

    def _read_more(self) -> bool:
        """At least as much again as is unread, so that a long value is not parsed over and over."""
        try:
            data = os.pread(self._descriptor, max(_READ_BYTES, len(self._text) - self._at), self.offset)
            self.offset += len(data)
            self._decoder = self._decoder or codecs.getincrementaldecoder(json.detect_encoding(data))("surrogatepass")
            text = self._decoder.decode(data, final=not data)
        except OSError as error:
            raise ValueError(f"It cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError as error:
            byte = self.offset - len(error.object) + error.start
            raise ValueError(f"It is not UTF-8 text (see byte {byte}); save it as UTF-8.") from None
        if data:
            self._lines_before, self._columns_before = self._place(self._at)
            self._text, self._at = self._text[self._at :] + text, 0
        return bool(data)

    def _place(self, position: int) -> tuple[int, int]:
        """How many lines, and how many characters of its own line, come before it."""
        lines = self._text.count("\n", 0, position)
        columns = position - self._text.rfind("\n", 0, position) - 1 if lines else self._columns_before + position
        return self._lines_before + lines, columns

    def _invalid(self, problem: str, position: int) -> ValueError:
        lines, columns = self._place(position)
        return ValueError(f"It is not valid JSON: {problem}: line {lines + 1} column {columns + 1}.")

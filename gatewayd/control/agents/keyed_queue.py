"""Operations with the same key run one at a time, in order; those with different keys run in parallel."""

import asyncio


class KeyedAsyncQueue:
    def __init__(self) -> None:
        self._lines: dict[str, list[_Slot]] = {}  # the first in each line is running

    def __len__(self) -> int:
        return len(self._lines)

    def slot(self, key: str) -> _Slot:
        """Use it with `async with`."""
        return _Slot(self._lines, key)


class _Slot:
    def __init__(self, lines: dict[str, list[_Slot]], key: str) -> None:
        self._lines = lines
        self._key = key
        self._reached_front: asyncio.Event | None = None

    async def __aenter__(self) -> None:
        line = self._lines.setdefault(self._key, [])
        line.append(self)
        if len(line) > 1:
            self._reached_front = asyncio.Event()
            try:
                await self._reached_front.wait()
            except BaseException:
                await self.__aexit__()
                raise

    async def __aexit__(self, *_: object) -> None:
        line = self._lines[self._key]
        line.remove(self)
        if not line:
            del self._lines[self._key]
        elif line[0]._reached_front:
            line[0]._reached_front.set()

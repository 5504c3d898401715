"""Operations with the same key run one at a time, in order; those with different keys run in parallel."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class KeyedAsyncQueue:
    def __init__(self) -> None:
        self._locks: dict[str, asyncio.Lock] = {}
        self._pending: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._locks)

    def pending(self, key: str) -> int:
        """Operations running or waiting."""
        return self._pending[key]

    @asynccontextmanager
    async def slot(self, key: str) -> AsyncIterator[None]:
        lock = self._locks.get(key) or self._locks.setdefault(key, asyncio.Lock())
        self._pending[key] += 1
        try:
            async with lock:
                yield
        finally:
            self._pending[key] -= 1
            if not self._pending[key]:
                del self._pending[key], self._locks[key]

"""Live runtimes by session key, with when each was last used."""

from typing import NamedTuple

from gatewayd.tasks import Clock


class IdleCandidate(NamedTuple):
    key: str
    idle_seconds: float


class RuntimeCache[T]:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._values: dict[str, T] = {}
        self._last_touched_at: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def set(self, key: str, value: T) -> None:
        self._values[key] = value
        self._last_touched_at[key] = self._clock()

    def get(self, key: str) -> T | None:
        if key in self._values:
            self._last_touched_at[key] = self._clock()
        return self._values.get(key)

    def peek(self, key: str) -> T | None:
        return self._values.get(key)

    def pop(self, key: str) -> T | None:
        self._last_touched_at.pop(key, None)
        return self._values.pop(key, None)

    def idle_seconds(self, key: str) -> float:
        return self._clock() - self._last_touched_at[key]

    def collect_idle_candidates(self, max_idle_seconds: float) -> list[IdleCandidate]:
        """The least recently used first."""
        candidates = (IdleCandidate(key, self.idle_seconds(key)) for key in self._values)
        stale = (candidate for candidate in candidates if candidate.idle_seconds >= max_idle_seconds)
        return sorted(stale, key=lambda candidate: -candidate.idle_seconds)

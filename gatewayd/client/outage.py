"""The time for which a gateway has been away: when to try it again, and when to stop waiting."""

PATIENCE_SECONDS = 300.0
COMEBACK_SECONDS = 3  # for a service manager, or the network, before a new request stops waiting for them

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 2
_STEADY_SECONDS = 0.2


class Outage:
    def __init__(self) -> None:
        self.lost_at = self._began_at = -float("inf")
        self._is_new = False

    def link_lost(self, now: float, up_since: float | None) -> None:
        """`up_since` is None for a link that the daemon never took."""
        if self._began_at < 0 or (up_since is not None and not self._keeps_breaking(now, up_since)):
            self._began_at, self._is_new = now, True
        if up_since is not None or self.lost_at < 0:
            self.lost_at = now

    def pause(self, now: float) -> float:
        """None at first. Then a tenth of the outage so far, which is the most that pausing adds to it."""
        is_new, self._is_new = self._is_new, False
        return 0 if is_new else min(max((now - self._began_at) / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def is_too_long(self, now: float) -> bool:
        return now - self._began_at >= PATIENCE_SECONDS

    def _keeps_breaking(self, now: float, up_since: float) -> bool:
        """Links that break as soon as they are made are one outage, or the client would spin for ever."""
        return now - up_since < _STEADY_SECONDS and up_since - self.lost_at < 2 * _LONGEST_PAUSE

"""How often Slurm may be asked."""

from collections.abc import Callable

SOONEST, LATEST = 1.0, 30.0
BURST = 20
SECONDS_A_CALL = 5.0


class Pace:
    """Waits grow while nothing happens. However much does, a burst is followed by one call each `SECONDS_A_CALL`."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._wait = 0.0
        self._last = now()
        self._paid_until = now()
        """Each call moves this on by `SECONDS_A_CALL`. It may be a burst's worth ahead of the clock."""

    def allows(self) -> bool:
        """Say whether Slurm may be asked now. A yes counts as a call."""
        now = self._now()
        if now < self._last + self._wait or now < self._paid_until - BURST * SECONDS_A_CALL:
            return False
        self._paid_until = max(self._paid_until, now) + SECONDS_A_CALL
        self._last = now
        self._wait = min(LATEST, max(SOONEST, self._wait * 1.5))
        return True

    def hurry(self, wait: float = SOONEST) -> None:
        self._wait = wait

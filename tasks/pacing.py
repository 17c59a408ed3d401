"""Keeps all tasks of one process within a share of Prefect Cloud's rate limit, which holds for the whole account."""

import threading
import time

REQUESTS_PER_MINUTE = 90
BURST = 20
_SECONDS_EACH = 60 / REQUESTS_PER_MINUTE


class _Pace:
    def __init__(self) -> None:
        self._lock, self._paid_until = threading.Lock(), 0.0

    def wait(self) -> None:
        """Wait until one more request may be made."""
        with self._lock:
            now = time.monotonic()
            self._paid_until = max(self._paid_until, now) + _SECONDS_EACH
            pause = self._paid_until - now - BURST * _SECONDS_EACH
        time.sleep(max(0, pause))

    def has_spare(self) -> bool:
        """Say whether a request that can be left out would keep no other waiting. A yes counts as that request."""
        with self._lock:
            now = time.monotonic()
            if self._paid_until > now + 4 * _SECONDS_EACH:
                return False
            self._paid_until = max(self._paid_until, now) + _SECONDS_EACH
            return True


pace = _Pace()


def interval(age: float) -> float:
    """Return the seconds between two looks or updates of a run this old. Other processes share the limit too."""
    return min(3 + age / 5, 60)

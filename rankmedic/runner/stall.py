"""Tells a hung rank from a slow one."""

IDLE_SHARE = 0.01
"""The share of one core below which a rank counts as idle. Background threads of a hung process stay under it."""
_MIN_CPU_SECONDS = 0.05


class StallWatch:
    def __init__(self, timeout: float, start_delay: float = 0) -> None:
        self.timeout, self._start_delay = timeout, start_delay
        self._since, self._activity, self._cpu = 0.0, object(), 0.0

    def stalled(self, seconds: float, activity: object, cpu_seconds: float) -> bool:
        """`seconds` is the attempt's age, and `activity` anything that changes when it logs or moves a document."""
        if activity != self._activity or abs(cpu_seconds - self._cpu) > max(
            _MIN_CPU_SECONDS, IDLE_SHARE * self.timeout
        ):
            self._since, self._activity, self._cpu = seconds, activity, cpu_seconds
        return seconds - max(self._since, self._start_delay) >= self.timeout

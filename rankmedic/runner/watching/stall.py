"""Tells a hung rank from a slow one."""

import re

from rankmedic.runner.shared.output import Output

IDLE_SHARE = 0.01
"""The share of one core below which a rank counts as idle. Background threads of a hung process stay under it."""
_MIN_CPU_SECONDS = 0.05
_GLIMPSE_BYTES = 8 << 10
_KNOWN_LINES = 2000
_TIME = re.compile(r"\d{4}[-/]\d\d[-/]\d\d|\d+:\d\d(?::\d\d)?(?:[.,]\d+)?")


class News:
    """Tells output that says something new from a status that is repeated, with or without the time."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._size = self._size_at_news = 0
        self._text_at_news = ""

    def look(self, output: Output) -> int:
        """Return the size of the output when it last had a new line."""
        if output.size != self._size:
            self._size = output.size
            lines = set(_TIME.sub("", output.end(_GLIMPSE_BYTES)).splitlines())
            if not lines or lines - self._known:
                if len(self._known) > _KNOWN_LINES:
                    self._known = set()
                self._known |= lines
                self._size_at_news, self._text_at_news = output.size, output.end()
        return self._size_at_news

    def before_repeats(self, output: Output) -> str | None:
        """Return the output up to its last new line, or None if nothing has followed that."""
        if output.size == self._size_at_news:
            return None
        lines = self._text_at_news.splitlines()
        first_places: dict[str, int] = {}
        for place, line in enumerate(lines):
            first_places.setdefault(_TIME.sub("", line), place)
        kept = lines[: max(first_places.values(), default=0) + 1]
        return "\n".join([*kept, "[after this, the log only repeats earlier lines]\n"])


class StallWatch:
    def __init__(self, timeout: float, start_delay: float = 0) -> None:
        self.timeout = timeout
        self._start_delay = start_delay
        self._since = 0.0
        self._activity = object()
        self._cpu = 0.0

    def stalled(self, seconds: float, activity: object, cpu_seconds: float) -> bool:
        """`seconds` is the attempt's age, and `activity` anything that changes when it logs or moves a document."""
        has_computed = abs(cpu_seconds - self._cpu) > max(_MIN_CPU_SECONDS, IDLE_SHARE * self.timeout)
        if activity != self._activity or has_computed:
            self._since, self._activity, self._cpu = seconds, activity, cpu_seconds
        return seconds - max(self._since, self._start_delay) >= self.timeout

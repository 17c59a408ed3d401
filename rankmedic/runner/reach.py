"""Notes how far an attempt has got, and compares a retry with the attempt before it at the same place in the input."""

import math
import zlib
from collections.abc import Callable
from typing import Any

from rankmedic.model.receipts import Comparison, Reach
from rankmedic.runner.meter import Meter

_GROWTH = 4


class ReachTracker:
    def __init__(
        self, meter: Meter, reader: int | None, earlier: Reach | None, on_progress: Callable[[], None]
    ) -> None:
        """Without a `reader`, the source is the first step to give any. Progress is told ever more rarely."""
        self._meter, self.source, self._earlier, self._on_progress = meter, reader, earlier, on_progress
        self._first: int | None = None
        self._sought = earlier.first if earlier else None
        self._given_then: tuple[int, ...] | None = None
        self._next_report = 1
        meter.on_due = self._on_document
        meter.due[:] = [1 if reader in (None, place) else math.inf for place in range(len(meter.due))]

    def reach(self) -> Reach:
        return Reach(self._meter.given(), self._first)

    def comparison(self) -> Comparison | None:
        earlier = tuple(self._earlier.given) if self._earlier else ()
        if not any(earlier) or len(earlier) != len(self._meter.due):
            return None
        source = next(place for place, given in enumerate(earlier) if given) if self.source is None else self.source
        now = self._given_then or self._meter.given()
        return Comparison(source=source, earlier=earlier, now=now, missed_first=self._sought is not None)

    def _on_document(self, place: int, document: Any) -> None:
        """Called before the source passes a document on, when the later steps are done with those before it."""
        given = self._meter.given()
        if self._first is None or self._sought is not None:
            checksum = zlib.crc32(ascii(getattr(document, "text", ""))[:10_000].encode())
            self._sought = None if checksum == self._sought else self._sought
            if self._first is None:
                self._first, self.source = checksum, place
                self._meter.due[:] = [math.inf] * len(given)
        same_place = sum(self._earlier.given[place : place + 1]) if self._earlier else 0
        if given[place] == same_place:
            self._given_then = given
        if (number := given[place] + 1) >= self._next_report:
            self._next_report *= _GROWTH
            self._on_progress()
        upcoming = (self._next_report, same_place + 1, number + 1 if self._sought is not None else math.inf)
        self._meter.due[place] = min(each for each in upcoming if each > number)

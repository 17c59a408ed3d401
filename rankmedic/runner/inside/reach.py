"""Notes how far an attempt has got, and compares a retry with the attempt before it at the same place in the input."""

import math
import zlib
from collections.abc import Callable
from typing import Any

from rankmedic.model.receipts import Comparison, Reach
from rankmedic.runner.shared.meter import Meter

_GROWTH = 4


class ReachTracker:
    def __init__(
        self, meter: Meter, reader: int | None, earlier: Reach | None, on_progress: Callable[[], None]
    ) -> None:
        """Without a `reader`, the source is the first step that passes a document on.

        `on_progress` is called at the source's documents number 1, 4, 16 and so on, so a long rank calls it seldom.
        """
        self._meter = meter
        self.source = reader
        self._earlier = earlier
        self._on_progress = on_progress
        self._first: int | None = None
        """The checksum of this attempt's first document."""
        self._sought = earlier.first if earlier else None
        """The checksum of the earlier attempt's first document, until this attempt has met that document."""
        self._given_then: tuple[int, ...] | None = None
        """Each step's count at the place in the input where the earlier attempt ended."""
        self._next_report = 1
        meter.on_due = self._on_document
        meter.due[:] = [1 if reader in (None, place) else math.inf for place in range(len(meter.due))]

    def reach(self) -> Reach:
        return Reach(self._meter.given(), self._first)

    def comparison(self) -> Comparison | None:
        earlier = tuple(self._earlier.given) if self._earlier else ()
        if not any(earlier) or len(earlier) != len(self._meter.due):
            return None
        source = self.source
        if source is None:
            source = next(place for place, given in enumerate(earlier) if given)
        now = self._given_then or self._meter.given()
        return Comparison(source=source, earlier=earlier, now=now, missed_first=self._sought is not None)

    def _on_document(self, place: int, document: Any) -> None:
        """Called before the source passes a document on, when the later steps are done with those before it."""
        given = self._meter.given()
        if self._first is None or self._sought is not None:
            checksum = zlib.crc32(ascii(getattr(document, "text", ""))[:10_000].encode())
            if checksum == self._sought:
                self._sought = None
            if self._first is None:
                self._first, self.source = checksum, place
                self._meter.due[:] = [math.inf] * len(given)
        given_earlier = 0
        if self._earlier and place < len(self._earlier.given):
            given_earlier = self._earlier.given[place]
        if given[place] == given_earlier:
            self._given_then = given
        number = given[place] + 1
        if number >= self._next_report:
            self._next_report *= _GROWTH
            self._on_progress()
        upcoming = [self._next_report, given_earlier + 1, math.inf if self._sought is None else number + 1]
        self._meter.due[place] = min(each for each in upcoming if each > number)

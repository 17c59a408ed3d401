"""Reads HTCondor's timestamps, of which some have no year and nearly all have no zone."""

import re
from contextlib import suppress
from datetime import UTC, datetime

STAMP = (
    r"(?:(?:\d\d?/\d\d?(?:/\d\d(?:\d\d)?)?|\d{4}[-/]\d\d[-/]\d\d)[ T]\d\d:\d\d:\d\d|\(?\d{10})"
    r"(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d|\))?"
)
YEARLESS = re.compile(r"(?m)^(?:\d{3} \([\d.]+\) )?\d\d?/\d\d? \d\d:")
HALF_YEAR = 182 * 86400

_DIGITS = re.compile(r"\d+")


class Clock:
    """Reads the stamps of one log, in order. A date without a year gets the one that is nearest to the last stamp."""

    def __init__(self, near: int) -> None:
        self.last = near
        self.guessed_year = False
        self._stamp = ""

    def read(self, stamp: str) -> int | None:
        """Returns seconds since 1970 as if the log's zone were UTC, or None for a date that does not exist."""
        if stamp != self._stamp:
            if (time := self._parse(stamp)) is None:
                return None
            self._stamp, self.last = stamp, time
        return self.last

    def _parse(self, stamp: str) -> int | None:
        numbers = [int(digits) for digits in _DIGITS.findall(stamp)]
        if ":" not in stamp:
            return numbers[0]
        if numbers[0] > 99:
            return _seconds(*numbers[:6])
        month, day, year = numbers[:3]
        if stamp.count("/") == 2:
            return _seconds(year + 2000 if year < 100 else year, month, day, *numbers[3:6])
        self.guessed_year = True
        now = datetime.fromtimestamp(self.last, UTC).year
        times = []
        for year in (now, now + 1, now - 1, now - 2, now - 3):  # 29 February may lie three years back
            if (time := _seconds(year, *numbers[:5])) is not None:
                if abs(time - self.last) <= HALF_YEAR:
                    return time
                times.append(time)
        return min(times, key=lambda time: abs(time - self.last), default=None)


def _seconds(year: int, month: int, day: int, hour: int, minute: int, second: int) -> int | None:
    if 1970 < year < 2300:
        with suppress(ValueError):
            return int(datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp())
    return None


def text_of(time: int) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}"

"""Tells by a file's time which attempts can have written it, where no receipt says. Pure."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import NamedTuple

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.lease import RENEW_SECONDS
from rankmedic.model.events import Result
from rankmedic.model.usage import EngineKind
from rankmedic.storage.files import is_local
from rankmedic.storage.lookup import Found

CLOCK_SLACK = 2
"""Seconds by which a store's times may lag behind ours, since some give whole seconds."""
DISK_SLACK = 0.02
"""Seconds by which a time on a disk may be off, since it comes from a clock that ticks only so often."""


class Period(NamedTuple):
    start: float
    end: float


class Periods:
    def __init__(self, periods: Iterable[Period]) -> None:
        in_order = sorted(periods)
        self._starts = [each.start for each in in_order]
        self._latest_ends = list(accumulate((each.end for each in in_order), max))

    def may_hold(self, found: Found) -> bool:
        """Say whether the file can have been written in any of the periods."""
        if not found.written:
            return bool(self._starts)
        slack = _slack_of(found)
        begun = bisect_right(self._starts, found.written + slack)
        return begun > 0 and self._latest_ends[begun - 1] >= found.written - slack


def _slack_of(found: Found) -> float:
    has_whole_seconds = found.written % 1 == 0  # as on Lustre
    return DISK_SLACK if is_local(found.url) and not has_whole_seconds else CLOCK_SLACK


def open_period(attempt: Attempt) -> Period:
    """Return when the journal had an attempt as running. It cannot have run at any other time."""
    return Period(attempt.started.at, attempt.ended.at if attempt.ended else math.inf)


def running_period(attempt: Attempt, signs_of_life: Mapping[str, float]) -> Period:
    """Return when an attempt ran. A local one whose end nobody saw died with its supervisor."""
    if _has_known_end(attempt):
        return open_period(attempt)
    ended = attempt.ended
    ends = [attempt.started.at]
    if ended and ended.progress:
        ends.append(ended.progress.started + ended.progress.seconds)
    if attempt.started_in in signs_of_life:
        ends.append(signs_of_life[attempt.started_in] + RENEW_SECONDS)
    return Period(attempt.started.at, max(ends))


def with_late_writes(period: Period, attempt: Attempt) -> Period:
    """What a failed attempt had sent may arrive a little after its end."""
    return period if attempt.result is Result.SUCCEEDED else Period(period.start, period.end + CLOCK_SLACK)


def with_slack(period: Period) -> Period:
    """Widen a period for a storage whose clock differs from ours."""
    return Period(period.start - CLOCK_SLACK, period.end + CLOCK_SLACK)


def unwatched_period(attempt: Attempt, signs_of_life: Mapping[str, float]) -> Period | None:
    """Return the time from a local attempt's lost supervisor to the next one, in which any job may have written."""
    if attempt.ended is None or _has_known_end(attempt):
        return None
    return Period(max(attempt.started.at, signs_of_life.get(attempt.started_in, 0)), attempt.ended.at)


def _has_known_end(attempt: Attempt) -> bool:
    """A cluster's job outlives its supervisor, so it may have run until its end was recorded."""
    is_local_attempt = attempt.allocation.engine is EngineKind.LOCAL
    return attempt.ended is not None and (attempt.invocation == attempt.started_in or not is_local_attempt)

"""Lists the nights under a folder: those that ran, those that could not start, and the dates that have neither."""

import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from itertools import pairwise

from rankmedic.journal.files import load_if_whole
from rankmedic.journal.lease import live_holders
from rankmedic.journal.store import read_ledger
from rankmedic.model.history import NightRecord, Standing
from rankmedic.model.layout import EVENTS, REPORTS
from rankmedic.model.report import Report
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently
from rankmedic.text.redact import redact

CLOSING_SECONDS = 2
"""A journal that was written this much later than the last report may hold a run that left none."""
GRACE_SECONDS = 3 * 3600
"""A date counts as missing once its usual start is this long ago."""
MAX_TRAILING_DATES = 400

_DAY = 86_400
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_RUN = re.compile(r"\d{8}T\d{6}Z-\w+")


@dataclass(frozen=True, slots=True)
class _LastRun:
    """The last run in one logging folder."""

    night: NightRecord
    is_closed: bool


def list_nights(stages: Iterable[Folder], refusals: Mapping[str, Report], now: float) -> list[NightRecord]:
    """Return a record for each night and for each date without one, the oldest first."""
    nights = _with_dates(_nights_that_ran(stages))
    have_run = {night.date for night in nights}
    refused = {}
    for run, report in refusals.items():  # the latest of a date counts, unless that date has had a run
        if report.night not in have_run and _DATE.fullmatch(report.night or ""):
            refused[report.night] = NightRecord(Standing.REFUSED, report.night, runs=(run,), reports=(report,))
    nights += refused.values()
    missing = [NightRecord(Standing.MISSING, day) for day in _missing_dates(nights, now)]
    if all(night.date for night in nights):
        return sorted([*nights, *missing], key=lambda night: (night.date, night.runs))
    return [*sorted(nights, key=lambda night: night.runs), *missing]


def _nights_that_ran(stages: Iterable[Folder]) -> list[NightRecord]:
    """Only one stage of a run holds its report and its lease, so the other stages make no night of their own."""
    by_run: dict[str, _LastRun] = {}
    for last in filter(None, concurrently(_last_run, stages)):
        known = by_run.get(last.night.runs[-1])
        if known is None or (known.night.standing is Standing.NO_REPORT and _tells_more(last, known)):
            by_run[last.night.runs[-1]] = last

    reported_by: dict[str, str] = {}
    for run, last in sorted(by_run.items()):
        if last.night.report:
            reported_by |= dict.fromkeys((stage.logging_dir for stage in last.night.report.stages), run)
    nights = []
    for run, last in by_run.items():
        reporter = reported_by.get(last.night.logging_dir or "")
        is_part_of_another = reporter is not None and (last.is_closed or reporter >= run)
        if last.night.report or not is_part_of_another:
            nights.append(last.night)
    return nights


def _tells_more(one: _LastRun, other: _LastRun) -> bool:
    return one.night.standing is not Standing.NO_REPORT or len(one.night.reports) > len(other.night.reports)


def _last_run(folder: Folder) -> _LastRun | None:
    times = {name.removesuffix(".json"): at for name, at in folder.files(REPORTS).items()}
    stored: dict[str, Report] = {}
    for run in sorted(filter(_RUN.fullmatch, times), key=lambda each: (times[each], each)):
        report = load_if_whole(folder, f"{REPORTS}/{run}.json", Report)
        if report and not (report.is_idle and stored):
            stored[run] = report
    dates = [report.night for _, report in sorted(stored.items())]
    runs, standing, is_closed = list(stored), Standing.ENDED, True

    last_event = max(folder.files(EVENTS).values(), default=0)
    if not stored or last_event > max(times.values()) + CLOSING_SECONDS:
        logs = read_ledger(folder).runs
        dates += (log.opened.night for log in logs.values())
        last = next(filter(_RUN.fullmatch, reversed(logs)), None)
        # A closed run without a report found the night complete, as the retry of a flow run does.
        if last and not (stored and logs[last].closed):
            is_closed = logs[last].closed is not None
            standing = Standing.RUNNING if not is_closed and live_holders(folder) else Standing.NO_REPORT
            runs = [*(run for run in runs if run != last), last]
    if not runs:
        return None
    day = next((each for each in dates if each and _DATE.fullmatch(each)), None)
    return _LastRun(NightRecord(standing, day, redact(folder.url), tuple(runs), tuple(stored.values())), is_closed)


def _with_dates(nights: Sequence[NightRecord]) -> list[NightRecord]:
    """Keep the scheduled dates, unless the dates in the folders' names tell more nights apart."""
    scheduled = [night.date for night in nights]
    named = [_date_in(night.logging_dir or "") for night in nights]
    dates = max(scheduled, named, key=lambda days: len(set(days) - {None}))
    return [replace(night, date=day) for night, day in zip(nights, dates, strict=True)]


def _date_in(folder: str) -> str | None:
    with suppress(IndexError, ValueError):
        return str(date.fromisoformat(_DATE.findall(folder)[-1]))
    return None


def _missing_dates(nights: Sequence[NightRecord], now: float) -> list[str]:
    """Return the dates that have no night, at the pace that the others keep, up to the last that is overdue."""
    delays = {}
    for night in nights:
        if night.date and night.began:
            midnight = datetime.fromisoformat(night.date).replace(tzinfo=UTC)
            delays[midnight.toordinal()] = night.began - midnight.timestamp()
    if not delays:
        return []
    days = sorted(delays)
    pace = math.gcd(*(later - earlier for earlier, later in pairwise(days))) or 1
    # Nights that were run long after their dates, as in a backfill, say nothing of the schedule.
    on_time = [delay for delay in delays.values() if -_DAY < delay < 2 * _DAY]
    usual_delay = statistics.median(on_time) if on_time else _DAY
    last_due = datetime.fromtimestamp(now - usual_delay - GRACE_SECONDS, UTC).toordinal()
    end = max(days[-1], min(last_due, days[-1] + pace * MAX_TRAILING_DATES))
    return [str(date.fromordinal(day)) for day in range(days[0], end + 1, pace) if day not in delays]

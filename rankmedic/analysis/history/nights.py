"""Lists the nights under a folder, each with the report that its last run left."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import pairwise

from rankmedic.journal.files import load_if_whole
from rankmedic.journal.store import read_ledger
from rankmedic.model.layout import EVENTS, REPORTS
from rankmedic.model.report import Report
from rankmedic.storage.folder import Folder
from rankmedic.storage.threads import concurrently
from rankmedic.text.redact import redact

CLOSING_SECONDS = 2
"""A journal that was written this much later than the last report may hold a run that left none."""
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_RUN = re.compile(r"\d{8}T\d{6}Z-\w+")


@dataclass(frozen=True, slots=True)
class LastRun:
    run: str
    logging_dir: str
    report: Report | None
    """None if the run has not ended, or its supervisor died."""
    earlier: Mapping[str, Report]
    """The reports of the night's earlier runs, which it resumed or repaired."""
    date: str | None = None
    """The scheduled date of its first run."""

    @property
    def first_run(self) -> str:
        return min([self.run, *self.earlier])

    @property
    def began(self) -> float:
        return datetime.strptime(self.first_run[:15], "%Y%m%dT%H%M%S").replace(tzinfo=UTC).timestamp()

    @property
    def reports(self) -> list[Report]:
        return [*self.earlier.values(), *filter(None, [self.report])]

    @property
    def seconds(self) -> float | None:
        """The time of all the night's runs together."""
        return round(sum(each.seconds or 0 for each in self.reports), 1) if self.reports else None

    @property
    def page(self) -> str | None:
        return f"{self.logging_dir}/{REPORTS}/{self.run}.html" if self.report else None


def last_runs(stages: Iterable[Folder]) -> list[LastRun]:
    """Return the last run of each night, the oldest first. Only one stage of a run holds its report."""
    found: dict[str, LastRun] = {}
    for each in filter(None, concurrently(_last_run, stages)):
        if each.report or each.run not in found:
            found[each.run] = each
    reported_in = {s.logging_dir: run for run, each in sorted(found.items()) if each.report for s in each.report.stages}
    nights = (each for run, each in found.items() if each.report or reported_in.get(each.logging_dir, "") < run)
    started = sorted(nights, key=lambda each: each.first_run)
    days = _days(started)
    return [started[place] for place in sorted(range(len(days)), key=lambda p: str(days[p]))] if all(days) else started


def _days(nights: Sequence[LastRun]) -> list[str | None]:
    """Return the scheduled dates, or those in the folders' names if they tell more nights apart."""
    named = [_date_in(each.logging_dir) for each in nights]
    return max([each.date for each in nights], named, key=lambda days: len(set(days) - {None}))


def _date_in(folder: str) -> str | None:
    with suppress(IndexError, ValueError):
        return str(date.fromisoformat(_DATE.findall(folder)[-1]))
    return None


def _last_run(folder: Folder) -> LastRun | None:
    files = folder.files(REPORTS).items()
    reports = {stem: at for name, at in files if _RUN.fullmatch(stem := name.removesuffix(".json"))}
    run = max(reports, key=lambda each: (reports[each], each), default=None)
    stored = {each: report for each in reports if (report := load_if_whole(folder, f"{REPORTS}/{each}.json", Report))}
    is_open, dates = False, [report.night for _, report in sorted(stored.items())]
    if run is None or max(folder.files(EVENTS).values(), default=0) > reports[run] + CLOSING_SECONDS:
        runs = read_ledger(folder).runs
        run = next(filter(_RUN.fullmatch, reversed(runs)), run)
        dates += (each.opened.night for each in runs.values())
        is_open = run in runs and not runs[run].closed
    if run is None:
        return None
    last, day = stored.pop(run, None), next((each for each in dates if each and _DATE.fullmatch(each)), None)
    return LastRun(run, redact(folder.url), None if is_open else last, stored, day)


def missing_dates(nights: Sequence[LastRun]) -> list[str]:
    """Return the dates between the first night and the last that have none, at the pace that the others keep."""
    days = sorted({date.fromisoformat(day).toordinal() for day in _days(nights) if day})
    pace = math.gcd(*(later - earlier for earlier, later in pairwise(days)))
    return [str(date.fromordinal(day)) for day in sorted({*range(days[0], days[-1], pace)} - {*days})] if pace else []

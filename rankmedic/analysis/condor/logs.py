"""Reads any number of logs, in one pass each, and gives their jobs."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from rankmedic.analysis.condor import events, files, shadow
from rankmedic.analysis.condor.clock import HALF_YEAR, YEARLESS, Clock, text_of
from rankmedic.analysis.condor.jobs import jobs_of
from rankmedic.analysis.condor.merge import clock_offset, merged
from rankmedic.analysis.condor.model import Event, Job, JobId, LogType, Step
from rankmedic.analysis.condor.runs import runs_of
from rankmedic.analysis.condor.secrets import safe_line
from rankmedic.analysis.condor.timelines import MAX_ENTRIES, Timelines
from rankmedic.errors import RankmedicError
from rankmedic.text.words import count, duration, some

_OFFSET_SAMPLE = 1000

T = TypeVar("T")


class Logs:
    """Holds a few words for each relevant line, and works a job out only when it is asked for."""

    def __init__(self, names: Sequence[str], *, only: JobId | None = None, resources: bool = False) -> None:
        """Reads the logs. `only` keeps one job with its lines, and `resources` keeps what is logged of each slot."""
        self._only, self._resources = only, resources
        self._events = {source: Timelines(Event(Step.GAP)) for source in LogType}
        self._lines = {source: Timelines("[lines left out]") for source in LogType}
        self._dated: int | None = None
        self._undated: int | None = None
        self._reused: set[JobId] = set()
        names = list(dict.fromkeys(names))
        if len(names) > 1:  # Logs with years go first, and lend theirs to the others.
            names.sort(key=lambda name: not files.is_stream(name) and bool(YEARLESS.search(files.head(name))))
        self._empty = [name for name in names if not self._read(name)]
        if len(self._empty) == len(names):
            raise RankmedicError(f"{some(names, 3)} {'is' if len(names) == 1 else 'are'} empty")
        ours, theirs = self._events.values()
        shared = islice(sorted(job for job in ours.jobs() if job in theirs.jobs()), _OFFSET_SAMPLE)
        self._offset = clock_offset((ours.of(job), theirs.of(job)) for job in shared)

    def _read(self, name: str) -> bool:
        """Reads one log, and returns False if it is empty."""
        # With no year anywhere, the log is taken to begin within the last twelve months, in any zone.
        clock = Clock(self._dated or int(time.time()) + 86400 - HALF_YEAR)
        began, filled = clock.last, False
        for text in files.pieces(name):
            filled = True
            self._keep(self._events[LogType.SHADOW_LOG], clock, shadow.parse(text))
            self._keep(self._events[LogType.EVENT_LOG], clock, events.parse(text, resources=self._resources))
            if self._only:
                self._keep(self._lines[LogType.SHADOW_LOG], clock, shadow.lines_of(self._only, text))
                self._keep(self._lines[LogType.EVENT_LOG], clock, events.lines_of(self._only, text))
        for source in LogType:
            self._events[source].close()
            self._lines[source].close()
        if clock.guessed_year:
            self._undated = max(self._undated or 0, clock.last)
        elif clock.last != began:
            self._dated = self._dated or clock.last
        return filled

    def _keep(self, timelines: Timelines[T], clock: Clock, found: Iterable[tuple[str, JobId, T]]) -> None:
        for stamp, job, item in found:
            if (self._only is None or job == self._only) and (when := clock.read(stamp)) is not None:
                timelines.add(when, job, item)

    def jobs(self) -> Iterator[Job]:
        """Yields the jobs in the order of their ids."""
        ours, theirs = self._events.values()
        for key in sorted([*ours.jobs(), *(job for job in theirs.jobs() if job not in ours.jobs())]):
            entries = theirs.of(key)
            if self._offset:
                entries = [(when - self._offset, event) for when, event in entries]
            for number, job in enumerate(jobs_of(_name(key), merged(runs_of(ours.of(key)), runs_of(entries)))):
                if number:
                    self._reused.add(key)
                yield job

    def lines(self) -> list[str]:
        """Returns the redacted lines of the job that was asked for: first the ShadowLogs', then the event logs'."""
        entries = (
            entry for timelines in self._lines.values() for job in timelines.jobs() for entry in timelines.of(job)
        )
        return [line for _, text in entries for line in text.split("\n")]

    def warnings(self) -> list[str]:
        """Returns the warnings, which are complete only after `jobs` has been read to its end."""
        found = []
        if self._empty:
            found.append(f"Empty, and left out: {some(map(safe_line, self._empty), 5)}.")
        if self._undated and not self._dated:
            found.append(f"The dates have no year. The logs are taken to end in {text_of(self._undated)[:4]}.")
        if self._offset:
            found.append(
                f"The event log's clock is {duration(abs(self._offset))} {'ahead of' if self._offset > 0 else 'behind'}"
                " the ShadowLog's. Times are the ShadowLog's."
            )
        if self._reused:
            found.append(
                f"{count(len(self._reused), 'id')} stood for more than one job, and each job is listed: "
                f"{some(map(_name, sorted(self._reused)), 5)}. Read the logs of different submit machines separately."
            )
        if long := sorted({job for timelines in self._events.values() for job in timelines.shortened}):
            found.append(
                f"Past {MAX_ENTRIES:,} entries of a job only the first and the last are kept, so errors are missing "
                f"from the middle of {some(map(_name, long), 5)}."
            )
        return found


def _name(job: JobId) -> str:
    return f"{job[0]}.{job[1]}"

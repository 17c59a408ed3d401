"""Reads any number of logs, in one pass each, and gives their jobs."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from rankmedic.analysis.condor import events, files, shadow
from rankmedic.analysis.condor.clock import HALF_YEAR, YEARLESS, Clock, text_of
from rankmedic.analysis.condor.jobs import jobs_of
from rankmedic.analysis.condor.merge import clock_offset, merged
from rankmedic.analysis.condor.model import Job, JobId, Note, Source, Step
from rankmedic.analysis.condor.runs import runs_of
from rankmedic.analysis.condor.secrets import safe_line
from rankmedic.analysis.condor.trails import MAX_ENTRIES, Trails
from rankmedic.errors import RankmedicError
from rankmedic.text.words import count, duration, some

_OFFSET_SAMPLE = 1000

T = TypeVar("T")


class Logs:
    """Holds a few words for each telling line, and works a job out only when it is asked for."""

    def __init__(self, names: Sequence[str], *, only: JobId | None = None, resources: bool = False) -> None:
        """`only` keeps just that job, and its lines too. `resources` keeps what event logs say of each slot."""
        self._only, self._resources = only, resources
        self._notes = {source: Trails(Note(Step.GAP)) for source in Source}
        self._lines = {source: Trails("[lines left out]") for source in Source}
        self._dated: int | None = None
        self._undated: int | None = None
        self._reused: set[JobId] = set()
        names = list(dict.fromkeys(names))
        if len(names) > 1:  # Logs with years go first, and lend theirs to the others.
            names.sort(key=lambda name: not files.is_stream(name) and bool(YEARLESS.search(files.head(name))))
        self._empty = [name for name in names if not self._read(name)]
        if len(self._empty) == len(names):
            raise RankmedicError(f"{some(names, 3)} {'is' if len(names) == 1 else 'are'} empty")
        ours, theirs = self._notes.values()
        shared = islice(sorted(job for job in ours.jobs() if job in theirs.jobs()), _OFFSET_SAMPLE)
        self._offset = clock_offset((ours.of(job), theirs.of(job)) for job in shared)

    def _read(self, name: str) -> bool:
        """False if the log is empty."""
        # With no year anywhere, the log is taken to begin within the last twelve months, in any zone.
        clock = Clock(self._dated or int(time.time()) + 86400 - HALF_YEAR)
        began, filled = clock.last, False
        for text in files.pieces(name):
            filled = True
            self._keep(self._notes[Source.SHADOW_LOG], clock, shadow.notes(text))
            self._keep(self._notes[Source.EVENT_LOG], clock, events.notes(text, resources=self._resources))
            if self._only:
                self._keep(self._lines[Source.SHADOW_LOG], clock, shadow.lines_of(self._only, text))
                self._keep(self._lines[Source.EVENT_LOG], clock, events.lines_of(self._only, text))
        for source in Source:
            self._notes[source].close()
            self._lines[source].close()
        if clock.guessed_year:
            self._undated = max(self._undated or 0, clock.last)
        elif clock.last != began:
            self._dated = self._dated or clock.last
        return filled

    def _keep(self, trails: Trails[T], clock: Clock, found: Iterable[tuple[str, JobId, T]]) -> None:
        for stamp, job, item in found:
            if (self._only is None or job == self._only) and (when := clock.read(stamp)) is not None:
                trails.add(when, job, item)

    def jobs(self) -> Iterator[Job]:
        """In the order of their ids."""
        ours, theirs = self._notes.values()
        for key in sorted([*ours.jobs(), *(job for job in theirs.jobs() if job not in ours.jobs())]):
            entries = theirs.of(key)
            if self._offset:
                entries = [(when - self._offset, note) for when, note in entries]
            for number, job in enumerate(jobs_of(_name(key), merged(runs_of(ours.of(key)), runs_of(entries)))):
                if number:
                    self._reused.add(key)
                yield job

    def lines(self) -> list[str]:
        """Those of the job that was asked for, redacted: first the ShadowLogs', then the event logs'."""
        entries = (entry for trails in self._lines.values() for job in trails.jobs() for entry in trails.of(job))
        return [line for _, text in entries for line in text.split("\n")]

    def warnings(self) -> list[str]:
        """Complete once `jobs` has been gone through."""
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
        if long := sorted({job for trails in self._notes.values() for job in trails.shortened}):
            found.append(
                f"Past {MAX_ENTRIES:,} entries of a job only the first and the last are kept, so errors are missing "
                f"from the middle of {some(map(_name, long), 5)}."
            )
        return found


def _name(job: JobId) -> str:
    return f"{job[0]}.{job[1]}"

"""Gathers each job's entries from logs that may be rotated, overlap, or come in any order."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rankmedic.analysis.condor.model import JobId

MAX_ENTRIES = 2000
"""A log keeps this many entries of one job. Past that the middle goes, so a job that flaps takes bounded memory."""

T = TypeVar("T")


@dataclass(slots=True)
class _Stretch:
    """Marks a part of a log in which time goes forward."""

    first: int
    last: int


class Timelines(Generic[T]):
    def __init__(self, gap: T) -> None:
        self._gap = gap
        # A job has a piece for each stretch that names it: [stretch, time, item, time, item, ...]. Times and items
        # are shared between jobs, so a flat list costs a quarter of what pairs would.
        self._pieces: dict[JobId, tuple[list[Any], ...]] = {}
        self._stretch: _Stretch | None = None
        self._open: dict[JobId, list[Any]] = {}
        self.shortened: set[JobId] = set()

    def add(self, time: int, job: JobId, item: T) -> None:
        stretch = self._stretch
        # `cat ShadowLog*` puts the newest log first. A smaller step back is a clock change, or a slow writer.
        if stretch is None or (time <= stretch.first and time < stretch.last):
            self.close()
            stretch = self._stretch = _Stretch(time, time)
        stretch.last = time
        piece = self._open.get(job)
        if piece is None:
            self._open[job] = [stretch, time, item]
            return
        piece += time, item
        if len(piece) > 2 * MAX_ENTRIES + 1:
            # The first half stays, then a time with the gap for its item, then the last quarter.
            piece[MAX_ENTRIES + 2 : -MAX_ENTRIES // 2] = [self._gap]
            self.shortened.add(job)

    def close(self) -> None:
        """Ends the current stretch, which must be done at the end of each log."""
        while self._open:
            job, piece = self._open.popitem()
            known = self._pieces.get(job, ())
            if piece not in known:
                self._pieces[job] = (*known, piece)
        self._stretch, self._open = None, {}

    def jobs(self) -> Iterable[JobId]:
        return self._pieces.keys()

    def of(self, job: JobId) -> list[tuple[int, T]]:
        """Returns the job's entries in order, and once each however many logs hold them."""
        entries: list[tuple[int, T]] = []
        before: list[_Stretch] = []
        for piece in sorted(self._pieces.get(job, ()), key=lambda piece: (piece[1], piece[0].first, piece[0].last)):
            more = zip(piece[1::2], piece[2::2], strict=True)
            # Two logs that merely meet in one second are a rotation, and their equal lines are different ones.
            overlaps = any(piece[0].first < other.last and other.first < piece[0].last for other in before)
            entries += list(_without(entries, more)) if overlaps else more
            before.append(piece[0])
        return entries


def _without(known: list[tuple[int, T]], entries: Iterable[tuple[int, T]]) -> Iterator[tuple[int, T]]:
    left = Counter(known)
    for entry in entries:
        left[entry] -= 1
        if left[entry] < 0:
            yield entry

"""Counts and times each step from outside it, in memory that the rank shares with its watcher."""

import math
import mmap
import os
from collections.abc import Callable, Iterable, Iterator, Sized
from time import monotonic
from typing import Any

from rankmedic.model.culprits import Suspect
from rankmedic.model.messages import StepCount, StepStatus
from rankmedic.runner.processes import memory_file
from rankmedic.runner.trail import Holding, Trail

# The cells of one step. Calling a step and pulling from it are timed apart, because only the pulls happen inside the
# next step's time. A "since" cell holds the start of a call or pull that is under way.
_YIELDED, _CALL, _CALL_SINCE, _PULL, _PULL_SINCE, _STATUS = range(6)
_CELLS = 6
_STATUSES = (StepStatus.RUNNING, StepStatus.SUCCESS, StepStatus.ERROR)
_SUCCESS, _ERROR = 1.0, 2.0


class Meter:
    def __init__(self, steps: int, descriptor: int | None = None) -> None:
        """With the `descriptor` of another process's meter, this one shares its memory."""
        own = 8 * (1 + _CELLS * steps)
        self.descriptor = memory_file("rankmedic-meter") if descriptor is None else descriptor
        os.ftruncate(self.descriptor, size := own + Trail.size(steps))
        memory = memoryview(mmap.mmap(self.descriptor, size))
        self._ticks, cells = memory[:8].cast("q"), memory[8:own].cast("d")
        self._steps = [cells[step * _CELLS : (step + 1) * _CELLS] for step in range(steps)]
        self.trail = Trail(steps, memory[own:])
        self.succeeded = False
        self.note: Callable[[object], None] = lambda fact: None
        """Tells the watcher of a `Suspect` or a `State`."""
        self.due = [math.inf] * steps
        self.on_due: Callable[[int, Any], None] = lambda place, document: None
        """Is called before a step passes on the document whose number, from 1, is `due` for that step."""

    def close_descriptor(self) -> None:
        os.close(self.descriptor)

    def given(self) -> tuple[int, ...]:
        return tuple(int(cells[_YIELDED]) for cells in self._steps)

    def position(self) -> tuple[int, int]:
        """Return the step that is at work, and how many documents it has received."""
        active = (place for place, cells in enumerate(self._steps) if cells[_CALL_SINCE] or cells[_PULL_SINCE])
        place = next(active, max(0, len(self._steps) - 1))
        return place, int(self._steps[place - 1][_YIELDED]) if place else 0

    def wrap(self, pipeline: Iterable[Any], on_start: Callable[[], None]) -> list[Any]:
        """The steps, metered. `on_start` is called before the first, once datatrove has opened the rank's log."""
        wrapped = []
        for place, (step, cells) in enumerate(zip(pipeline, self._steps, strict=False)):
            if callable(step):
                wrapped.append(_Metered(step, place, cells, self, on_start))
                on_start = _nothing
            else:
                wrapped.append(step)
                cells[_YIELDED], cells[_STATUS] = len(step), _SUCCESS
        return wrapped

    def tick(self) -> None:
        """Count progress that no step's output shows."""
        self._ticks[0] += 1

    @property
    def moved(self) -> tuple[float, ...]:
        """Changes whenever a document moves."""
        return (self._ticks[0], *(cells[_YIELDED] for cells in self._steps))

    def holds_a_document(self) -> bool:
        """Say whether the step at work owes a document. Sorting what it took, once its input has ended, is no debt."""
        place, taken = self.position()
        holding = self.trail.holding[place] if taken else None
        if holding is None or self._steps[place - 1][_STATUS] != _SUCCESS:
            return bool(taken) and any(self._steps[place][cell] for cell in (_CALL_SINCE, _PULL_SINCE))
        is_behind = self.trail.passed_on[place] < self.trail.passed_on[place - 1] and holding != Holding.ONE
        return holding == Holding.UNTIL_DONE or (is_behind and bool(self._steps[place][_PULL_SINCE]))

    def suspect(self, held: float = 0, place: int | None = None) -> Suspect | None:
        """Return what a step holds: by default the one that failed, or else the one at work."""
        failed = (place for place, cells in enumerate(self._steps) if cells[_STATUS] == _ERROR)
        if not (place := next(failed, self.position()[0]) if place is None else place):
            return None
        before = self._steps[place - 1]
        return self.trail.suspect(place, int(before[_YIELDED]), input_has_ended=before[_STATUS] == _SUCCESS, held=held)

    def has_failed_before(self, place: int) -> bool:
        return any(cells[_STATUS] == _ERROR for cells in self._steps[:place])

    def blame(self, cells: "memoryview[float]") -> None:
        """An exception passes through every later step. The first to see it raised it."""
        if all(other[_STATUS] != _ERROR for other in self._steps):
            cells[_STATUS] = _ERROR

    def blame_the_active(self) -> None:
        """For a rank that no step raised in. Of the steps under way, all but the first were waiting."""
        active = [cells for cells in self._steps if cells[_CALL_SINCE] or cells[_PULL_SINCE]]
        if not active and self._steps and self._steps[-1][_STATUS] == _SUCCESS:
            active = self._steps[-1:]  # its output could not be closed
        if active:
            self.blame(active[0])

    def read(self, *, succeeded: bool = False) -> tuple[StepCount, ...]:
        now, upstream, counts = monotonic(), 0.0, []
        for shared in self._steps:
            cells = shared.tolist()
            call = cells[_CALL] + (now - cells[_CALL_SINCE] if cells[_CALL_SINCE] else 0)
            pull = cells[_PULL] + (now - cells[_PULL_SINCE] if cells[_PULL_SINCE] else 0)
            status = StepStatus.SUCCESS if succeeded else _STATUSES[int(cells[_STATUS])]
            counts.append(StepCount(int(cells[_YIELDED]), round(max(0.0, call + pull - upstream), 4), status))
            upstream = pull
        return tuple(counts)


def _nothing() -> None:
    pass


class _Metered:
    """Looks to datatrove like the step itself: the same name in the log, and the same stats."""

    def __init__(
        self, step: Any, place: int, cells: "memoryview[float]", meter: Meter, on_start: Callable[[], None]
    ) -> None:
        self._step, self._place, self._cells, self._meter, self._on_start = step, place, cells, meter, on_start

    def __getattr__(self, name: str) -> Any:
        return getattr(self._step, name)

    def __repr__(self) -> str:
        return repr(self._step)

    def __call__(self, data: Any, rank: int, world_size: int) -> Any:
        self._on_start()
        cells = self._cells
        cells[_CALL_SINCE] = began = monotonic()
        try:
            result = self._step(data, rank, world_size)
        except BaseException:
            self._meter.blame(cells)
            raise
        finally:
            cells[_CALL_SINCE], cells[_CALL] = 0, monotonic() - began
        if isinstance(result, Iterator):
            return self._pull(result)
        cells[_YIELDED], cells[_STATUS] = len(result) if isinstance(result, Sized) else 0, _SUCCESS
        return result

    def _pull(self, documents: Iterator[Any]) -> Iterator[Any]:
        # This runs for each document of each step, so it keeps to local names.
        cells, clock, yielded, seconds = self._cells, monotonic, 0, 0.0
        due, trail, place = self._meter.due, self._meter.trail, self._place
        passed_on = trail.passed_on
        cells[_PULL_SINCE] = began = clock()
        try:
            for document in documents:
                cells[_PULL_SINCE] = 0
                cells[_PULL] = seconds = seconds + clock() - began
                passed_on[place] = trail.serial if document is trail.latest else trail.follow(document, place, yielded)
                if (yielded := yielded + 1) >= due[place]:
                    self._meter.on_due(place, document)
                cells[_YIELDED] = yielded
                yield document
                cells[_PULL_SINCE] = began = clock()
            cells[_STATUS] = _SUCCESS
        except GeneratorExit:
            raise
        except BaseException:
            self._meter.blame(cells)
            raise
        finally:
            if cells[_PULL_SINCE]:
                cells[_PULL_SINCE], cells[_PULL] = 0, seconds + clock() - began

"""Counts and times each step from outside it, in memory that the rank shares with its watcher."""

import math
import mmap
import os
from collections.abc import Callable, Iterable, Iterator, Sized
from time import monotonic
from typing import Any

from rankmedic.model.culprits import Suspect
from rankmedic.model.messages import StepCount, StepStatus
from rankmedic.runner.shared.processes import memory_file
from rankmedic.runner.shared.signals import ToldToEnd
from rankmedic.runner.shared.trail import Holding, Trail

# The cells of one step. Calling a step and pulling from it are timed apart, because only the pulls happen inside the
# next step's time. A "since" cell holds the start of a call or pull that is under way.
_YIELDED, _CALL, _CALL_SINCE, _PULL, _PULL_SINCE, _STATUS = range(6)
_CELLS = 6
_STATUSES = (StepStatus.RUNNING, StepStatus.SUCCESS, StepStatus.ERROR)
_SUCCESS, _ERROR = 1.0, 2.0


class Meter:
    def __init__(self, steps: int, descriptor: int | None = None) -> None:
        """With the `descriptor` of another process's meter, this one shares its memory."""
        own = 8 * (2 + _CELLS * steps)
        size = own + Trail.size(steps)
        self.descriptor = memory_file("rankmedic-meter") if descriptor is None else descriptor
        os.ftruncate(self.descriptor, size)
        memory = memoryview(mmap.mmap(self.descriptor, size))
        self._ticks = memory[:8].cast("q")
        self._signal = memory[8:16].cast("q")
        cells = memory[16:own].cast("d")
        self._steps = [cells[step * _CELLS : (step + 1) * _CELLS] for step in range(steps)]
        self.trail = Trail(steps, memory[own:])
        self.succeeded = False
        self.leaves_work_behind = False
        """The attempt's process must run no other, since that could meet a thread or a process of this one."""
        self.note: Callable[[object], None] = lambda fact: None
        """Tells the watcher of a `Suspect` or a `State`."""
        self.due = [math.inf] * steps
        self.on_due: Callable[[int, Any], None] = lambda place, document: None
        """Is called before a step passes on the document whose number, from 1, is `due` for that step."""

    def close_descriptor(self) -> None:
        os.close(self.descriptor)

    def given(self) -> tuple[int, ...]:
        """Return how many documents each step has passed on."""
        return tuple(int(cells[_YIELDED]) for cells in self._steps)

    def position(self) -> tuple[int, int]:
        """Return the step that is at work, and how many documents it has received."""
        active = (place for place, cells in enumerate(self._steps) if _is_active(cells))
        place = next(active, max(0, len(self._steps) - 1))
        received = int(self._steps[place - 1][_YIELDED]) if place else 0
        return place, received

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

    def tell_to_end(self, signal: int) -> None:
        self._signal[0] = signal

    def refuse_if_told_to_end(self) -> None:
        if self._signal[0]:
            raise ToldToEnd(self._signal[0])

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
        if not taken:
            return False
        holding = self.trail.holding[place]
        input_has_ended = self._steps[place - 1][_STATUS] == _SUCCESS
        if not input_has_ended:
            return _is_active(self._steps[place])
        is_behind = self.trail.passed_on[place] < self.trail.passed_on[place - 1] and holding != Holding.ONE
        return holding == Holding.UNTIL_DONE or (is_behind and bool(self._steps[place][_PULL_SINCE]))

    def suspect(self, held: float = 0, place: int | None = None) -> Suspect | None:
        """Return what a step holds: by default the one that failed, or else the one at work."""
        if place is None:
            failed = (place for place, cells in enumerate(self._steps) if cells[_STATUS] == _ERROR)
            place = next(failed, self.position()[0])
        if place == 0:  # the first step is given no documents
            return None
        before = self._steps[place - 1]
        return self.trail.suspect(place, int(before[_YIELDED]), input_has_ended=before[_STATUS] == _SUCCESS, held=held)

    def has_earlier_step_failed(self, place: int) -> bool:
        return any(cells[_STATUS] == _ERROR for cells in self._steps[:place])

    def blame(self, cells: "memoryview[float]") -> None:
        """An exception passes through every later step. The first to see it raised it."""
        if all(other[_STATUS] != _ERROR for other in self._steps):
            cells[_STATUS] = _ERROR

    def blame_the_active(self) -> None:
        """Blame a step though none has raised. Of the steps under way, all but the first were only waiting."""
        active = [cells for cells in self._steps if _is_active(cells)]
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


def _is_active(cells: "memoryview[float]") -> bool:
    """Say whether a call of the step, or a pull from it, is under way."""
    return bool(cells[_CALL_SINCE] or cells[_PULL_SINCE])


def _nothing() -> None:
    pass


class _Metered:
    """Looks to datatrove like the step itself: the same name in the log, and the same stats."""

    def __init__(
        self, step: Any, place: int, cells: "memoryview[float]", meter: Meter, on_start: Callable[[], None]
    ) -> None:
        self._step = step
        self._place = place
        self._cells = cells
        self._meter = meter
        self._on_start = on_start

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
        cells[_YIELDED] = len(result) if isinstance(result, Sized) else 0
        cells[_STATUS] = _SUCCESS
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
                yielded += 1
                if yielded >= due[place]:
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

"""Counts and times each step from outside it, in memory that the rank shares with the fork server."""

import mmap
from collections.abc import Callable, Iterable, Iterator, Sized
from time import monotonic
from typing import Any

from rankmedic.model.messages import StepCount, StepStatus

# The cells of one step. Calling a step and pulling from it are timed apart, because only the pulls happen inside the
# next step's time. A "since" cell holds the start of a call or pull that is under way.
_YIELDED, _CALL, _CALL_SINCE, _PULL, _PULL_SINCE, _STATUS = range(6)
_CELLS = 6
_STATUSES = (StepStatus.RUNNING, StepStatus.SUCCESS, StepStatus.ERROR)
_SUCCESS, _ERROR = 1.0, 2.0


class Meter:
    def __init__(self, steps: int) -> None:
        cells = memoryview(mmap.mmap(-1, 8 * _CELLS * max(steps, 1))).cast("d")
        self._steps = [cells[step * _CELLS : (step + 1) * _CELLS] for step in range(steps)]
        self.at_next_document: list[Callable[[], None]] = []
        """Each is called once, when some step next passes a document on."""

    def position(self) -> tuple[int, int]:
        """Return the step that is at work, and how many documents it has received."""
        active = (place for place, cells in enumerate(self._steps) if cells[_CALL_SINCE] or cells[_PULL_SINCE])
        place = next(active, max(0, len(self._steps) - 1))
        return place, int(self._steps[place - 1][_YIELDED]) if place else 0

    def wrap(self, pipeline: Iterable[Any], on_start: Callable[[], None]) -> list[Any]:
        """The steps, metered. `on_start` is called before the first, once datatrove has opened the rank's log."""
        wrapped = []
        for step, cells in zip(pipeline, self._steps, strict=True):
            if callable(step):
                wrapped.append(_Metered(step, cells, self, on_start))
                on_start = _nothing
            else:
                wrapped.append(step)
                cells[_YIELDED], cells[_STATUS] = len(step), _SUCCESS
        return wrapped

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

    def __init__(self, step: Any, cells: "memoryview[float]", meter: Meter, on_start: Callable[[], None]) -> None:
        self._step, self._cells, self._meter, self._on_start = step, cells, meter, on_start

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
        callbacks = self._meter.at_next_document
        cells[_PULL_SINCE] = began = clock()
        try:
            for document in documents:
                cells[_PULL_SINCE] = 0
                cells[_PULL] = seconds = seconds + clock() - began
                cells[_YIELDED] = yielded = yielded + 1
                while callbacks:
                    callbacks.pop()()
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
